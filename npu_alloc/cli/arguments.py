"""The command line's flags."""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from typing import NoReturn

from ..errors import InputError, nearest
from ..options import LEVELS, Options
from ..sizes import parse_size
from ..target.accelerators import CPU, DEFAULT_ACCELERATOR, NAMES
from ..target.blocks import MAX_BLOCK_DEPENDENCY
from ..version import VERSION
from . import vela_flags

LISTINGS = (
    *("verbose_schedule", "verbose_allocation", "verbose_performance"),
    *("show_cpu_operations", "memory_map"),
)
"""The flags that --verbose-all stands for, which are also arguments of `format_report`."""
COMPARE = object()
_LIMITS = ("hillclimb_max_iterations", "exact_max_work")
_DEFAULTED = (*_LIMITS, "max_extra_macs")
_FOR_A_PROBLEM = (
    *("models", "tensor_allocator", *_LIMITS, "time_limit", "capacity", "check", "output"),
    *("json", "html", "verify", "verbose_allocation", "verbose_all", "verbose_progress"),
)

_EPILOG = """examples:
  npu-alloc model.tflite --accelerator-config ethos-u55-128
  npu-alloc model.tflite --accelerator-config ethos-u55-128 -o model_npu.tflite --verify
  npu-alloc model.tflite --accelerator-config cpu --kernels dsp -o model_small.tflite --verify
  npu-alloc model.tflite --accelerator-config ethos-u55-128 --max Sram=256KiB
  npu-alloc model.tflite --accelerator-config ethos-u55-128 --sweep
  npu-alloc model.tflite --accelerator-config ethos-u55-128 --explain --html report.html
  npu-alloc *.tflite --accelerator-config ethos-u55-128 --baseline sizes.json --update-baseline
  npu-alloc *.tflite --accelerator-config ethos-u55-128 --baseline sizes.json --tolerance 1%
  npu-alloc a.tflite b.tflite --shared-arena --constraints board.toml --output-dir out
  npu-alloc model.tflite --accelerator-config            (compare all accelerators)
  npu-alloc problem.csv --capacity 1MiB -o solution.csv  (place anyone's buffers)
  npu-alloc problem.csv --check solution.csv

A SIZE is written like 262144, 0x40000, 256KiB or 256K.
Exit status: 0 done, 1 too large or grown, 2 bad input or usage, 3 our own check failed."""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See npu-alloc --help.")


def parse_arguments(argv: Sequence[str] | None) -> argparse.Namespace:
    """`accelerator_config` is `COMPARE` if the flag came with no name. `is_problem` is added."""
    parser = _parser()
    args, unknown = parser.parse_known_intermixed_args(argv)
    if unknown:
        flags = [word for word in parser.format_help().split() if word.startswith("--")]
        guess = nearest(unknown[0].split("=")[0], flags, 0.8)
        hint = f" (did you mean {guess}?)" if guess else ""
        parser.error(f"unrecognised arguments: {' '.join(unknown)}{hint}")
    name = args.accelerator_config
    if not args.models and isinstance(name, str) and not _is_accelerator(name):
        args.models, args.accelerator_config = [name], COMPARE  # The bare flag stood first.
    if not args.models and not args.print_schema:
        parser.error("give a model, as in: npu-alloc model.tflite --accelerator-config NAME")
    if args.export_problem is not None and not args.export_problem.lower().endswith(".csv"):
        parser.error("--export-problem needs a name that ends in .csv, by which a problem is known")
    args.is_problem = any(path.lower().endswith(".csv") for path in args.models)
    if args.is_problem:
        _check_problem_flags(parser, args)
    elif args.check is not None:
        parser.error("--check is for a PROBLEM.csv; for a model, use --verify")
    elif args.capacity is not None:
        args.max = [*args.max, f"Sram={args.capacity}"]
    for flag, value in (
        ("--tolerance", args.tolerance),
        ("--update-baseline", args.update_baseline),
    ):
        if value and args.baseline is None:
            parser.error(f"{flag} needs --baseline")
    if args.shared_arena and len(set(args.models)) < max(len(args.models), 2):
        parser.error("--shared-arena needs two models or more, each given once")
    if args.verbose_all:
        vars(args).update(dict.fromkeys(LISTINGS, True))
    return args


def _is_accelerator(word: str) -> bool:
    return word.lower().startswith("ethos-") or word.strip().lower() == CPU.name


def _check_problem_flags(parser: _Parser, args: argparse.Namespace) -> None:
    if len(args.models) > 1:
        parser.error("give one problem, and nothing beside it; --check takes its solution")
    for name, default in vars(parser.parse_args([])).items():
        if name not in _FOR_A_PROBLEM and getattr(args, name) != default:
            remedy = "use --capacity" if name in ("max", "arena_cache_size") else "leave it out"
            flag = f"--{name.replace('_', '-')}"
            parser.error(f"{flag} is for a model, and {args.models[0]} is a problem; {remedy}")


