"""This script runs npu-alloc and Vela on each model in a folder, and compares their files.

Both run as whole processes in a reference configuration. Vela runs with each of its two
strategies. npu-alloc writes and verifies its default plan, its fastest within the SRAM of each of
Vela's, and its smallest: as it is, with integer ends, and with an image streamed. npu-alloc-vela
runs with Vela's two command lines. One cost model then prices the command streams of all the files.

A file's size includes its command streams, which Vela's own flash figure leaves out. Ours keeps an
appended ZIP of labels, and Vela's drops it. "Weights" estimates the bytes of them that one run
reads from flash.
"""

from __future__ import annotations

import argparse
import csv
import json
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import geometric_mean

from npu_alloc import load_target
from npu_alloc.precompiled.contents import read_contents
from npu_alloc.precompiled.pricing import price_streams
from npu_alloc.target.description import Target
from tflite_frontend import ModelError, read_model

from .chart import Bars, sram_chart

SYSTEMS = {
    "ethos-u55-128": "Ethos_U55_High_End_Embedded",
    "ethos-u85-256": "Ethos_U85_SYS_DRAM_Mid",
}
"""Each family has a reference configuration, in the memory mode Shared_Sram."""
INTEGER = "--optimise=Size", "--integer-io"
IMAGE_SIDE = 32  # An input is taken for an image if two of its four axes are at least this long.


@dataclass(frozen=True)
class Run:
    sram: int
    file_bytes: int
    cycles: int
    weight_bytes: int
    """These bytes are read from flash."""
    own_cycles: int
    """The tool that wrote the file estimates these."""
    runtime_bytes: int = 0
    """TFLite Micro needs these besides. Only npu-alloc says."""


@dataclass(frozen=True)
class Result:
    model: str
    vela_size: Run
    vela_performance: Run
    default: Run
    smallest: Run
    integer: Run
    streamed: Run | None
    """Its SRAM includes any bytes that streaming adds to the runtime's."""
    stand_in: Run
    stand_in_size: Run
    stand_in_ways: dict[str, str]
    """For each strategy, this says whether the stand-in used its bound, asked Vela, or gave way."""
    within_size: Run
    within_performance: Run
    lower_bound: int
    estimated_flash: int
    """This and the lower bound are those of the smallest plan."""


def run_of(command: list[str]) -> subprocess.CompletedProcess[str]:
    return subprocess.run(command, check=True, capture_output=True, text=True)


def program(name: str) -> str:
    found = shutil.which(name, path=Path(sys.executable).parent) or shutil.which(name)
    if found is None:
        sys.exit(f"{name} is not installed. Use: python3 tools/run.py benchmark FOLDER")
    return found


def is_compiled(model: Path) -> bool:
    try:
        return read_contents(read_model(model.read_bytes())) is not None
    except ModelError:
        return False  # The command will say what is wrong with it.


def takes_an_image(model: Path) -> bool:
    graph = read_model(model.read_bytes()).subgraphs[0]
    shape = graph.tensors[graph.inputs[0]].shape
    return len(shape) == 4 and sorted(shape)[2] >= IMAGE_SIDE


def flags_of(target: Target) -> list[str]:
    return [
        f"--accelerator-config={target.accelerator.name}",
        "--config=Arm/vela.ini",
        f"--system-config={target.system_config}",
        f"--memory-mode={target.memory_mode}",
    ]


def priced(path: Path, target: Target, sram: int, own_cycles: int) -> Run:
    data = path.read_bytes()
    cost = price_streams(read_model(data), target)
    return Run(sram, len(data), cost.cycles, cost.weight_bytes, own_cycles)


