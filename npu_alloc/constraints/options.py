"""This module defines what the user asks of a plan, apart from the target."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import ClassVar

from tflite_frontend.model.schema import OPERATOR_CODES

from ..allocators.choices import EXACT, HILL_CLIMB, allocator_named, check_limits
from ..allocators.problem import DEFAULT_ITERATIONS, DEFAULT_WORK, Problem
from ..support.errors import InputError, match_choice
from ..support.files import PathLike
from ..support.sizes import parse_size
from ..target.memory import BUFFER_ALIGNMENT, check_alignment, parse_area
from ..target.tflm.builds import ANY, KERNELS
from .statements import Constraints

SIZE, BALANCED, PERFORMANCE = STRATEGIES = ("Size", "Balanced", "Performance")
BALANCED_SLOWDOWN = 1.5
"""Balanced takes the least SRAM within this many times the cycles of the fastest plan."""
BALANCED_FILE_GROWTH, BALANCED_FILE_BYTES = 1.15, 1024
"""Its file may be this many times that of the fastest plan, and this many bytes more."""
EQUAL_PERCENT = 2
"""Performance counts estimates that are this near as equally fast."""
NO_REUSE, DEAD_BYTES, REWRITES, CASCADES, OVERLAPS = LEVELS = range(5)
"""Each optimisation level is named after what it adds."""
FEATURES = ("cascading", "buffering", "ifm-reuse", "cpu-stripes")
"""The --disable flags turn these features off. All but the last are Vela's too."""
CASCADING, BUFFERING, IFM_REUSE, CPU_STRIPES = FEATURES
MAX_EXTRA_MACS = 15

OwnAllocator = Callable[[Problem], Iterable[int]]


