"""--header: a plan's sizes, offsets and operators, as macros for C and C++."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from tflite_frontend.graph import Tensor

from ..findings import Deployment
from ..records import Plan
from ..target.memory import BUFFER_ALIGNMENT, MemoryType
from ..version import VERSION
from .text import described

_LONGEST_STRING = 4095  # That every C99 compiler must take.
_PLAIN = frozenset(range(0x20, 0x7F)) - frozenset(b'"\\?*')


def c_header(plan: Plan, deployment: Deployment, prefix: str) -> str:
    """The user's names stand only in string literals, never in a comment or an identifier."""
    lines = [
        f"/* Written by npu-alloc {VERSION} for {plan.target.accelerator.name}. Do not edit.",
        " * It holds only for the model that is compiled with the same flags. */",
        f"#ifndef {prefix}_NPU_ALLOC_H",
        f"#define {prefix}_NPU_ALLOC_H",
        "",
        f"#define {prefix}_SOURCE {_literal(plan.model_name)}",
        *_arenas(plan, deployment, prefix),
        "",
        "/* Offsets are from the start of the arena. An output may lie over an input. */",
        *_ends(f"{prefix}_INPUT", deployment.inputs),
        *_ends(f"{prefix}_OUTPUT", deployment.outputs),
        *_operators(deployment, prefix),
        "",
        "#endif",
    ]
    return "".join(f"{line}\n" for line in lines)


def _arenas(plan: Plan, deployment: Deployment, prefix: str) -> Iterator[str]:
    placement, area = plan.placement, plan.target.arena_area.value
    use = plan.memory[area].types[MemoryType.SCRATCH.value]
    yield ""
    certainty = "exact" if use.exact else "an estimate"
    yield f"/* The tensor arena, in {area}. The planned bytes are {certainty}. */"
    yield f"#define {prefix}_ARENA_PLANNED_BYTES {use.used}u"
    yield f"#define {prefix}_ARENA_ALIGNMENT {plan.options.cpu_tensor_alignment}u"
    yield "/* An ESTIMATE, on the safe side, of TFLite Micro's own records and kernel scratch."
    yield " * It leaves out what a custom operator keeps. Check arena_used_bytes() on the board. */"
    yield f"#define {prefix}_ARENA_RUNTIME_BYTES_ESTIMATE {deployment.runtime_bytes}u"
    yield f"#define {prefix}_ARENA_BYTES_ESTIMATE \\"
    yield f"  ({prefix}_ARENA_PLANNED_BYTES + {prefix}_ARENA_RUNTIME_BYTES_ESTIMATE)"
    yield ""
    yield "/* The NPU's dedicated cache, in Sram, for ethosu_init. It is exact, and 0 for none. */"
    yield f"#define {prefix}_CACHE_BYTES {placement.sram.size * plan.target.has_dedicated_cache}u"
    yield f"#define {prefix}_CACHE_ALIGNMENT {BUFFER_ALIGNMENT}u"


def _ends(role: str, tensors: Sequence[tuple[Tensor, int | None]]) -> Iterator[str]:
    yield f"#define {role}_COUNT {len(tensors)}"
    for number, (tensor, offset) in enumerate(tensors):
        start = f"#define {role}_{number}"
        yield f"{start}_NAME {_literal(tensor.name)}"
        yield f"{start}_BYTES {tensor.size_bytes}u /* {described(tensor)} */"
        yield (
            "/* The plan gives it no offset. */" if offset is None else f"{start}_OFFSET {offset}u"
        )


def _operators(deployment: Deployment, prefix: str) -> Iterator[str]:
    operators = deployment.operators
    yield ""
    yield "/* The operators to register. The count is the size of the MicroMutableOpResolver. */"
    yield f"#define {prefix}_OPERATOR_COUNT {len(operators)}"
    for number, (label, method) in enumerate(operators):
        remark = (
            "" if method else " /* TFLite Micro has no kernel for this use: register your own. */"
        )
        yield f"#define {prefix}_OPERATOR_{number} {_literal(label)}{remark}"
    yield f"#define {prefix}_REGISTER_OPERATORS(resolver) \\"
    yield "  do { \\"
    yield "    (void)(resolver); \\"
    yield from (f"    (resolver).{method}(); \\" for _, method in operators if method)
    yield "  } while (0)"


def _literal(text: str) -> str:
    """Octal escapes end after three digits, and leave no trigraph or end of a comment."""
    data = text.encode(errors="surrogateescape")[:_LONGEST_STRING]
    return '"' + "".join(chr(byte) if byte in _PLAIN else f"\\{byte:03o}" for byte in data) + '"'
