"""A plan and its parts. Plain records: the planner fills them, the verifier and reports read."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum

from tflite_frontend.cascades import CascadedPass
from tflite_frontend.program import Program

from .allocators.problem import Offsets, Problem
from .options import Options
from .target.description import Target
from .target.lowering.model import CpuOperator
from .target.memory import Area, Layout, MemoryType
from .target.precompiled import FilePlan


@dataclass(frozen=True, slots=True)
class Schedule:
    """Everything that the scheduler chooses."""

    program: Program
    steps: tuple[CascadedPass, ...]
    cached: frozenset[int] = frozenset()
    """Tensors that lie in a dedicated cache, not in the arena."""
    bricked: frozenset[int] = frozenset()
    """Tensors that are laid out as NHCWB16."""
    file_plan: FilePlan | None = None
    """For a compiled model: the offsets that are settled already."""


class Purpose(Enum):
    FEATURE_MAP = "FeatureMap"
    ROLLING = "RollingBuffer"
    VARIABLE = "Variable"
    ARENA = "CompiledArena"
    WEIGHTS = "Weights"
    SCALES = "Scales"
    TABLE = "LUT"
    CONSTANT = "Constant"
    COMMANDS = "CommandStream"


@dataclass(frozen=True, slots=True)
class Slot:
    """Where a tensor is stored."""

    memory_type: MemoryType
    buffer: int
    offset: int = 0
    """From the start of the buffer."""
    layout: Layout = Layout.NHWC
    rolling_rows: int | None = None


@dataclass(frozen=True, slots=True)
class LiveRanges:
    """What one memory type of one area must hold."""

    area: Area
    memory_type: MemoryType
    problem: Problem
    purposes: tuple[Purpose, ...]
    slots: Mapping[int, Slot]
    """By tensor id. Views have none of their own, and nor do empty or unused tensors."""


@dataclass(frozen=True, slots=True)
class Region:
    """Live ranges that have been placed."""

    ranges: LiveRanges
    offsets: Offsets
    size: int
    lower_bound: int
    live_bytes: tuple[int, ...]
    """The distinct bytes that are live at each step."""


@dataclass(frozen=True, slots=True)
class Placement:
    schedule: Schedule
    regions: tuple[Region, ...]

    @property
    def sram(self) -> Region:
        """The arena, or else the dedicated cache. There is always exactly one."""
        return next(region for region in self.regions if region.ranges.area is Area.SRAM)


@dataclass(frozen=True, slots=True)
class Use:
    """The figures of one memory type, in bytes."""

    used: int
    lower_bound: int
    exact: bool
    without_reuse: int
    """What the same buffers would take if each had bytes of its own."""


@dataclass(frozen=True, slots=True)
class AreaUse(Use):
    """The figures of one memory area: the sums of those of its types."""

    capacity: int | None
    """The tightest of its budget and, for SRAM, the arena cache size."""
    types: Mapping[str, Use]


@dataclass(frozen=True, slots=True)
class Outcome:
    """What one strategy gives."""

    optimise: str
    used: Mapping[str, int]
    """Bytes, by area name."""
    cascades: int
    stripes: int


@dataclass(frozen=True, slots=True, repr=False)
class Plan:
    """A verified plan. `memory`, `operators` and `notes` are public; the rest may change."""

    memory: Mapping[str, AreaUse]
    """By area name. "Sram" is always there."""
    operators: Mapping[str, int]
    """How many of the model's operators run on the "npu", and on the "cpu"."""
    notes: tuple[str, ...]
    model_name: str
    target: Target
    options: Options
    placement: Placement
    cpu_operators: tuple[CpuOperator, ...]
    outcome: Outcome
    alternative: Outcome
    """What the other value of --optimise would give."""

    def __repr__(self) -> str:
        used = ", ".join(f"{area} {use.used} B" for area, use in self.memory.items())
        return f"<Plan for {self.model_name} on {self.target.accelerator.name}: {used}>"
