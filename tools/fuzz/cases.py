"""This module makes the cases of each reader. One depends only on the seed, the reader and its
number."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from random import Random

from npu_alloc import compile_model, plan, update_baseline
from npu_alloc.target.accelerators import ACCELERATORS
from tflite_frontend import Model, read_model, write_model

from ..tosa.files import write_tosa
from ..tosa.networks import random_graph
from . import binary, graphs, seeds, texts, tosa

MODEL, TOSA, OUTPUT = "model.tflite", "model.tosa", "output"
_NPUS = tuple(ACCELERATORS)
_FLAGS = (
    *(("--json", "report.json"), ("--header", "plan.h"), ("--c-array", "model.c")),
    *(("--verbose-all",), ("--explain",), ("--html", "plan.html"), ("--markdown", "report.md")),
    *(("--optimise", "Performance"), ("--preserve-inputs",), ("--kernels", "helium")),
    *(("--max", "Sram=512"), ("--export-problem", "arena.csv"), ("--optimisation-level", "1")),
    *(("--tensor-allocator", "TLSF"), ("--cpu-tensor-alignment", "128"), ("--junit", "plan.xml")),
    *(("--max", "Sram=16"), ("--max", "Sram=16", "--explain"), ("--max", "OffChipFlash=16")),
    *(("--optimise", "Size"), ("--max-cycles", "2000"), ("--sweep",)),
)


@dataclass(frozen=True, slots=True)
class Case:
    files: dict[str, bytes]
    arguments: tuple[str, ...]
    check: tuple[str, ...] = ()
    """This second command must accept what the first has written to `OUTPUT`."""
    simulates: bool = False
    """If this is set, the simulator is then given `MODEL` too."""


class Cases:
    def __init__(self, seed: int, extra_models: Sequence[Path] = (), verify: bool = False) -> None:
        self._seed, self._extra_models, self._verify = seed, extra_models, verify

    def case(self, reader: str, number: int) -> Case:
        return READERS[reader](self, Random(f"{self._seed} {reader} {number}"))

    @cached_property
    def _models(self) -> list[Model]:
        files = [*map(write_model, seeds.models()), *map(Path.read_bytes, self._extra_models)]
        return [replace(read_model(data), unread=()) for data in files]

    @cached_property
    def _compiled(self) -> list[Model]:
        pairs = ((model, _NPUS[n % len(_NPUS)]) for n, model in enumerate(seeds.npu_models()))
        return [read_model(compile_model(plan(*pair)).data) for pair in pairs]

    @cached_property
    def _plain(self) -> bytes:
        return write_model(seeds.image_model(seeds.funnel))

    @cached_property
    def _baseline(self) -> str:
        with tempfile.TemporaryDirectory() as folder:
            model, baseline = Path(folder, MODEL), Path(folder, "sizes.json")
            model.write_bytes(self._plain)
            update_baseline(baseline, plan(model))
            return baseline.read_text("utf-8")

    def model(self, rng: Random) -> Case:
        files = {MODEL: _mutated_file(rng, rng.choice(self._models))}
        target = rng.choices((rng.choice(_NPUS), "cpu"), (13, 7))[0]
        arguments: tuple[str, ...] = (MODEL, "--accelerator-config", target)
        if rng.random() < 0.3:
            arguments += rng.choice(_FLAGS)
        if rng.random() < 0.2:
            return Case(files, arguments)
        check = (OUTPUT, "--accelerator-config", target) * (target != "cpu")
        return Case(files, (*arguments, "-o", OUTPUT, *["--verify"] * self._verify), check)

    def tosa(self, rng: Random) -> Case:
        graph = random_graph(rng.randrange(1000), layers=rng.randint(1, 2))
        way = rng.choices((None, binary.at_fields, binary.anywhere), (13, 4, 3))[0]
        data = way(rng, write_tosa(graph)) if way else write_tosa(tosa.mutated(rng, graph))
        arguments: tuple[str, ...] = (TOSA, "--accelerator-config", rng.choice(_NPUS))
        if rng.random() < 0.3:
            arguments += rng.choice(_FLAGS)
        arguments += ("--output-format", "tflite") * (rng.random() < 0.3)
        return Case({TOSA: data}, (*arguments, "-o", OUTPUT, *["--verify"] * self._verify))

    def stream(self, rng: Random) -> Case:
        model = rng.choice(self._compiled)
        arguments = (MODEL, *rng.choice(((), ("--verbose-all", "--json", "report.json"))))
        if rng.random() < 0.25:  # What lies around the stream.
            return Case({MODEL: _mutated_file(rng, model)}, arguments)
        graph = model.subgraphs[0]
        tensors = list(graph.tensors)
        stream = tensors[index := graph.operators[0].present_inputs[0]]
        data = binary.in_stream(rng, stream.data or b"")
        tensors[index] = replace(stream, shape=(len(data),), data=data)
        model = replace(model, subgraphs=(replace(graph, tensors=tuple(tensors)),))
        return Case({MODEL: write_model(model)}, arguments, simulates=True)

    def ini(self, rng: Random) -> Case:
        files = {MODEL: self._plain, "board.ini": texts.mutated(rng, texts.INI)}
        sections = "--system-config", "Board", "--memory-mode", "Board"
        target = "--accelerator-config", rng.choice(_NPUS)
        return Case(files, (MODEL, "--config", "board.ini", *sections, *target, "-o", OUTPUT))

    def constraints(self, rng: Random) -> Case:
        text, flags = rng.choice(
            (
                (texts.TOML, ("-o", OUTPUT)),
                (texts.TOML, ("-o", OUTPUT, "--accelerator-config", "cpu")),
                (texts.TOML_WITH_BANKS, ("--header", OUTPUT)),
            )
        )
        files = {MODEL: self._plain, "board.toml": texts.mutated(rng, text)}
        return Case(files, (MODEL, "--constraints", "board.toml", *flags))

    def problem(self, rng: Random) -> Case:
        allocator = rng.choice(("HillClimb", "Greedy", "LinearAlloc", "TLSF"))
        return Case(
            {"problem.csv": texts.mutated(rng, texts.CSV)},
            ("problem.csv", "--tensor-allocator", allocator, "-o", OUTPUT),
            ("problem.csv", "--check", OUTPUT),
        )

    def baseline(self, rng: Random) -> Case:
        files = {MODEL: self._plain, "sizes.json": texts.mutated_json(rng, self._baseline)}
        flags = rng.choice(
            ((), ("--markdown", "report.md"), ("--json", OUTPUT), ("--update-baseline",))
        )
        return Case(files, (MODEL, "--baseline", "sizes.json", *flags))


def _mutated_file(rng: Random, model: Model) -> bytes:
    way = rng.choices((None, binary.at_fields, binary.anywhere), (13, 4, 3))[0]
    return way(rng, model.file) if way else write_model(graphs.mutated(rng, model))


READERS: dict[str, Callable[[Cases, Random], Case]] = {
    "model": Cases.model,
    "tosa": Cases.tosa,
    "stream": Cases.stream,
    "ini": Cases.ini,
    "constraints": Cases.constraints,
    "problem": Cases.problem,
    "baseline": Cases.baseline,
}
