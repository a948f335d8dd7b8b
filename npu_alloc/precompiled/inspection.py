"""This module makes a `Plan` that reports a model which is compiled already."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from tflite_frontend.model.errors import ModelError
from tflite_frontend.model.glue import BUFFERS
from tflite_frontend.model.graph import Model

from ..constraints.options import Options
from ..constraints.resolved import ResolvedConstraints
from ..lowering.model import LoweredModel, cpu_operator
from ..records.figures import arena_for, make_plan, raw_arena
from ..records.notes import model_notes
from ..records.plan import Plan
from ..records.request import Request
from ..support.errors import VerificationError
from ..target.description import Target
from .contents import Contents
from .placement import file_placement
from .soundness import check_soundness

COMPILED_ALREADY = (
    "it is compiled already, so its tensors cannot be moved to meet constraints or to share an "
    "arena. Give the original model."
)
_REASON = "the compiler that made this file left it on the CPU"


def inspect(name: str, model: Model, contents: Contents, target: Target, options: Options) -> Plan:
    plan = plan_of_file(name, model, contents, target, options)
    check_soundness(plan.placement.schedule.program, contents)
    return plan


def plan_of_file(
    name: str, model: Model, contents: Contents, target: Target, options: Options
) -> Plan:
    """Return what the file asks for, whether or not its plan is sound."""
    if options.stated_constraints or options.preserve_inputs:
        raise ModelError(COMPILED_ALREADY)
    _check_target(contents, target)
    placement = file_placement(model, contents, target)
    on_cpu = tuple(
        cpu_operator(graph, number, position, _REASON)
        for number, graph in enumerate(model.subgraphs)
        for position, op in enumerate(graph.operators)
        if not op.runs_streams and op.custom_code != BUFFERS
    )
    on_npu = sum(len(graph.operators) for graph in model.subgraphs) - len(on_cpu)
    request = Request(name, model, target, options, ResolvedConstraints(target.banks))
    lowered = LoweredModel(placement.schedule.program, on_npu, on_cpu)
    arena = raw_arena(placement, options) if target.is_raw else arena_for(model, options)
    cycles = _cycles(model, target)
    if cycles is None and options.max_cycles is not None:
        raise ModelError(
            "its command streams cannot be read, so they cannot be held to --max-cycles. Leave "
            "that flag out, or give the original model."
        )
    notes = [*model_notes(request, placement), *_notes(model, contents, target)]
    if options.sweep:
        notes.append("A sweep finds no other plans for a compiled model.")
    plan = make_plan(request, lowered, placement, arena, cycles, is_precompiled=True)
    return replace(plan, notes=tuple(notes))


def _cycles(model: Model, target: Target) -> int | None:
    from .pricing import price_streams  # Planning alone should not pay for this import.

    try:
        return price_streams(model, target).cycles
    except VerificationError:  # It has commands that we do not know, such as branches.
        return None


def _check_target(contents: Contents, target: Target) -> None:
    if "NPU" not in target.engines:
        raise ModelError(
            f"it was compiled for {contents.accelerator or 'an Ethos-U'}, and will not run without "
            "an NPU. Give the original model."
        )
    if contents.accelerator not in (None, target.accelerator.name):
        raise ModelError(
            f"it was compiled for {contents.accelerator}, and will not run on "
            f"{target.accelerator.name}. Pass --accelerator-config {contents.accelerator}, or "
            "give the original model."
        )
    fast, cache = contents.fast_bytes or 0, target.arena_cache_size
    if target.has_dedicated_cache and cache is not None and fast > cache:
        raise ModelError(
            f"it was compiled for {fast:,} B of fast scratch, but the cache has {cache:,} B. "
            "Give the target that it was compiled for, or the original model."
        )


def _notes(model: Model, contents: Contents, target: Target) -> Iterator[str]:
    yield (
        f"The model is compiled already{f', for {name}' if (name := contents.accelerator) else ''}"
        ", so these are the sizes that the file asks for. For a new plan, give the original model."
    )
    if contents.fast_bytes and not target.has_dedicated_cache:
        yield (
            f"It has {contents.fast_bytes:,} B of fast scratch of its own, which needs a "
            "dedicated cache."
        )
    tensors = enumerate(model.tensors_by_id())
    if size := sum(t.size_bytes for n, t in tensors if t.is_variable and n not in contents.offsets):
        yield f"It leaves {size:,} B of variables to the runtime, outside the planned bytes."
