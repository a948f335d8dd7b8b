"""This module holds the NPU's limits, and refuses models that can be read but not planned."""

from __future__ import annotations

from tflite_frontend.model.errors import ModelError
from tflite_frontend.model.graph import Model
from tflite_frontend.model.operators import callees
from tflite_frontend.model.validate import check_operands

# All families share these limits, which come from their registers and Vela's list of operators.
# Those that only pools have are in pooling.py.
MAX_DIMENSION = 65536
MAX_STRIDE = 3
MAX_DILATION = 2
MAX_KERNEL_HEIGHT = 64
MAX_KERNEL_AREA = 4096
MAX_PADDING = 127

MAX_FEATURE_MAP_BYTES = 128 << 20
MAX_WORKING_BYTES = 1 << 30
"""This limits the total of all non-constant tensors, as the verifier tags each arena byte."""


def check_plannable(model: Model) -> None:
    check_operands(model)
    main = model.subgraphs[0]
    for tensor in (main.tensors[index] for index in main.inputs):
        if -1 in tensor.shape_signature[1:]:
            raise ModelError(
                f"input {tensor.name!r} has the dynamic shape {list(tensor.shape_signature)}. "
                "Export the model with a fixed size for every dimension but the batch."
            )
    # A compiled model is not replayed, and lists its whole arena as one more tensor.
    if not any(op.runs_streams for graph in model.subgraphs for op in graph.operators):
        _check_feature_maps(model)
    calls = [[n for op in graph.operators for n in callees(op)] for graph in model.subgraphs]
    uncalled = set(range(1, len(calls))).difference(*calls)
    _check_hidden_calls(model, uncalled - {entry.subgraph for entry in model.signatures})


def _check_feature_maps(model: Model) -> None:
    tensors = [tensor for tensor in model.tensors_by_id() if not tensor.is_constant]
    largest = max(tensors, key=lambda tensor: tensor.size_bytes, default=None)
    if largest and (total := sum(tensor.size_bytes for tensor in tensors)) > MAX_WORKING_BYTES:
        raise ModelError(
            f"its feature maps take {total:,} B in all, over the limit of {MAX_WORKING_BYTES:,} B "
            f"({largest.name!r} has the shape {list(largest.shape)}). Export a smaller model."
        )
    if largest and largest.size_bytes > MAX_FEATURE_MAP_BYTES:
        raise ModelError(
            f"tensor {largest.name!r} takes {largest.size_bytes:,} B in the shape "
            f"{list(largest.shape)}, over the limit of {MAX_FEATURE_MAP_BYTES:,} B for a feature "
            "map. Export a smaller model."
        )


def _check_hidden_calls(model: Model, unreached: set[int]) -> None:
    """Check that no operator with unreadable options may call an `unreached` subgraph, which would
    be planned as a run of its own, over its caller's live tensors."""
    opaque = (op for graph in model.subgraphs for op in graph.operators if op.opaque_options)
    if unreached and (op := next(opaque, None)):
        raise ModelError(
            f"{op.label} has options newer than our schema, which may call subgraph "
            f"{min(unreached)}, as nothing else does. Export the model with IF or WHILE instead."
        )
