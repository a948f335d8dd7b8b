"""This module proposes the changes that need no retraining, as flags for the user's command."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from tflite_frontend.ir.operations import Engine
from tflite_frontend.model.frozen import frozen
from tflite_frontend.normalise.interface import with_integer_ends

from ..allocators.choices import HILL_CLIMB
from ..constraints.options import MAX_EXTRA_MACS, OVERLAPS, SIZE, Options
from ..records.placement import Placement
from ..records.plan import Plan
from ..report.entries import live_at, peak_step
from ..support.text import shortened
from ..target.description import Target, other_memory_modes
from ..target.memory import BUFFER_ALIGNMENT, Area
from ..target.tflm.builds import REFERENCE
from ..target.tflm.cmsis_nn_faults import cmsis_nn_fault
from ..target.tflm.kernels import missing_kernel
from .trials import Trial

FOR_SIZE = ("--optimise", SIZE)
COMBINED, IGNORE_OPS = "combined", "ignore_ops"
_LAYERS = ("CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV")
"""These are the work that an NPU is there for, so they are never proposed for the CPU."""
_KINDS_TRIED = 2
_NAME_WIDTH = 32


@frozen
class Change:
    """A `Change` is one flag to add or to leave out."""

    kind: str
    text: str
    """This says what the change does, and what it asks of the firmware."""
    apply: Callable[[Options], Options]
    flags: tuple[str, ...] = ()
    leave_out: tuple[str, ...] = ()
    most_saved: int | None = None
    """By itself, the change cannot be expected to save more bytes than this."""


def trial_of(plan: Plan, changes: Sequence[Change]) -> Trial:
    options = plan.options
    for change in changes:
        options = change.apply(options)
    flags = tuple(word for change in changes for word in change.flags)
    leave_out = tuple(word for change in changes for word in change.leave_out)
    return Trial(
        kind=changes[0].kind if len(changes) == 1 else COMBINED,
        topic=" ".join(flags) or f"leaving out {' '.join(leave_out)}",
        text=". ".join(change.text for change in changes),
        model=plan.model,
        target=plan.target,
        options=options,
        flags=flags + _for_size(plan),
        leave_out=leave_out,
    )


def of_the_ends(plan: Plan) -> Iterator[Change]:
    """Propose other ways for the application to hand its tensors over."""
    model, options = plan.model, plan.options
    if model.is_tosa:
        return
    main = model.subgraphs[0]
    if not options.integer_io and (integer := with_integer_ends(model)) is not model:
        after = integer.subgraphs[0].tensors
        changed = {n for n in main.inputs + main.outputs if after[n].dtype != main.tensors[n].dtype}
        duties = {"quantises the input": main.inputs, "dequantises the output": main.outputs}
        own = (duty for duty, ends in duties.items() if not changed.isdisjoint(ends))
        # The float tensor goes, as may a copy of it and the quantised one beside them.
        most = 3 * sum(main.tensors[n].size_bytes for n in changed)
        text = f"The application {' and '.join(own)} itself"
        yield Change("integer_io", text, _setting(integer_io=True), ("--integer-io",), (), most)
    if options.stream_input is False and main.inputs and "NPU" in plan.target.engines:
        index = max(main.inputs, key=lambda n: main.tensors[n].size_bytes)
        name, is_first = main.tensors[index].label(index), index == main.inputs[0]
        text = (
            f"The firmware hands '{shortened(name, _NAME_WIDTH)}' over in bands of rows during the "
            "run, through the kernel that --glue writes"
        )
        flag = "--stream-input" if is_first else f"--stream-input={name}"
        yield Change("stream_input", text, _setting(stream_input=is_first or name), (flag,))


def of_the_search(plan: Plan) -> Iterator[Change]:
    """Propose to lift what the user's own flags, or a default, keep the search from doing."""
    options = plan.options

    def added(flag: str, value: object, text: str) -> Iterator[Change]:
        apply = _setting(**{flag.removeprefix("--").replace("-", "_"): value})
        if apply(options) != options:
            yield Change("option", text, apply, flags=(flag, str(value)))

    def left_out(flags: Sequence[str], text: str, **values: Any) -> Iterator[Change]:
        if replace(options, **values) != options:
            yield Change("option", text, _setting(**values), leave_out=tuple(flags))

    if not plan.rewrite:
        text = f"The NPU runs {', '.join(options.ignore_ops)} where it can"
        yield from left_out(["--ignore-ops"], text, ignore_ops=())
    if not options.proves:
        yield from added("--tensor-allocator", HILL_CLIMB, "The default allocator packs tighter")
    yield from added("--optimisation-level", OVERLAPS, "The plan may save memory in every way")
    disabling = [f"--disable-{name}" for name in options.disable]
    yield from left_out(disabling, f"The plan may use {', '.join(options.disable)}", disable=())
    text = "A run may overwrite its inputs"
    yield from left_out(["--preserve-inputs"], text, preserve_inputs=False)
    text = f"The CPU's tensors are aligned to only {BUFFER_ALIGNMENT} B"
    yield from added("--cpu-tensor-alignment", BUFFER_ALIGNMENT, text)
    if plan.rewrite and options.kernels is None and options.budget(Area.SRAM.value) is not None:
        text = "This holds only for a firmware that is built without CMSIS-NN, and so runs slower"
        yield from added("--kernels", REFERENCE, text)
    if plan.rewrite and options.keep_graph:
        text = "Operators may be moved and striped"
        yield from left_out(["--keep-graph"], text, keep_graph=False)
    elif plan.rewrite:
        percent = round(max(4 * options.max_extra_macs, MAX_EXTRA_MACS))
        yield from added("--max-extra-macs", percent, "Stripes may repeat more arithmetic")


