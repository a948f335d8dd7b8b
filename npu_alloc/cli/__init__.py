"""The `npu-alloc` command."""

from .command import main

__all__ = ["main"]
