"""From a plan to the bytes of a model that can be flashed."""

from __future__ import annotations

from dataclasses import replace

from tflite_frontend import read_model, write_model
from tflite_frontend.graph import Model
from tflite_frontend.offline_plan import read_offline_plan

from . import vela_adapter
from .backends.ethos_u.container import Stretch, build_container, find_stretches, is_npu
from .backends.ethos_u.emitter import Emitter
from .backends.ethos_u.registers import with_our_registers
from .carrying import check_file_can_carry
from .errors import InputError, VerificationError
from .figures import memory_figures, outcome, unsized_tensors
from .pipeline import Progress, blaming
from .precompiled.contents import NOTHING, read_contents
from .precompiled.placement import constant_regions
from .records import CompiledModel, Placement, Plan
from .sizes import round_up
from .target.blocks import MAX_BLOCK_DEPENDENCY
from .target.description import Target
from .target.estimates import MAX_STREAM_BYTES
from .target.memory import BUFFER_ALIGNMENT
from .verify.lending import check_lending


def compile_model(
    plan: Plan,
    *,
    max_block_dependency: int = MAX_BLOCK_DEPENDENCY,
    progress: Progress | None = None,
) -> CompiledModel:
    """Encode a plan as a .tflite file for TFLite Micro. It needs the extra `ethos-u`."""
    tell = progress or (lambda stage: None)
    check_can_compile(plan.target, max_block_dependency)
    _check_plan(plan)
    placement, target = plan.placement, plan.target
    schedule = placement.schedule

    tell("encoding weights")
    emitter = Emitter(plan, max_block_dependency)
    steps = {step.passes[0]: step for step in schedule.steps}
    streams = {
        stretch: emitter.stream([steps[item] for item in stretch if item in steps])
        for body in schedule.program.bodies
        for stretch in filter(is_npu, find_stretches(body))
    }
    tell("encoding commands")
    payloads: dict[Stretch, bytes] = {}
    for stretch, stream in streams.items():
        words = vela_adapter.encode_commands(target.accelerator, stream.commands)
        words = with_our_registers(words, stream.commands)
        if 4 * len(words) >= MAX_STREAM_BYTES:
            raise vela_adapter.stream_too_long()
        payloads[stretch] = vela_adapter.driver_payload(target.accelerator, words)
    tell("building the file")
    with blaming(plan.model_name):
        container = build_container(plan, payloads, emitter.pool.data)
        data = write_model(container.model)

    written = read_model(data)
    _check_arena(written, placement)
    check_lending(written, plan, container.indices)
    contents = read_contents(written) or NOTHING
    constants = constant_regions(
        written, contents, target, len(schedule.steps), emitter.pool.contents
    )
    placement = replace(placement, regions=(*placement.working, *constants))
    memory = {
        area: use if plan.memory[area].exact else replace(use, estimate=plan.memory[area].used)
        for area, use in memory_figures(placement, target, plan.options).items()
    }
    return CompiledModel(
        data=data,
        plan=replace(
            plan,
            memory=memory,
            placement=placement,
            outcome=outcome(plan.outcome.optimise, placement, plan.outcome.cycles),
        ),
        kernels=tuple(sorted({op.label for graph in written.subgraphs for op in graph.operators})),
        origins={key: tuple(streams[part].origins) for key, part in container.stretches.items()},
        cpu_positions=container.originals,
    )


def check_can_compile(target: Target, max_block_dependency: int) -> None:
    """Whatever can be known before planning."""
    check_has_backend(target)
    if max_block_dependency not in range(MAX_BLOCK_DEPENDENCY + 1):
        raise InputError(
            f"the largest block dependency is {max_block_dependency}. "
            f"Give 0 to {MAX_BLOCK_DEPENDENCY}."
        )
    vela_adapter.require_encoder()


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
