"""This module adds to the reports when a model is written or verified."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from tflite_frontend.model.writer import CACHE_LINE_BYTES

from ..records.plan import CompiledModel, Plan, Verification
from ..support.sizes import round_up
from ..support.text import counted, printable, wrapped
from .glue import KERNELS


def compiled_summary(
    compiled: CompiledModel, verification: Verification | None, paths: Sequence[str]
) -> str:
    lines = [f"The model takes {len(compiled.data):,} B. It needs: {', '.join(compiled.kernels)}"]
    if compiled.plan.target.is_raw:
        lines = [f"The firmware stores {compiled.plan.file_bytes:,} B of commands and constants"]
    elif cache := cache_note(compiled.plan):
        lines.append(cache)
    if glued := [kernel for kernel in compiled.kernels if kernel in KERNELS]:
        lines.append(f"The C file that --glue writes defines {' and '.join(glued)}")
    if verification:
        where = f"in simulation against {verification.reference}"
        if verification.interpreted:
            where = f"on {verification.reference}" + ", and in simulation" * verification.simulated
        what = counted(verification.tensors, "tensor" if verification.simulated else "output")
        runs = counted(verification.runs, "run")
        line = f"Verified {where}: {what} in each of {runs}, bit for bit"
        if inexact := ", ".join(verification.inexact):
            line += f" but for {inexact}, within the documented bounds"
        if noted := dict.fromkeys(erratum.name for erratum in compiled.plan.errata):
            line += f"; {counted(len(noted), 'noted operator')} held to the true values"
        if verification.preserved:
            line += f"; {counted(verification.preserved, 'preserved tensor')} intact"
        lines.append(line)
    lines = [part for line in lines for part in wrapped(line)]
    lines += [f"Wrote {path}" for path in paths]
    return "\n" + "".join(f"{printable(line)}\n" for line in lines)


def cache_note(plan: Plan) -> str | None:
    """A driver that is given no fast memory lays the cache over the arena's tensors."""
    if not (size := round_up(plan.placement.cache_bytes, CACHE_LINE_BYTES)):
        return None
    return f"The NPU's dedicated cache needs {size:,} B: give ethosu_init that as its fast memory"


def compiled_json(compiled: CompiledModel, verification: Verification | None) -> dict[str, Any]:
    report: dict[str, Any] = {
        "compiled": {"bytes": len(compiled.data), "kernels": list(compiled.kernels)}
    }
    return report | ({"verification": asdict(verification)} if verification else {})
