"""This module defines the flags, in the groups that --help shows: one for each task."""

from __future__ import annotations

import argparse
from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn

from ..constraints.options import (
    BALANCED_SLOWDOWN,
    BUFFERING,
    CASCADING,
    CPU_STRIPES,
    IFM_REUSE,
    LEVELS,
    Options,
)
from ..support.errors import InputError
from ..support.version import VERSION
from ..target.accelerators import DEFAULT_ACCELERATOR, NAMES
from ..target.work import MAX_BLOCK_DEPENDENCY
from . import vela_flags

COMPARE = object()
"""--accelerator-config has this value when it comes with no name."""
LOOK_UPS = ("list_config_files", "list_configs", "supported_ops_report", "print_schema")
"""These arguments need no model."""

_U55 = "--accelerator-config ethos-u55-128"
_DESCRIPTION = """Plan where every tensor of a TFLite or TOSA model lives on an Ethos-U NPU or a
CPU, and write the model for a firmware. Nothing is written unless a flag asks."""
_EPILOG = """A SIZE is written like 262144, 0x40000, 256KiB or 256K.
Vela's other flags are accepted with a note, unless they ask for another kind of file.
Exit status: 0 done, 1 too large, slow or grown, 2 bad input or usage, 3 our own check failed."""


class UsageError(InputError):
    """The command line itself cannot be read."""


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}. See {self.prog} --help.")

    @property
    def flags(self) -> list[str]:
        return [flag for action in self._actions for flag in action.option_strings]

    def reword(self, flag: str, text: str) -> None:
        next(action for action in self._actions if flag in action.option_strings).help = text

    def task(self, title: str, *examples: str) -> Callable[..., None]:
        """Start a group, and return a function that adds a flag as --help shows it: "-o PATH"."""
        group = self.add_argument_group(title, "\n".join(f"$ {self.prog} {e}" for e in examples))

        def add(usage: str, text: str, repeats: bool = False, **more: Any) -> None:
            flags = usage.split()
            form = {"action": "store_true"} if flags[-1][0] == "-" else {"metavar": flags.pop()}
            more = form | more | ({"action": "append", "default": []} if repeats else {})
            group.add_argument(*flags, help=text, **more)

        return add


