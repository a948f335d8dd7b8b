"""Valid models that cannot be planned."""

from __future__ import annotations

from tflite_frontend.errors import ModelError
from tflite_frontend.graph import Model

MAX_WORKING_BYTES = 1 << 30
"""Over all tensors that are not constant. The verifier keeps a tag for each byte of the arena."""


def check_plannable(model: Model) -> None:
    main = model.subgraphs[0]
    for tensor in (main.tensors[index] for index in main.inputs):
        if -1 in tensor.shape_signature[1:]:
            raise ModelError(
                f"input {tensor.name!r} has the dynamic shape {list(tensor.shape_signature)}. "
                "Export the model with a fixed size for every dimension but the batch."
            )
    tensors = [tensor for tensor in model.tensors_by_id() if not tensor.is_constant]
    if (total := sum(tensor.size_bytes for tensor in tensors)) > MAX_WORKING_BYTES:
        largest = max(tensors, key=lambda tensor: tensor.size_bytes)
        raise ModelError(
            f"its feature maps take {total:,} B in all, over the limit of {MAX_WORKING_BYTES:,} B "
            f"({largest.name!r} has the shape {list(largest.shape)}). Export a smaller model."
        )
