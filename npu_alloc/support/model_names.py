"""These functions name a model in messages, reports and baselines."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import PurePath

from tflite_frontend import ModelError

from .errors import DoesNotFitError, InputError


def short_names(paths: Sequence[str]) -> list[str]:
    """The files' names, each with as many folders as tell it from the others."""
    everyone = [endings(path) for path in paths]
    names = []
    for path, own in zip(paths, everyone, strict=True):
        others = {name for other in everyone if other is not own for name in other}
        if own[-1] in others:
            raise InputError(f"{path} is given twice. Name each model once.")
        names.append(next(name for name in own if name not in others))
    return names


def endings(path: str) -> list[str]:
    """From the file's name to its whole path."""
    parts = PurePath(os.path.abspath(path)).as_posix().split("/")
    return ["/".join(parts[-count:]) for count in range(1, len(parts) + 1)]


@contextmanager
def about_model(name: str) -> Iterator[None]:
    try:
        yield
    except ModelError as error:
        raise InputError(f"{name}: {error}") from error
    except DoesNotFitError as error:
        raise DoesNotFitError(f"{name}: {error}") from None