def make_parser(command: str = "npu-alloc", description: str = _DESCRIPTION) -> Parser:
    parser = Parser(
        prog=command,
        usage="%(prog)s MODEL.tflite... [--accelerator-config NAME] [options]\n"
        "       %(prog)s PROBLEM.csv [--capacity SIZE] [-o SOLUTION.csv] [options]",
        description=description,
        epilog=_EPILOG,
        # Flags are checked with a formatter, which is slow to ask the terminal for its width.
        formatter_class=partial(argparse.HelpFormatter, width=80),
    )
    parser.add_argument(
        "models",
        nargs="*",
        metavar="MODEL.tflite",
        help="the models, as .tflite or .tosa files (see --shared-arena for several), or one "
        "placement problem as a .csv file",
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {VERSION}")
    for add_task in (
        *(_target, _fitting, _reports, _writing, _cpu, _gates, _board),
        *(_problems, _allocators, _hunting, _look_ups, vela_flags.add_to),
    ):
        add_task(parser)
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    return parser


def _target(parser: Parser) -> None:
    add = parser.task(
        "choose the target",
        f"model.tflite {_U55} --memory-mode Sram_Only",
        "model.tflite --accelerator-config    # compare all accelerators",
    )
    add(
        "--accelerator-config NAME",
        f"{', '.join(NAMES)} (no NPU). Default: {DEFAULT_ACCELERATOR}, or the one that the "
        "model is compiled for. With no NAME, compare them all",
        nargs="?",
        const=COMPARE,
    )
    add(
        "--config FILE.ini",
        "a Vela configuration file; may be repeated. Arm/vela.ini, the default, is built in",
        repeats=True,
    )
    add("--system-config NAME", "a System_Config section of those files")
    add("--memory-mode NAME", "a Memory_Mode section, such as Shared_Sram")
    add(
        "--arena-cache-size SIZE",
        "a hard limit on a dedicated cache; otherwise a target for the planned bytes",
    )


def _fitting(parser: Parser) -> None:
    add = parser.task(
        "fit a model",
        f"model.tflite {_U55} --optimise Size    # the least SRAM",
        f"model.tflite {_U55} --max Sram=256KiB",
    )
    add(
        "--max AREA=SIZE",
        "a hard budget for all that the firmware has to put in Sram, Dram, OnChipFlash or "
        "OffChipFlash; may be repeated",
        repeats=True,
    )
    add(
        "--optimise NAME",
        f"Size, for the least SRAM; Balanced, for the least within {BALANCED_SLOWDOWN} times the "
        "fastest plan's cycles and with little more flash; or Performance, for the fewest cycles, "
        "give or take 2%%. Default: Performance if SRAM has a budget or target, otherwise Balanced",
    )
    add("--max-cycles N", "a hard limit on the NPU's estimated cycles")
    add("--sweep", "list the plans from the smallest to the fastest")
    add(
        "--ignore-ops OP[,OP]",
        "keep these kinds of operator on the CPU, as in SOFTMAX,MEAN",
        repeats=True,
    )
    add("--integer-io", "replace float inputs and outputs by the quantised tensors behind them")
    add(
        "--stream-input NAME",
        "take that input, or the first, in bands of rows, so that it is never whole. See --glue",
        nargs="?",
        const=True,
    )
    add("--force-symmetric-int-weights", "set the zero points of all signed weights to 0")
    add("--lanes", "in a plan for speed, keep DMA's buffers apart even where that saves no time")
    add("--no-lanes", "never keep them apart")


def _reports(parser: Parser) -> None:
    add = parser.task("see why", f"model.tflite {_U55} --explain --html plan.html")
    add("--html PATH", "write a page to explore the plan in a browser, offline")
    add("--json PATH", "write the full report; with -, alone on standard output")
    for flag, text in {
        "--explain": "say what sets the peak, and what each of some changes would save",
        "--memory-map": "draw the addresses in use over time",
        "--verbose-config": "list the target's memories and their timings",
        "--verbose-allocation": "list every buffer, with its lifetime and address",
        "--verbose-schedule": "list every pass and cascade, with its shapes, stripes and buffers",
        "--verbose-performance": "list what every pass computes and moves, with estimated cycles",
        "--show-cpu-operations": "list the operators on the CPU, with the reason for each",
        "--verbose-all": "all of those but --explain",
        "--verbose-progress": "name each stage on standard error as it starts",
    }.items():
        add(flag, text)
    add("--verbose-cycle-estimate", argparse.SUPPRESS)


def _writing(parser: Parser) -> None:
    add = parser.task(
        "write the model for a firmware",
        f"model.tflite {_U55} -o model_npu.tflite --verify",
        f"model.tosa {_U55} -o model_npu.npz",
    )
    add("-o --output PATH", "write the compiled model, or a problem's solution")
    add(
        "--output-dir DIR",
        "as Vela does, write NAME_vela.tflite or NAME_vela.npz, and a summary CSV; DIR is made "
        "if missing",
    )
    add(
        "--output-format NAME",
        "tflite, for TFLite Micro; or raw, Vela's .npz, for a model that runs wholly on the NPU. "
        "Default: what the name after -o ends in, or else raw for TOSA and tflite for TFLite",
    )
    add("--c-array PATH", "write the model as an aligned array for C or C++")
    add(
        "--header PATH",
        "write the arenas' sizes, the offsets of inputs and outputs, and the operators to "
        "register, for C or C++",
    )
    add(
        "--glue PATH",
        "write the kernels for a streamed input or external tensors, in C; needs --header",
    )
    add(
        "--verify",
        "simulate the compiled model, and compare it pass by pass with the original; "
        "for cpu, run both on TFLite Micro",
    )
    add(
        "--verify-time-limit SECONDS",
        "for a model with a loop: the most that the reference's runs, or a simulated run, "
        "may take. Default: 20",
        type=float,
    )


def _cpu(parser: Parser) -> None:
    add = parser.task(
        "shrink the arena on a part with no NPU",
        "model.tflite --accelerator-config cpu --kernels dsp -o model_small.tflite",
    )
    add(
        "--kernels NAME",
        "those of the firmware, whose scratch and records the arena must hold: reference, "
        "CMSIS-NN's dsp or helium, or any, the default, for the most of those",
    )
    add(
        "--max-extra-macs PERCENT",
        f"the arithmetic that row stripes may add. Default: {Options.max_extra_macs}",
    )
    add("--keep-graph", "add only the offline plan, and no stripes or other order")


def _gates(parser: Parser) -> None:
    add = parser.task(
        "fail a build when a model grows",
        f"model.tflite {_U55} --baseline sizes.json --update-baseline",
        f"model.tflite {_U55} --baseline sizes.json --tolerance 1%",
    )
    add(
        "--baseline OLD.json",
        "fail if an area or the cycles have grown, or an operator has left the NPU, since that "
        "baseline or --json report",
    )
    add(
        "--tolerance PERCENT|SIZE",
        "the growth allowed in each area or, as in Sram=1%%, in one; may be repeated. "
        "Cycles have 5%%, unless Cycles=10%% or a larger percentage is given",
        repeats=True,
    )
    add("--update-baseline", "store these models in the baseline, which is made if missing")
    add("--markdown PATH", "write the result for a pull request or a job summary")
    add("--junit PATH", "write the result as JUnit XML")


def _board(parser: Parser) -> None:
    add = parser.task(
        "plan for a board",
        f"model.tflite {_U55} --preserve-inputs",
        "example.tflite decide.tflite --shared-arena --constraints board.toml",
    )
    add("--constraints FILE.toml", "its memories, and rules that pin, bar, preserve or pad tensors")
    add("--preserve-inputs", "leave the inputs intact after a run")
    add("--shared-arena", "the models run one after another, in the order given, in one arena")
    add(
        "--cpu-tensor-alignment BYTES",
        "for every tensor that the CPU sees; a power of two. Default: %(default)s",
        type=int,
        default=Options.cpu_tensor_alignment,
    )


def _problems(parser: Parser) -> None:
    add = parser.task(
        "place any buffers, in MiniMalloc's CSV format",
        f"model.tflite {_U55} --export-problem problem.csv",
        "problem.csv --capacity 1MiB -o solution.csv",
        "problem.csv --check solution.csv",
    )
    add(
        "--capacity SIZE",
        "the bytes that a problem must fit in; for a model, the same as --max Sram=SIZE",
    )
    add("--check SOLUTION.csv", "place nothing, and check that file's offsets")
    add("--export-problem PATH", "write the problem of a model's arena")


def _allocators(parser: Parser) -> None:
    add = parser.task("choose the allocator", f"model.tflite {_U55} --tensor-allocator Greedy")
    add(
        "--tensor-allocator NAME",
        "HillClimb (the default), Greedy, LinearAlloc, TLSF, or Exact, which can prove that "
        "nothing smaller exists",
        default=Options.tensor_allocator,
    )
    add(
        "--hillclimb-max-iterations N",
        f"default: {Options.hillclimb_max_iterations}, or fewer for a large problem",
        type=int,
    )
    add(
        "--exact-max-work N",
        f"Exact's repeatable limit, in its solver's own units. Default: {Options.exact_max_work}",
        type=float,
    )
    add(
        "--time-limit SECONDS",
        "end the allocator's searches then, and keep the best. For a PROBLEM.csv it takes "
        "the place of those two defaults",
        type=float,
    )


def _hunting(parser: Parser) -> None:
    add = parser.task(
        "hunt a memory fault", f"model.tflite {_U55} --optimisation-level 0 -o plain.tflite"
    )
    add(
        f"--optimisation-level 0..{LEVELS[-1]}",
        "3 lets no live buffers overlap, 2 has no cascades or weight buffers either, 1 keeps "
        "the file's order, copies and layouts, and 0 reuses no bytes. Default: %(default)s",
        type=int,
        choices=LEVELS,
        default=Options.optimisation_level,
    )
    for feature, text in {
        CASCADING: "run no pass in stripes",
        BUFFERING: "copy no weights to SRAM",
        IFM_REUSE: "write no output over an input",
        CPU_STRIPES: "beside an NPU, run each of the CPU's operators whole",
    }.items():
        flag = f"--disable-{feature}"
        add(flag, text, dest="disable", action="append_const", const=feature, default=[])
    add(
        f"--max-block-dependency 0..{MAX_BLOCK_DEPENDENCY}",
        "how far independent operations may overlap; 0 for not at all. Default: %(default)s",
        type=int,
        choices=range(MAX_BLOCK_DEPENDENCY + 1),
        default=MAX_BLOCK_DEPENDENCY,
    )


def _look_ups(parser: Parser) -> None:
    add = parser.task("look something up, with no model", "--list-configs Arm/vela.ini")
    add("--list-config-files", "name the built-in configuration file")
    add("--list-configs FILE.ini", "list the sections of a configuration file")
    add(
        "--supported-ops-report", "write SUPPORTED_OPS.md, with where each kind of operator can run"
    )
    add("--print-schema", "print the JSON Schema of reports and baselines")
