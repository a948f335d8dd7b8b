"""This module handles what follows a file's flatbuffer: stored weights, and a ZIP of labels."""

from __future__ import annotations

import io
import struct
from collections.abc import Sequence

from .errors import ModelError
from .graph import nan_safe_equal
from .reader import Reader, read_model

_ENTRY_BYTES = 46  # A ZIP directory entry then has three texts, whose lengths are at byte 28.
_END, _END_64 = b"PK\x05\x06", b"PK\x06\x06"
_MOST_END_BYTES = 22 + (1 << 16)  # A ZIP's last record may be followed by a comment.


def appended_archive(file: bytes) -> bytes:
    """Return the ZIP that follows the model in a file, as a ZIP file by itself, or else no bytes.
    It takes as many bytes in any file that it is appended to."""
    return _split_archive(file)[1]


def with_archive(file: bytes, archive: bytes) -> bytes:
    """Append an archive that `appended_archive` returned."""
    return file + _relocated_archive(archive, len(file))[1] if archive else file


def without_old_copies(front: bytes, back: bytes, moved: Sequence[tuple[int, int]]) -> bytes:
    """Join a patch to the old file `back`, less the `moved` ranges if nothing else needs them."""
    back, archive = _split_archive(back)
    return with_archive(_without_ranges(front, back, moved), archive)


def _without_ranges(front: bytes, back: bytes, moved: Sequence[tuple[int, int]]) -> bytes:
    """Join `front` and `back`, and cut the ranges out if the model reads the same without them."""
    ranges = sorted((start, end) for start, end in moved if start < end <= len(back))
    if not ranges:
        return front + back
    flatbuffer = front + back[: ranges[0][0]]
    try:
        is_whole = nan_safe_equal(read_model(flatbuffer), read_model(front + back))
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


def _split_archive(file: bytes) -> tuple[bytes, bytes]:
    """Return the model and its appended ZIP. A ZIP that the model holds as data does not count."""
    if _END not in file[-_MOST_END_BYTES:]:
        return file, b""
    from zipfile import BadZipFile  # It is slow to import, and few models have a ZIP.

    try:
        start, archive = _relocated_archive(file, 0)
    except (BadZipFile, NotImplementedError, ValueError, OverflowError, struct.error):
        return file, b""
    reader = Reader(file)
    inside = reader.root.file.extents.items() - set(reader.external_ranges)
    return (file, b"") if any(end > start for _, end in inside) else (file[:start], archive)


def _relocated_archive(file: bytes, place: int) -> tuple[int, bytes]:
    """Find where a file's ZIP starts, and return its bytes as they must be to start at `place`.

    A ZIP's offsets count from the start of the whole file. Python forgives wrong ones, but `unzip`
    complains of them, and other readers fail.
    """
    import zipfile

    with zipfile.ZipFile(io.BytesIO(file)) as archive:
        entries, directory = [item.header_offset for item in archive.infolist()], archive.start_dir
    if (start := min([directory, *entries])) < 0:
        raise zipfile.BadZipFile("an entry lies before the start of the file")
    data, at, shift = bytearray(file[start:]), directory - start, place - start
    for entry in entries:
        struct.pack_into("<I", data, at + 42, entry + shift)
        at += _ENTRY_BYTES + sum(struct.unpack_from("<3H", data, at + 28))
    if data.startswith(_END_64, at):
        locator = at + 12 + struct.unpack_from("<Q", data, at + 4)[0]
        struct.pack_into("<Q", data, at + 48, directory + shift)
        struct.pack_into("<Q", data, locator + 8, at + place)
        at = locator + 20
    if not data.startswith(_END, at):
        raise zipfile.BadZipFile("its directory does not lead to its last record")
    struct.pack_into("<I", data, at + 16, directory + shift)
    return start, bytes(data)
