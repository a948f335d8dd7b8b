"""This module writes a plan's sizes, offsets and operators as macros, for --header.

The user's names for tensors and files stand only in string literals, never in a comment or, unless
they are made safe, in an identifier.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence

from tflite_frontend.model.graph import Tensor
from tflite_frontend.model.offline_plan import read_offline_plan

from ..records.plan import Plan
from ..records.shared import SharedPlan
from ..support.sizes import round_up
from ..support.text import described
from ..support.version import VERSION
from ..target.memory import Bank, Layout
from ..target.storage import storage_bytes
from .arena import KERNEL_NAMES
from .board import Spot, spots_of
from .c_array import identifier
from .entries import storage
from .glue import KERNELS, declarations
from .interface import streaming_of

_LONGEST_STRING = 4095  # That every C99 compiler must take.
_PLAIN = frozenset(range(0x20, 0x7F)) - frozenset(b'"\\?*')


def c_header(plan: Plan, methods: Mapping[str, str | None], prefix: str) -> str:
    placement = plan.placement
    sizes = [(region.ranges.bank, placement.reserved(region)) for region in placement.working]
    lines = [
        f"#define {prefix}_SOURCE {_literal(plan.model_name)}",
        *_memories([plan], sizes, prefix),
        *_tensors(plan, prefix),
        *_operators(methods, prefix),
    ]
    return _framed(plan, lines, prefix)


def shared_header(shared: SharedPlan, methods: Mapping[str, str | None], prefix: str) -> str:
    """Write the memories and the operators once for all the models, and then their tensors."""
    sizes = [(bank, use.used) for bank, use in shared.banks]
    lines = [*_memories(shared.plans, sizes, prefix), *_operators(methods, prefix)]
    names = [identifier(name).upper() for name in shared.names]
    for number, plan in enumerate(shared.plans):
        own = f"{prefix}_{names[number]}" + f"_{number}" * (names.count(names[number]) > 1)
        lines += ["", f"#define {own}_SOURCE {_literal(plan.model_name)}"]
        lines += _tensors(plan, own)
    return _framed(shared.plans[0], lines[1:], prefix)


def _framed(plan: Plan, body: Iterable[str], prefix: str) -> str:
    lines = [
        f"/* Written by npu-alloc {VERSION} for {plan.target.accelerator.name}. Do not edit.",
        " * It holds only for the model that is compiled with the same flags. */",
        f"#ifndef {prefix}_NPU_ALLOC_H",
        f"#define {prefix}_NPU_ALLOC_H",
        "",
        *body,
        "",
        "#endif",
    ]
    return "".join(f"{line}\n" for line in lines)


def _memories(
    plans: Sequence[Plan], sizes: Sequence[tuple[Bank, int]], prefix: str
) -> Iterator[str]:
    plan = plans[0]
    arena, planned = next(pair for pair in sizes if pair[0].is_arena)
    least = plan.target.alignment
    alignment = max(least, plan.options.cpu_tensor_alignment)
    yield ""
    if "NPU" in plan.target.engines:
        yield "/* Each alignment is at least a line of a data cache. If the core has one, define"
        yield " * ethosu_flush_dcache to clean it before a run, and ethosu_invalidate_dcache to"
        yield " * invalidate it afterwards. The driver's own do nothing. */"
    yield f"#define {prefix}_MODEL_ALIGNMENT {least}u /* For the bytes of the .tflite file. */"
    yield ""
    certainty = "exact" if plan.memory[arena.area.value].types[arena.label].exact else "an estimate"
    yield f"/* The tensor arena, in {arena.title}. The planned bytes are {certainty}. */"
    yield f"#define {prefix}_ARENA_PLANNED_BYTES {planned}u"
    yield f"#define {prefix}_ARENA_ALIGNMENT {max(alignment, arena.alignment)}u"
    yield "/* An ESTIMATE, on the safe side, of what TFLite Micro needs besides: scratch, records,"
    yield f" * and room to allocate in, with {KERNEL_NAMES[plan.arena.kernels]}."
    yield " * It leaves out what a custom operator of your own asks for. */"
    scratch = sum(one.arena.size.scratch for one in plans)
    persistent = sum(one.arena.size.persistent for one in plans)
    yield f"#define {prefix}_ARENA_SCRATCH_BYTES_ESTIMATE {scratch}u"
    yield f"#define {prefix}_ARENA_PERSISTENT_BYTES_ESTIMATE {persistent}u"
    runtime = sum(one.runtime_bytes for one in plans)
    yield f"#define {prefix}_ARENA_RUNTIME_BYTES_ESTIMATE {runtime}u /* With both of those. */"
    yield f"#define {prefix}_ARENA_BYTES_ESTIMATE \\"
    yield f"  ({prefix}_ARENA_PLANNED_BYTES + {prefix}_ARENA_RUNTIME_BYTES_ESTIMATE)"
    yield ""
    yield "/* The NPU's dedicated cache, in Sram, for ethosu_init, or 0 for none. It is the"
    yield " * planned bytes in whole lines, so that invalidating it loses no neighbour's data. */"
    caches = ((size, bank.alignment) for bank, size in sizes if bank.is_cache)
    size, multiple = next(caches, (0, least))
    yield f"#define {prefix}_CACHE_BYTES {round_up(size, least)}u"
    yield f"#define {prefix}_CACHE_ALIGNMENT {max(least, multiple)}u"
    for bank, size in (pair for pair in sizes if pair[0].is_further):
        yield ""
        yield f"/* A further memory, in {bank.area.value}. Stock TFLite Micro cannot use it. */"
        start = f"#define {prefix}_MEMORY_{bank.name.upper()}"
        yield f"{start}_BYTES {size}u"
        yield f"{start}_ALIGNMENT {max(alignment, bank.alignment)}u"


def _tensors(plan: Plan, prefix: str) -> Iterator[str]:
    main, spots = plan.model.subgraphs[0], spots_of(plan)
    further = (r.ranges.slots for r in plan.placement.working if r.ranges.bank.is_further)
    yield ""
    yield "/* Offsets are from the start of the arena, or of the MEMORY where one is named."
    yield " * An output may lie over an input that is not preserved. */"
    inputs = [index for index in main.inputs if index != plan.request.streamed_input]
    yield from _listed(plan, f"{prefix}_INPUT", inputs, spots)
    yield from _listed(plan, f"{prefix}_OUTPUT", main.outputs, spots)
    if others := sorted(set(spots).union(*further) - {*main.inputs, *main.outputs}):
        yield ""
        yield "/* The other tensors that rules fix or preserve, or that lie in a further memory. */"
        yield from _listed(plan, f"{prefix}_TENSOR", others, spots)
    yield from _streamed(plan, f"{prefix}_STREAM")


def _streamed(plan: Plan, role: str) -> Iterator[str]:
    streaming, index = streaming_of(plan), plan.request.streamed_input
    if not streaming or index is None:
        return
    tensor = plan.model.subgraphs[0].tensors[index]
    yield ""
    yield "/* The streamed input, which is none of the interpreter's. Rows come from the top down."
    yield f" * A row is its pixels from left to right, with their channels, as {tensor.dtype}. */"
    yield f"#define {role}_NAME {_literal(streaming.name)}"
    yield f'#define {role}_LAYOUT "HWC"'
    for field in ("rows", "columns", "channels", "row_bytes", "band_rows"):
        yield f"#define {role}_{field.upper()} {getattr(streaming, field)}"
    yield f"#define {role}_ROWS_PER_SECOND_ESTIMATE {streaming.rows_per_second}u"
    yield from _scaling(tensor, f"#define {role}")


def _scaling(tensor: Tensor, start: str) -> Iterator[str]:
    if scaling := tensor.scaling:
        yield f"{start}_SCALE {scaling[0]:.8e}f"
        yield f"{start}_ZERO_POINT ({scaling[1]})"


def _listed(plan: Plan, role: str, ids: Sequence[int], spots: Mapping[int, Spot]) -> Iterator[str]:
    placement, program = plan.placement, plan.placement.schedule.program
    slots = {tensor: slot for r in placement.working for tensor, slot in r.ranges.slots.items()}
    numbers = plan.constraints.buffer_numbers(placement.external)
    external = {program.owner(t): s for t, s in spots.items() if program.owner(t) in numbers}
    offsets = read_offline_plan(plan.model) if plan.is_precompiled else None
    unplanned = {index for index, offset in enumerate(offsets or ()) if offset < 0}
    yield f"#define {role}_COUNT {len(ids)}"
    for number, index in enumerate(ids):
        start, tensor = f"#define {role}_{number}", program.tensors[index]
        owner, place = program.owner(index), placement.find(index)
        place = None if index in unplanned or plan.is_left_to_runtime else place
        size, form = tensor.size_bytes, described(tensor)
        if (slot := slots.get(owner)) and (slot.part or slot.layout is not Layout.NHWC):
            size = storage_bytes(tensor, slot.layout, slot.part)
            form = storage(tensor, slot)
        yield f"{start}_NAME {_literal(tensor.label(index))}"
        yield f"{start}_BYTES {size}u /* {form} */"
        yield from _scaling(tensor, start)
        if place and not place[0].is_arena:
            yield f"{start}_MEMORY {_literal(place[0].name)}"
        if place:
            yield f"{start}_OFFSET {place[1]}u"
        elif owner in external:
            yield f"{start}_EXTERNAL 1 /* The application owns it. */"
            yield f"{start}_BUFFER {numbers[owner]}"
            padded = round_up(size + external[owner].padding, plan.target.alignment)
            yield f"{start}_PADDING {padded - size}u"
        else:
            yield "/* The plan gives it no offset. */"
        if index in spots and spots[index].preserved:
            yield f"{start}_PRESERVED 1"


def _operators(methods: Mapping[str, str | None], prefix: str) -> Iterator[str]:
    yield from declarations(methods, prefix)
    yield ""
    yield "/* The operators to register. The count is the size of the MicroMutableOpResolver. */"
    yield f"#define {prefix}_OPERATOR_COUNT {len(methods)}"
    for number, (label, method) in enumerate(methods.items()):
        remark = " /* TFLite Micro has no kernel for this use: register your own. */"
        remark *= not method and label not in KERNELS
        yield f"#define {prefix}_OPERATOR_{number} {_literal(label)}{remark}"
    yield f"#define {prefix}_REGISTER_OPERATORS(resolver) \\"
    yield "  do { \\"
    yield "    (void)(resolver); \\"
    yield from (f"    (resolver).{method}(); \\" for method in methods.values() if method)
    for label in (label for label in KERNELS if label in methods):
        yield f'    (resolver).AddCustom("{label}", &{prefix.lower()}_{KERNELS[label]}); \\'
    yield "  } while (0)"


def _literal(text: str) -> str:
    """Quote text for C. Octal escapes leave no trigraph, and no end of a comment."""
    data = text.encode(errors="surrogateescape")[:_LONGEST_STRING]
    return '"' + "".join(chr(byte) if byte in _PLAIN else f"\\{byte:03o}" for byte in data) + '"'
