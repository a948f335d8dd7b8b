"""This module runs one case in the current folder, as a user would, and says how it went."""

from __future__ import annotations

import os
import sys
import traceback
import warnings
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from npu_alloc import VerificationError, cli
from npu_alloc.verify.simulator import Simulator
from tflite_frontend import read_model

from .cases import MODEL, OUTPUT, Case

LOG = "stderr.txt"
_EARLIER = b"what an earlier run wrote"
_SOUND = ("accepted", "over a limit", "refused")  # By exit status.
_LONGEST_LINE = 2500


@dataclass(frozen=True, slots=True)
class Outcome:
    kind: str
    evidence: str = ""

    @property
    def is_finding(self) -> bool:
        return self.kind not in _SOUND


def judge(case: Case) -> Outcome:
    for name, data in {**case.files, OUTPUT: _EARLIER}.items():
        Path(name).write_bytes(data)
    try:
        outcome = _judged(case)
        if case.simulates and not outcome.is_finding:
            _simulate(case.files[MODEL])
    except MemoryError:
        return Outcome("memory", traceback.format_exc())
    except (Exception, SystemExit):
        return Outcome("traceback", traceback.format_exc())
    return outcome


def _judged(case: Case) -> Outcome:
    status, said = _run(case.arguments)
    if status not in range(len(_SOUND)):
        return Outcome(f"exit {status}", said)
    if not _is_tidy(status, said):
        return Outcome("message", said)
    is_written = Path(OUTPUT).read_bytes() != _EARLIER
    if status == 2 and is_written:
        return Outcome("output changed", said)
    if status == 0 and case.check:
        again, said = _run(case.check)
        if again:
            return Outcome("unsound output", said)
    return Outcome(_SOUND[status])


def _is_tidy(status: int, said: str) -> bool:
    """Each message is one line, though a failed gate may list causes. A refusal ends with one."""
    lines = said.splitlines()
    starts = ("npu-alloc: ", "  ") if status == 1 else "npu-alloc: "
    errors = [line for line in lines if line.startswith("npu-alloc: error: ")]
    return (
        all(line.startswith(starts) and line.isprintable() for line in lines)
        and all(len(line) <= _LONGEST_LINE for line in errors)
        and len(errors) == (status == 2)
        and errors in ([], lines[-1:])
    )


def _run(arguments: Sequence[str]) -> tuple[int, str]:
    """Return the exit status, and all that reached standard error, from native code too."""
    with open(LOG, "wb") as log:
        os.dup2(log.fileno(), 2)
    with warnings.catch_warnings():  # So that one which has been shown is shown again.
        status = cli.main(arguments)
    sys.stderr.flush()
    return status, Path(LOG).read_text("utf-8", "replace")


def _simulate(data: bytes) -> None:
    """It may find fault with a stream, which is its job."""
    model = read_model(data)
    main = model.subgraphs[0]
    inputs = [np.ones(main.tensors[n].shape, main.tensors[n].dtype.numpy) for n in main.inputs]
    with suppress(VerificationError):
        Simulator(model, lambda model, runs: []).invoke(inputs)
