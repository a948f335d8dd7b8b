"""What is found out about a finished plan. Plain records, which the reports format."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from ..target.memory import Area

if TYPE_CHECKING:
    from .layer import Layer
    from .plan import Plan
    from .shared import SharedPlan

CPU_OPERATORS = "CPU operators"
SMALLEST_SRAM = "Smallest Sram"
"""That of the smallest plan. A plan for speed takes what it may, which can hide growth."""


@dataclass(frozen=True, slots=True)
class Excess:
    """A memory area that uses more bytes than it may, or too many "CPU operators"."""

    area: str
    used: int
    limit: int
    message: str
    causes: tuple[str, ...] = ()
    """The passes and tensors that are responsible, one in each line."""

    @property
    def is_in_sram(self) -> bool:
        return self.area in (Area.SRAM.value, SMALLEST_SRAM)

    def lines(self) -> list[str]:
        return [self.message, *(f"  {cause}" for cause in self.causes)]

    def __str__(self) -> str:
        return "\n".join(self.lines())


@dataclass(frozen=True, slots=True)
class Change:
    """One figure, in the baseline and now."""

    area: str
    before: int
    after: int
    limit: int
    exact: bool
    """Both figures are."""
    was_exact: bool


@dataclass(frozen=True, slots=True)
class Comparison:
    """A plan beside its baseline."""

    changes: tuple[Change, ...]
    """One for each area, for "Smallest Sram" if that is another figure, and for "CPU operators"."""
    layers: tuple[tuple[Layer | None, Layer | None], ...]
    """Each layer that differs: as it was, and as it is."""
    excesses: tuple[Excess, ...]
    notes: tuple[str, ...]
    warnings: tuple[str, ...]
    is_refresh: bool = False


@dataclass(frozen=True, slots=True)
class Holder:
    """A buffer that is live at the peak."""

    name: str
    size: int
    storage: str
    reason: str


@dataclass(frozen=True, slots=True)
class Composition:
    """The parts of the SRAM that a plan uses. With `shared` taken off, they add up to it."""

    data: int
    weight_buffers: int
    layout_padding: int
    alignment: int
    shared: int
    fragmentation: int


@dataclass(frozen=True, slots=True)
class LiveBytes:
    """The bytes that are live in some passes."""

    name: str
    sram_bytes: int


@dataclass(frozen=True, slots=True)
class Advice:
    """A change, and the smallest plan that was found with it."""

    kind: str
    text: str
    sram_bytes: int
    total_bytes: int
    """With all else that the firmware has to put in SRAM."""
    saving: int
    """Against the smallest plan without it. Zero or less if it does not help."""
    cycles: int
    """An estimate."""
    fits: bool | None
    """Whether the total meets the budget for SRAM, if there is one."""


@dataclass(frozen=True, slots=True)
class Explanation:
    step: int
    peak: LiveBytes
    holders: tuple[Holder, ...]
    """The largest first."""
    composition: Composition
    cascade: tuple[str, ...]
    """Why the peak's cascade starts and ends where it does, or why there is none."""
    next_peak: LiveBytes | None
    """The highest of the other steps in this plan."""
    next_floor: LiveBytes | None
    """The same, if they were cascaded for the least SRAM around the peak's own tensors."""
    advice: tuple[Advice, ...]
    """The smallest plan of the model as it is, then the least SRAM first."""
    notes: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Deployment:
    """Of the file that a plan is written as."""

    runtime_bytes: int
    """An estimate of what TFLite Micro needs in the arena besides the planned bytes."""
    scratch_bytes: int
    persistent_bytes: int
    """Two parts of that."""
    operators: tuple[tuple[str, str | None], ...]
    """Each kind, with the resolver's method for it if TFLite Micro's kernel can run them all."""


@dataclass(frozen=True, slots=True)
class Verdict:
    """All that a run found out about one model."""

    name: str
    """The end of its path, as much as tells it from the run's other models."""
    plan: Plan
    over_budget: tuple[Excess, ...] = ()
    comparison: Comparison | None = None
    explanation: Explanation | None = None
    warnings: tuple[str, ...] = ()
    shared: SharedPlan | None = None
    """The arena that it shares, whose totals are those that budgets hold."""

    @property
    def excesses(self) -> tuple[Excess, ...]:
        return self.over_budget + (self.comparison.excesses if self.comparison else ())

    @property
    def notes(self) -> tuple[str, ...]:
        return self.comparison.notes if self.comparison else ()
