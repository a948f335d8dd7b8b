"""This package is the `npu-alloc` command.

Until `main` has taken Ctrl-C over, that prints a traceback. So this module imports only what the
interpreter has loaded already, and takes the built-in half of `signal`, as the rest is slow.
"""

import _signal  # type: ignore[import-not-found]
import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from types import FrameType

INTERRUPTED = 130  # As a shell reports the signal.


def main(argv: "Sequence[str] | None" = None) -> int:
    """Run the command and return its exit status. With no `argv`, it owns the process."""
    return start(argv, f"{__name__}.command")


def start(argv: "Sequence[str] | None", module: str) -> int:
    try:
        if argv is None and _signal.getsignal(_signal.SIGINT) is _signal.default_int_handler:
            _signal.signal(_signal.SIGINT, _interrupt)
        try:
            from .process import run_command

            return run_command(argv, module)
        finally:
            if _signal.getsignal(_signal.SIGINT) is _interrupt:
                _signal.signal(_signal.SIGINT, _signal.SIG_DFL)  # Nothing is left to catch it.
    except KeyboardInterrupt:
        return INTERRUPTED


def _interrupt(number: int, frame: "FrameType | None") -> None:
    """An import may turn the exception into another, or print it and go on. No import runs while
    a file is half written or a child is at work, so there the process can simply end."""
    while frame:
        if frame.f_code.co_filename.startswith("<frozen importlib"):
            os._exit(INTERRUPTED)
        frame = frame.f_back
    raise KeyboardInterrupt
