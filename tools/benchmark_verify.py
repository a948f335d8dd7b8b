"""This script measures the CPU time and peak memory that --verify adds to writing a model, as the
input's rows and columns double in turn. It exits with 1 if either more than doubles."""

from __future__ import annotations

import argparse
import os
import resource
import sys
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from typing import Any, NamedTuple

import npu_alloc
from npu_alloc.support import child_process
from tflite_frontend import Model
from tflite_frontend.model.builder import GraphBuilder

MODES: dict[str, tuple[str, dict[str, Any]]] = {
    "default": ("ethos-u55-128", {}),
    "Size": ("ethos-u55-128", {"optimise": "Size"}),
    "streamed": ("ethos-u55-128", {"stream_input": True}),
    "U85": ("ethos-u85-256", {}),
    "cpu": ("cpu", {}),
}
_IMAGES = (120, 160), (240, 160), (240, 320), (480, 320), (480, 640)
_MOST_GROWTH = 2
_COLUMNS = "Plan, Rows x columns, Added CPU (s), Growth, Peak memory (MiB), Growth"
_RSS_PER_MIB = 1 << (20 if sys.platform == "darwin" else 10)


class Cost(NamedTuple):
    seconds: float
    """This includes the time of the child process that runs the reference."""
    mib: float
    """This is the peak of the larger of the two processes."""


def classifier(rows: int, columns: int) -> Model:
    """Build a classifier of inverted residuals, whose work is in proportion to its pixels."""
    graph = GraphBuilder()
    x = graph.conv(graph.input((1, rows, columns, 3)), 8, stride=2, activation="RELU6")
    for channels, stride in (8, 1), (16, 2), (16, 1), (24, 2), (24, 1):
        wide = 4 * graph.shape(x)[3]
        y = graph.conv(x, wide, kernel=1, activation="RELU6")
        y = graph.conv(y, wide, stride=stride, activation="RELU6", depthwise=True)
        y = graph.conv(y, channels, kernel=1)
        x = graph.binary("ADD", x, y) if stride == 1 else y
    x = graph.pool("MAX_POOL_2D", x, 3, padding="SAME")
    x = graph.reshape(graph.mean(x, (1, 2)), (1, 24))
    return graph.model(graph.softmax(graph.fully_connected(x, 10)))


def _cost_so_far() -> Cost:
    own = resource.getrusage(resource.RUSAGE_SELF)
    child = child_process.call(resource.getrusage, resource.RUSAGE_SELF)
    ended = resource.getrusage(resource.RUSAGE_CHILDREN)
    seconds = sum(usage.ru_utime + usage.ru_stime for usage in (own, child, ended))
    return Cost(seconds, max(usage.ru_maxrss for usage in (own, child, ended)) / _RSS_PER_MIB)


def added_cost(mode: str, rows: int, columns: int) -> Cost:
    """Compile a model, and measure its verification. Each call needs a fresh process."""
    target, options = MODES[mode]
    plan = npu_alloc.plan(classifier(rows, columns), target, npu_alloc.Options(**options))
    compiled, before = npu_alloc.compile_model(plan), _cost_so_far()
    npu_alloc.verify_model(compiled)
    after = _cost_so_far()
    return Cost(after.seconds - before.seconds, after.mib)


def least_cost(mode: str, rows: int, columns: int, repeats: int) -> Cost:
    costs = []
    for _ in range(repeats):
        with ProcessPoolExecutor(1, get_context("spawn")) as worker:
            costs.append(worker.submit(added_cost, mode, rows, columns).result())
    return Cost(min(cost.seconds for cost in costs), min(cost.mib for cost in costs))


def misses(cost: Cost, before: Cost) -> Iterator[str]:
    for what, now, earlier in zip(("time", "memory"), cost, before, strict=True):
        if now > _MOST_GROWTH * earlier:
            yield f"{what} grows {now / earlier:.2f}-fold, which is over {_MOST_GROWTH}"


def _cells(cost: Cost, before: Cost | None) -> list[str]:
    time = f"{cost.seconds / before.seconds:.2f}x" if before else ""
    memory = f"{cost.mib / before.mib:.2f}x" if before else ""
    return [f"{cost.seconds:.2f}", time, f"{cost.mib:.0f}", memory]


def _print_row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(prog="tools/run.py verify", description=__doc__)
    parser.add_argument("--plans", nargs="+", choices=MODES, default=list(MODES))
    parser.add_argument("--repeats", type=int, choices=range(1, 10), default=3)
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # The command does so too.
    arguments, missed = parser.parse_args(), list[str]()
    _print_row(*_COLUMNS.split(", "))
    _print_row("---", "---", *["--:"] * 4)
    for mode in arguments.plans:
        before: Cost | None = None
        for rows, columns in _IMAGES:
            cost = least_cost(mode, rows, columns, arguments.repeats)
            _print_row(mode, f"{rows}x{columns}", *_cells(cost, before))
            if before:
                missed += [
                    f"MISSED  {mode}, {rows}x{columns}: {why}" for why in misses(cost, before)
                ]
            before = cost
    print("", *(missed or ["Every target is met."]), sep="\n")
    return int(bool(missed))


if __name__ == "__main__":
    sys.exit(main())
