"""A `Progress` callback is told the name of each stage as it starts."""

from __future__ import annotations

from collections.abc import Callable

Progress = Callable[[str], None]


def no_progress(stage: str) -> None:
    """Announce nothing."""
