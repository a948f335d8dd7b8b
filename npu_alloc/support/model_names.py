"""These functions name a model in messages, reports and baselines."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import PurePath

from tflite_frontend import ModelError

from .errors import DoesNotFitError, InputError


def short_names(paths: Sequence[str]) -> list[str]:
    """Return the files' names, each with as many folders as tell it from the others."""
    all_suffixes = [endings(path) for path in paths]
    names = []
    for path, suffixes in zip(paths, all_suffixes, strict=True):
        others = {name for other in all_suffixes if other is not suffixes for name in other}
        if suffixes[-1] in others:
            raise InputError(f"{path} is given twice. Name each model once.")
        names.append(next(name for name in suffixes if name not in others))
    return names


def endings(path: str) -> list[str]:
    """Return each suffix of the path, from the file's name to the whole path."""
    parts = PurePath(os.path.abspath(path)).as_posix().split("/")
    return ["/".join(parts[-count:]) for count in range(1, len(parts) + 1)]


@contextmanager
def about_model(name: str) -> Iterator[None]:
    """Put the model's name in front of the errors that the block raises about it."""
    try:
        yield
    except ModelError as error:
        raise InputError(f"{name}: {error}") from error
    except DoesNotFitError as error:
        raise DoesNotFitError(f"{name}: {error}") from None


def stored_names(paths: Sequence[str], baseline: str | None) -> list[str]:
    """Return each path from the folder that holds both it and the baseline, so that it holds in
    any checkout. A model elsewhere may move with each build, so it gets its short name."""

    def anchored(path: str) -> str:
        if baseline is None or not os.path.exists(path):
            return ""
        model, folder = PurePath(os.path.abspath(path)), PurePath(os.path.abspath(baseline)).parent
        above = (at for at in folder.parents if at.is_relative_to(os.getcwd()) and at.name)
        root = next((at for at in (folder, *above) if model.is_relative_to(at)), None)
        return model.relative_to(root).as_posix() if root else ""

    short = short_names(paths)
    names = [anchored(path) or name for path, name in zip(paths, short, strict=True)]
    return names if len(set(names)) == len(names) else short
