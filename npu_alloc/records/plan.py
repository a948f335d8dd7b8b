"""These records hold a plan with its figures, and the model that is compiled from it."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import field
from itertools import groupby, pairwise
from typing import NamedTuple

from tflite_frontend.ir.cascades import CascadedPass
from tflite_frontend.ir.operations import Box, Engine, Frame
from tflite_frontend.ir.passes import Pass
from tflite_frontend.model.frozen import frozen
from tflite_frontend.model.graph import Model

from ..allocators.problem import Problem
from ..constraints.options import Options
from ..constraints.resolved import ResolvedConstraints
from ..lowering.errata import Erratum
from ..lowering.model import CpuOperator
from ..target.cost.jobs import Pattern
from ..target.description import Target
from ..target.memory import Area
from ..target.storage import storage_bytes
from ..target.tflm.builds import ArenaSize, Measured
from ..target.work import Work
from .placement import Placement, Purpose
from .request import Request

RUNTIME_SHARE, FILE, MARGIN, PADDING = "runtime", "file", "margin", "padding"
"""These overheads are TFLite Micro's own bytes in the arena, the file where it lies in SRAM, what
an upper bound on the file adds to its estimate, and the rest of a cache's last line."""


@frozen
class FilePart:
    name: str
    purpose: Purpose
    size: int


@frozen
class MemoryUse:
    used: int
    lower_bound: int
    exact: bool
    without_reuse: int
    """The same buffers would take this much if each had bytes of its own."""


@frozen
class AreaUse(MemoryUse):
    """An `AreaUse` sums up the memory types that lie in one area. The fields are JSON keys."""

    capacity: int | None
    """The capacity is the tightest of the budget, the banks' sizes and the arena cache size."""
    types: Mapping[str, MemoryUse]
    total: int
    """The total is all that the firmware has to put in the area, and is what a budget holds."""
    besides: Mapping[str, int]
    """These make up `total` beyond `used`: `RUNTIME_SHARE`, `FILE`, `MARGIN` or `PADDING`."""
    estimate: int | None = None
    """Once a model is compiled, this keeps the estimate that `used` has replaced."""

    @property
    def is_total_exact(self) -> bool:
        return self.exact and RUNTIME_SHARE not in self.besides


@frozen
class Outcome:
    """An `Outcome` has the figures by which plans are compared. The fields are JSON keys."""

    optimise: str
    used: Mapping[str, int]
    total: Mapping[str, int]
    """Both give bytes by area name, with the meanings that they have in `AreaUse`."""
    cascades: int
    stripes: int
    cycles: int | None
    """This estimates the NPU's share. It is None with no NPU, or for streams that we cannot
    read."""
    extra_macs: int = 0
    extra_operators: int = 0
    """Stripes of the CPU's operators add these. The MACs are counted only where there is no NPU."""


class BufferTraffic(NamedTuple):
    """A `BufferTraffic` counts the bytes that one pass moves to or from one buffer."""

    purpose: Purpose
    tensor: int | None
    area: Area
    is_write: bool
    pattern: Pattern
    size: int
    moved: int
    """`size` counts each byte once, and `moved` counts it as often as it crosses the bus."""


class PassCost(NamedTuple):
    """A `PassCost` sums up what one pass of the NPU does over all its stripes."""

    source: Pass
    work: Work
    block: Frame
    kernels: int
    weight_bytes: int
    """This counts the weights and their scale records, encoded in one piece."""
    macs: int
    operations: int
    """These are a convolution's products, a pool's taps, or the results of anything else."""
    npu_cycles: int
    cycles: int
    """This is the pass's share of the run, with its waits for memory."""
    access_cycles: Mapping[Area, int]
    """Each memory is busy for this long."""
    flows: tuple[BufferTraffic, ...]

    def stored(self, purpose: Purpose) -> int:
        return sum(flow.size for flow in self.flows if flow.purpose is purpose)


