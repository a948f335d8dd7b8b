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
