"""How much a model may hold. Each is far above real use, and is checked before the work is done."""

from __future__ import annotations

from .errors import ModelError

MAX_FILE_BYTES = 1 << 30
MAX_SHARED_BYTES = 16 << 20
"""By which a file may grow if each use of a shared table, list or name is written out."""
MAX_TENSORS = 250_000
MAX_OPERATORS = 100_000
MAX_OPERANDS = 1_000_000
"""The tensors that operators and subgraphs list, over all of those."""
MAX_SUBGRAPHS = 4096
MAX_ENTRIES = 4096
"""Of operator codes, of metadata and of signatures."""
MAX_RANK = 16
MAX_ELEMENTS = (1 << 31) - 1
"""Of one tensor. The runtimes count them in 32 bits."""

_COUNTS = {
    "Tensor": ("tensors", MAX_TENSORS),
    "Operator": ("operators", MAX_OPERATORS),
    "Operand": ("operands", MAX_OPERANDS),
    "SubGraph": ("subgraphs", MAX_SUBGRAPHS),
    "Buffer": ("buffers", MAX_TENSORS + MAX_ENTRIES),
    "OperatorCode": ("operator codes", MAX_ENTRIES),
    "Metadata": ("metadata entries", MAX_ENTRIES),
    "SignatureDef": ("signatures", MAX_ENTRIES),
    "TensorMap": ("names in its signatures", MAX_TENSORS),
}


def check_count(kind: str, count: int) -> None:
    """`kind` is a table of the schema, or "Operand"."""
    what, most = _COUNTS[kind]
    if count > most:
        raise ModelError(
            f"it has {count:,} {what} or more, over the limit of {most:,}. Export a smaller model."
        )