@dataclass(frozen=True, kw_only=True)
class Options:
    """`Options` holds the planning flags of the command line. Names may be in any case."""

    optimise: str | None = None
    """The default is Performance if SRAM has a limit or target, and otherwise Balanced."""
    max_cycles: int | None = None
    """This is a hard limit on the NPU's estimated cycles."""
    tensor_allocator: str | OwnAllocator = HILL_CLIMB
    budgets: Mapping[str, int | str] = field(default_factory=dict)
    """A budget is the most bytes that the firmware may put in an area, as with --max."""
    cpu_tensor_alignment: int = BUFFER_ALIGNMENT
    hillclimb_max_iterations: int = DEFAULT_ITERATIONS
    exact_max_work: float = DEFAULT_WORK
    time_limit: float | None = None
    """The allocator's searches in one plan may take this many seconds."""
    ignore_ops: Sequence[str] = ()
    """These kinds of operator, such as "SOFTMAX", stay on the CPU."""
    sweep: bool = False
    """A sweep also finds the plans between the smallest and the fastest, for the reports."""
    constraints: Constraints | PathLike | None = None
    preserve_inputs: bool = False
    optimisation_level: int = OVERLAPS
    lanes: bool | None = None
    """True spends spare SRAM on lanes, False bars them, and None takes them where they pay."""
    kernels: str | None = None
    """The firmware runs these kernels on the CPU. None means whichever need the most."""
    max_extra_macs: float = MAX_EXTRA_MACS
    """Stripes on a part with no NPU may add this percentage of MACs."""
    keep_graph: bool = False
    disable: Sequence[str] = ()
    """These `FEATURES` are turned off, as with --disable-cascading."""
    force_symmetric_int_weights: bool = False
    """This flag sets the zero points of all signed weights to 0."""
    integer_io: bool = False
    """Float inputs and outputs give way to the quantised tensors behind them."""
    stream_input: bool | str = False
    """The input with this name, or for True the first, arrives in bands of rows."""

    as_first_release: ClassVar[bool] = False
    """This is true only where a model is planned as release 0.1.0 did, for a baseline of that."""

    def __post_init__(self) -> None:
        alignment = parse_size(self.cpu_tensor_alignment)
        check_alignment(alignment, BUFFER_ALIGNMENT, "the CPU tensor alignment")
        if self.optimisation_level not in LEVELS:
            raise InputError(
                f"the optimisation level is {self.optimisation_level!r}. Give 0 to {OVERLAPS}."
            )
        if None in (self.hillclimb_max_iterations, self.exact_max_work):
            raise InputError("a limit of the allocator is None. Give a number, or leave it out.")
        check_limits(self.hillclimb_max_iterations, self.exact_max_work, self.time_limit)
        budgets: dict[str, int] = {}
        for name, size in self.budgets.items():
            area = parse_area(name).value
            budgets[area] = min(parse_size(size), budgets.get(area, parse_size(size)))
        advice = "Use the TFLite schema's names, such as CONV_2D."
        canonical = {
            "optimise": self.optimise and match_choice(self.optimise, STRATEGIES, "strategy"),
            "tensor_allocator": self.tensor_allocator
            if callable(self.tensor_allocator)
            else allocator_named(self.tensor_allocator),
            "kernels": self.kernels and match_choice(str(self.kernels), KERNELS, "set of kernels"),
            "max_extra_macs": _percent(self.max_extra_macs),
            "max_cycles": None if self.max_cycles is None else _cycles(self.max_cycles),
            "constraints": _constraints(self.constraints),
            "stream_input": _input_name(self.stream_input),
            "cpu_tensor_alignment": alignment,
            "budgets": MappingProxyType(budgets),
            "ignore_ops": _match_choices(self.ignore_ops, OPERATOR_CODES, "operator", advice),
            "disable": _match_choices(self.disable, FEATURES, "feature"),
        }
        for name, value in canonical.items():
            object.__setattr__(self, name, value)

    @property
    def stated_constraints(self) -> Constraints:
        assert isinstance(self.constraints, Constraints)
        return self.constraints

    @property
    def kernels_on_cpu(self) -> str:
        return self.kernels or ANY

    @property
    def own_allocator(self) -> OwnAllocator | None:
        allocator = self.tensor_allocator
        return allocator if callable(allocator) and self.optimisation_level > NO_REUSE else None

    @property
    def allocator_name(self) -> str:
        if function := self.own_allocator:
            return str(getattr(function, "__name__", type(function).__name__))
        return str(self.tensor_allocator) if self.optimisation_level > NO_REUSE else "LinearAlloc"

    @property
    def reuses_bytes(self) -> bool:
        """Tell whether tensors may reuse bytes, which they never do under LinearAlloc."""
        return bool(self.own_allocator) or self.allocator_name != "LinearAlloc"

    @property
    def searches(self) -> bool:
        """Tell whether placing may go on to a search where the allocator fails."""
        return not self.own_allocator and self.allocator_name in (HILL_CLIMB, EXACT)

    @property
    def proves(self) -> bool:
        return not self.own_allocator and self.allocator_name == EXACT

    @property
    def overlaps(self) -> bool:
        """Tell whether buffers that are live together may share bytes."""
        return self.optimisation_level >= OVERLAPS and IFM_REUSE not in self.disable

    @property
    def cascades(self) -> bool:
        return self.optimisation_level >= CASCADES and CASCADING not in self.disable

    @property
    def stripes_the_cpu(self) -> bool:
        """Tell whether the CPU's operators may run in stripes beside an NPU."""
        return self.cascades and CPU_STRIPES not in self.disable

    @property
    def stages_weights(self) -> bool:
        return self.optimisation_level >= CASCADES and BUFFERING not in self.disable

    @property
    def what_bars_cascades(self) -> str:
        return f"--disable-{CASCADING}" if CASCADING in self.disable else "the optimisation level"

    @property
    def rewrites(self) -> bool:
        """Tell whether passes may be moved, copies left out, and tensors laid out in bricks."""
        return self.optimisation_level >= REWRITES

    def budget(self, area: str) -> int | None:
        return int(self.budgets[area]) if area in self.budgets else None


def _match_choices(
    given: Sequence[str], choices: Collection[str], what: str, advice: str = ""
) -> tuple[str, ...]:
    names = given.split(",") if isinstance(given, str) else given
    return tuple(sorted({match_choice(name, choices, what, advice) for name in names}))


def _cycles(given: object) -> int:
    try:
        cycles = float(str(given))
    except ValueError:
        cycles = math.nan
    if not (cycles >= 1 and cycles.is_integer()):
        raise InputError(
            f"the limit on cycles is {given!r}. Give a whole number above 0, such as 250000 or 2e6."
        )
    return int(cycles)


def _input_name(given: object) -> bool | str:
    if given is not None and not isinstance(given, bool | str):
        raise InputError(f"the input to stream is {given!r}. Give its name, or True for the first.")
    return False if given is None else given


def _percent(given: object) -> float:
    try:
        percent = float(str(given).strip().removesuffix("%"))
    except ValueError:
        percent = math.nan
    if not 0 <= percent < math.inf:
        raise InputError(f"the limit on extra MACs is {given!r}. Give a percentage, such as 15.")
    return percent


def _constraints(given: Constraints | PathLike | None) -> Constraints:
    if given is None or isinstance(given, Constraints):
        return given or Constraints()
    if not isinstance(given, str | os.PathLike):
        raise InputError(f"the constraints are {given!r}. Give a Constraints, or a file's path.")
    from .toml_file import read_constraints  # Most runs need no TOML parser.

    return read_constraints(given)