@frozen
class Performance:
    """A `Performance` estimates one run on the NPU, counting a subgraph at each of its calls."""

    passes: tuple[PassCost, ...]
    cycles: int
    band_cycles: int = 0
    """At most this much work lies between two requests for a band of a streamed input."""

    def traffic(self, area: Area) -> int:
        return sum(flow.moved for cost in self.passes for flow in cost.flows if flow.area is area)


@frozen
class Lanes:
    """`Lanes` gives the cost and the estimated gain of keeping DMA's buffers apart, as JSON
    keys."""

    used: bool
    extra_bytes: int
    cycles_saved: int


@frozen
class Arena:
    """An `Arena` is all that TFLite Micro needs in its arena to run the written file."""

    kernels: str
    size: ArenaSize
    before: ArenaSize | None = None
    """The original needs this with no offline plan. It and the rest are for a part with no NPU."""
    with_others: Mapping[str, int] = field(default_factory=dict)
    """The same file needs these totals with each other set of kernels."""
    measured: Measured | None = None
    measured_before: Measured | None = None

    @property
    def runtime_bytes(self) -> int:
        return self.size.total - self.size.planned


@frozen
class StripedOperators:
    """This record names a span's ends, and counts its stripes. The fields are JSON keys."""

    first: str
    last: str
    stripes: int


@frozen
class Rewrite:
    """A `Rewrite` says what a plan for a part with no NPU does to the model."""

    written: Model
    has_offline_plan: bool
    is_reordered: bool
    macs: int
    """The original model has this many MACs."""
    spans: tuple[StripedOperators, ...]
    new_kernels: tuple[str, ...]
    has_refused_plan: bool
    """A smaller plan was passed over, as it would raise the arena with some kernels."""


@frozen
class ArenaMembership:
    """This record lists a shared arena's models in running order, and one model's place there."""

    models: tuple[tuple[str, Model], ...]
    place: int


@frozen
class Plan:
    """A `Plan` has been verified. docs/python-api.md lists the attributes that are public."""

    memory: Mapping[str, AreaUse]
    """The keys are the names of areas, and "Sram" is always among them."""
    operators: Mapping[str, int]
    """This counts the model's operators that run on the "npu", and on the "cpu"."""
    notes: tuple[str, ...]
    warnings: tuple[str, ...]
    """Each warning names something that would keep the model from running on TFLite Micro."""
    request: Request
    is_precompiled: bool
    """The model was compiled already, so the placement is the file's own."""
    placement: Placement
    arena: Arena
    cpu_operators: tuple[CpuOperator, ...]
    fallbacks: tuple[CpuOperator, ...] | None
    """These operators run on the CPU because the NPU cannot take them. It is None with no NPU."""
    errata: tuple[Erratum, ...]
    """TFLite Micro's own kernels are wrong for these operators, which run on the NPU."""
    outcome: Outcome
    alternative: Outcome
    """This is the outcome of Performance in a plan for Size, and otherwise that of Size."""
    ends: tuple[Outcome, Outcome]
    """The ends are the smallest and the fastest plan that were found, whatever the budgets."""
    front: tuple[Outcome, ...] = ()
    """A sweep lists here the plans that no other beats in both SRAM and cycles."""
    performance: Performance | None = None
    """This is None for a compiled model, which has no passes."""
    lanes: Lanes | None = None
    """A plan has this if it uses lanes, or if it is for speed and stages weights."""
    rewrite: Rewrite | None = None
    most_file_bytes: int | None = None
    """This upper bound is set where a budget holds the file and the codec is not installed."""
    membership: ArenaMembership | None = None

    @property
    def model_path(self) -> str:
        return self.request.name

    @property
    def model(self) -> Model:
        return self.request.model

    @property
    def target(self) -> Target:
        return self.request.target

    @property
    def options(self) -> Options:
        return self.request.options

    @property
    def constraints(self) -> ResolvedConstraints:
        return self.request.constraints

    @property
    def is_left_to_runtime(self) -> bool:
        """Tell whether the model is written with no offline plan, for TFLite Micro to place."""
        return self.rewrite is not None and not self.rewrite.has_offline_plan

    @property
    def runtime_bytes(self) -> int:
        """Estimate what TFLite Micro needs in the arena besides the planned bytes."""
        size, planned = self.arena.size, self.placement.reserved(self.placement.arena)
        if not self.target.sram_is_whole_arena and not self.is_precompiled:
            # The runtime would find room for tensors that the plan keeps out of the arena.
            planned = max(planned, size.planned)
        return max(size.total - planned, 0)

    @property
    def cpu_variable_bytes(self) -> int:
        """Count the planned bytes of the CPU's variables, which Vela leaves to the runtime."""
        program = self.placement.schedule.program
        on_cpu = (item.operation for item in program.passes if item.operation.engine is Engine.CPU)
        used = (program.tensors[tensor] for tensor in {t for one in on_cpu for t in one.tensors})
        return sum(storage_bytes(tensor) for tensor in used if tensor.is_variable)

    @property
    def npu_calls(self) -> int:
        """Count the times that a run starts the NPU, with a subgraph's at each call of that."""
        engines = (step.passes[0].operation.engine for step in self.placement.schedule.steps)
        if self.is_precompiled:  # Each of its steps is one operator of the file.
            return sum(engine is Engine.NPU for engine in engines)
        between = sum(_streams_between_bands(step) for step in self.placement.schedule.steps)
        return between + sum(engine is Engine.NPU for engine, _ in groupby(engines))

    @property
    def file_bytes(self) -> int:
        """Return the size of the file, as budgets count it."""
        return self.most_file_bytes or self.placement.file_bytes

    @property
    def problems(self) -> dict[str, Problem]:
        """Return what the allocator solved in each bank, with the arena's problem first."""
        regions = sorted(self.placement.working, key=lambda r: not r.ranges.bank.is_arena)
        return {region.ranges.bank.name: region.ranges.problem for region in regions}

    @property
    def model_name(self) -> str:
        return os.path.basename(self.model_path)

    def __repr__(self) -> str:
        used = ", ".join(f"{area} {use.used} B" for area, use in self.memory.items())
        return f"<Plan for {self.model_name} on {self.target.accelerator.name}: {used}>"


