"""Reads a stored JSON report, and the growth that is allowed over it."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

from .errors import InputError
from .files import PathLike, read_text
from .report.as_json import FORMAT
from .sizes import parse_size
from .target.memory import parse_area

_REMEDY = "Write a baseline with --json."


@dataclass(frozen=True, slots=True)
class Baseline:
    used: Mapping[str, int]
    settings: Mapping[str, object]
    """The keys of the report's "target" and "options" objects, if it has them."""
    exact: Mapping[str, object]
    """By area, for those that say."""


@dataclass(frozen=True, slots=True)
class Tolerance:
    size: int = 0
    percent: Fraction = Fraction(0)

    def allowance(self, used: int) -> int:
        return self.size + int(used * self.percent / 100)


def parse_tolerance(tolerance: int | str) -> Tolerance:
    if match := re.fullmatch(r"\s*(\d{1,9}(?:\.\d{0,9})?|\.\d{1,9})\s*%\s*", str(tolerance)):
        return Tolerance(percent=Fraction(match[1]))
    try:
        return Tolerance(size=parse_size(tolerance))
    except InputError:
        raise InputError(
            f"{tolerance!r} is not a tolerance. Write it like 1%, 0.5%, 512 or 2KiB."
        ) from None


def read_baseline(source: PathLike | Mapping[str, Any]) -> Baseline:
    """From a report's file, or from the report itself."""
    if isinstance(source, Mapping):
        return _baseline(source, "the baseline")
    try:
        report = json.loads(read_text(source, "baseline"))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{source}: this is not JSON ({error}). {_REMEDY}") from error
    return _baseline(report, str(source))


def _baseline(report: object, name: str) -> Baseline:
    if not isinstance(report, Mapping) or type(report.get("format")) not in (int, float):
        raise InputError(f'{name}: it has no "format" number, so it is no report. {_REMEDY}')
    if report["format"] != FORMAT:
        raise InputError(
            f"{name}: its format is {report['format']}, and this version reads {FORMAT}. "
            "Upgrade npu-alloc, or write the baseline again with --json."
        )
    memory = report.get("memory")
    if not isinstance(memory, Mapping) or not memory:
        raise InputError(f'{name}: it has no "memory" figures. {_REMEDY}')
    used, exact = {}, {}
    for key, figures in memory.items():
        try:
            area = parse_area(str(key)).value
        except InputError as error:
            raise InputError(f"{name}: {error}") from None
        size = figures.get("used") if isinstance(figures, Mapping) else None
        if isinstance(size, float) and size.is_integer():
            size = int(size)
        if type(size) is not int or size < 0:
            raise InputError(f"{name}: memory.{key}.used is not a number of bytes. {_REMEDY}")
        used[area] = size
        if "exact" in figures:
            exact[area] = figures["exact"]
    groups = [report.get("target"), report.get("options")]
    settings = {k: v for g in groups if isinstance(g, Mapping) for k, v in g.items()}
    return Baseline(used, settings, exact)
