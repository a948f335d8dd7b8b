"""Users choose an allocator and its limits by name. This module checks them, and loads none."""

from __future__ import annotations

from importlib.util import find_spec
from numbers import Integral, Real

from ..support.errors import InputError, match_choice
from ..support.extras import how_to_install

HILL_CLIMB, GREEDY, LINEAR, TLSF, EXACT = NAMES = (
    "HillClimb",
    "Greedy",
    "LinearAlloc",
    "TLSF",
    "Exact",
)
_ENDLESS = 10**15


def require_solver() -> None:
    if find_spec("ortools") is None:
        raise solver_missing("is not installed")


def solver_missing(fault: str) -> InputError:
    return InputError(
        f"the Exact allocator needs OR-Tools, which {fault}. HillClimb does not. "
        + how_to_install("exact")
    )


def allocator_named(name: str) -> str:
    """In its own spelling. Raises `InputError` unless it can be used."""
    if (name := match_choice(str(name), NAMES, "allocator")) == EXACT:
        require_solver()
    return name


def check_limits(iterations: object, work: object, seconds: object) -> None:
    """Of a search. Each may be None."""
    for what, limit, kind in (
        ("the HillClimb iteration limit", iterations, Integral),
        ("the work limit of Exact", work, Real),
        ("the time limit", seconds, Real),
    ):
        if limit is not None and not (isinstance(limit, kind) and 0 <= limit < _ENDLESS):  # type: ignore[operator]
            number = "whole number" if kind is Integral else "number"
            raise InputError(f"{what} is {limit!r:.40}. Give a {number}, 0 or more, below 10^15.")
