"""Reading and writing users' files, with errors that name the file."""

from __future__ import annotations

import codecs
import os
from pathlib import Path

from .errors import InputError

PathLike = str | os.PathLike[str]


def read_bytes(path: PathLike, what: str) -> bytes:
    try:
        return Path(path).read_bytes()
    except OSError as error:
        raise InputError(
            f"{path}: cannot read the {what}: {error.strerror}. Check the path."
        ) from error


def read_text(path: PathLike, what: str) -> str:
    """Decode UTF-8 or UTF-16, with or without a byte-order mark, or else Latin-1."""
    data = read_bytes(path, what)
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        encoding = "utf-16"
    elif 0 in data[:2]:
        encoding = "utf-16-le" if data[0] else "utf-16-be"
    else:
        encoding = "utf-8-sig"
    try:
        return data.decode(encoding)
    except UnicodeDecodeError:
        return data.decode("latin-1")


def write_text(path: PathLike, text: str) -> None:
    """Replace the file in one step, so that a failure leaves what was there."""
    data = text.encode()
    try:
        if os.path.exists(path) and not os.path.isfile(path):
            Path(path).write_bytes(data)  # A pipe or a device must not be replaced.
            return
        target = Path(os.path.realpath(path))
        partial = target.with_name(f".{target.name}.{os.getpid()}.tmp")
        try:
            partial.write_bytes(data)
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(
            f"{path}: cannot write the file: {error.strerror}. "
            "Give a file in a folder that exists, is writable and has room."
        ) from error
