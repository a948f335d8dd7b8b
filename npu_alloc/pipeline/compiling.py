"""This module is the flow from a plan to the bytes of a model that can be flashed."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from tflite_frontend import Model
from tflite_frontend.model.glue import BUFFERS
from tflite_frontend.model.graph import BANDS

from ..precompiled.contents import NO_CONTENTS, read_contents
from ..precompiled.placement import constant_regions
from ..records.figures import with_figures
from ..records.plan import CompiledModel, FilePart, Plan
from ..support.errors import InputError
from ..support.model_names import about_model
from ..support.progress import Progress, no_progress
from ..target.description import Target
from ..target.tflm.kernels import missing_kernel, resolver_method
from ..target.work import MAX_BLOCK_DEPENDENCY
from .backend import backend_for
from .writable import check_plan_is_writable, check_sizes_are_known


def compile_model(
    plan: Plan,
    *,
    max_block_dependency: int = MAX_BLOCK_DEPENDENCY,
    progress: Progress | None = None,
) -> CompiledModel:
    """Encode a plan in its target's output format. For an NPU it needs the extra `ethos-u`.
    With none, the file's arena is measured if TFLite Micro is installed."""
    progress = progress or no_progress
    check_can_compile(plan.target, max_block_dependency)
    check_plan_is_writable(plan)
    compiled = _write_and_check(plan, max_block_dependency, progress)
    measured = backend_for(plan.target).measure(compiled.plan, compiled.data, progress)
    return replace(compiled, plan=measured)


def check_can_compile(target: Target, max_block_dependency: int) -> None:
    """Raise `InputError` for whatever bars writing a file and is known before planning."""
    if max_block_dependency not in range(MAX_BLOCK_DEPENDENCY + 1):
        raise InputError(
            f"the largest block dependency is {max_block_dependency}. "
            f"Give 0 to {MAX_BLOCK_DEPENDENCY}."
        )
    backend_for(target).require_codec()


def with_file_size(plan: Plan, max_block_dependency: int = MAX_BLOCK_DEPENDENCY) -> Plan:
    """Put the size of a plan's file in place of the estimate or, without the codec, an upper
    bound beside it. A plan that cannot be written keeps its estimate.

    No block dependency gives a larger file than the default does.
    """
    with suppress(InputError), about_model(plan.model_name):
        check_plan_is_writable(plan)
        if bound := backend_for(plan.target).file_bound(plan):
            return with_figures(replace(plan, most_file_bytes=bound))
        return _write_and_check(plan, max_block_dependency, no_progress).plan
    return plan


def resolver_methods(plans: Sequence[Plan]) -> dict[str, str | None]:
    """Map each kind of operator in the plans' files to the method that registers its kernel, or
    to None if TFLite Micro's kernel cannot run them all. This needs no codec."""
    methods: dict[str, str | None] = {}
    for plan in plans:
        check_sizes_are_known(plan)
        model = plan.model
        if not plan.is_precompiled:
            with about_model(plan.model_name):
                model = backend_for(plan.target).container(plan)
        elif any(op.custom_code in (BANDS, BUFFERS) for op in model.subgraphs[0].operators):
            raise InputError(
                f"{plan.model_name}: its header and its glue can be written only along with it. "
                "Give the original model, and the flags that this one was compiled with."
            )
        for op, graph in ((op, g) for g in model.subgraphs for op in g.operators):
            method = None if missing_kernel(op, graph) else resolver_method(op)
            methods[op.label] = methods.get(op.label, method) and method
    return dict(sorted(methods.items()))


def _write_and_check(plan: Plan, max_block_dependency: int, progress: Progress) -> CompiledModel:
    """Write the file, read it back from its bytes, and hold what it asks for to the plan."""
    from ..verify.container import check_kernel_scratch  # Planning alone has no file to check.

    backend = backend_for(plan.target)
    with about_model(plan.model_name):
        file = backend.write(plan, max_block_dependency, progress)
        written = plan.request.read_back(file.data)
    backend.check_arena(written, plan)
    if file.tensor_indices is not None:
        check_kernel_scratch(written, plan, file.tensor_indices)
    graphs = () if plan.target.is_raw else written.subgraphs
    kernels = {op.label for graph in graphs for op in graph.operators}
    exact = _with_exact_file(plan, written, file.npu_constants)
    return CompiledModel(file.data, exact, tuple(sorted(kernels)), file.origins, file.cpu_positions)


def _with_exact_file(plan: Plan, written: Model, npu_constants: Sequence[FilePart]) -> Plan:
    """Replace a plan's estimated constants by those of its file, and keep the estimate aside."""
    placement, target = plan.placement, plan.target
    contents, steps = read_contents(written) or NO_CONTENTS, len(placement.schedule.steps)
    constants = constant_regions(written, contents, target, steps, npu_constants)
    placement = replace(placement, regions=(*placement.working, *constants))
    exact = with_figures(replace(plan, placement=placement, most_file_bytes=None))
    area = target.const_area.value
    use = replace(exact.memory[area], estimate=plan.memory[area].estimate or plan.memory[area].used)
    return replace(exact, memory={**exact.memory, area: use})
