"""Reads a constraints file, with the line of each table."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import MISSING, fields
from typing import Any, TypeVar

from ..support.errors import InputError, match_choice, with_location
from ..support.files import PathLike, read_text
from .statements import Constraints, Feed, Memory, Rule

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

T = TypeVar("T")

FORMAT = 1
_LINE = "\0line"
_KEPT = r'"""(?:\\.|[^\\])*?"{3,5}' r"|'''.*?'{3,5}" r'|"(?:\\.|[^"\\\n])*"?' r"|'[^'\n]*'?|#[^\n]*"
"""Texts and comments."""
_TOKENS = re.compile(_KEPT + r"|[][{\n]", re.DOTALL)
# What TOML forbids, but can mean only one thing. A semicolon before a key could be meant to join.
_SLIPS = re.compile(
    _KEPT + r"|(?P<space>[^\S \t\n])|(?P<comment>^[ \t]*;[^\n]*|;[^=\n]{0,1000}$)"
    r"|(?<![\w.-])(?:(?P<lower>(?i:true|false)(?=\s*(?:[]},;#]|$))|0X)"
    r"|(?P<size>\d{1,20}(?:\.\d{1,9})? ?(?i:[kmg](?:i?b)?|b)\b(?![ \t]*[=.])))",
    re.DOTALL | re.MULTILINE,
)
_FORMS = {"memory": "[memory.NAME]", "rule": "[[rule]]", "feed": "[[feed]]"}


def read_constraints(path: PathLike) -> Constraints:
    """Read a TOML file of constraints."""
    name = os.fspath(path)
    document = _keys(_parsed(read_text(path, "constraints"), name), ["format", *_FORMS], name)
    if (number := document.get("format", FORMAT)) not in (FORMAT, str(FORMAT)):
        raise InputError(
            f"{name}: its format is {number!r}, and this version reads {FORMAT}. Upgrade npu-alloc."
        )
    memories = document.get("memory", {})
    if not isinstance(memories, dict):
        raise _misshapen(name, "memory")
    return Constraints(
        memories=[
            _statement(Memory, "memory", table, name, name=key)
            for key, table in memories.items()
            if key != _LINE
        ],
        rules=list(_statements(Rule, "rule", document, name)),
        feeds=list(_statements(Feed, "feed", document, name)),
    )


def _parsed(text: str, name: str) -> dict[str, Any]:
    text = _SLIPS.sub(_mended, re.sub(r"\r\n?", "\n", text))
    try:
        tomllib.loads(text)  # So that an error has the file's own line.
        return tomllib.loads(_with_lines(f"{text}\n"))
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"{name}: this is not TOML: {error}. Put text in straight quotes, and give each "
            "key and each memory once."
        ) from None


def _mended(match: re.Match[str]) -> str:
    forms = {"space": " ", "comment": "", "lower": match[0].lower(), "size": f'"{match[0]}"'}
    return forms.get(match.lastgroup or "", match[0])


def _with_lines(text: str) -> str:
    """The parser keeps no positions, so each table is given a key that holds its line."""
    line, depth, in_header, line_start = 1, 0, False, 0

    def marked(match: re.Match[str]) -> str:
        nonlocal line, depth, in_header, line_start
        token, mark = match[0], f'"\\u0000line" = {line}'
        line += token.count("\n")
        if token == "{":
            return "{" + mark + "," * (not text[match.end() :].lstrip(" \t").startswith("}"))
        if token == "[" and not depth:
            in_header = not text[line_start : match.start()].strip()
        depth += (token == "[") - (token == "]")
        if token == "\n":
            token, in_header, line_start = token + f"{mark}\n" * in_header, False, match.end()
        return token

    return _TOKENS.sub(marked, text)


def _statements(
    kind: Callable[..., T], key: str, document: Mapping[str, Any], file: str
) -> Iterator[T]:
    tables = document.get(key, [])
    for table in tables if isinstance(tables, list) else [tables]:
        yield _statement(kind, key, table, file)


def _statement(kind: Any, key: str, table: object, file: str, **given: str) -> Any:
    if not isinstance(table, dict):
        raise _misshapen(file, key)
    origin = f"{file}:{table[_LINE]}" if _LINE in table else file
    known = [item for item in fields(kind) if item.name not in ("origin", *given)]
    found = _keys(table, (item.name for item in known), origin)
    for item in known:
        if item.default is MISSING and item.name not in found:
            raise InputError(f"{origin}: the {key} has no {item.name}. Add one.")
    return kind(**given, **{k: _unmarked(value) for k, value in found.items()}, origin=origin)


def _keys(table: Mapping[str, Any], known: Iterable[str], origin: str) -> dict[str, Any]:
    """Under their proper spellings."""
    found: dict[str, Any] = {}
    known = list(known)
    for key, value in table.items():
        if key != _LINE:
            with with_location(origin):
                proper = match_choice(key.replace("-", "_"), known, "key")
            if proper in found:
                raise InputError(f"{origin}: {proper} is spelt in two ways. Keep to one.")
            found[proper] = value
    return found


def _unmarked(value: object) -> object:
    if isinstance(value, dict):
        return {key: _unmarked(item) for key, item in value.items() if key != _LINE}
    return list(map(_unmarked, value)) if isinstance(value, list) else value


def _misshapen(file: str, key: str) -> InputError:
    return InputError(f"{file}: a {key} is not in its form. Start each with {_FORMS[key]}.")