def _streams_between_bands(step: CascadedPass) -> int:
    """Count the series of kernels that a request for a band ends."""
    stripes = step.stripes if step.bands else ()
    asks = [step.passes[stripe.position].operation.receives for stripe in stripes]
    return sum(now and not before for before, now in pairwise(asks))


@frozen
class KernelOrigin:
    """A `KernelOrigin` is the part of a pass's output that one kernel of a stream makes."""

    source: Pass
    box: Box


@frozen
class CompiledModel:
    """A `CompiledModel` can be flashed. Only `data`, `plan` and `kernels` are public."""

    data: bytes
    plan: Plan
    """This plan has the exact size of `data` in place of the estimate."""
    kernels: tuple[str, ...]
    """The firmware must register these kinds of operator."""
    origins: Mapping[tuple[int, int], tuple[KernelOrigin, ...]]
    """These list the kernels of each ethos-u operator, by its subgraph and position."""
    cpu_positions: Mapping[tuple[int, int], int]
    """This maps each operator that is kept to its position in the original."""

    def __repr__(self) -> str:
        return f"<CompiledModel of {len(self.data)} B for {self.plan!r}>"


@frozen
class Verification:
    """A `Verification` says what was compared with the reference, and found to agree."""

    reference: str
    runs: int
    tensors: int
    """Each run compared this many of the original's tensors."""
    inexact: tuple[str, ...]
    """These passes differed from the reference, each within its documented bound."""
    warnings: tuple[str, ...]
    """These name CPU operators that TFLite Micro has a kernel for, but refuses in this form."""
    arena_touched: int
    cache_touched: int
    """The runs wrote the arena and the cache up to these offsets."""
    preserved: int
    """This many preserved tensors were found intact after each run."""
    simulated: bool = True
    interpreted: bool = False
    """The file itself was run on TFLite Micro, in the arena that we report for it."""