def of_the_operators(plan: Plan, placements: Sequence[Placement]) -> Iterator[Change]:
    """Propose for the CPU the kinds of operator whose temporaries take most at these peaks."""
    if plan.model.is_tosa or plan.target.is_raw:
        return
    sizes = Counter[str]()
    for placement in placements:
        sizes |= _temporaries_by_kind(placement, plan)
    kinds = [k for k, _ in sizes.most_common() if k not in _LAYERS and _suits_the_cpu(plan, k)]
    for kind in kinds[:_KINDS_TRIED]:
        text = (
            f"The CPU runs {kind}, without the NPU's temporaries. The firmware must register its "
            "kernel, whose time is not counted"
        )
        flags = "--ignore-ops", kind
        yield Change(IGNORE_OPS, text, partial(_ignoring, kind), flags, (), sizes[kind])


def memory_modes(plan: Plan, used: int) -> Iterator[Trial]:
    """Propose other modes. A cache is sized to meet a missed budget, or to halve `used`."""
    own, budget = plan.target, plan.options.budget(Area.SRAM.value)
    size = budget if budget is not None and budget < used else used // 2
    size -= size % own.alignment
    for target in [own] if own.has_dedicated_cache else other_memory_modes(own):
        flags = ("--memory-mode", target.memory_mode) * (target is not own)
        if target.has_dedicated_cache:
            target = replace(target, arena_cache_size=size)
            text = f"What does not fit in the cache lies in {target.arena_area.value}"
            if target.memory_mode != own.memory_mode:
                text = f"The arena moves to {target.arena_area.value}, and SRAM is the NPU's cache"
        elif own.constants_occupy_sram and not target.constants_occupy_sram:
            # The user's command may have a size of its own, which another mode would not undo.
            if own.arena_cache_size is not None:
                target = replace(target, arena_cache_size=own.arena_cache_size)
            text = f"The model's file moves out of SRAM, to {target.const_area.value}"
        else:
            continue
        flags += _cache_flags(target) + _for_size(plan)
        topic = "a smaller cache" if own.has_dedicated_cache else target.memory_mode
        yield Trial("memory_mode", topic, text, plan.model, target, plan.options, flags)


def _cache_flags(target: Target) -> tuple[str, ...]:
    size = target.arena_cache_size
    return () if size is None else ("--arena-cache-size", str(size))


def _for_size(plan: Plan) -> tuple[str, ...]:
    """The flag is left out only where it is the user's own choice, or the default for no NPU."""
    is_default = plan.rewrite and plan.outcome.optimise == SIZE
    return () if is_default or plan.options.optimise == SIZE else FOR_SIZE


def _setting(**values: Any) -> Callable[[Options], Options]:
    return lambda options: replace(options, **values)


def _ignoring(kind: str, options: Options) -> Options:
    return replace(options, ignore_ops=(*options.ignore_ops, kind))


def _temporaries_by_kind(placement: Placement, plan: Plan) -> Counter[str]:
    """Count the bytes at the peak that are no tensor of the model, by the operator they serve."""
    own, makers = len(plan.model.tensors_by_id()), dict[int, str]()
    for item in placement.schedule.program.passes:
        if item.operation.engine is Engine.NPU and item.operators:
            op = plan.model.subgraphs[item.subgraph].operators[item.operators[0]]
            makers.update((view.tensor, op.kind) for view in item.operation.writes)
    sizes = Counter[str]()
    for entry in live_at(placement, peak_step(placement)):
        for kind in dict.fromkeys(makers[t] for t in entry.owners if t >= own and t in makers):
            sizes[kind] += entry.buffer.size
    return sizes


def _suits_the_cpu(plan: Plan, kind: str) -> bool:
    """Tell whether TFLite Micro runs every operator of a kind, and rightly, with its kernels."""
    graphs, may_be_cmsis = plan.model.subgraphs, plan.options.kernels != REFERENCE
    faulty = (graphs[one.subgraph].operators[one.position].kind for one in plan.errata)
    return kind not in faulty and not any(
        missing_kernel(op, graph) or (may_be_cmsis and cmsis_nn_fault(op, graph))
        for graph in graphs
        for op in graph.operators
        if op.kind == kind
    )
