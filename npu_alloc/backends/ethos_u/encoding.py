"""This module encodes a plan as command streams for an Ethos-U55 or U65."""

from __future__ import annotations

from ...records.plan import Plan
from ...support.progress import Progress
from ...target.estimates import MAX_STREAM_BYTES
from ..streams import Streams, external_tensors, find_stretches, is_npu
from . import vela
from .emitter import Emitter, Stream
from .registers import with_our_registers


def encode_streams(plan: Plan, max_block_dependency: int, progress: Progress) -> Streams:
    """Emit the kernels and transfers of each stretch, and encode them as register commands."""
    schedule, accelerator = plan.placement.schedule, plan.target.accelerator
    progress("encoding weights")
    emitter = Emitter(plan, max_block_dependency)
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

    def encoded(stream: Stream) -> bytes:
        words = with_our_registers(
            vela.encode_commands(accelerator, stream.commands), stream.commands
        )
        if 4 * len(words) >= MAX_STREAM_BYTES:
            raise vela.stream_too_long()
        return vela.driver_payload(accelerator, words)

    payloads, origins = {}, {}
    for stretch, some in parts.items():
        payloads[stretch] = [encoded(one) if isinstance(one, Stream) else one for one in some]
        origins[stretch] = tuple(o for one in some if isinstance(one, Stream) for o in one.origins)
    return Streams(payloads, origins, emitter.pool.data, emitter.pool.contents)
