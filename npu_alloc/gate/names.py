"""What a baseline calls a model: the end of its path.

So a baseline holds wherever the checkout lies, and from whichever folder it is used.
"""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import PurePath

from ..support.model_names import short_names


def stored_names(paths: Sequence[str], baseline: str | None) -> list[str]:
    """From the folder that has both the baseline and the model, if that is the baseline's or lies
    in the current one. A model elsewhere may be in a build's folder of the day."""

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
