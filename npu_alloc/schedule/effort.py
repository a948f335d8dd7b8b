"""How often a search may start again. Each try goes over the whole program."""

from __future__ import annotations

from tflite_frontend.ir.program import Program

_ORDINARY_PASSES = 500


def attempts_for(program: Program, most: int) -> int:
    """`most` for a program of ordinary length. A longer one gets fewer in proportion, but one."""
    return max(most * _ORDINARY_PASSES // max(len(program.passes), _ORDINARY_PASSES), 1)
