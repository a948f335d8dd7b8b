"""This module limits how often a search restarts, as each attempt covers the whole program."""

from __future__ import annotations

from tflite_frontend.ir.program import Program

_ORDINARY_PASSES = 500


def attempts_for(program: Program, most: int) -> int:
    """Return `most`, or proportionally fewer for a long program, but at least one."""
    return max(most * _ORDINARY_PASSES // max(len(program.passes), _ORDINARY_PASSES), 1)
