"""This module reads a baseline file, finds models in it, and updates it."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping, Sequence
from posixpath import basename
from typing import Any

from tflite_frontend.model.frozen import frozen

from ..records.plan import Plan
from ..report.as_json import FORMAT, gated_report
from ..support.errors import InputError, nearest
from ..support.files import PathLike, read_text
from ..support.model_names import endings, stored_names
from .edited_json import parse_json
from .snapshot import Snapshot, is_same, read_snapshot, trimmed

REFRESH = "--update-baseline"
_REMEDY = f"Restore the file, or delete it and run with {REFRESH}."
_OPEN_LEVELS = 3  # The file, its models and each model have one line for each key.


@frozen
class Baseline:
    name: str
    entries: Mapping[str, Mapping[str, Any]]
    """The entries are keyed by model, and have all been validated."""
    path: str | None = None
    """Keys are relative to this path. It is None for a report, which has only file names."""

    def snapshot(self, key: str) -> Snapshot:
        return read_snapshot(self.entries[key])

    def keys_of(self, paths: Sequence[str]) -> list[str | None]:
        """Return each model's key: its stored name, a longer suffix of its path, or None."""
        names = stored_names(paths, self.path)
        others = self.entries.keys() - names
        keys = []
        for path, name in zip(paths, names, strict=True):
            longer = (key for key in endings(path) if len(key) > len(name) and key in others)
            keys.append(name if name in self.entries else next(longer, None))
        return keys

    def nearest_keys(self, paths: Sequence[str]) -> list[str | None]:
        """Return each model's key for comparing, or None. A moved model takes the one spare
        entry with its file name, and a lone model takes a lone entry whatever each is called."""
        if len(paths) == len(self.entries) == 1:
            return list(self.entries)
        keys = self.keys_of(paths)
        for number, name in enumerate(stored_names(paths, self.path)):
            alike = [key for key in self.entries.keys() - keys if basename(key) == basename(name)]
            if keys[number] is None and len(alike) == 1:
                keys[number] = alike[0]
        return keys

    def required_key(self, path: str, paths: Sequence[str]) -> str:
        """Return the key of one of a run's models, or raise."""
        keys, number = self.nearest_keys(paths), paths.index(path)
        if (key := keys[number]) is None:
            name = stored_names(paths, self.path)[number]
            guess = nearest(name, self.entries.keys() - keys)
            raise InputError(
                f"{self.name}: it has no entry for {name}"
                f"{f' (the nearest is {guess})' if guess else ''}. Add it with {REFRESH}."
            )
        return key

    def refreshed(self, plans: Sequence[Plan]) -> bytes:
        paths = [plan.model_path for plan in plans]
        names = stored_names(paths, self.path)
        entries = {key: trimmed(entry) for key, entry in self.entries.items() if key}
        for plan, name, key in zip(plans, names, self.keys_of(paths), strict=True):
            entries[key or name] = trimmed(gated_report(plan))
        document = {"format": FORMAT, "models": dict(sorted(entries.items()))}
        return f"{_layout(document, 0)}\n".encode()


def read_baseline(source: PathLike | Mapping[str, Any], may_be_new: bool = False) -> Baseline:
    """Read a baseline or a JSON report. With `may_be_new`, the caller will rewrite the file."""
    if isinstance(source, Mapping):
        return _validate(source, "the baseline", None)
    name = os.fspath(source)
    if name and not os.path.lexists(name):
        if may_be_new:
            return Baseline(name, {}, name)
        raise InputError(f"{name}: there is no such baseline. Check the path, or add {REFRESH}.")
    text = read_text(name, "baseline")
    if may_be_new and not text.strip():
        return Baseline(name, {}, name)
    try:
        document, comment = parse_json(text)
    except InputError as error:
        raise InputError(f"{name}: {error} Keep one of them.") from None
    except (ValueError, RecursionError) as error:
        cause = "it has the marks of a merge conflict" if "\n=======" in text else error
        cause = cause if text.strip() else "it is empty"
        raise InputError(f"{name}: this is not JSON ({cause}). {_REMEDY}") from error
    if may_be_new and comment:
        raise InputError(
            f"{name}: line {comment} has a comment, which storing the baseline anew would lose. "
            "Move the comments elsewhere."
        )
    return _validate(document, name, name)


def _validate(document: object, name: str, path: str | None) -> Baseline:
    if not isinstance(document, Mapping) or type(document.get("format")) not in (int, float, str):
        raise InputError(
            f'{name}: it has no "format" number, so it is neither a baseline nor a report. '
            f"Give the path of one, or a new path with {REFRESH}."
        )
    if not is_same(document["format"], FORMAT):
        raise InputError(
            f"{name}: its format is {document['format']}, and this version reads {FORMAT}. "
            f"Upgrade npu-alloc, or delete the file and run with {REFRESH}."
        )
    is_report = "models" not in document
    entries = {str(document.get("model", "")): dict(document)} if is_report else document["models"]
    if not isinstance(entries, dict):
        raise InputError(f'{name}: "models" is not an object. {_REMEDY}')
    for key, entry in entries.items():
        try:
            read_snapshot(entry)
        except InputError as error:
            place = name if is_report else f"{name}, under {key}"
            raise InputError(f"{place}: {error} {_REMEDY}") from None
    has_reports = any("format" in entry for entry in entries.values())
    return Baseline(name, entries, None if has_reports else path)


def _layout(value: object, level: int, key: str = "") -> str:
    """Write JSON with a line for each area and layer, so that a diff shows only what changed."""
    is_open = level < _OPEN_LEVELS or key in ("memory", "layers")
    if not (is_open and value and isinstance(value, dict | list)):
        return json.dumps(value)
    if isinstance(value, dict):
        lines = [f"{json.dumps(k)}: {_layout(item, level + 1, k)}" for k, item in value.items()]
    else:
        lines = [json.dumps(item) for item in value]
    start, end = "{}" if isinstance(value, dict) else "[]"
    indent = "  " * level
    return f"{start}\n" + ",\n".join(f"{indent}  {line}" for line in lines) + f"\n{indent}{end}"
