"""This script feeds mutated files to the command, and exits with 1 if it does not survive one.

A finding is a traceback, a crash, a hang, too much memory, a message that is not one line, exit
status 3, a refusal that changed the output, or an output that the command does not accept in turn.
Each is saved with the commands that repeat it. It needs Linux, and the extra `ethos-u`.
"""

from __future__ import annotations

import argparse
import itertools
import shlex
import sys
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from npu_alloc.backends.ethos_u import codec

from .cases import READERS, Case, Cases
from .judging import Outcome
from .worker import START, Worker

# Models have the most ways to be wrong.
_TURNS = (*READERS, "model", "model", "model", "stream")


def _arguments(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m tools.fuzz", description=__doc__)
    length = parser.add_mutually_exclusive_group()
    length.add_argument("--seconds", type=float, default=60, help="to run for. Default: 60")
    length.add_argument("--count", type=int, help="of cases to run")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--reader", choices=READERS, help="default: all, in turn")
    parser.add_argument("--first", type=int, default=0, help="the number of the first case")
    parser.add_argument("--models", type=Path, help="a folder of further models to mutate")
    parser.add_argument("--verify", action="store_true", help="give the command that flag too")
    parser.add_argument("--findings", type=Path, default=Path("build", "fuzz"), help="a folder")
    parser.add_argument("--cpu-seconds", type=float, default=30, help="for a case. Default: 30")
    parser.add_argument("--memory-mib", type=int, default=4096, help="for a case. Default: 4096")
    args = parser.parse_args(argv)
    if args.models and not any(args.models.glob("*.tflite")):
        parser.error(f"{args.models} has no .tflite file")
    return args


def main(argv: Sequence[str] | None = None, program: str = START) -> int:
    """`program` is the Python code that the worker runs."""
    args = _arguments(argv)
    codec.require_codec()
    extra_models = sorted(args.models.glob("*.tflite")) if args.models else ()
    cases = Cases(args.seed, extra_models, args.verify)
    deadline = time.monotonic() + args.seconds
    counts: dict[str, Counter[str]] = {}
    findings = 0
    with closing(Worker(args.cpu_seconds, args.memory_mib << 20, program)) as worker:
        for number in itertools.islice(itertools.count(args.first), args.count):
            if args.count is None and time.monotonic() > deadline:
                break
            reader = args.reader or _TURNS[number % len(_TURNS)]
            outcome = worker.run(case := cases.case(reader, number))
            counts.setdefault(reader, Counter())[outcome.kind] += 1
            if outcome.is_finding:
                findings += 1
                print(f"{outcome.kind}: {_save(args, reader, number, case, outcome)}", flush=True)
    for reader, kinds in counts.items():
        listed = ", ".join(f"{count:,} {kind}" for kind, count in kinds.most_common())
        print(f"{reader}: {kinds.total():,} cases: {listed}")
    print(f"{findings:,} findings with seed {args.seed}")
    return 1 if findings else 0


def _save(args: argparse.Namespace, reader: str, number: int, case: Case, outcome: Outcome) -> Path:
    folder: Path = args.findings / f"{reader}-{args.seed}-{number}"
    folder.mkdir(parents=True, exist_ok=True)
    for name, data in case.files.items():
        (folder / name).write_bytes(data)
    again = f"--reader {reader} --seed {args.seed} --first {number} --count 1"
    again += f" --models {shlex.quote(str(args.models))}" if args.models else ""
    again += " --verify" * args.verify
    commands = (
        f"npu-alloc {shlex.join(flags)}\n" for flags in (case.arguments, case.check) if flags
    )
    (folder / "finding.txt").write_text(
        f"{outcome.kind}\n\nIn the checkout:\npython -m tools.fuzz {again}\n\n"
        f"In this folder:\n{''.join(commands)}\n{outcome.evidence}",
        "utf-8",
        "backslashreplace",
    )
    return folder


if __name__ == "__main__":
    sys.exit(main())
