"""What follows a file's flatbuffer: weights that were stored there, and a ZIP of labels."""

from __future__ import annotations

import io
import zipfile
from collections.abc import Sequence

from .errors import ModelError
from .reader import read_model
from .sameness import same


def without_old_copies(front: bytes, back: bytes, moved: Sequence[tuple[int, int]]) -> bytes:
    """Join the two, and cut the moved ranges out of `back` if nothing else needs them."""
    archive = _archive_start(back) if moved else 0
    ranges = sorted((start, end) for start, end in moved if start < end <= archive)
    if not ranges:
        return front + back
    flatbuffer = front + back[: ranges[0][0]]
    try:
        is_whole = same(read_model(flatbuffer), read_model(front + back))
    except ModelError:
        is_whole = False
    if not is_whole:
        return front + back
    pieces, done = [flatbuffer], ranges[0][0]
    for start, end in ranges:
        if any(gap := back[done:start]):  # Padding goes too.
            pieces.append(gap)
        done = max(done, end)
    return b"".join([*pieces, back[done:]])


def _archive_start(data: bytes) -> int:
    """Where an appended ZIP begins, or else the end."""
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            return min((item.header_offset for item in archive.infolist()), default=len(data))
    except (zipfile.BadZipFile, NotImplementedError, ValueError):
        return len(data)
