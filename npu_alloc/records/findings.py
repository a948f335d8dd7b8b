"""These records hold what the gates and --explain find out about a finished plan."""

from __future__ import annotations

from typing import TYPE_CHECKING

from tflite_frontend.model.frozen import frozen

from ..support.errors import NpuAllocError, VerificationError
from ..target.memory import Area

if TYPE_CHECKING:
    from .layer import Layer
    from .plan import Plan
    from .shared import SharedPlan

CPU_OPERATORS = "CPU operators"
CYCLES = "Cycles"
SMALLEST_SRAM = "Smallest Sram"
"""The smallest plan's SRAM is gated too, since a plan for speed can hide growth."""


@frozen
class Excess:
    """An `Excess` is an area that uses more bytes than it may, or too many "Cycles" or "CPU
    operators"."""

    area: str
    used: int
    limit: int
    message: str
    causes: tuple[str, ...] = ()
    """Each line names a pass or a tensor that is responsible."""

    @property
    def is_in_sram(self) -> bool:
        return self.area in (Area.SRAM.value, SMALLEST_SRAM)

    def lines(self) -> list[str]:
        return [self.message, *(f"  {cause}" for cause in self.causes)]

    def __str__(self) -> str:
        return "\n".join(self.lines())


@frozen
class Change:
    area: str
    before: int
    after: int
    limit: int
    exact: bool
    """This is true if both figures are exact."""
    was_exact: bool


@frozen
class Comparison:
    changes: tuple[Change, ...]
    """Each area has a change, as do "Cycles", "CPU operators" and any other "Smallest Sram"."""
    layers: tuple[tuple[Layer | None, Layer | None], ...]
    """Each pair is a layer that differs, as it was and as it is."""
    excesses: tuple[Excess, ...]
    notes: tuple[str, ...]
    warnings: tuple[str, ...]
    is_refresh: bool = False


@frozen
class Holder:
    name: str
    size: int
    storage: str
    reason: str


@frozen
class Composition:
    """These parts add up to the SRAM that a plan uses, once `shared` is taken off."""

    data: int
    weight_buffers: int
    layout_padding: int
    alignment: int
    shared: int
    fragmentation: int


@frozen
class LiveBytes:
    """`LiveBytes` counts the SRAM that is live during the named passes."""

    name: str
    sram_bytes: int


@frozen
class Advice:
    """An `Advice` is a change, with the figures of its plan for Size. The fields are JSON keys."""

    kind: str
    text: str
    sram_bytes: int
    total_bytes: int
    """This counts all else that the firmware has to put in SRAM too."""
    saving: int
    """The saving is against the smallest plan without the change, and may be zero or less."""
    cycles: int
    fits: bool | None
    """This tells whether every budget is met, if there is one for SRAM."""
    flags: tuple[str, ...] = ()
    """Added to the user's command, these words give the plan. A change to the model has none."""
    leave_out: tuple[str, ...] = ()
    """These flags must be taken off that command."""
    misses: tuple[str, ...] = ()
    """The plan is over the budgets of these areas, or of "Cycles"."""
    extra_macs: int = 0
    file_bytes: int = 0
    """This estimates the size of the file."""

    @property
    def changes_model(self) -> bool:
        return not self.flags and not self.leave_out


@frozen
class Explanation:
    step: int
    peak: LiveBytes
    holders: tuple[Holder, ...]
    """The largest holder comes first."""
    composition: Composition
    cascade: tuple[str, ...]
    """These sentences say why the peak's cascade starts and ends there, or why there is none."""
    next_peak: LiveBytes | None
    """This is the highest of the plan's other steps."""
    next_floor: LiveBytes | None
    """The other steps would reach this if they were cascaded for the least SRAM."""
    advice: tuple[Advice, ...]
    """The smallest plan comes first, then the other flags, and then the changes to the model."""
    in_vain: tuple[str, ...]
    """These changes were tried, and save little or nothing."""
    notes: tuple[str, ...]


@frozen
class Verdict:
    """A `Verdict` is all that a run of the command found out about one model."""

    name: str
    """The name has as much of the model's path as tells it from the run's other models."""
    plan: Plan
    over_budget: tuple[Excess, ...] = ()
    comparison: Comparison | None = None
    explanation: Explanation | None = None
    warnings: tuple[str, ...] = ()
    shared: SharedPlan | None = None
    """The model shares this arena, whose totals are what budgets hold."""

    @property
    def excesses(self) -> tuple[Excess, ...]:
        return self.over_budget + (self.comparison.excesses if self.comparison else ())

    @property
    def notes(self) -> tuple[str, ...]:
        return self.comparison.notes if self.comparison else ()


@frozen
class Failure:
    """A `Failure` is an error that left a model, or a whole run, without a verdict."""

    name: str
    """This names the model. It is empty for a whole run."""
    error: NpuAllocError

    @property
    def message(self) -> str:
        if isinstance(self.error, VerificationError):
            return f"our own result failed its check ({self.error}). Please report this bug."
        return str(self.error)
