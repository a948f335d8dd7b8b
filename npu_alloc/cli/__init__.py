"""The `npu-alloc` command."""

import os
from collections.abc import Sequence

_INTERRUPTED = 130  # As a shell reports the signal.


def main(argv: Sequence[str] | None = None) -> int:
    # Planning does no linear algebra, and the threads that NumPy would start for it spin
    # for longer than a small model takes to plan.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    try:
        from .command import run

        return run(argv)
    except KeyboardInterrupt:
        return _INTERRUPTED
