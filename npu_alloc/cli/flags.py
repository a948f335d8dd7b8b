"""The command's flags, in the groups that --help shows: one for each task, with examples."""

from __future__ import annotations

import argparse
from collections.abc import Callable
from typing import NoReturn

from ..constraints.options import BUFFERING, CASCADING, IFM_REUSE, LEVELS, Options
from ..support.errors import InputError
from ..support.version import VERSION
from ..target.accelerators import DEFAULT_ACCELERATOR, NAMES
from ..target.blocks import MAX_BLOCK_DEPENDENCY
from . import vela_flags

COMPARE = object()
"""The value of --accelerator-config when it comes with no name."""
LOOK_UPS = ("list_config_files", "list_configs", "supported_ops_report", "print_schema")
"""The arguments that need no model."""

_U55 = "--accelerator-config ethos-u55-128"
_EPILOG = """A SIZE is written like 262144, 0x40000, 256KiB or 256K.
Vela's other flags are accepted with a note, unless they ask for another kind of file.
Exit status: 0 done, 1 too large or grown, 2 bad input or usage, 3 our own check failed."""


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See npu-alloc --help.")

    @property
    def flags(self) -> list[str]:
        return [flag for action in self._actions for flag in action.option_strings]

    def task(self, title: str, *examples: str) -> Callable[..., argparse.Action]:
        """Starts a group, and gives the function that adds a flag to it."""
        description = "\n".join(f"$ {self.prog} {example}" for example in examples)
        return self.add_argument_group(title, description).add_argument


def make_parser() -> Parser:
    parser = Parser(
        prog="npu-alloc",
        usage="%(prog)s MODEL.tflite... [--accelerator-config NAME] [options]\n"
        "       %(prog)s PROBLEM.csv [--capacity SIZE] [-o SOLUTION.csv] [options]",
        description="Plan where every tensor of a TFLite model lives on an Ethos-U NPU or a CPU,\n"
        "and write the model for TFLite Micro. Nothing is written unless a flag asks.",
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
    for add_task in (
        *(_target, _fitting, _reports, _writing, _cpu, _gates, _board),
        *(_problems, _allocators, _hunting, _look_ups, vela_flags.add_to),
    ):
        add_task(parser)
    return parser


def _target(parser: Parser) -> None:
    add = parser.task(
        "choose the target",
        f"model.tflite {_U55} --memory-mode Sram_Only",
        "model.tflite --accelerator-config    # compare all accelerators",
    )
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
        help="a hard limit on a dedicated cache; otherwise a target for the planned bytes",
    )


def _fitting(parser: Parser) -> None:
    add = parser.task(
        "fit a model",
        f"model.tflite {_U55}    # the least SRAM",
        f"model.tflite {_U55} --max Sram=256KiB",
    )
    add(
        "--max",
        action="append",
        default=[],
        metavar="AREA=SIZE",
        help="a hard budget for all that the firmware has to put in Sram, Dram, OnChipFlash or "
        "OffChipFlash; may be repeated",
    )
    add(
        "--optimise",
        metavar="Size|Performance",
        help="use the least SRAM, or the fewest cycles within the budgets. "
        "Default: Performance if SRAM has a budget or target, otherwise Size",
    )
    add("--sweep", action="store_true", help="list the plans from the smallest to the fastest")
    add(
        "--ignore-ops",
        action="append",
        default=[],
        metavar="OP[,OP]",
        help="keep these kinds of operator on the CPU, as in SOFTMAX,MEAN",
    )
    add(
        "--force-symmetric-int-weights",
        action="store_true",
        help="set the zero points of all signed weights to 0",
    )
    add(
        "--no-lanes",
        action="store_true",
        help="in a plan for speed, spend no spare SRAM on keeping DMA's buffers apart",
    )


def _reports(parser: Parser) -> None:
    add = parser.task("see why", f"model.tflite {_U55} --explain --html plan.html")
    add("--html", metavar="PATH", help="write a page to explore the plan in a browser, offline")
    add("--json", metavar="PATH", help="write the full report; with -, alone on standard output")
    for flag, text in {
        "--explain": "say what sets the peak, and what each of some changes would save",
        "--memory-map": "draw the addresses in use over time",
        "--verbose-config": "list the target's memories and their timings",
        "--verbose-allocation": "list every buffer, with its lifetime and address",
        "--verbose-schedule": "list every pass and cascade, with its shapes, stripes and buffers",
        "--verbose-performance": "list what every pass computes and moves, with estimated cycles",
        "--show-cpu-operations": "list the operators on the CPU, with the reason for each",
        "--verbose-all": "all six of those",
        "--verbose-progress": "name each stage on standard error as it starts",
    }.items():
        add(flag, action="store_true", help=text)
    synonym = "--verbose-cycle-estimate"
    add(synonym, dest="verbose_performance", action="store_true", help=argparse.SUPPRESS)


