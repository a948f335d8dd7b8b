"""This module has the habits of Vela that `npu-alloc-vela` keeps.

A firmware that was built round Vela's file has an arena of that size, and kernels for the operators
that Vela left on the CPU. So our plan must need no more of either, and must not be much slower. A
bound on Vela's arena mostly shows that. Where it does not, Vela is run to see, and where we would
lose, or cannot compile the model at all, Vela's own files are written.
"""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

from tflite_frontend import Model

from ..constraints.options import BALANCED, BALANCED_SLOWDOWN, PERFORMANCE, SIZE, Options
from ..pipeline.loading import load_model
from ..pipeline.planning import plan_model
from ..precompiled.contents import read_contents
from ..records.figures import with_figures
from ..records.plan import Plan
from ..records.request import Request
from ..report.vela_csv import velas_summary_csv
from ..report.vela_summary import velas_summary
from ..support.errors import InputError, NpuAllocError
from ..support.files import write_files
from ..support.progress import Progress
from ..support.sizes import least
from ..target.accelerators import CPU
from ..target.description import Target
from ..target.memory import Area
from ..target.vela_arena import least_vela_arena
from .arguments import parse_arguments
from .command import carry_out
from .console import aside, say, show
from .failing import DONE, value_of
from .flags import UsageError, make_parser
from .installed_vela import VelaRun, run_vela
from .jobs import Habits

_OUTPUT_DIR = "output"
_SRAM = Area.SRAM.value
_SURELY_AS_FAST = {PERFORMANCE: 1.05, BALANCED: BALANCED_SLOWDOWN}
"""This near our own fastest plan, Vela's cannot be much faster."""
_MUCH_SLOWER = {PERFORMANCE: 1.1, BALANCED: BALANCED_SLOWDOWN}
_PASSED_ON = (
    *("accelerator_config", "system_config", "memory_mode", "arena_cache_size"),
    "cpu_tensor_alignment",
)
_DESCRIPTION = """Compile a model with Vela's command line, in no more SRAM than Vela would take.
It writes output/NAME_vela.tflite and a summary CSV, and hands to Vela any model that
npu-alloc cannot compile as well as Vela does."""


@dataclass
class _HandedOver(Exception):
    """Vela has compiled the model in our place, for this reason."""

    run: VelaRun
    reason: str


def perform(words: Sequence[str]) -> int:
    try:
        return _compile(words)
    except _HandedOver as handed:
        write_files(handed.run.files, handed.run.output_dir)
        say("note", f"Vela compiled this model, not npu-alloc. The reason: {handed.reason}")
        aside(handed.run.errors)
        show(handed.run.output)
        return DONE


def _compile(words: Sequence[str]) -> int:
    args = None
    try:
        args = _parse(words)
        if vars(args)["--enable-debug-db"] is not None and args.models:
            raise InputError("npu-alloc writes no debug database. Leave out --enable-debug-db.")
        shows_cycles = args.verbose_cycle_estimate or args.verbose_all
        summary = partial(velas_summary, shows_cycles=shows_cycles)
        return carry_out(args, Habits(partial(_plan, words, args), velas_summary_csv, summary))
    except InputError as error:
        if not args or not _is_compiled(args.models):
            _hand_over(words, args, str(error))
        raise


def _hand_over(words: Sequence[str], args: argparse.Namespace | None, reason: str) -> None:
    """End our part of the run, unless Vela cannot carry out this command line either."""
    folder = args.output_dir if args else value_of("--output-dir", words) or _OUTPUT_DIR
    if run := run_vela(words, folder):
        raise _HandedOver(run, reason)


def _parse(words: Sequence[str]) -> argparse.Namespace:
    parser = make_parser("npu-alloc-vela", _DESCRIPTION)
    parser.reword("--optimise", "Performance, the default, or Size, which is npu-alloc's Balanced")
    args = parse_arguments(words, parser)
    if len(args.models) > 1 or args.is_problem or str(args.accelerator_config).lower() == CPU.name:
        raise UsageError(
            "npu-alloc-vela compiles one model for an NPU. Use npu-alloc for the rest."
        )
    strategy = Options(optimise=args.optimise or PERFORMANCE).optimise
    args.optimise = BALANCED if strategy == SIZE else strategy
    args.output_dir = _OUTPUT_DIR if args.output_dir is None else args.output_dir
    return args


def _is_compiled(paths: Sequence[str]) -> bool:
    """Vela takes a compiled model, and can write an unsound file from it."""
    with suppress(InputError):
        return any(read_contents(load_model(path)[1]) for path in paths)
    return False


