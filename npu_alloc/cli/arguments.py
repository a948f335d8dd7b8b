"""This module reads a command line, and checks that its flags go together."""

from __future__ import annotations

import argparse
import glob
import math
import os
from collections.abc import Sequence

from ..constraints.options import Options
from ..support.errors import InputError, nearest
from ..support.sizes import parse_size
from ..target.accelerators import CPU
from ..target.description import RAW, TFLITE
from . import vela_flags
from .flags import COMPARE, LOOK_UPS, Parser, make_parser

LISTINGS = (
    *("verbose_config", "verbose_schedule", "verbose_allocation", "verbose_performance"),
    *("show_cpu_operations", "memory_map"),
)
"""--verbose-all stands for these flags, which are also arguments of `format_report`."""
_FORMATS = {".tflite": TFLITE, ".npz": RAW}
_LIMITS = ("hillclimb_max_iterations", "exact_max_work")
OPTIONS = (
    *(*_LIMITS, "time_limit", "optimise", "sweep", "tensor_allocator", "cpu_tensor_alignment"),
    *("constraints", "preserve_inputs", "optimisation_level", "disable", "kernels", "keep_graph"),
    *("max_extra_macs", "force_symmetric_int_weights", "max_cycles", "integer_io", "stream_input"),
)
"""These arguments are fields of `Options` by the same names."""
TARGET_FLAGS = ("config", "system_config", "memory_mode", "arena_cache_size", "output_format")
_FOR_A_PROBLEM = (
    *("models", "tensor_allocator", *_LIMITS, "time_limit", "capacity", "check", "output"),
    *("json", "html", "verify", "verbose_allocation", "verbose_all", "verbose_progress"),
)


def parse_arguments(given: Sequence[str], parser: Parser | None = None) -> argparse.Namespace:
    """Parse and check the flags. A bare --accelerator-config gives `COMPARE`."""
    parser = parser or make_parser()
    words = vela_flags.spelt_out(given, parser.flags)
    args, unknown = parser.parse_known_intermixed_args(words)
    if unknown:
        guess = nearest(unknown[0].split("=")[0], parser.flags, 0.8)
        hint = f" (did you mean {guess}?)" if guess else ""
        parser.error(f"unrecognised arguments: {' '.join(unknown)}{hint}")
    name = args.accelerator_config
    if not args.models and isinstance(name, str) and not _is_accelerator(name):
        args.models, args.accelerator_config = [name], COMPARE  # The bare flag stood first.
    if str(args.stream_input).lower().endswith((".tflite", ".tosa")):  # The bare flag stood first.
        args.models, args.stream_input = [*args.models, args.stream_input], True
    if not args.models and not first_given(args, LOOK_UPS):
        parser.error("give a model, as in: npu-alloc model.tflite --accelerator-config NAME")
    if args.models and (flag := first_given(args, LOOK_UPS)):
        parser.error(f"{flag} plans nothing, so run it by itself, without {args.models[0]}")
    args.models = [path for word in args.models for path in _expanded(word)]
    if args.export_problem is not None and not args.export_problem.lower().endswith(".csv"):
        parser.error("--export-problem needs a name that ends in .csv, by which a problem is known")
    args.is_problem = any(path.lower().endswith(".csv") for path in args.models)
    if args.is_problem:
        _check_problem_flags(parser, args)
    elif args.check is not None:
        parser.error("--check is for a PROBLEM.csv; for a model, use --verify")
    elif args.capacity is not None:
        args.max = [*args.max, f"Sram={args.capacity}"]
    if args.output_format is None and not args.is_problem:
        args.output_format = _FORMATS.get(os.path.splitext(args.output or "")[1].lower())
    need_a_baseline = {"--tolerance": args.tolerance, "--update-baseline": args.update_baseline}
    for flag, value in need_a_baseline.items():
        if value and args.baseline is None:
            parser.error(f"{flag} needs --baseline")
    if (seconds := args.verify_time_limit) is not None:
        if not args.verify:
            parser.error("--verify-time-limit needs --verify")
        if not 0 < seconds < math.inf:
            parser.error(f"--verify-time-limit is {seconds:g}; give a number of seconds above 0")
    if args.shared_arena and len(set(args.models)) < max(len(args.models), 2):
        parser.error("--shared-arena needs two models or more, each given once")
    if args.glue is not None and args.header is None:
        parser.error("--glue needs --header, which declares its functions and names them")
    if args.lanes and args.no_lanes:
        parser.error("--lanes and --no-lanes contradict each other; give one")
    if args.verbose_all:
        vars(args).update(dict.fromkeys(LISTINGS, True))
    return args


def first_given(args: argparse.Namespace, names: Sequence[str]) -> str | None:
    """Return the flag of the first of the named arguments that the command line has."""
    given = (name for name in names if getattr(args, name) not in (None, False, []))
    return next(map(flag_of, given), None)


def flag_of(name: str) -> str:
    return f"--{name.removeprefix('--').replace('_', '-')}"


def _expanded(word: str) -> list[str]:
    """Expand a pattern such as *.tflite, which Windows' shells leave to the program."""
    return [word] if os.path.lexists(word) else sorted(glob.glob(word)) or [word]


def _is_accelerator(word: str) -> bool:
    return word.lower().startswith("ethos-") or word.strip().lower() == CPU.name


def _check_problem_flags(parser: Parser, args: argparse.Namespace) -> None:
    if len(args.models) > 1:
        parser.error("give one problem, and nothing beside it; --check takes its solution")
    for name, default in vars(parser.parse_args([])).items():
        if name not in _FOR_A_PROBLEM and getattr(args, name) != default:
            remedy = "use --capacity" if name in ("max", "arena_cache_size") else "leave it out"
            flag = flag_of(f"disable-{args.disable[0]}" if name == "disable" else name)
            parser.error(f"{flag} is for a model, and {args.models[0]} is a problem; {remedy}")


def options_of(args: argparse.Namespace) -> Options:
    budgets: dict[str, int] = {}
    for text in args.max:
        area, equals, size = text.partition("=")
        if not equals:
            raise InputError(f"--max {text} names no area. Write it like --max Sram=256KiB.")
        budgets[area] = min(parse_size(size), budgets.get(area, parse_size(size)))
    given = {name: value for name in OPTIONS if (value := getattr(args, name)) is not None}
    ignored = [kind for text in args.ignore_ops for kind in text.split(",") if kind.strip()]
    lanes = False if args.no_lanes else args.lanes or None
    return Options(budgets=budgets, ignore_ops=ignored, lanes=lanes, **given)
