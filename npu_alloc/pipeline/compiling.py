"""From a plan to the bytes of a model that can be flashed."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from tflite_frontend import read_model, write_model
from tflite_frontend.model.graph import Model
from tflite_frontend.model.offline_plan import read_offline_plan
from tflite_frontend.model.patching import patch_model

from ..backends.ethos_u import vela
from ..backends.ethos_u.emitter import Emitter
from ..backends.ethos_u.registers import with_our_registers
from ..backends.ethos_u.size_bound import most_stream_bytes
from ..backends.tflm.npu_container import Stretch, build_for_npu, find_stretches, is_npu
from ..precompiled.contents import NO_CONTENTS, read_contents
from ..precompiled.placement import constant_regions
from ..records.figures import unsized_tensors, with_figures
from ..records.placement import Placement
from ..records.plan import CompiledModel, FilePart, Plan
from ..support.errors import InputError, VerificationError
from ..support.model_names import about_model
from ..support.progress import Progress, no_progress
from ..support.sizes import round_up
from ..target.blocks import MAX_BLOCK_DEPENDENCY
from ..target.description import Target
from ..target.estimates import MAX_STREAM_BYTES
from ..target.memory import BUFFER_ALIGNMENT
from ..target.tflm.arena import arena_of
from ..verify.container import check_kernel_scratch
from .writable import check_file_can_carry


def compile_model(
    plan: Plan,
    *,
    max_block_dependency: int = MAX_BLOCK_DEPENDENCY,
    progress: Progress | None = None,
) -> CompiledModel:
    """Encode a plan as a .tflite file for TFLite Micro. For an NPU it needs the extra `ethos-u`.
    With none, the file's arena is measured if TFLite Micro is installed."""
    progress = progress or no_progress
    check_can_compile(plan.target, max_block_dependency)
    _check_plan(plan)
    return (
        _for_npu(plan, max_block_dependency, progress)
        if plan.target.has_npu
        else _for_cpu(plan, progress)
    )


def with_file_size(plan: Plan, max_block_dependency: int = MAX_BLOCK_DEPENDENCY) -> Plan:
    """Put the size of a plan's file in place of the estimate or, without the encoder, an upper
    bound beside it. A plan that cannot be written keeps its estimate.

    No block dependency gives a larger file than the default does.
    """
    with suppress(InputError), about_model(plan.model_name):
        check_has_backend(plan.target)
        _check_plan(plan)
        if not plan.target.has_npu:
            assert plan.rewrite
            return _as_written(plan, read_model(patch_model(plan.rewrite.written)))
        if vela.has_encoder():
            return _for_npu(plan, max_block_dependency, no_progress).plan
        empty = build_for_npu(plan)
        most = len(write_model(empty.model)) + most_stream_bytes(plan, len(empty.stretches))
        return with_figures(replace(plan, most_file_bytes=most))
    return plan


def _for_cpu(plan: Plan, progress: Progress) -> CompiledModel:
    from ..verify.reference.host import (
        measured,  # A model for an NPU should not pay for this import.
    )

    assert plan.rewrite and plan.arena
    progress("building the file")
    with about_model(plan.model_name):
        written = read_model(data := patch_model(plan.rewrite.written))
    program = plan.placement.schedule.program
    if (size := arena_of(written, plan.arena.kernels)) != plan.arena.size:
        raise VerificationError("container", f"it asks for {size}, not {plan.arena.size}")
    if plan.rewrite.has_offline_plan:
        check_kernel_scratch(
            written, plan, {n: n for n in range(len(plan.model.subgraphs[0].tensors))}
        )
    kept = {
        (number, position): item.operators[0]
        for number, body in enumerate(program.bodies)
        for position, item in enumerate(body)
        if not item.is_stripe
    }
    progress("measuring the arena")
    return CompiledModel(
        data, measured(_as_written(plan, written), data), _kernels(written), {}, kept
    )


