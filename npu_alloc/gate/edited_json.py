"""Reads a baseline's JSON as it is after someone has edited it by hand."""

from __future__ import annotations

import json
import re
from collections import Counter
from contextlib import suppress
from typing import Any

from ..support.errors import InputError
from ..target.memory import Area

_COMMENT = r"(?://|#)[^\r\n]*|/\*.*?(?:\*/|\Z)"
_TOKENS = re.compile(
    rf'(?P<text>"(?:\\.|[^"\\\n])*"?)|(?P<comment>{_COMMENT})|(?P<hex>\b0x[0-9a-f]{{1,16}}\b)'
    r"|(?P<word>\b(?:true|false|null)\b)|(?P<space>[^\S \t\r\n])",
    re.DOTALL | re.IGNORECASE,
)
_LAST_COMMA = re.compile(r'("(?:\\.|[^"\\\n])*"?)|,(?=\s*[]}])')
_AREAS = {area.value.lower(): area.value for area in Area}


def parsed(text: str) -> tuple[Any, int | None]:
    """The document, and the line of its first comment. It may also have a comma after a last
    item, hexadecimal, and `True`. A `ValueError` gives the line of the file."""
    with suppress(json.JSONDecodeError):
        return _document(text), None
    comments = []

    def plain(match: re.Match[str]) -> str:
        if match.lastgroup == "comment":
            comments.append(match.start())
            return re.sub(r"[^\r\n]", " ", match[0])
        if match.lastgroup == "hex":
            return str(int(match[0], 16))
        return {"text": match[0], "word": match[0].lower()}.get(match.lastgroup or "", " ")

    strict = _LAST_COMMA.sub(lambda match: match[1] or " ", _TOKENS.sub(plain, text))
    return _document(strict), text.count("\n", 0, comments[0]) + 1 if comments else None


def _document(text: str) -> Any:
    return _with_proper_keys(json.loads(text, object_pairs_hook=_object), "")


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(pairs)
    if len(found) < len(pairs):
        ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
        raise InputError(f"an object has the key {key!r} twice, so its value is not clear.")
    return found


def _with_proper_keys(value: Any, parent: str) -> Any:
    """Keys are in lower case, except the names of areas and of models."""
    if isinstance(value, list):
        return [_with_proper_keys(item, "") for item in value]
    if not isinstance(value, dict):
        return value
    pairs = []
    for key, item in value.items():
        lower = key.strip().lower()
        proper = key if parent == "models" else _AREAS.get(lower, lower)
        pairs.append((proper, _with_proper_keys(item, "" if parent == "models" else proper)))
    return _object(pairs)
