"""A plan with its figures, and the model that is compiled from it."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass, field

from tflite_frontend.ir.operations import Frame
from tflite_frontend.ir.passes import Pass
from tflite_frontend.model.graph import Model

from ..allocators.problem import Problem
from ..constraints.options import Options
from ..constraints.resolved import ResolvedConstraints
from ..lowering.errata import Erratum
from ..lowering.model import CpuOperator
from ..target.blocks import Work
from ..target.cost.jobs import Pattern
from ..target.description import Target
from ..target.memory import Area
from ..target.tflm.builds import ArenaSize, Measured
from .placement import Placement, Purpose
from .request import Request

RUNTIME_SHARE, FILE, MARGIN, PADDING = "runtime", "file", "margin", "padding"
"""TFLite Micro's own bytes in the arena; the model's file, where that lies in SRAM; what an upper
bound on the file adds to its estimate; and the rest of a dedicated cache's last line."""


@dataclass(frozen=True, slots=True)
class FilePart:
    """Some bytes of a written file."""

    name: str
    purpose: Purpose
    size: int


@dataclass(frozen=True, slots=True)
class MemoryUse:
    """The figures of one memory type, in bytes."""

    used: int
    lower_bound: int
    exact: bool
    without_reuse: int
    """What the same buffers would take if each had bytes of its own."""


@dataclass(frozen=True, slots=True)
class AreaUse(MemoryUse):
    """The figures of one memory area: the sums of those of its types."""

    capacity: int | None
    """The tightest of its budget, the sizes of its memories and the arena cache size."""
    types: Mapping[str, MemoryUse]
    total: int
    """All that the firmware has to put in the area, which is what a budget holds."""
    overheads: Mapping[str, int]
    """What that counts beyond `used`: any of `RUNTIME_SHARE`, `FILE`, `MARGIN` and `PADDING`."""
    estimate: int | None = None
    """Once a model is compiled: the estimate that `used` has replaced, if it was one."""

    @property
    def is_total_exact(self) -> bool:
        return self.exact and RUNTIME_SHARE not in self.overheads


@dataclass(frozen=True, slots=True)
class Outcome:
    """What one strategy gives."""

    optimise: str
    used: Mapping[str, int]
    """Bytes, by area name."""
    total: Mapping[str, int]
    """The same, with all else that the firmware has to put there."""
    cascades: int
    stripes: int
    cycles: int | None
    """An estimate for the NPU's share. None with no NPU, and for a compiled model whose streams
    we cannot read."""
    extra_macs: int = 0
    extra_operators: int = 0
    """What stripes add to a model for a part with no NPU."""


@dataclass(frozen=True, slots=True)
class BufferTraffic:
    """Bytes that one pass moves to or from one buffer."""

    purpose: Purpose
    tensor: int | None
    area: Area
    is_write: bool
    pattern: Pattern
    size: int
    """The distinct bytes."""
    moved: int
    """Each counted as often as it crosses the bus."""


@dataclass(frozen=True, slots=True)
class PassCost:
    """What one pass of the NPU does, over all its stripes."""

    source: Pass
    work: Work
    block: Frame
    kernels: int
    weight_bytes: int
    """With their scale records, in one piece."""
    macs: int
    operations: int
    """The products of a convolution, the taps of a pool, or the results of anything else."""
    npu_cycles: int
    cycles: int
    """Its share of the run, waits for memory included."""
    flows: tuple[BufferTraffic, ...]

    def stored(self, purpose: Purpose) -> int:
        """The bytes of its weights with their scale records, or of its commands."""
        return sum(flow.size for flow in self.flows if flow.purpose is purpose)


@dataclass(frozen=True, slots=True)
class Performance:
    """Estimates for one run of the NPU's share of a model, with each subgraph at each call."""

    passes: tuple[PassCost, ...]
    cycles: int

    def traffic(self, area: Area) -> int:
        return sum(flow.moved for cost in self.passes for flow in cost.flows if flow.area is area)


@dataclass(frozen=True, slots=True)
class Lanes:
    """What it takes to keep the buffers that DMA fills apart. The fields are JSON keys."""

    used: bool
    extra_bytes: int
    cycles_saved: int
    """An estimate."""


@dataclass(frozen=True, slots=True)
class Arena:
    """All that TFLite Micro needs in its arena for the file that a plan is written as."""

    kernels: str
    size: ArenaSize
    before: ArenaSize | None = None
    """This and the rest are for a part with no NPU. It is the original's, with no offline plan."""
    with_others: Mapping[str, int] = field(default_factory=dict)
    """The same file's total with each other set of kernels."""
    measured: Measured | None = None
    measured_before: Measured | None = None

    @property
    def runtime_bytes(self) -> int:
        return self.size.total - self.size.planned