def measure(model: Path, target: Target) -> Result:
    with tempfile.TemporaryDirectory() as name:
        folder, output = Path(name), Path(name, "ours")
        ours = [program("npu-alloc"), str(model), *flags_of(target), "--json", "-"]
        theirs = [str(model), *flags_of(target), "--output-dir", name, "--optimise"]
        ways = {}

        def vela(strategy: str, command: str = "vela") -> Run:
            told = run_of([program(command), *theirs, strategy, "--verbose-progress"]).stderr
            way = "handed over" if "handed to Vela" in told else "asked Vela"
            ways[strategy] = way if "Vela" in told else "bound"
            summary = next(csv.DictReader(next(folder.glob("*.csv")).read_text().splitlines()))
            sram = round(float(summary["sram_memory_used"]) * 1024)
            return priced(
                next(folder.glob("*.tflite")), target, sram, int(float(summary["cycles_total"]))
            )

        def written(*flags: str) -> Run:
            report = json.loads(run_of([*ours, *flags, "-o", str(output), "--verify"]).stdout)
            use = report["memory"]["Sram"]
            run = priced(output, target, use["used"], report["performance"]["cycles"])
            return replace(run, runtime_bytes=use["total"] - use["used"])

        size, performance = vela("Size"), vela("Performance")
        stand_in = [vela(strategy, "npu-alloc-vela") for strategy in ("Performance", "Size")]
        default, smallest = written(), written("--optimise=Size")
        integer, streamed = written(*INTEGER), None
        if size.sram and takes_an_image(model):
            streamed = written(*INTEGER, "--stream-input")
            records = max(streamed.runtime_bytes - integer.runtime_bytes, 0)
            streamed = replace(
                streamed,
                sram=streamed.sram + records,
                runtime_bytes=streamed.runtime_bytes - records,
            )
        # Where the tools count differently, Vela's figure can be below any plan of ours.
        # It is of planned bytes, which the arena cache size holds, and --max would hold more.
        sizes = (max(run.sram, smallest.sram) for run in (size, performance))
        within = [written(f"--arena-cache-size={limit}") for limit in sizes]
    memory = json.loads(run_of([*ours, "--optimise=Size"]).stdout)["memory"]
    return Result(
        *(model.stem, size, performance, default, smallest, integer, streamed),
        *(stand_in[0], stand_in[1], ways, within[0], within[1]),
        lower_bound=memory["Sram"]["lower_bound"],
        estimated_flash=memory[target.const_area.value]["used"],
    )


Ratio = Callable[[Result], tuple[float, float]]
"""A ratio gives our figure and Vela's."""


def against(ours: str, theirs: str, figure: str) -> Ratio:
    return lambda r: (getattr(getattr(r, ours), figure), getattr(getattr(r, theirs), figure))


def our_estimate(run: str) -> Ratio:
    return lambda r: (getattr(r, run).cycles, getattr(r, run).own_cycles)


def print_ratios(
    title: str,
    results: Sequence[Result],
    compared: Sequence[Result],
    figures: dict[str, Callable[[Result], str]],
    ratios: dict[str, Ratio],
) -> None:
    def cell(pairs: Sequence[tuple[float, float]], digits: int) -> str:
        found = [ours / theirs for ours, theirs in pairs if ours and theirs]
        return f"{geometric_mean(found):.{digits}f}" if found else "-"

    rows = [
        {"Model": r.model + ("" if r in compared else " *")}
        | {name: figure(r) for name, figure in figures.items()}
        | {name: cell([ratio(r)], 2) for name, ratio in ratios.items()}
        for r in sorted(results, key=lambda r: r not in compared)
    ]
    means = {name: cell([ratio(r) for r in compared], 3) for name, ratio in ratios.items()}
    print(f"### {title}\n")
    blanks = dict.fromkeys(figures, "")
    worst = {
        name: cell(
            [max(map(ratio, compared), key=lambda pair: pair[0] / (pair[1] or 1), default=(0, 0))],
            2,
        )
        for name, ratio in ratios.items()
    }
    print_table(
        [*rows, {"Model": "Geometric mean"} | blanks | means, {"Model": "Worst"} | blanks | worst]
    )


def print_table(records: Sequence[dict[str, str]]) -> None:
    """Print a Markdown table, with every column but the first set to the right."""
    rows = [list(records[0]), *(list(record.values()) for record in records)]
    first, *others = (max(map(len, column)) for column in zip(*rows, strict=True))
    rows.insert(1, ["-" * first, *("-" * (width - 1) + ":" for width in others)])
    for name, *cells in rows:
        print("|", " | ".join([name.ljust(first), *map(str.rjust, cells, others)]), "|")
    print()