def _for_npu(plan: Plan, max_block_dependency: int, progress: Progress) -> CompiledModel:
    placement, target = plan.placement, plan.target
    schedule = placement.schedule

    progress("encoding weights")
    emitter = Emitter(plan, max_block_dependency)
    steps = {step.passes[0]: step for step in schedule.steps}
    streams = {
        stretch: emitter.stream([steps[item] for item in stretch if item in steps])
        for body in schedule.program.bodies
        for stretch in filter(is_npu, find_stretches(body))
    }
    progress("encoding commands")
    payloads: dict[Stretch, bytes] = {}
    for stretch, stream in streams.items():
        words = vela.encode_commands(target.accelerator, stream.commands)
        words = with_our_registers(words, stream.commands)
        if 4 * len(words) >= MAX_STREAM_BYTES:
            raise vela.stream_too_long()
        payloads[stretch] = vela.driver_payload(target.accelerator, words)
    progress("building the file")
    with about_model(plan.model_name):
        container = build_for_npu(plan, payloads, emitter.pool.data)
        written = read_model(data := write_model(container.model))

    _check_arena(written, placement)
    check_kernel_scratch(written, plan, container.indices)
    return CompiledModel(
        data=data,
        plan=_as_written(plan, written, emitter.pool.contents),
        kernels=_kernels(written),
        origins={key: tuple(streams[part].origins) for key, part in container.stretches.items()},
        cpu_positions=container.originals,
    )


def _as_written(plan: Plan, written: Model, for_npu: Sequence[FilePart] = ()) -> Plan:
    """With the file's own size in place of the estimate."""
    placement, target = plan.placement, plan.target
    contents, steps = read_contents(written) or NO_CONTENTS, len(placement.schedule.steps)
    constants = constant_regions(written, contents, target, steps, for_npu)
    placement = replace(placement, regions=(*placement.working, *constants))
    exact = with_figures(replace(plan, placement=placement, most_file_bytes=None))
    area = target.const_area.value
    use = replace(exact.memory[area], estimate=plan.memory[area].estimate or plan.memory[area].used)
    return replace(exact, memory={**exact.memory, area: use})


def _kernels(written: Model) -> tuple[str, ...]:
    return tuple(sorted({op.label for graph in written.subgraphs for op in graph.operators}))


def check_can_compile(target: Target, max_block_dependency: int) -> None:
    """Whatever can be known before planning."""
    check_has_backend(target)
    if max_block_dependency not in range(MAX_BLOCK_DEPENDENCY + 1):
        raise InputError(
            f"the largest block dependency is {max_block_dependency}. "
            f"Give 0 to {MAX_BLOCK_DEPENDENCY}."
        )
    if target.has_npu:
        vela.require_encoder()


def check_has_backend(target: Target) -> None:
    if not target.accelerator.is_modelled:
        raise InputError(
            f"npu-alloc plans for {target.accelerator.name} but cannot write a model for it, "
            "because the Ethos-U85 has another command set. Leave out the flags that write or "
            "verify a model or its header to get estimates, and compile it with Vela."
        )


def _check_plan(plan: Plan) -> None:
    if plan.is_precompiled:
        raise InputError(
            f"{plan.model_name}: it is compiled already, so it cannot be written or verified "
            "again. Give the original model."
        )
    check_sizes_are_known(plan)
    check_file_can_carry(plan)


def check_sizes_are_known(plan: Plan) -> None:
    if unsized := unsized_tensors(plan.placement.schedule.program):
        raise InputError(
            f"{plan.model_name}: the size of tensor {unsized[0].name!r} is known only at run "
            "time, which TFLite Micro does not support. Export the model with fixed shapes."
        )


def _check_arena(written: Model, placement: Placement) -> None:
    """Read back what the file asks for, which must be the figure that we report."""
    pairs = zip(written.tensors_by_id(), read_offline_plan(written) or (), strict=True)
    ends = (offset + tensor.size_bytes for tensor, offset in pairs if offset >= 0)
    asked, used = (
        round_up(max(ends, default=0), BUFFER_ALIGNMENT),
        placement.reserved(placement.arena),
    )
    if asked != used:
        raise VerificationError("container", f"it asks for an arena of {asked} B, not {used} B")
