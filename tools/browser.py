"""This module starts the Chromium that is installed, for the tests and the benchmark of the
page."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from playwright.sync_api import Browser

VARIABLE = "NPU_ALLOC_CHROMIUM"
MISSING = f"there is no chromium on PATH, and {VARIABLE} names none"
_QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]


def find_chromium() -> str | None:
    names = (os.environ.get(VARIABLE, "chromium"), "chromium-browser", "google-chrome")
    return next(filter(None, map(shutil.which, names)), None)


@contextmanager
def chromium(path: str) -> Iterator[Browser]:
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=_QUIET)
