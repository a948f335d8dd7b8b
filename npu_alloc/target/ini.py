"""Reads Vela's .ini files into sections, with inheritance resolved."""

from __future__ import annotations

import configparser
import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

from ..support.errors import InputError, match_choice, nearest, with_location
from ..support.files import PathLike, read_text
from .builtin_config import BUILTIN_PATH, builtin_sections

T = TypeVar("T")

_INTERNAL_DEFAULT = "internal-default"
_JOINED = re.compile(r"\s*;\s*([a-z0-9]+_\w+|inherit)\s*=", re.IGNORECASE)
_MISSPELLING = 0.85  # How like a real key an unknown one must be to count as a slip.


@dataclass(frozen=True, slots=True)
class _Setting:
    value: str
    origin: str


@dataclass(frozen=True, slots=True)
class Section:
    name: str
    origin: str
    entries: Mapping[str, _Setting]
    """By lower-case key, inherited ones included."""

    def get(self, key: str, parse: Callable[[str], T], default: T) -> T:
        entry = self.entries.get(key.lower())
        if entry is None:
            return default
        with with_location(f"{entry.origin} {key}"):
            return parse(entry.value)

    def unknown_keys(self, known: Iterable[str]) -> list[str]:
        """A note on each. Vela ignores them, and so do we, unless one looks like a slip of the
        hand or like a part of a real one. `known` has the likeliest first."""
        keys, notes = {key.lower(): key for key in known}, []
        for key, entry in self.entries.items():
            if key not in keys:
                words = re.findall("[a-z0-9]+", key) if len(key) > 3 else []
                longer = (keys[k] for k in keys if words and all(word in k for word in words))
                fault = f"{entry.origin} has the unknown key {key}"
                if guess := next(longer, None) or nearest(key, keys.values(), _MISSPELLING):
                    raise InputError(f"{fault}. Did you mean {guess}?")
                notes.append(f"{fault}, which is ignored.")
        return notes


class Configuration:
    """The sections of several files. A later file's keys override an earlier one's."""

    def __init__(self, paths: Sequence[PathLike]) -> None:
        self.paths = [os.fspath(path) for path in paths] or [BUILTIN_PATH]
        self._has_builtin = False
        self._sections: dict[str, dict[str, _Setting]] = {}
        self._titles: dict[str, tuple[str, str]] = {}
        for path in self.paths:
            is_builtin = path.replace("\\", "/") == BUILTIN_PATH
            self._has_builtin |= is_builtin
            for title, keys in (builtin_sections() if is_builtin else _parse(path)).items():
                origin = f"{path}: [{title}]"
                self._titles[title.lower()] = title, origin
                self._sections.setdefault(title.lower(), {}).update(
                    {key.lower(): _Setting(value, origin) for key, value in keys.items()}
                )

    @property
    def titles(self) -> list[str]:
        return [title for title, _ in self._titles.values()]

    def names(self, kind: str) -> list[str]:
        prefix = f"{kind.lower()}."
        return [title[len(prefix) :] for title in self.titles if title.lower().startswith(prefix)]

    def section(self, kind: str, name: str | None, default: str) -> Section:
        """With no name: the section called `default`, or else the only one of its kind."""
        prefix = f"{kind.lower()}."
        names = self.names(kind)
        flag = "--" + kind.lower().replace("_", "-")
        files = ", ".join(self.paths)
        if not names:
            raise InputError(f"{files}: there is no [{kind}.NAME] section. {self._advice()}")
        if name in (None, _INTERNAL_DEFAULT):
            if prefix + default.lower() not in self._sections and len(names) > 1:
                raise InputError(f"{files}: pass {flag} with one of: {', '.join(names)}.")
            name = names[0] if len(names) == 1 else default
        with with_location(files):
            name = match_choice(name or "", names, flag[2:].replace("-", " "), self._advice())
        key = prefix + name.lower()
        return Section(name, self._titles[key][1], self._inherit(key))

    def _advice(self) -> str:
        return "" if self._has_builtin else f"For Arm's sections, add --config {BUILTIN_PATH}."

    def _inherit(self, key: str) -> dict[str, _Setting]:
        lineage = [key]
        entries = dict(self._sections[key])
        while parent := entries.pop("inherit", None):
            try:
                key = match_choice(parent.value, self.titles, "section", self._advice()).lower()
            except InputError as error:
                raise InputError(f"{parent.origin} inherits from the {error}") from None
            if key in lineage:
                loop = " -> ".join(self._titles[step][0] for step in [*lineage, key])
                raise InputError(f"{parent.origin} inherits in a cycle: {loop}. Remove one link.")
            lineage.append(key)
            entries = self._sections[key] | entries
        return entries


def _parse(path: str) -> dict[str, dict[str, str]]:
    # No value holds a comment sign or spans lines, so a stray indent is no continuation.
    text = read_text(path, "configuration file")
    with with_location(path):
        lines = [_bare(line, n) for n, line in enumerate(re.split("\r\n?|\n", text), 1)]
    for number in range(next((n for n, line in enumerate(lines) if line.startswith("[")), 0)):
        lines[number] *= "=" in lines[number] or "]" in lines[number]  # Anything else is a title.
    parser = configparser.ConfigParser(interpolation=None)
    try:
        parser.read_file(lines, path)
    except configparser.DuplicateOptionError as error:
        cause = f"line {error.lineno} repeats the key {error.option}. Keep one of them."
    except configparser.DuplicateSectionError as error:
        cause = f"line {error.lineno} repeats the section [{error.section}]. Merge the two."
    except configparser.MissingSectionHeaderError as error:
        cause = f"line {error.lineno} comes before any [section]. If it is a comment, add ';'."
    except configparser.ParsingError as error:
        cause = f"line {error.errors[0][0]} is not key=value. If it is a comment, add ';'."
    else:
        titles = Counter(title.strip().lower() for title in parser.sections())
        if not (repeated := [t for t in parser.sections() if titles[t.strip().lower()] > 1]):
            return {
                title.strip(): {key: value.strip("\"'") for key, value in parser[title].items()}
                for title in parser.sections()
            }
        cause = f"the section [{repeated[0]}] is there in two spellings. Merge the two."
    raise InputError(f"{path}: {cause}")


def _bare(line: str, number: int) -> str:
    """Without its comment. A key that shares its line would be lost, so that is refused."""
    bare = re.split("[;#]", line, maxsplit=1)[0].strip()
    joined = _JOINED.match(line.lstrip()[len(bare) :]) if bare else None
    if joined and not bare.lower().startswith(joined[1].lower()):  # Else it is an old value.
        raise InputError(
            f"line {number} has the key {joined[1]} after a ';'. Give it a line of its own, or if "
            "it is a comment, use '#'."
        )
    if bare.startswith("[") and "=" in bare.partition("]")[2]:
        raise InputError(f"line {number} has a key after its [section]. Give it a line of its own.")
    return bare
