"""This module runs each contender on each problem in a process of its own, and checks what it
gives."""

from __future__ import annotations

import multiprocessing
import resource
import time
from collections.abc import Mapping, Sequence
from multiprocessing.connection import Connection
from pathlib import Path
from typing import NamedTuple

from npu_alloc import Problem, read_problem
from npu_alloc.allocators.bounds import lower_bound
from npu_alloc.support.text import table
from npu_alloc.verify.plan.offsets import check_offsets

from .contenders import OURS, PEERS

_CONTENDERS = OURS | PEERS
_MOST_MEMORY = 6 << 30


class Run(NamedTuple):
    peak: int
    ratio: float
    seconds: float


def race(paths: Sequence[Path], seconds: float) -> Mapping[str, list[Run | None]]:
    runs: dict[str, list[Run | None]] = {name: [] for name in _CONTENDERS}
    for path in paths:
        problem = read_problem(path)
        rows = [(f"{path.stem}: {len(problem.buffers):,} buffers", "Peak", "/ bound", "Seconds")]
        for name, own in runs.items():
            own.append(run := _run(name, path, problem, seconds))
            rows.append(
                (name, f"{run.peak:,}", f"{run.ratio:.4f}", f"{run.seconds:.2f}")
                if run
                else (name, "no answer", "", "")
            )
        show(rows, "<>>>")
    return runs


def _run(name: str, path: Path, problem: Problem, seconds: float) -> Run | None:
    context = multiprocessing.get_context("spawn")
    hears, tells = context.Pipe(duplex=False)
    child = context.Process(target=_contend, args=(name, path, seconds, tells))
    child.start()
    tells.close()
    try:
        hears.recv()
        if not hears.poll(2 * seconds):
            return None
        offsets, taken = hears.recv()
    except EOFError:
        child.join()
        if child.exitcode == 1:
            raise RuntimeError(f"{name} failed on {path}") from None
        return None
    finally:
        child.kill()
    check_offsets(problem, offsets)
    return Run(peak := problem.top(offsets), peak / lower_bound(problem), taken)


def _contend(name: str, path: Path, seconds: float, tells: Connection) -> None:
    resource.setrlimit(resource.RLIMIT_AS, (_MOST_MEMORY, _MOST_MEMORY))
    problem = read_problem(path)
    tells.send("ready")
    start = time.perf_counter()
    try:
        offsets = tuple(_CONTENDERS[name](problem, seconds))
    except (MemoryError, TimeoutError):
        return
    tells.send((offsets, time.perf_counter() - start))


def show(rows: Sequence[Sequence[str]], alignment: str) -> None:
    print(*table(rows, alignment), "", sep="\n", flush=True)
