"""This module escapes names, reversibly, as ids that a spreadsheet takes for text.

An id is any text, so an escaped one cannot be told by its looks. The file marks its row instead.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from urllib.parse import unquote

from ..support.errors import InputError

_NEEDS_AN_APOSTROPHE = re.compile(r"[=+\-@]|# |$")  # It starts a formula or comment, or is empty.
_HAZARD = re.compile(
    r"""
      ^[ ] | [ ]$               # Reading strips it.
    | @(?=-?\d+:-?\d+[ ])       # It would end an overlap.
    | ;(?=[ ]*(?:[=+\-@"]|$))   # Where semicolons part cells, a formula could follow.
    """,
    re.VERBOSE,
)


def ids_of(names: Sequence[str], barred: str = "") -> tuple[str, ...]:
    """Return distinct ids with no `barred` character: the names themselves, if all will do."""
    if all(is_plain(name) and not any(map(name.__contains__, barred)) for name in names):
        return tuple(names)
    return tuple(_escaped(name, f"%{barred}") for name in names)


def is_plain(name: str) -> bool:
    """Tell whether a name can be an id without escapes."""
    return name.isprintable() and not _NEEDS_AN_APOSTROPHE.match(name) and not _HAZARD.search(name)


def name_of(escaped: str) -> str:
    try:
        return unquote(escaped.removeprefix("'"), errors="surrogatepass")
    except UnicodeError:
        raise InputError(
            f"the escapes in the id {escaped!r} are not UTF-8. Write a percent sign as %25."
        ) from None


def _escaped(name: str, barred: str) -> str:
    text = "".join(c if c.isprintable() and c not in barred else _in_hex(c) for c in name)
    text = _HAZARD.sub(lambda match: _in_hex(match[0]), text)
    return f"'{text}" if text.startswith("'") or _NEEDS_AN_APOSTROPHE.match(text) else text


def _in_hex(text: str) -> str:
    return "".join(f"%{byte:02X}" for byte in text.encode(errors="surrogatepass"))
