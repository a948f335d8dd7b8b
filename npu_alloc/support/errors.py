"""This module defines the exceptions that npu-alloc raises on purpose, and words remedies."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class NpuAllocError(Exception):
    """This is the base class of our errors. A message gives the cause and a remedy."""


class InputError(NpuAllocError):
    """A file or an option cannot be used. The command exits with 2."""


class DoesNotFitError(NpuAllocError):
    """No plan was found within the sizes of the memories. The command exits with 1."""


class VerificationError(NpuAllocError):
    """A plan failed our own check, which is a bug in npu-alloc. The command exits with 3."""

    def __init__(self, check: str, evidence: str) -> None:
        super().__init__(check, evidence)
        self.check = check
        self.evidence = evidence

    def __str__(self) -> str:
        return f"{self.check}: {self.evidence}"


@contextmanager
def with_location(place: str) -> Iterator[None]:
    """Put `place` in front of the message of an `InputError` that the block raises."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from None


def nearest(name: str, choices: Iterable[str], cutoff: float = 0.6) -> str | None:
    from difflib import get_close_matches  # Only a slip needs it.

    by_lower_case = {choice.lower(): choice for choice in choices}
    matches = get_close_matches(name.lower(), by_lower_case, 1, cutoff)
    return by_lower_case[matches[0]] if matches else None


def match_choice(name: str, choices: Iterable[str], what: str, advice: str = "") -> str:
    """Return the choice that `name` spells in any case, or raise and suggest the nearest."""
    known = list(choices)
    for choice in [name] if name in known else known:
        if choice.lower() == name.strip().lower():
            return choice
    remedies = [f"Did you mean {guess}?"] if (guess := nearest(name, known)) else []
    if 0 < len(known) <= 16:
        remedies.append(f"Choose from: {', '.join(known)}.")
    raise InputError(" ".join([f"unknown {what} {name!r}.", *remedies, advice]).strip())


# These are the newest Pythons that each extra is published for, as in pyproject.toml.
_NEWEST = {"verify": (3, 14), "exact": (3, 14), "tosa": (3, 14)}


def how_to_install(extra: str) -> str:
    major, minor = newest = _NEWEST.get(extra, sys.version_info[:2])
    python = f" and with Python {major}.{minor} or older" if sys.version_info[:2] > newest else ""
    return f'In a checkout of npu-alloc{python}, run: pip install ".[{extra}]"'
