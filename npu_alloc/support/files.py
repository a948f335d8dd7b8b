"""This module reads and writes users' files, with errors that name the file."""

from __future__ import annotations

import json
import os
import stat
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

from .errors import InputError

PathLike = str | os.PathLike[str]

MAX_TEXT_BYTES = 256 << 20
_PIECE_BYTES = 1 << 20


def read_bytes(
    path: PathLike,
    what: str,
    limit: int = MAX_TEXT_BYTES,
    check_start: Callable[[bytes], None] = lambda start: None,
) -> bytes:
    """Read a file of at most `limit` bytes. `check_start` may refuse it by its first piece."""
    if os.path.isdir(path):
        raise InputError(f"{path}: cannot read the {what}: It is a folder. Give a file.")
    try:
        with open(path, "rb") as file:
            check_start(start := file.read(_PIECE_BYTES))
            pieces, size = [start], len(start)
            stated = os.fstat(file.fileno()).st_size  # A pipe or a device states none.
            while max(size, stated) <= limit and (piece := file.read(_PIECE_BYTES)):
                pieces.append(piece)
                size += len(piece)
    except OSError as error:
        raise InputError(
            f"{path}: cannot read the {what}: {error.strerror}. Check the path."
        ) from error
    if max(size, stated) > limit:
        raise InputError(
            f"{path}: the {what} is over the limit of {limit:,} B. Check the path, or give a "
            "smaller file."
        )
    return b"".join(pieces)


def read_text(path: PathLike, what: str) -> str:
    """Return a file's text. A byte that is not UTF-8 is kept as a surrogate, as in a path."""
    data = read_bytes(path, what)
    try:
        return data.decode(json.detect_encoding(data), "surrogateescape")
    except UnicodeDecodeError as error:
        raise InputError(
            f"{path}: the {what} starts like {error.encoding.upper()}, but is cut short, damaged "
            "or not text. Restore it, or save it as UTF-8."
        ) from None


def check_writable(path: PathLike, new_folder: PathLike | None = None) -> None:
    """Raise now if `write_files` would be sure to fail for this path."""
    folder = Path(os.path.realpath(path)).parent
    created = Path(os.path.realpath(new_folder)) if new_folder is not None else None
    if os.path.isdir(path) or os.fspath(path).endswith(("/", os.sep)):
        raise _cannot_write(path, "It is a folder")
    if created and folder in (created, *created.parents):
        folder = next(parent for parent in (folder, *folder.parents) if os.path.exists(parent))
    if not os.path.isdir(folder):
        raise _cannot_write(path, "There is no such folder")
    is_replaced = os.path.isfile(path) or not os.path.exists(path)
    if is_replaced and not os.access(folder, os.W_OK):
        raise _cannot_write(path, "Its folder is not writable")


def write_files(files: Mapping[str, bytes], new_folder: PathLike | None = None) -> None:
    """Write all the files beside their paths, and only then replace each in one step."""
    temporaries: dict[str, Path] = {}
    path = os.fspath(new_folder or "")
    try:
        if path:
            os.makedirs(path, exist_ok=True)
        for path, data in files.items():
            if os.path.exists(path) and not os.path.isfile(path):
                Path(path).write_bytes(data)  # A pipe or a device must not be replaced.
            else:
                name = f".npu-alloc.{os.urandom(8).hex()}.tmp"
                temporaries[path] = Path(os.path.realpath(path)).with_name(name)
                _write_replacement(temporaries[path], path, data)
        for path, temporary in temporaries.items():
            temporary.replace(os.path.realpath(path))
    except BrokenPipeError:
        raise  # Its reader has had enough, which is no fault of the input's.
    except OSError as error:
        raise _cannot_write(path, error.strerror) from error
    finally:
        for temporary in temporaries.values():
            with suppress(OSError):
                temporary.unlink()


def _write_replacement(temporary: Path, path: str, data: bytes) -> None:
    """Write the file that will replace `path`. It is private until it has that file's access."""
    old = os.stat(path) if os.path.exists(path) else None
    temporary.touch(0o600 if old else 0o666, exist_ok=False)
    temporary.write_bytes(data)
    if not old:
        return
    new, mode = temporary.stat(), stat.S_IMODE(old.st_mode)
    if new.st_gid != old.st_gid:
        try:
            os.chown(temporary, -1, old.st_gid)
        except OSError:  # The file keeps our group, which gets no more access than others.
            mode &= ~stat.S_IRWXG | mode << 3
    with suppress(OSError):  # Some file systems have no modes, and only root gives a file away.
        temporary.chmod(mode)
        if new.st_uid != old.st_uid:
            os.chown(temporary, old.st_uid, -1)


def _cannot_write(path: PathLike, cause: str | None) -> InputError:
    return InputError(
        f"{path}: cannot write the file: {cause}. "
        "Give a file in a folder that exists, is writable and has room."
    )
