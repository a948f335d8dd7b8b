"""A `Snapshot` is what a baseline keeps of one model: some keys of its JSON report."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, TypeVar

from tflite_frontend.model.frozen import frozen

from ..records.findings import LiveBytes
from ..records.layer import Layer
from ..support.errors import InputError
from ..support.sizes import parse_size
from ..target.memory import Area, parse_area

T = TypeVar("T")

_KEPT = (
    *("version", "target", "options", "memory", "smallest"),
    *("operators", "stripes", "performance", "peak", "layers"),
)
_FIGURES = ("used", "exact", "estimate")
_KINDS: dict[type, str] = {
    int: "a whole number of 0 or more",
    str: "text",
    bool: "true or false",
    dict: "an object",
    list: "a list",
}
_MOST = 1 << 63
_SRAM = Area.SRAM.value


@frozen
class Figure:
    used: int
    exact: bool | None
    estimate: int | None
    """`used` was estimated at this before the model was compiled."""


@frozen
class Snapshot:
    """A report needs no more than its "memory", so all else may be missing."""

    memory: Mapping[str, Figure]
    smallest_sram: int | None
    version: str | None
    settings: Mapping[str, object]
    """These are the keys of "target" and "options". Timings are named as in an .ini file."""
    cpu_operators: int | None
    stripes: int | None
    cycles: int | None
    peak: LiveBytes | None
    layers: tuple[Layer, ...] | None

    @property
    def sram(self) -> int | None:
        return self.memory[_SRAM].used if _SRAM in self.memory else None

    @property
    def is_smallest(self) -> bool:
        return self.sram is not None and self.sram == self.smallest_sram


def trimmed(report: Mapping[str, Any]) -> dict[str, Any]:
    """Return a valid report without the keys that a baseline does not need."""
    entry = {key: report[key] for key in _KEPT if report.get(key) is not None}
    entry["memory"] = {
        area: {key: figures[key] for key in _FIGURES if figures.get(key) is not None}
        for area, figures in report["memory"].items()
    }
    if "smallest" in entry:
        entry["smallest"] = {"used": {_SRAM: entry["smallest"]["used"][_SRAM]}}
    if "performance" in entry:
        entry["performance"] = {"cycles": entry["performance"].get("cycles")}
    if "peak" in entry:
        entry["peak"] = {key: entry["peak"][key] for key in ("name", "sram_bytes")}
    return entry


def read_snapshot(entry: object) -> Snapshot:
    """Read a baseline's entry. An `InputError` names the key at fault, and gives no remedy."""
    root = _Object(entry, "")
    areas, peak = root.child("memory"), root.child("peak")
    if not areas or not areas.keys():
        raise InputError('it has no "memory" figures.')
    operators, layers = root.child("operators"), root.get("layers", list)
    smallest, performance = root.child("smallest"), root.child("performance")
    groups = (root.get(key, dict) or {} for key in ("target", "options"))
    return Snapshot(
        memory={
            parse_area(key).value: _figure(_Object(areas.need(key, dict), f"memory.{key}."))
            for key in areas.keys()  # noqa: SIM118
        },
        smallest_sram=_Object(smallest.need("used", dict), "smallest.used.").need(_SRAM, int)
        if smallest
        else None,
        version=root.get("version", str),
        settings={key: value for group in groups for key, value in _flattened(group)},
        cpu_operators=operators.get("cpu", int) if operators else None,
        stripes=root.get("stripes", int),
        cycles=performance.get("cycles", int) if performance else None,
        peak=LiveBytes(peak.need("name", str), peak.need("sram_bytes", int)) if peak else None,
        layers=None if layers is None else tuple(map(_layer, range(len(layers)), layers)),
    )


def is_same(stored: object, value: object) -> bool:
    """Compare settings. A stored one may have stray spaces, another case, or quoted numbers."""
    if isinstance(stored, dict) and isinstance(value, dict):
        return stored.keys() == value.keys() and all(is_same(stored[k], value[k]) for k in value)
    if isinstance(stored, list) and isinstance(value, list):
        return len(stored) == len(value) and all(map(is_same, stored, value))
    if not isinstance(stored, str):
        return stored == value
    for read in (parse_size, float) if isinstance(value, int | float) else ():
        with suppress(InputError, ValueError):
            return read(stored) == value
    return stored.strip().lower() == str(value).lower()


class _Object:
    def __init__(self, value: object, path: str) -> None:
        if not isinstance(value, dict):
            raise InputError(f"{path.rstrip('.') or 'it'} is not an object.")
        self._value, self._path = value, path

    def keys(self) -> list[str]:
        return list(self._value)

    def get(self, key: str, kind: type[T]) -> T | None:
        return None if self._value.get(key) is None else self.need(key, kind)

    def need(self, key: str, kind: type[T]) -> T:
        value = self._value.get(key)
        if kind is int and isinstance(value, str):
            with suppress(InputError):
                value = parse_size(value)
        if isinstance(value, float) and value.is_integer():
            value = int(value)
        if type(value) is not kind or (isinstance(value, int) and not 0 <= value < _MOST):
            fault = "missing" if value is None else f"not {_KINDS[kind]}"
            raise InputError(f"{self._path}{key} is {fault}.")
        return value

    def child(self, key: str) -> _Object | None:
        value = self.get(key, dict)
        return None if value is None else _Object(value, f"{self._path}{key}.")


def _figure(figures: _Object) -> Figure:
    used = figures.need("used", int)
    return Figure(used, figures.get("exact", bool), figures.get("estimate", int))


def _layer(number: int, value: object) -> Layer:
    layer = _Object(value, f"layers[{number}].")
    return Layer(
        kind=layer.need("kind", str),
        name=layer.need("name", str),
        output=layer.need("output", str),
        size=layer.need("size", int),
        on_cpu=layer.get("on_cpu", bool) or False,
        constants=layer.get("constants", int) or 0,
        at_peak=layer.get("at_peak", int) or 0,
    )


def _flattened(group: Mapping[str, Any]) -> Iterator[tuple[str, object]]:
    for key, value in group.items():
        if key == "timing" and isinstance(value, dict):
            for area, keys in value.items():
                named = keys.items() if isinstance(keys, dict) else ()
                yield from ((f"{area}_{name}", number) for name, number in named)
        else:
            yield key, value