def print_results(results: Sequence[Result], compared: Sequence[Result]) -> None:
    names = {"SRAM": "sram", "Cycles": "cycles", "Weights": "weight_bytes", "File": "file_bytes"}
    print_ratios(
        "The default plan, against Vela's Size",
        compared,
        compared,
        {"SRAM (B)": lambda r: f"{r.default.sram:,}"},
        {name: against("default", "vela_size", figure) for name, figure in names.items()},
    )
    print_ratios(
        "npu-alloc-vela, against Vela with the same command line",
        compared,
        compared,
        {
            "Default by": lambda r: r.stand_in_ways["Performance"],
            "Size by": lambda r: r.stand_in_ways["Size"],
        },
        {
            f"{strategy}{name}": against(ours, theirs, names[name])
            for strategy, ours, theirs in (
                ("", "stand_in", "vela_performance"),
                ("Size: ", "stand_in_size", "vela_size"),
            )
            for name in ("SRAM", "Cycles")
        },
    )
    print_ratios(
        "The smallest plan, against Vela's Size",
        results,
        compared,
        {
            "SRAM (B)": lambda r: f"{r.smallest.sram:,}",
            "Vela's (B)": lambda r: f"{r.vela_size.sram:,}",
        },
        {name: against("smallest", "vela_size", figure) for name, figure in names.items()},
    )
    print_ratios(
        "The smallest plan with --integer-io, against Vela's Size",
        [result for result in compared if result.integer != result.smallest],
        compared,
        {"SRAM (B)": lambda r: f"{r.integer.sram:,}"},
        {name: against("integer", "vela_size", figure) for name, figure in names.items()},
    )
    images = [result for result in compared if result.streamed]
    print_ratios(
        "The smallest plan with --integer-io and --stream-input, against Vela's Size",
        images,
        images,
        {
            "SRAM (B)": lambda r: f"{r.streamed.sram:,}" if r.streamed else "",
            "In all (B)": lambda r: f"{s.sram + s.runtime_bytes:,}" if (s := r.streamed) else "",
        },
        {name: against("streamed", "vela_size", figure) for name, figure in names.items()},
    )
    weighted = [result for result in compared if result.vela_size.weight_bytes]
    budgeted = {
        f"{strategy}: {name.lower()}": against(f"within_{run}", f"vela_{run}", names[name])
        for strategy, run in (("Size", "size"), ("Perf.", "performance"))
        for name in ("Cycles", "Weights", "File")
    }
    print_ratios(
        "The fastest plan in Vela's SRAM, against Vela's", weighted, weighted, {}, budgeted
    )
    print_ratios(
        "Our estimate of Vela's cycles, against its own",
        [result for result in results if result.vela_size.sram],
        compared,
        {},
        {"Size": our_estimate("vela_size"), "Performance": our_estimate("vela_performance")},
    )
    gap = max(r.smallest.sram / max(r.lower_bound, 1) - 1 for r in results)
    flash = [r.estimated_flash / r.smallest.file_bytes for r in results]
    cycles = [r.smallest.own_cycles / r.smallest.cycles for r in compared if r.smallest.cycles]
    print(f"- Largest gap from the smallest plan's SRAM to its lower bound: {gap:.2%}.")
    print(f"- Its estimated flash, against the written file: {min(flash):.2f} to {max(flash):.2f}.")
    if cycles:
        print(f"- Its cycles, against the file's: {min(cycles):.2f} to {max(cycles):.2f}.")


def bars_of(result: Result) -> Bars:
    runs = result.default, result.smallest, result.integer, result.streamed
    return Bars(result.model, result.vela_size.sram, tuple(run.sram for run in runs if run))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--accelerator-config", choices=SYSTEMS, default=next(iter(SYSTEMS)))
    parser.add_argument(
        "--exclude", nargs="*", default=[], metavar="NAME", help="models to keep out of the means"
    )
    parser.add_argument("--chart", type=Path, metavar="FILE.svg", help="draw the SRAM comparison")
    args = parser.parse_args()
    models = sorted(args.folder.glob("*.tflite"))
    if not models:
        parser.error("give a folder that holds .tflite files")

    npu = args.accelerator_config
    target = load_target(npu, system_config=SYSTEMS[npu], memory_mode="Shared_Sram")
    results, failures = [], 0
    for model in models:
        if is_compiled(model):
            print(f"{model.name}: left out, as it is compiled already", file=sys.stderr)
            continue
        print(f"{model.name}: measuring", file=sys.stderr, flush=True)
        try:
            results.append(measure(model, target))
        except subprocess.CalledProcessError as error:
            failures += 1
            cause = error.stderr.strip().rpartition("\n")[2]
            print(f"{model.name}: {Path(error.cmd[0]).name} failed: {cause}", file=sys.stderr)
    if results:
        # Vela reports 0 for a model with nothing on the NPU, which makes no ratio.
        compared = [r for r in results if r.vela_size.sram and r.model not in args.exclude]
        print_results(results, compared)
        if args.chart and compared:
            args.chart.write_text(sram_chart([bars_of(r) for r in compared]), "utf-8")
    return 1 if failures or not results else 0


if __name__ == "__main__":
    sys.exit(main())