def options_of(args: argparse.Namespace) -> Options:
    budgets: dict[str, int] = {}
    for text in args.max:
        area, equals, size = text.partition("=")
        if not equals:
            raise InputError(f"--max {text} names no area. Write it like --max Sram=256KiB.")
        budgets[area] = min(parse_size(size), budgets.get(area, parse_size(size)))
    return Options(
        optimise=args.optimise,
        tensor_allocator=args.tensor_allocator,
        budgets=budgets,
        cpu_tensor_alignment=args.cpu_tensor_alignment,
        time_limit=args.time_limit,
        **{name: value for name in _DEFAULTED if (value := getattr(args, name)) is not None},
        ignore_ops=[kind for text in args.ignore_ops for kind in text.split(",") if kind.strip()],
        sweep=args.sweep,
        constraints=args.constraints,
        preserve_inputs=args.preserve_inputs,
        optimisation_level=args.optimisation_level,
        lanes=not args.no_lanes,
        kernels=args.kernels,
        keep_graph=args.keep_graph,
    )


def _parser() -> _Parser:
    parser = _Parser(
        prog="npu-alloc",
        usage="%(prog)s MODEL.tflite... [--accelerator-config NAME] [options]\n"
        "       %(prog)s PROBLEM.csv [--capacity SIZE] [-o SOLUTION.csv] [options]",
        description="Plan where every tensor of a TFLite model lives on an Ethos-U NPU or a CPU,\n"
        "and write the model for TFLite Micro.",
        epilog=_EPILOG,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument(
        "models",
        nargs="*",
        metavar="MODEL.tflite",
        help="the models (see --shared-arena for several), or one placement problem as a .csv file",
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {VERSION}")
    _add_target(parser)
    _add_planning(parser)
    _add_cpu(parser)
    _add_board(parser)
    _add_writing(parser)
    _add_problems(parser)
    _add_reports(parser)
    _add_gates(parser)
    vela_flags.add_to(parser)
    return parser


def _add_target(parser: _Parser) -> None:
    add = parser.add_argument_group("target").add_argument
    add(
        "--accelerator-config",
        nargs="?",
        const=COMPARE,
        metavar="NAME",
        help=f"{', '.join(NAMES)} (no NPU). Default: {DEFAULT_ACCELERATOR}, or the one that the "
        "model is compiled for. With no NAME, compare them all",
    )
    add(
        "--config",
        action="append",
        default=[],
        metavar="FILE.ini",
        help="a Vela configuration file; may be repeated. Arm/vela.ini, the default, is built in",
    )
    add("--system-config", metavar="NAME", help="a System_Config section of those files")
    add("--memory-mode", metavar="NAME", help="a Memory_Mode section, such as Shared_Sram")
    add(
        "--arena-cache-size",
        metavar="SIZE",
        help="a hard limit on a dedicated cache; otherwise a target for the arena",
    )


def _add_planning(parser: _Parser) -> None:
    add = parser.add_argument_group("planning").add_argument
    add(
        "--optimise",
        metavar="Size|Performance",
        help="use the least SRAM, or the fewest cycles within the budgets. "
        "Default: Performance if SRAM has a budget or target, otherwise Size",
    )
    add(
        "--tensor-allocator",
        default=Options.tensor_allocator,
        metavar="NAME",
        help="HillClimb (the default), Greedy, LinearAlloc, TLSF, or Exact, which can prove that "
        "nothing smaller exists",
    )
    add(
        "--hillclimb-max-iterations",
        type=int,
        metavar="N",
        help=f"default: {Options.hillclimb_max_iterations}, or fewer for a large problem",
    )
    add(
        "--exact-max-work",
        type=float,
        metavar="N",
        help="Exact's repeatable limit, in its solver's own units. "
        f"Default: {Options.exact_max_work}",
    )
    add(
        "--time-limit",
        type=float,
        metavar="SECONDS",
        help="end the allocator's searches then, and keep the best. For a PROBLEM.csv it takes "
        "the place of those two defaults",
    )
    add(
        "--cpu-tensor-alignment",
        type=int,
        default=Options.cpu_tensor_alignment,
        metavar="BYTES",
        help="for every tensor that the CPU sees; a power of two. Default: %(default)s",
    )
    add(
        "--ignore-ops",
        action="append",
        default=[],
        metavar="OP[,OP]",
        help="keep these kinds of operator on the CPU, as in SOFTMAX,MEAN",
    )
    add(
        "--optimisation-level",
        type=int,
        choices=LEVELS,
        default=Options.optimisation_level,
        metavar=f"0..{LEVELS[-1]}",
        help="for hunting a memory fault: 3 lets no live buffers overlap, 2 has no cascades or "
        "weight buffers either, 1 keeps the file's order, copies and layouts, and 0 reuses no "
        "bytes. Default: %(default)s",
    )
    add(
        "--no-lanes",
        action="store_true",
        help="in a plan for speed, spend no spare SRAM on keeping DMA's buffers apart",
    )


def _add_cpu(parser: _Parser) -> None:
    add = parser.add_argument_group("operators on the CPU").add_argument
    add(
        "--kernels",
        metavar="NAME",
        help="those of the firmware, whose scratch and records the arena must hold: reference, "
        "CMSIS-NN's dsp or helium, or any. Default: reference for cpu, and any beside an NPU",
    )
    add(
        "--max-extra-macs",
        metavar="PERCENT",
        help=f"for cpu: the arithmetic that row stripes may add. Default: {Options.max_extra_macs}",
    )
    add(
        "--keep-graph",
        action="store_true",
        help="for cpu: add only the offline plan, and no stripes or other order",
    )


def _add_board(parser: _Parser) -> None:
    add = parser.add_argument_group("the board").add_argument
    add(
        "--constraints",
        metavar="FILE.toml",
        help="its memories, and rules that pin, bar, preserve or pad tensors",
    )
    add("--preserve-inputs", action="store_true", help="leave the inputs intact after a run")
    add(
        "--shared-arena",
        action="store_true",
        help="the models run one after another, in the order given, in one arena",
    )


def _add_writing(parser: _Parser) -> None:
    add = parser.add_argument_group("writing a model (cpu, Ethos-U55 and U65)").add_argument
    add(
        "-o",
        "--output",
        metavar="PATH",
        help="write the compiled .tflite file, or a problem's solution",
    )
    add(
        "--output-dir",
        metavar="DIR",
        help="as Vela does, write NAME_vela.tflite and a summary CSV; DIR is made if missing",
    )
    add("--c-array", metavar="PATH", help="write the model as a 16-byte-aligned array for C or C++")
    add(
        "--header",
        metavar="PATH",
        help="write the arenas' sizes, the offsets of inputs and outputs, and the operators to "
        "register, for C or C++",
    )
    add(
        "--verify",
        action="store_true",
        help="simulate the compiled model, and compare it pass by pass with the original; "
        "for cpu, run both on TFLite Micro",
    )
    add(
        "--max-block-dependency",
        type=int,
        choices=range(MAX_BLOCK_DEPENDENCY + 1),
        default=MAX_BLOCK_DEPENDENCY,
        metavar=f"0..{MAX_BLOCK_DEPENDENCY}",
        help="how far independent operations may overlap; 0 for not at all. Default: %(default)s",
    )


def _add_problems(parser: _Parser) -> None:
    add = parser.add_argument_group("placement problems, in MiniMalloc's CSV format").add_argument
    add("--export-problem", metavar="PATH", help="write the problem of a model's arena")
    add("--check", metavar="SOLUTION.csv", help="place nothing, and check that file's offsets")


def _add_reports(parser: _Parser) -> None:
    add = parser.add_argument_group("reports").add_argument
    add("--json", metavar="PATH", help="write the full report; with -, alone on standard output")
    add("--html", metavar="PATH", help="write a page to explore the plan in a browser, offline")
    for flag, text in {
        "--explain": "say what sets the peak, and what each of some changes would save",
        "--memory-map": "draw the addresses in use over time",
        "--verbose-allocation": "list every buffer, with its lifetime and address",
        "--verbose-schedule": "list every pass and cascade, with its shapes, stripes and buffers",
        "--verbose-performance": "list what every pass computes and moves, with estimated cycles",
        "--show-cpu-operations": "list the operators on the CPU, with the reason for each",
        "--verbose-all": "all five of those",
        "--sweep": "list the plans from the smallest to the fastest",
        "--verbose-progress": "name each stage on standard error as it starts",
        "--print-schema": "print the JSON Schema of reports and baselines, and do no more",
    }.items():
        add(flag, action="store_true", help=text)
    synonym = "--verbose-cycle-estimate"
    add(synonym, dest="verbose_performance", action="store_true", help=argparse.SUPPRESS)


def _add_gates(parser: _Parser) -> None:
    add = parser.add_argument_group("gating a build").add_argument
    add(
        "--max",
        action="append",
        default=[],
        metavar="AREA=SIZE",
        help="a hard budget for Sram, Dram, OnChipFlash or OffChipFlash; may be repeated",
    )
    add(
        "--capacity",
        metavar="SIZE",
        help="the bytes that a problem must fit in; for a model, the same as --max Sram=SIZE",
    )
    add(
        "--baseline",
        metavar="OLD.json",
        help="fail if an area has grown, or an operator has left the NPU, since that baseline or "
        "--json report",
    )
    add(
        "--tolerance",
        action="append",
        default=[],
        metavar="PERCENT|SIZE",
        help="the growth allowed in each area or, as in Sram=1%%, in one; may be repeated",
    )
    add(
        "--update-baseline",
        action="store_true",
        help="store these models in the baseline, which is made if missing",
    )
    add("--markdown", metavar="PATH", help="write the result for a pull request or a job summary")
    add("--junit", metavar="PATH", help="write the result as JUnit XML")
