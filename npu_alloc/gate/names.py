"""A baseline calls a model by the end of its path, so that it holds in any checkout."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import PurePath

from ..support.model_names import short_names


def stored_names(paths: Sequence[str], baseline: str | None) -> list[str]:
    """Return each path from the folder that holds both it and the baseline. A model elsewhere may
    be in a folder that changes with each build, so it gets its short name."""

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
