"""This script compiles models, and runs each beside its original on Arm's Cortex-M55 firmware under
QEMU.

A file gets exactly the arena that its report states, filled with noise and between two guards. The
original gets ample room. Each takes the same seeded inputs several times in one interpreter, so
that damaged state shows. Any other flag is npu-alloc's, such as --accelerator-config cpu or
ethos-u55-128, --kernels, --optimise and --max.

Each model gets one of these results:

  equal                   Every output is the original's on the same firmware.
  equal to the reference  The firmware cannot run the original, or gets it wrong. The file passes
                          --verify, and gives the same outputs on the firmware.
  runs                    It fits and runs, but there is nothing to compare it with.
  cannot run              The firmware runs neither file, however large the arena.
  FAILED                  The arena is too small, a guard or the model was changed, the simulator
                          stopped a stream, or an output differs.

The firmware counts as getting the original wrong only if its outputs change with the noise, or
differ from those of TFLite Micro on the host, or if the plan has a note that says why.

The exit status is 1 if any model failed, and otherwise 2 if any could not be read or compiled.
"""

from __future__ import annotations

import argparse
import shutil
import subprocess
import sys
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from npu_alloc import compile_model, plan
from npu_alloc.cli.arguments import options_of, parse_arguments
from npu_alloc.cli.jobs import target_of
from npu_alloc.pipeline.loading import load_model
from npu_alloc.precompiled.contents import read_contents
from npu_alloc.support.errors import DoesNotFitError, InputError, VerificationError
from npu_alloc.support.sizes import parse_size
from npu_alloc.target.accelerators import CPU

from .image import fetch
from .judging import DEFAULT_RUNS, Result, Trial, Verdict, judge
from .machine import QEMU
from .runtime import DEFAULT_SECONDS, MACS, Firmware

PASSED, FAILED, BAD_INPUT = range(3)
_NOT_TRIED = "not tried"


def main(argv: Sequence[str] | None = None) -> int:
    parser = _parser()
    own, others = parser.parse_known_args(argv)
    if own.runs < 1 or own.seed < 0 or not own.timeout > 0:
        parser.error("--runs and --timeout must be above 0, and --seed must not be below it")
    try:
        flags = parse_arguments(others)
        paths = [path for given in flags.models for path in _models_in(Path(given))]
        if (own.arena or own.original) and len(paths) > 1:
            raise InputError(
                f"--arena and --original are for one file, and {len(paths)} are given."
            )
        _prepare()
    except InputError as error:
        print(f"error: {error}", file=sys.stderr)
        return BAD_INPUT
    counts = Counter(_report(path, own, flags) for path in paths)
    print(", ".join(f"{count} {label}" for label, count in counts.items()))
    return (
        FAILED if Result.FAILED.value in counts else BAD_INPUT if _NOT_TRIED in counts else PASSED
    )


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="tools/run.py firmware",
        usage="%(prog)s MODEL_OR_FOLDER... [flags]",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("--runs", type=int, default=DEFAULT_RUNS, help="in one interpreter (default %(default)s)")
    add("--seed", type=int, default=0, help="of the inputs, and of the noise in the arena")
    add("--arena", metavar="SIZE", help="compile nothing, and run the file in this arena")
    add("--original", metavar="MODEL", help="compile nothing, and compare the file with this")
    add(
        "--timeout",
        type=float,
        default=DEFAULT_SECONDS,
        metavar="SECONDS",
        help="for one run on the emulated core (default %(default)s)",
    )
    return parser


def _models_in(path: Path) -> list[Path]:
    found = sorted(path.glob("*.tflite")) if path.is_dir() else [path]
    if not found:
        raise InputError(f"{path} holds no .tflite file. Name a model, or a folder of models.")
    return found


def _prepare() -> None:
    if not shutil.which(QEMU):
        raise InputError(f"{QEMU} is not on PATH. On Debian, run: apt-get install {QEMU}")
    try:
        fetch()
    except subprocess.CalledProcessError:
        raise InputError("pip could not download the firmware. Mend what it says above.") from None


def _report(path: Path, own: argparse.Namespace, flags: argparse.Namespace) -> str:
    """It prints the model's line, and gives the label that it has."""
    sizes = ""
    try:
        trial = _trial(path, own, flags)
        verdict = judge(trial, Firmware(own.timeout, own.seed), own.runs)
    except (InputError, DoesNotFitError) as error:
        print(f"{path.name}: {_NOT_TRIED}: {error}", flush=True)
        return _NOT_TRIED
    except VerificationError as error:
        verdict = Verdict(Result.FAILED, f"our own result failed its check ({error})")
    else:
        sizes = f", in {trial.arena:,} B" * (verdict.result is not Result.CANNOT_RUN)
    if ran := verdict.ran:
        streams = f", streams: {ran.streams}" * bool(ran.streams)
        sizes += f" (used: {ran.used:,} B, runs: {own.runs}{streams})"
    why = f": {verdict.why}" * bool(verdict.why)
    print(f"{path.name}: {verdict.result.value}{sizes}{why}", flush=True)
    return verdict.result.value


def _trial(path: Path, own: argparse.Namespace, flags: argparse.Namespace) -> Trial:
    _, model = load_model(path)
    original = load_model(own.original)[1] if own.original else None
    contents = read_contents(model)
    if contents:
        _check_driver(contents.accelerator)
    if own.arena or original or contents:
        arena = parse_size(own.arena) if own.arena else None
        return Trial.as_given(model, arena, original)
    target = target_of(flags, str(path), model, flags.accelerator_config)
    if target.accelerator != CPU:
        _check_driver(target.accelerator.name)
    planned = plan(path, target, options_of(flags))
    return Trial.of(model, compile_model(planned, max_block_dependency=flags.max_block_dependency))


def _check_driver(accelerator: str | None) -> None:
    if accelerator not in MACS:
        raise InputError(
            f"this firmware has no driver for {accelerator or 'that NPU'}. Compile for cpu, or for "
            f"one of {', '.join(MACS)}."
        )


if __name__ == "__main__":
    sys.exit(main())
