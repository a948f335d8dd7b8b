"""These records hold the plans of a shared arena, and add their figures up."""

from __future__ import annotations

from collections import Counter

from tflite_frontend.model.frozen import frozen

from ..target.memory import RUNTIME, Area, Bank
from .plan import PADDING, Plan


@frozen
class ResolvedFeed:
    """A `ResolvedFeed` gives models by their places in the running order, and tensors by id."""

    source: int
    output: int
    target: int
    input: int
    origin: str


@frozen
class KeptTensor:
    """A `KeptTensor` lies in a shared arena where the other models leave it alone."""

    model: int
    name: str
    reason: str
    memory: str
    offset: int
    size: int


@frozen
class SharedUse:
    """A `SharedUse` has one bank's figures for all the models. The fields are JSON keys."""

    used: int
    lower_bound: int
    exact: bool
    separate: int
    """The models take this much if each is planned by itself, in an arena of its own."""


@frozen
class SharedArea(SharedUse):
    total: int
    """The total is all that the firmware has to put in the area, and is what a budget holds."""


def runtime_bytes(plan: Plan) -> int:
    """Return what a plan's SRAM counts beyond the planned bytes. No other model can use that."""
    own = plan.memory[Area.SRAM.value].types.get(RUNTIME)
    return own.used if own else 0


def unshared_bytes(plan: Plan, area: str) -> int:
    """Count what a plan's total has in an area beyond the planned bytes."""
    placement = plan.placement
    own = (region for region in placement.working if region.ranges.area.value == area)
    use = plan.memory[area]
    return use.total - use.besides.get(PADDING, 0) - sum(map(placement.reserved, own))


@frozen
class SharedPlan:
    """A `SharedPlan` has plans that take turns in one arena. `plans` and `memory` are public."""

    plans: tuple[Plan, ...]
    names: tuple[str, ...]
    """Each name has as much of its model's path as tells it from the others."""
    alone: tuple[Plan, ...]
    links: tuple[ResolvedFeed, ...]
    kept: tuple[KeptTensor, ...]
    reserved: int
    """The arena has this many reserved bytes, which the plans in `alone` leave out."""

    @property
    def banks(self) -> list[tuple[Bank, SharedUse]]:
        """List each bank's figures. Models with separate arenas share the driver's cache too."""
        found = []
        for place, bank in enumerate(self.alone[0].constraints.banks):
            ours, apart = (
                [plan.placement.reserved(plan.placement.working[place]) for plan in plans]
                for plans in (self.plans, self.alone)
            )
            uses = [plan.memory[bank.area.value].types[bank.label] for plan in self.plans]
            bound, exact = max(use.lower_bound for use in uses), all(use.exact for use in uses)
            separate = max(apart) if bank.is_cache else sum(apart) + self.reserved * bank.is_arena
            found.append((bank, SharedUse(max(ours), bound, exact, separate)))
        return found

    @property
    def memory(self) -> dict[str, SharedArea]:
        """Give the figures by area name. Constants count alike in `used` and in `separate`."""
        parts = [(bank.area.value, use) for bank, use in self.banks]
        for plan, alone in zip(self.plans, self.alone, strict=True):
            area = plan.target.const_area.value
            kinds = (region.ranges.memory_type for region in plan.placement.regions)
            uses = (plan.memory[area].types[kind.value] for kind in kinds if kind.is_permanent)
            parts += [(area, SharedUse(u.used, u.lower_bound, u.exact, u.used)) for u in uses]
            if own := runtime_bytes(plan):
                parts.append((Area.SRAM.value, SharedUse(own, own, False, runtime_bytes(alone))))
        return {
            area: SharedArea(
                used=sum(use.used for use in uses),
                lower_bound=sum(use.lower_bound for use in uses),
                exact=all(use.exact for use in uses),
                separate=sum(use.separate for use in uses),
                total=sum(use.used for use in uses) + sum(self.besides(area).values()),
            )
            for area in self.plans[0].memory
            for uses in [[use for name, use in parts if name == area]]
        }

    def besides(self, area: str) -> Counter[str]:
        """Add up what the models' totals count beyond their used bytes. They share one cache."""
        found = sum((Counter(plan.memory[area].besides) for plan in self.plans), Counter[str]())
        largest = max(self.plans, key=lambda plan: plan.placement.cache_bytes)
        found[PADDING] = largest.memory[area].besides.get(PADDING, 0)
        return +found

    def is_total_exact(self, area: str) -> bool:
        return all(plan.memory[area].is_total_exact for plan in self.plans)

    @property
    def runtime_bytes(self) -> int:
        return sum(map(runtime_bytes, self.plans))

    @property
    def working_bytes(self) -> tuple[int, int]:
        """Return the bytes of SRAM, and those of all the banks."""
        return self.memory[Area.SRAM.value].used, sum(use.used for _, use in self.banks)

    def __repr__(self) -> str:
        used = ", ".join(f"{area} {use.used} B" for area, use in self.memory.items())
        return f"<SharedPlan for {', '.join(self.names)}: {used}>"
