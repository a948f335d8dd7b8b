"""Reading and writing users' files, with errors that name the file."""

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
    """`check_start` sees the first piece, and may refuse the file before the rest is read."""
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
    """Fail early where `write_files` would be sure to."""
    folder = Path(os.path.realpath(path)).parent
    made = Path(os.path.realpath(new_folder)) if new_folder is not None else None
    if os.path.isdir(path) or os.fspath(path).endswith(("/", os.sep)):
        raise _cannot_write(path, "It is a folder")
    if made and folder in (made, *made.parents):
        folder = next(parent for parent in (folder, *folder.parents) if os.path.exists(parent))
    if not os.path.isdir(folder):
        raise _cannot_write(path, "There is no such folder")
    is_replaced = os.path.isfile(path) or not os.path.exists(path)
    if is_replaced and not os.access(folder, os.W_OK):
        raise _cannot_write(path, "Its folder is not writable")


def write_files(files: Mapping[str, bytes], new_folder: PathLike | None = None) -> None:
    """Each file is replaced in one step, and none before all have been written beside them."""
    partials: dict[str, Path] = {}
    path = os.fspath(new_folder or "")
    try:
        if path:
            os.makedirs(path, exist_ok=True)
        for path, data in files.items():
            if os.path.exists(path) and not os.path.isfile(path):
                Path(path).write_bytes(data)  # A pipe or a device must not be replaced.
            else:
                name = f".npu-alloc.{os.urandom(8).hex()}.tmp"
                partials[path] = Path(os.path.realpath(path)).with_name(name)
                _write_successor(partials[path], path, data)
        for path, partial in partials.items():
            partial.replace(os.path.realpath(path))
    except BrokenPipeError:
        raise  # Its reader has had enough, which is no fault of the input's.
    except OSError as error:
        raise _cannot_write(path, error.strerror) from error
    finally:
        for partial in partials.values():
            with suppress(OSError):
                partial.unlink()


def _write_successor(partial: Path, path: str, data: bytes) -> None:
    """Write the file that will replace `path`. It is private until it has that file's access."""
    old = os.stat(path) if os.path.exists(path) else None
    partial.touch(0o600 if old else 0o666, exist_ok=False)
    partial.write_bytes(data)
    if not old:
        return
    new, mode = partial.stat(), stat.S_IMODE(old.st_mode)
    if new.st_gid != old.st_gid:
        try:
            os.chown(partial, -1, old.st_gid)
        except OSError:  # The group that it has instead gets no more than anybody does.
            mode &= ~stat.S_IRWXG | mode << 3
    with suppress(OSError):  # Some file systems have no modes, and only root gives a file away.
        partial.chmod(mode)
        if new.st_uid != old.st_uid:
            os.chown(partial, old.st_uid, -1)


def _cannot_write(path: PathLike, cause: str | None) -> InputError:
    return InputError(
        f"{path}: cannot write the file: {cause}. "
        "Give a file in a folder that exists, is writable and has room."
    )
