"""This module has the habits of Vela that `npu-alloc-vela` keeps.

It writes Vela's files unasked, with Vela's default and columns. Where we cannot compile a model, or
our file would not do in place of Vela's, Vela's own files are written.
"""

from __future__ import annotations

import argparse
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, partial

from tflite_frontend import Model, ModelError, read_model

from ..constraints.options import BALANCED, CPU_STRIPES, PERFORMANCE, SIZE, Options
from ..pipeline.loading import load_model
from ..pipeline.planning import plan_model
from ..precompiled.contents import NO_CONTENTS, offsets_of, read_contents
from ..precompiled.inspection import plan_of_file
from ..precompiled.soundness import check_soundness
from ..records.plan import Plan
from ..report.vela_csv import velas_summary_csv
from ..report.vela_summary import velas_summary
from ..support.errors import DoesNotFitError, InputError, NpuAllocError
from ..support.files import write_files
from ..support.progress import Progress
from ..target.accelerators import CPU
from ..target.description import TFLITE, Target
from .arguments import parse_arguments
from .command import carry_out
from .console import aside, say, show
from .failing import DONE, value_of
from .flags import UsageError, make_parser
from .installed_vela import VelaRun, run_vela
from .jobs import Habits
from .vela_flags import require_no_debug_database
from .within_vela import WithinVela

_OUTPUT_DIR = "output"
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
        write_files(handed.run.files, handed.run.output_dir if handed.run.files else None)
        say("note", f"this run was handed to Vela. The reason: {handed.reason}.")
        aside(handed.run.errors)
        show(handed.run.output)
        return DONE


def _compile(words: Sequence[str]) -> int:
    args = None
    try:
        args = _parse(words)
        require_no_debug_database(args)
        shows_cycles = args.verbose_cycle_estimate or args.verbose_all
        summary = partial(velas_summary, shows_cycles=shows_cycles)
        return carry_out(args, Habits(partial(_plan, words, args), velas_summary_csv, summary))
    except InputError as error:
        if not args or not _is_compiled(args.models):
            _hand_over(words, args, str(error).partition(". ")[0])  # The rest is the remedy.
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
    args.output_format = args.output_format or TFLITE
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
    if read_contents(model):
        return plan_model(name, model, target, options, progress)
    velas_plan = cache(partial(_velas_plan, args, target, options))
    plan, loss = WithinVela(name, model, target, options, progress).plan(velas_plan)
    if loss:
        cause = "Vela's own file has tensors that overwrite each other"
        if not (theirs := velas_plan()) or _is_sound(theirs):
            _hand_over(words, args, f"{loss.text}. To have its plan anyway, run npu-alloc")
            cause = "Vela cannot take this command line over"
            if loss.may_break:
                raise DoesNotFitError(
                    f"{loss.text}. {cause}, so nothing was written. For Vela's file, give only "
                    "flags that Vela has. For ours, run npu-alloc."
                )
        warning = f"{loss.text}. {cause}, so check your firmware."
        plan = replace(plan, warnings=(*plan.warnings, warning))
    return plan


def _is_sound(compiled: Plan) -> bool:
    with suppress(ModelError):
        contents = read_contents(compiled.model) or NO_CONTENTS
        check_soundness(compiled.placement.schedule.program, contents)
        return True
    return False


def _velas_plan(args: argparse.Namespace, target: Target, options: Options) -> Plan | None:
    """Have Vela compile the model, with each setting spelt as it must be there. Its file is then
    read as any compiled model is. That is a .tflite file, which has the plan of its raw file."""
    is_velas = options.allocator_name in ("Greedy", "LinearAlloc")
    values = {
        "accelerator-config": target.accelerator.name,
        "system-config": target.system_config,
        "memory-mode": target.memory_mode,
        "arena-cache-size": target.arena_cache_size,
        "cpu-tensor-alignment": options.cpu_tensor_alignment,
        "optimise": SIZE if options.optimise == BALANCED else PERFORMANCE,
        "tensor-allocator": options.allocator_name if is_velas else None,
        "ignore-ops": ",".join(options.ignore_ops) or None,
    }
    words = [f"--{flag}={value}" for flag, value in values.items() if value is not None]
    words += [f"--config={os.path.abspath(p) if os.path.exists(p) else p}" for p in args.config]
    words += [f"--disable-{feature}" for feature in options.disable if feature != CPU_STRIPES]
    words += ["--force-symmetric-int-weights"] * options.force_symmetric_int_weights
    words += [flag for flag in ["--debug-force-legacy-core"] if vars(args)[flag] is not None]
    run = run_vela([*words, "--", args.models[0]], "")
    with suppress(NpuAllocError, ModelError):
        for path, data in run.files.items() if run else ():
            if path.endswith(".tflite"):
                model = read_model(data)
                # Vela plans a model even if it leaves every operator on the CPU.
                contents = read_contents(model) or replace(NO_CONTENTS, offsets=offsets_of(model))
                return plan_of_file(path, model, contents, target, Options(kernels=options.kernels))
    return None
