"""This module reads Vela's .ini files into sections, with inheritance resolved."""

from __future__ import annotations

import configparser
import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TypeVar

from tflite_frontend.model.frozen import frozen

from ..support.errors import InputError, match_choice, nearest, with_location
from ..support.files import PathLike, read_text
from .builtin_config import BUILTIN_PATH, builtin_sections

T = TypeVar("T")

_INTERNAL_DEFAULT = "internal-default"
_KEY_IN_COMMENT = re.compile(r"\s*;\s*([a-z0-9]+_\w+|inherit)\s*=", re.IGNORECASE)
_MISSPELLING = 0.85  # An unknown key that is this like a real one counts as a typo.


@frozen
class _Setting:
    value: str
    origin: str


@frozen
class Section:
    name: str
    origin: str
    entries: Mapping[str, _Setting]
    """The entries are keyed in lower case, and include inherited ones."""

    def get(self, key: str, parse: Callable[[str], T], default: T) -> T:
        entry = self.entries.get(key.lower())
        if entry is None:
            return default
        with with_location(f"{entry.origin} {key}"):
            return parse(entry.value)

    def unknown_keys(self, known: Iterable[str]) -> list[str]:
        """Return a note on each unknown key, as Vela ignores them too. Raise `InputError` if one
        looks like a typo or a part of a `known` key. `known` has the likeliest first."""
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
    """A `Configuration` merges several files. A later file's keys override an earlier one's."""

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
        """Return [kind.name]. With no name, take the only section of the kind, or `default`."""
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
        """Return a section's settings, merged over those of the sections that it inherits from."""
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
    """Return the keys and values of each section of one file."""
    text = read_text(path, "configuration file")
    with with_location(path):
        lines = [_strip_comment(line, n) for n, line in enumerate(re.split("\r\n?|\n", text), 1)]
    for number in range(next((n for n, line in enumerate(lines) if line.startswith("[")), 0)):
        if "=" not in lines[number] and "]" not in lines[number]:
            lines[number] = ""  # Free text above the first section is the file's title.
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


def _strip_comment(line: str, number: int) -> str:
    """Return a line without its comment. Refuse a key that shares its line, as it would be lost."""
    bare = re.split("[;#]", line, maxsplit=1)[0].strip()
    hidden = _KEY_IN_COMMENT.match(line.lstrip()[len(bare) :]) if bare else None
    if hidden and not bare.lower().startswith(hidden[1].lower()):  # A repeat is an old value.
        raise InputError(
            f"line {number} has the key {hidden[1]} after a ';'. Give it a line of its own, or if "
            "it is a comment, use '#'."
        )
    if bare.startswith("[") and "=" in bare.partition("]")[2]:
        raise InputError(f"line {number} has a key after its [section]. Give it a line of its own.")
    return bare
