"""This module packs a plan's one stream as a raw file, and says what such a file cannot hold."""

from __future__ import annotations

from tflite_frontend.model.errors import ModelError
from tflite_frontend.model.raw import RAW_RANK, RawModel, write_raw

from ..lowering.model import LoweredModel
from ..records.plan import Plan
from ..records.request import Request
from ..target.memory import BUFFER_ALIGNMENT
from .streams import Streams

_USE_TFLITE = "Use --output-format tflite"


def check_fits_raw(request: Request, lowered: LoweredModel) -> None:
    """Raise `ModelError` unless the model is one stream, with all its ends in the scratch."""
    for operator in lowered.cpu_operators:
        raise ModelError(
            f"a raw file has no CPU operators, but {operator.name} stays on the CPU, as "
            f"{operator.reason}. {_USE_TFLITE}, or export the model without it."
        )
    if len(request.model.subgraphs) > 1 or not lowered.program.bodies[0]:
        raise ModelError(f"a raw file holds one subgraph with work for the NPU. {_USE_TFLITE}.")
    for tensor in (tensor for some in request.ends for tensor in some):
        if tensor.is_constant or len(tensor.shape) > RAW_RANK or tensor.dtype.bits < 8:
            raise ModelError(
                f"a raw file cannot describe {tensor.name!r}, which is a constant, has over "
                f"{RAW_RANK} dimensions or is not made of whole bytes. {_USE_TFLITE}."
            )
    rules = request.constraints.tensor_rules
    if request.streamed_input is not None or any(one.rule.external for one in rules):
        raise ModelError(
            "the runtime of a raw file copies whole inputs and outputs to and from the scratch, so "
            f"none can be streamed or external. {_USE_TFLITE}, or leave that out."
        )


def raw_file(plan: Plan, streams: Streams) -> bytes:
    placement, request = plan.placement, plan.request
    ((commands,),) = streams.payloads.values()
    assert isinstance(commands, bytes)
    places = (map(placement.find, some) for some in request.end_indices)
    offsets = [[place[1] if place else 0 for place in some] for some in places]
    constants = streams.constants or bytes(BUFFER_ALIGNMENT)
    sizes = placement.arena.size, placement.cache_bytes
    return write_raw(RawModel(commands, constants, *sizes, offsets), request.ends)
