"""This module reads a constraints file, and notes the line on which each table starts."""

from __future__ import annotations

import io
import os
import re
import sys
from collections.abc import Mapping, Sequence
from dataclasses import MISSING, fields
from typing import Any

from ..support.errors import InputError, match_choice, with_location
from ..support.files import PathLike, read_text
from .statements import Constraints, Feed, Memory, Rule

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

FORMAT = 1
_HEADERS = {"memory": "[memory.NAME]", "rule": "[[rule]]", "feed": "[[feed]]"}
_LINE = "\0line"
# Each pattern matches strings and comments first, so that nothing inside them is changed.
_SKIP = r'"""(?:\\.|[^\\])*?(?:"{3,5}|\Z)|"(?:\\.|[^"\\\n])*"?|#[^\n]*'
_SKIP += r"|'{3}.*?'{3,5}|'[^'\n]*'?"
# The manual allows these forms, though `tomllib` does not. A ";" before a key is refused later.
_EXTENSIONS = re.compile(
    _SKIP + r"|(?P<space>[^\S \t\n])|(?P<comment>^[ \t]*;[^\n]*|;[^=\n]*$)|;[^\n]*"
    r"|(?<![\w.-])(?:(?P<lower>(?i:true|false)\b|0X)"
    r"|(?P<size>\d{1,20}(?:\.\d{1,9})? ?(?i:[kmg](?:i?b)?|b)\b))(?![ \t]*[=.])",
    re.DOTALL | re.MULTILINE,
)
_TABLE_STARTS = re.compile(
    _SKIP + r"""|(?P<header>^[ \t]*\[\[?[ \t"']*(?i:memory|rule|feed)[^\n]*\n)"""
    r"|(?P<empty>\{[ \t]*\})|(?P<inline>\{)|\n",
    re.DOTALL | re.MULTILINE,
)


def read_constraints(path: PathLike) -> Constraints:
    file = os.fspath(path)
    document = _known_keys(_parse(file), ["format", *_HEADERS], file)
    if (number := document.get("format", FORMAT)) not in (FORMAT, str(FORMAT)):
        raise InputError(
            f"{file}: its format is {number!r}, and this version reads {FORMAT}. Upgrade npu-alloc."
        )
    memories = _as_table(document.get("memory", {}), "memory", file)
    memories.pop(_LINE, None)
    return Constraints(
        memories=[_statement(Memory, table, file, name=name) for name, table in memories.items()],
        rules=[_statement(Rule, table, file) for table in _as_list(document.get("rule", []))],
        feeds=[_statement(Feed, table, file) for table in _as_list(document.get("feed", []))],
    )


def _parse(file: str) -> dict[str, Any]:
    text = io.StringIO(read_text(file, "constraints"), newline=None).read()
    text = _EXTENSIONS.sub(_to_toml, f"{text}\n")
    try:
        tomllib.loads(text[:-1])  # The added keys would shift the line that an error names.
        return tomllib.loads(_add_line_keys(text))
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"{file}: this is not TOML: {error}. Put text in straight quotes, and give each "
            "key and each memory once."
        ) from None


def _to_toml(match: re.Match[str]) -> str:
    forms = {"space": " ", "comment": "", "lower": match[0].lower(), "size": f'"{match[0]}"'}
    return forms.get(match.lastgroup or "", match[0])


def _add_line_keys(text: str) -> str:
    """Give each table the key `_LINE`, which holds its line, as `tomllib` keeps no positions."""
    line = 1

    def add_key(match: re.Match[str]) -> str:
        nonlocal line
        key = f'"\\u0000line" = {line}'
        line += match[0].count("\n")
        forms = {"header": f"{match[0]}{key}\n", "empty": f"{{{key}}}", "inline": f"{{{key},"}
        return forms.get(match.lastgroup or "", match[0])

    return _TABLE_STARTS.sub(add_key, text)


def _statement(kind: Any, value: object, file: str, **given: str) -> Any:
    """Build a `Memory`, `Rule` or `Feed` from its table and the `given` fields."""
    noun = kind.__name__.lower()
    table = _as_table(value, noun, file)
    origin = f"{file}:{table[_LINE]}" if _LINE in table else file
    known = [item for item in fields(kind) if item.name not in ("origin", *given)]
    values = _known_keys(table, [item.name for item in known], origin)
    for item in known:
        if item.default is MISSING and item.name not in values:
            raise InputError(f"{origin}: the {noun} has no {item.name}. Add one.")
    return kind(**given, **_drop_line_keys(values), origin=origin)


def _known_keys(table: Mapping[str, Any], known: Sequence[str], origin: str) -> dict[str, Any]:
    """Return the table with its keys spelt as in `known`. Refuse any other key."""
    values: dict[str, Any] = {}
    for key, value in table.items():
        if key != _LINE:
            with with_location(origin):
                proper = match_choice(key.replace("-", "_"), known, "key")
            if proper in values:
                raise InputError(f"{origin}: {proper} is spelt in two ways. Keep to one.")
            values[proper] = value
    return values


def _drop_line_keys(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _drop_line_keys(item) for key, item in value.items() if key != _LINE}
    return list(map(_drop_line_keys, value)) if isinstance(value, list) else value


def _as_list(value: object) -> list[object]:
    return value if isinstance(value, list) else [value]


def _as_table(value: object, noun: str, file: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise InputError(f"{file}: a {noun} is not in its form. Start each with {_HEADERS[noun]}.")
    return value