@dataclass(frozen=True, slots=True)
class StripedOperators:
    """Operators that run in stripes, by name. The fields are JSON keys."""

    first: str
    last: str
    stripes: int


@dataclass(frozen=True, slots=True)
class Rewrite:
    """What a plan for a part with no NPU does to the model."""

    written: Model
    has_offline_plan: bool
    is_reordered: bool
    macs: int
    """The original's."""
    spans: tuple[StripedOperators, ...]
    new_kernels: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class ArenaMembership:
    """The models of a shared arena, by name and in running order, and one model's place there."""

    models: tuple[tuple[str, Model], ...]
    place: int


@dataclass(frozen=True, slots=True, repr=False)
class Plan:
    """A verified plan. `memory`, `operators`, `notes`, `warnings` and `problems` are public."""

    memory: Mapping[str, AreaUse]
    """By area name. "Sram" is always there."""
    operators: Mapping[str, int]
    """How many of the model's operators run on the "npu", and on the "cpu"."""
    notes: tuple[str, ...]
    warnings: tuple[str, ...]
    """What would keep the model from running on a stock TFLite Micro."""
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
    """What the other value of --optimise would give."""
    ends: tuple[Outcome, Outcome]
    """The smallest plan found and the fastest, whatever the budgets."""
    front: tuple[Outcome, ...] = ()
    """If it was asked for: the plans that no other beats in both SRAM and cycles."""
    performance: Performance | None = None
    """None for a compiled model, which has no passes."""
    lanes: Lanes | None = None
    """For a plan for speed that stages weights."""
    rewrite: Rewrite | None = None
    most_file_bytes: int | None = None
    """An upper bound, where a budget holds the file and the encoder is not installed."""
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
    def runtime_bytes(self) -> int:
        """Estimate what TFLite Micro needs in the arena besides the planned bytes."""
        size, planned = self.arena.size, self.placement.reserved(self.placement.arena)
        if not self.target.sram_is_whole_arena and not self.is_precompiled:
            # The runtime would find room for tensors that the plan keeps out of the arena.
            planned = max(planned, size.planned)
        return max(size.total - planned, 0)

    @property
    def file_bytes(self) -> int:
        """The size of the file, as budgets count it."""
        return self.most_file_bytes or self.placement.file_bytes

    @property
    def problems(self) -> dict[str, Problem]:
        """What the allocator solved in each memory that a run writes, with the arena's first."""
        regions = sorted(self.placement.working, key=lambda r: not r.ranges.bank.is_arena)
        return {region.ranges.bank.name: region.ranges.problem for region in regions}

    @property
    def model_name(self) -> str:
        return os.path.basename(self.model_path)

    def __repr__(self) -> str:
        used = ", ".join(f"{area} {use.used} B" for area, use in self.memory.items())
        return f"<Plan for {self.model_name} on {self.target.accelerator.name}: {used}>"


@dataclass(frozen=True, slots=True)
class KernelOrigin:
    """The part of a pass's output that one kernel of a command stream makes."""

    source: Pass
    rows: range
    channels: range


@dataclass(frozen=True, slots=True, repr=False)
class CompiledModel:
    """A model that can be flashed. `data`, `plan` and `kernels` are public, and no more."""

    data: bytes
    plan: Plan
    """The plan that it was made from, with the exact size of `data` in place of the estimate."""
    kernels: tuple[str, ...]
    """The kinds of operator that the firmware must register."""
    origins: Mapping[tuple[int, int], tuple[KernelOrigin, ...]]
    """For each ethos-u operator, by subgraph and position: one for each of its kernels."""
    cpu_positions: Mapping[tuple[int, int], int]
    """For each of the original's operators that it keeps: its position in the original."""

    def __repr__(self) -> str:
        return f"<CompiledModel of {len(self.data)} B for {self.plan!r}>"


@dataclass(frozen=True, slots=True)
class Verification:
    """What was compared, and found to agree."""

    reference: str
    runs: int
    tensors: int
    """How many of the original's tensors were compared in each run."""
    inexact: tuple[str, ...]
    """The passes that differed from the reference, each within its documented bound."""
    warnings: tuple[str, ...]
    """CPU operators that TFLite Micro has a kernel for, but refuses in the form that they have."""
    arena_touched: int
    cache_touched: int
    """The end of the highest byte that the runs wrote in each, or 0 for a cache that is none."""
    preserved: int
    """How many preserved tensors were found intact after each run."""
    simulated: bool = True
    interpreted: bool = False
    """The file itself was run on TFLite Micro, in the arena that we report for it."""
