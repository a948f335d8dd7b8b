"""This module reads JSON with the comments, hexadecimal and final commas that people add."""

from __future__ import annotations

import json
import re
from collections import Counter
from contextlib import suppress
from typing import Any

from ..support.errors import InputError
from ..target.memory import Area

# Each pattern matches strings first, so that nothing inside a string is changed.
_STRING = r'"(?:\\.|[^"\\\n])*"?'
_EXTENSIONS = re.compile(
    _STRING + r"|(?P<comment>(?://|#)[^\r\n]*|/\*.*?(?:\*/|\Z))"
    r"|(?P<hex>\b0x[0-9a-f]{1,16}\b)|(?P<space>[^\S \t\r\n])",
    re.DOTALL | re.IGNORECASE,
)
_FINAL_COMMA = re.compile(rf"({_STRING})|,(?=\s*[]}}])")
_AREAS = {area.value.lower(): area.value for area in Area}


def parse_json(text: str) -> tuple[Any, int | None]:
    """Return the document, and the line of its first comment if it has one."""
    with suppress(json.JSONDecodeError):
        return _load(text), None
    comments = []

    def to_json(match: re.Match[str]) -> str:
        if match["comment"]:
            comments.append(match.start())
        if match["comment"] or match["space"]:
            return re.sub(r"[^\r\n]", " ", match[0])  # An error keeps its line and column.
        return str(int(match[0], 16)) if match["hex"] else match[0]

    strict = _FINAL_COMMA.sub(lambda match: match[1] or " ", _EXTENSIONS.sub(to_json, text))
    return _load(strict), text.count("\n", 0, comments[0]) + 1 if comments else None


def _load(text: str) -> Any:
    return _normalise_keys(json.loads(text, object_pairs_hook=_unique_dict))


def _unique_dict(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(result := dict(pairs)) < len(pairs):
        ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
        raise InputError(f"an object has the key {key!r} twice, so its value is not clear.")
    return result


def _normalise_keys(value: Any, parent: str = "") -> Any:
    """Put every key in lower case, except the names of areas and of models."""
    if isinstance(value, list):
        return [_normalise_keys(item) for item in value]
    if not isinstance(value, dict):
        return value
    if parent == "models":
        return {name: _normalise_keys(entry) for name, entry in value.items()}
    pairs = ((key.strip().lower(), item) for key, item in value.items())
    return _unique_dict([(_AREAS.get(key, key), _normalise_keys(item, key)) for key, item in pairs])
