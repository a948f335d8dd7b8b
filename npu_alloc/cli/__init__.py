"""The `npu-alloc` command."""

import gc
import os
from collections.abc import Sequence
from contextlib import nullcontext

from .process import INTERRUPTED, owning_the_process

_OBJECTS_BETWEEN_COLLECTIONS = 200_000


def main(argv: Sequence[str] | None = None) -> int:
    """With no `argv`, the process is taken to be the command's own."""
    # Planning does no linear algebra, and the threads that NumPy would start for it spin
    # for longer than a small model takes to plan.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Nor does it make many cycles of references, so looking for them is mostly wasted time.
    usual = gc.get_threshold()
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS, *usual[1:])
    try:
        with owning_the_process() if argv is None else nullcontext():
            from .command import run

            return run(argv)
    except KeyboardInterrupt:
        return INTERRUPTED
    finally:
        gc.set_threshold(*usual)
        if argv is None:
            gc.freeze()  # The process is about to end, and need not search all its objects first.