def _writing(parser: Parser) -> None:
    add = parser.task(
        "write the model for a firmware (Ethos-U55, U65 and cpu)",
        f"model.tflite {_U55} -o model_npu.tflite --verify",
    )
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
    add("--c-array", metavar="PATH", help="write the model as an aligned array for C or C++")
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
        "--verify-time-limit",
        type=float,
        metavar="SECONDS",
        help="for a model with a loop: the most that the reference's runs, or a simulated run, "
        "may take. Default: 20",
    )


def _cpu(parser: Parser) -> None:
    add = parser.task(
        "shrink the arena on a part with no NPU",
        "model.tflite --accelerator-config cpu --kernels dsp -o model_small.tflite",
    )
    add(
        "--kernels",
        metavar="NAME",
        help="those of the firmware, whose scratch and records the arena must hold: reference, "
        "CMSIS-NN's dsp or helium, or any, the default, for the most of those",
    )
    add(
        "--max-extra-macs",
        metavar="PERCENT",
        help=f"the arithmetic that row stripes may add. Default: {Options.max_extra_macs}",
    )
    add(
        "--keep-graph",
        action="store_true",
        help="add only the offline plan, and no stripes or other order",
    )


def _gates(parser: Parser) -> None:
    add = parser.task(
        "fail a build when a model grows",
        f"model.tflite {_U55} --baseline sizes.json --update-baseline",
        f"model.tflite {_U55} --baseline sizes.json --tolerance 1%",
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


def _board(parser: Parser) -> None:
    add = parser.task(
        "plan for a board",
        f"model.tflite {_U55} --preserve-inputs",
        "example.tflite decide.tflite --shared-arena --constraints board.toml",
    )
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
    add(
        "--cpu-tensor-alignment",
        type=int,
        default=Options.cpu_tensor_alignment,
        metavar="BYTES",
        help="for every tensor that the CPU sees; a power of two. Default: %(default)s",
    )


def _problems(parser: Parser) -> None:
    add = parser.task(
        "place any buffers, in MiniMalloc's CSV format",
        f"model.tflite {_U55} --export-problem problem.csv",
        "problem.csv --capacity 1MiB -o solution.csv",
        "problem.csv --check solution.csv",
    )
    add(
        "--capacity",
        metavar="SIZE",
        help="the bytes that a problem must fit in; for a model, the same as --max Sram=SIZE",
    )
    add("--check", metavar="SOLUTION.csv", help="place nothing, and check that file's offsets")
    add("--export-problem", metavar="PATH", help="write the problem of a model's arena")


def _allocators(parser: Parser) -> None:
    add = parser.task("choose the allocator", f"model.tflite {_U55} --tensor-allocator Greedy")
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


def _hunting(parser: Parser) -> None:
    add = parser.task(
        "hunt a memory fault", f"model.tflite {_U55} --optimisation-level 0 -o plain.tflite"
    )
    add(
        "--optimisation-level",
        type=int,
        choices=LEVELS,
        default=Options.optimisation_level,
        metavar=f"0..{LEVELS[-1]}",
        help="3 lets no live buffers overlap, 2 has no cascades or weight buffers either, 1 keeps "
        "the file's order, copies and layouts, and 0 reuses no bytes. Default: %(default)s",
    )
    for feature, text in {
        CASCADING: "run no pass in stripes",
        BUFFERING: "copy no weights to SRAM",
        IFM_REUSE: "write no output over an input",
    }.items():
        flag = f"--disable-{feature}"
        add(flag, dest="disable", action="append_const", const=feature, default=[], help=text)
    add(
        "--max-block-dependency",
        type=int,
        choices=range(MAX_BLOCK_DEPENDENCY + 1),
        default=MAX_BLOCK_DEPENDENCY,
        metavar=f"0..{MAX_BLOCK_DEPENDENCY}",
        help="how far independent operations may overlap; 0 for not at all. Default: %(default)s",
    )


def _look_ups(parser: Parser) -> None:
    add = parser.task("look something up, with no model", "--list-configs Arm/vela.ini")
    add("--list-config-files", action="store_true", help="name the built-in configuration file")
    add("--list-configs", metavar="FILE.ini", help="list the sections of a configuration file")
    add(
        "--supported-ops-report",
        action="store_true",
        help="write SUPPORTED_OPS.md, with where each kind of operator can run",
    )
    add(
        "--print-schema", action="store_true", help="print the JSON Schema of reports and baselines"
    )
