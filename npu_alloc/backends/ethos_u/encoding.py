"""This module encodes a plan as command streams, with the encoder of its hardware family."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from ...records.plan import Plan
from ...support.progress import Progress
from ...target.families.family import Family
from ...target.families.u55 import U55
from ...target.families.u85 import U85
from ..streams import Streams, external_tensors, find_stretches, is_npu
from .emitter import Emitter, Stream
from .encoder import Encoder
from .u55 import U55Encoder
from .u85 import U85Encoder

_ENCODERS: Mapping[type[Family], Callable[[Any], Encoder]] = {U55: U55Encoder, U85: U85Encoder}


def encoder_for(family: Family) -> Encoder:
    return _ENCODERS[type(family)](family)


def encode_streams(plan: Plan, max_block_dependency: int, progress: Progress) -> Streams:
    """Emit the kernels and transfers of each stretch, and encode them as register commands."""
    schedule, encoder = plan.placement.schedule, encoder_for(plan.target.accelerator.family)
    progress("encoding weights")
    emitter = Emitter(plan, encoder, max_block_dependency)
    steps = {step.passes[0]: step for step in schedule.steps}
    parts = {
        stretch: emitter.streams(
            [steps[item] for item in stretch if item in steps],
            external_tensors(stretch, plan.placement),
        )
        for body in schedule.program.bodies
        for stretch in filter(is_npu, find_stretches(body))
    }
    progress("encoding commands")
    payloads, origins = {}, {}
    for stretch, some in parts.items():
        payloads[stretch] = [
            encoder.payload(o.commands) if isinstance(o, Stream) else o for o in some
        ]
        origins[stretch] = tuple(o for one in some if isinstance(one, Stream) for o in one.origins)
    return Streams(payloads, origins, emitter.pool.data, emitter.pool.contents)
