"""Users choose an allocator and its limits by name. This module checks them, and loads none."""

from __future__ import annotations

from importlib.util import find_spec
from numbers import Integral, Real

from ..support.errors import InputError, how_to_install, match_choice

NAMES = "HillClimb", "Greedy", "LinearAlloc", "TLSF", "Exact"
HILL_CLIMB, GREEDY, LINEAR, TLSF, EXACT = NAMES


def solver_missing(fault: str) -> InputError:
    return InputError(
        f"the Exact allocator needs OR-Tools, which {fault}. HillClimb does not. "
        + how_to_install("exact")
    )


def allocator_named(name: str) -> str:
    """Return the allocator's name as we spell it. Raise `InputError` if it cannot be used."""
    name = match_choice(str(name), NAMES, "allocator")
    if name == EXACT and find_spec("ortools") is None:
        raise solver_missing("is not installed")
    return name


def check_limits(iterations: object, work: object, seconds: object) -> None:
    for what, limit, kind in (
        ("the HillClimb iteration limit", iterations, Integral),
        ("the work limit of Exact", work, Real),
        ("the time limit", seconds, Real),
    ):
        if limit is not None and not (isinstance(limit, kind) and 0 <= limit < 10**15):  # type: ignore[operator]
            number = "whole number" if kind is Integral else "number"
            raise InputError(f"{what} is {limit!r:.40}. Give a {number}, 0 or more, below 10^15.")
