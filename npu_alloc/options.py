"""What the user asks of a plan, apart from the target."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from types import MappingProxyType

from tflite_frontend.schema import OPERATOR_CODES

from .allocators import ALLOCATORS
from .allocators.problem import DEFAULT_ITERATIONS
from .errors import InputError, choose
from .sizes import parse_size
from .target.memory import BUFFER_ALIGNMENT, parse_area

SIZE, PERFORMANCE = STRATEGIES = ("Size", "Performance")
_MAX_ALIGNMENT = 65536


@dataclass(frozen=True, kw_only=True)
class Options:
    """The planning flags of the command line. Names are read in any letter case."""

    optimise: str | None = None
    """Size or Performance. None means Performance if SRAM has a limit or target, else Size."""
    tensor_allocator: str = "HillClimb"
    budgets: Mapping[str, int | str] = field(default_factory=dict)
    """Memory area -> the most bytes that it may use, as with --max."""
    cpu_tensor_alignment: int = BUFFER_ALIGNMENT
    hillclimb_max_iterations: int = DEFAULT_ITERATIONS
    ignore_ops: Sequence[str] = ()
    """Kinds of operator to keep on the CPU, as in "SOFTMAX"."""
    sweep: bool = False
    """Find the plans between the smallest and the fastest too, for the reports to list."""

    def __post_init__(self) -> None:
        alignment = parse_size(self.cpu_tensor_alignment)
        if not BUFFER_ALIGNMENT <= alignment <= _MAX_ALIGNMENT or alignment & (alignment - 1):
            raise InputError(
                f"the CPU tensor alignment is {alignment}. "
                f"Give a power of two from {BUFFER_ALIGNMENT} to {_MAX_ALIGNMENT}."
            )
        if self.hillclimb_max_iterations < 0:
            raise InputError("the HillClimb iteration limit is negative. Give 0 or more.")
        budgets: dict[str, int] = {}
        for name, size in self.budgets.items():
            area = parse_area(name).value
            budgets[area] = min(parse_size(size), budgets.get(area, parse_size(size)))
        kinds = self.ignore_ops.split(",") if isinstance(self.ignore_ops, str) else self.ignore_ops
        advice = "Use the TFLite schema's names, such as CONV_2D."
        canonical = {
            "optimise": self.optimise and choose(self.optimise, STRATEGIES, "strategy"),
            "tensor_allocator": choose(self.tensor_allocator, ALLOCATORS, "allocator"),
            "cpu_tensor_alignment": alignment,
            "budgets": MappingProxyType(budgets),
            "ignore_ops": tuple(
                sorted({choose(kind, OPERATOR_CODES, "operator", advice) for kind in kinds})
            ),
        }
        for name, value in canonical.items():
            object.__setattr__(self, name, value)

    @property
    def reuses_bytes(self) -> bool:
        """LinearAlloc is there to give each tensor bytes of its own."""
        return self.tensor_allocator != "LinearAlloc"

    def budget(self, area: str) -> int | None:
        return int(self.budgets[area]) if area in self.budgets else None
