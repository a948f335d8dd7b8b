"""What a baseline calls a model: the end of its path.

That is the file's name, with as many folders as tell it from the others. So a baseline holds
wherever the checkout lies, and from whichever folder it is used.
"""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import PurePath

from ..errors import InputError


def short_names(paths: Sequence[str]) -> list[str]:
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
