"""This module limits a model's size. Each limit is far above real use, and is checked early."""

from __future__ import annotations

from .errors import ModelError

MAX_FILE_BYTES = 1 << 30
MAX_SHARED_BYTES = 16 << 20
"""A file may grow by this much if each use of a shared table, list or name is written out."""
MAX_TENSORS = 250_000
MAX_OPERATORS = 100_000
MAX_OPERANDS = 1_000_000
"""An operand is one entry in an operator's or a subgraph's list of tensors."""
MAX_SUBGRAPHS = 4096
MAX_ENTRIES = 4096
"""Operator codes, metadata and signatures may each have this many entries."""
MAX_RANK = 16
MAX_ELEMENTS = (1 << 31) - 1
"""The runtimes count a tensor's elements in 32 bits."""

_COUNTS = {
    "Tensor": ("tensors", MAX_TENSORS),
    "Operator": ("operators", MAX_OPERATORS),
    "Operand": ("operands", MAX_OPERANDS),
    "SubGraph": ("subgraphs", MAX_SUBGRAPHS),
    "Region": ("regions", MAX_SUBGRAPHS),
    "Shape": ("shapes", MAX_TENSORS),
    "Buffer": ("buffers", MAX_TENSORS + MAX_ENTRIES),
    "OperatorCode": ("operator codes", MAX_ENTRIES),
    "Metadata": ("metadata entries", MAX_ENTRIES),
    "SignatureDef": ("signatures", MAX_ENTRIES),
    "TensorMap": ("names in its signatures", MAX_TENSORS),
}


def check_count(kind: str, count: int) -> None:
    """Check a count against the limit for `kind`, which is a table of the schema or "Operand"."""
    noun, limit = _COUNTS[kind]
    if count > limit:
        raise ModelError(
            f"it has {count:,} {noun} or more, over the limit of {limit:,}. Export a smaller model."
        )


def check_file_size(data: bytes) -> None:
    if len(data) > MAX_FILE_BYTES:
        raise ModelError(f"it is over the limit of {MAX_FILE_BYTES:,} B. Export a smaller model.")