def _plan(
    words: Sequence[str],
    args: argparse.Namespace,
    name: str,
    model: Model,
    target: Target,
    options: Options,
    progress: Progress,
) -> Plan:
    def within(size: int | None, **budgets: int) -> Plan:
        """Plan under limits of our own, which reports and baselines do not take for the user's."""
        capped = replace(target, arena_cache_size=least(size, target.arena_cache_size))
        limits = replace(options, budgets={**budgets, **options.budgets})
        plan = plan_model(name, model, capped, limits, progress)
        banks = plan.constraints.banks if options.stated_constraints else target.banks
        request = Request(name, plan.model, target, options, replace(plan.constraints, banks=banks))
        return with_figures(replace(plan, request=request))

    if read_contents(model):
        return within(None)
    plan, cache = None, target.arena_cache_size
    if not target.has_dedicated_cache:  # What Vela keeps in a cache has no useful bound.
        bound = least_vela_arena(model.subgraphs[0], may_cascade=False)
        if args.optimise == BALANCED or (cache is not None and cache < 2 * bound):
            bound = least_vela_arena(model.subgraphs[0], may_cascade=True)
        plan = within(bound)
        slowest = (plan.ends[1].cycles or 0) * _SURELY_AS_FAST[args.optimise]
        is_fast = (plan.outcome.cycles or 0) <= slowest or (cache is not None and cache <= bound)
        if plan.memory[_SRAM].used <= bound and is_fast and not _may_need_other_kernels(plan):
            return plan
    progress("running Vela, to see what it needs")
    if not (theirs := _velas_plan(args, target, progress)):
        return within(None)
    size = theirs.memory[_SRAM].used
    if plan:  # Vela leaves variables to the runtime, so the totals are what must be compared.
        variables = sum(tensor.size_bytes for tensor in model.tensors_by_id() if tensor.is_variable)
        size = min(size + variables, theirs.arena.size.total - plan.runtime_bytes)
    plan = within(max(size, 0))
    if target.has_dedicated_cache and (over := plan.arena.size.total - theirs.arena.size.total) > 0:
        area = target.arena_area.value  # Stripes in the cache can take the place of its tensors.
        plan = within(size, **{area: plan.memory[area].total - over})
    if loss := _loss(plan, theirs, _MUCH_SLOWER[args.optimise]):
        _hand_over(words, args, f"{loss}. To have that plan anyway, use npu-alloc.")
        warning = f"{loss}. To let Vela compile the model instead, leave out npu-alloc's own flags."
        return replace(plan, warnings=(*plan.warnings, warning))
    return plan


def _may_need_other_kernels(plan: Plan) -> bool:
    """Tell whether the CPU runs an operator that Vela might put on the NPU. It takes no floats."""
    doubtful = {
        op.label
        for graph in plan.model.subgraphs
        for op in graph.operators
        if all(graph.tensors[t].dtype.name != "FLOAT32" for t in (*op.present_inputs, *op.outputs))
    }
    return any(
        op.kind in doubtful and op.kind not in plan.options.ignore_ops for op in plan.cpu_operators
    )


def _velas_plan(args: argparse.Namespace, target: Target, progress: Progress) -> Plan | None:
    """Compile the model with Vela, and read its file as we read any compiled model."""
    given = {name: getattr(args, name) for name in _PASSED_ON} | {
        "optimise": SIZE if args.optimise == BALANCED else PERFORMANCE
    }
    words = [
        f"--{name.replace('_', '-')}={value}" for name, value in given.items() if value is not None
    ]
    words += [f"--config={path}" for path in args.config]
    words += [f"--ignore-ops={','.join(args.ignore_ops)}"] * bool(args.ignore_ops)
    words += [f"--disable-{feature}" for feature in args.disable]
    run = run_vela([*words, "--", args.models[0]], "")
    for path, data in run.files.items() if run else ():
        with suppress(NpuAllocError):
            if path.endswith(".tflite"):
                return plan_model(
                    *load_model(data, path), target, Options(kernels=args.kernels), progress
                )
    return None


def _loss(ours: Plan, theirs: Plan, most_slowdown: float) -> str | None:
    kinds = [{op.kind for op in plan.cpu_operators} for plan in (ours, theirs)]
    if new := ", ".join(sorted(kinds[0] - kinds[1])):
        return f"npu-alloc would leave {new} on the CPU, where the firmware may lack the kernel"
    if (arena := ours.arena.size.total) > theirs.arena.size.total:
        return (
            f"npu-alloc would need an arena of {arena:,} B, and Vela {theirs.arena.size.total:,} B"
        )
    cycles, cache = (
        (ours.outcome.cycles or 0, theirs.outcome.cycles or 0),
        ours.target.arena_cache_size,
    )
    is_alike = len(ours.cpu_operators) >= len(theirs.cpu_operators)
    meets_target = cache is None or theirs.memory[_SRAM].used <= cache
    if is_alike and meets_target and 0 < cycles[1] * most_slowdown < cycles[0]:
        return f"npu-alloc would take about {cycles[0]:,} cycles, and Vela {cycles[1]:,}"
    return None
