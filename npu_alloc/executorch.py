"""`use` puts npu-alloc in Vela's place in ExecuTorch's exports for an Ethos-U.

ExecuTorch has no place for another compiler. For each partition it calls `main` on the attribute
`vela` of one of its modules, ignores the result, and loads a file. So we replace that attribute.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module

from .cli.partitions import PartitionCompiler
from .support.errors import InputError

__all__ = ["use"]

_CALLER = "executorch.backends.arm.arm_vela"


@contextmanager
def use(*flags: str) -> Iterator[None]:
    """Compile each partition with npu-alloc while the block runs. `flags`, such as "--verify", are
    for npu-alloc alone, and follow those of the compile spec."""
    try:
        caller = import_module(_CALLER)
    except ImportError as error:
        raise InputError(
            f"ExecuTorch's backend for Arm cannot be imported ({error}). Install it with: "
            'pip install "executorch[ethos-u]"'
        ) from error
    vela = getattr(caller, "vela", None)
    if not callable(getattr(vela, "main", None)):
        raise InputError(
            f"{_CALLER} has no Vela for npu-alloc to replace. Either Vela is not installed, or "
            'this ExecuTorch calls it in a new way. Run: pip install "executorch[ethos-u]==1.5.*"'
        )
    compiler = PartitionCompiler(vela, flags)
    vars(caller)["vela"] = compiler
    try:
        yield
    finally:
        vars(caller)["vela"] = vela
    compiler.check_was_called()
