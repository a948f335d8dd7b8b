"""This module says why the peak's cascade starts and ends there, and how high the rest stands.

The bytes of the cascades that were not chosen are worked out as the scheduler does it.
"""

from __future__ import annotations

from collections.abc import Iterator

from tflite_frontend.ir.operations import Engine
from tflite_frontend.ir.passes import Pass
from tflite_frontend.ir.striping import MAX_PASSES, Thrift

from ..liveness.requirements import Requirements
from ..records.findings import LiveBytes
from ..records.placement import Placement
from ..records.plan import Plan
from ..schedule.npu.chains import UNLIMITED, Cut, chains_of
from ..schedule.npu.floor import tightest_step
from ..schedule.npu.profile import SramProfile
from ..support.text import counted, shortened
from ..target.memory import Area

_REASON_WIDTH = 140  # It may quote a converter's name for a tensor.


def next_peak(placement: Placement, step: int) -> LiveBytes | None:
    """Return the highest other step. The runtime's steps hold no more than their neighbours."""
    steps = zip(placement.schedule.steps, placement.sram.live_bytes, strict=True)
    heights = [
        LiveBytes(other.name, live)
        for other, live in steps
        if other is not placement.schedule.steps[step]
        if other.passes[0].operation.engine is not Engine.RUNTIME
    ]
    return max(heights, key=lambda height: height.sram_bytes, default=None)


class CascadeExtent:
    def __init__(self, plan: Plan, step: int) -> None:
        schedule = plan.placement.schedule
        program, in_sram = schedule.program, plan.placement.sram.ranges.slots
        requirements = Requirements(program, plan.constraints, plan.options)
        self._plan, self._step, self._apart = plan, schedule.steps[step], requirements.apart
        self._chains = chains_of(SramProfile(requirements, in_sram.__contains__))
        self._chain = next(chain for chain in self._chains if self._step.passes[0] in chain.passes)
        self._first = self._chain.passes.index(self._step.passes[0])
        self._last = self._first + len(self._step.passes) - 1
        self._neighbours = schedule.steps[max(step - 1, 0) : step + 2]

    def reasons(self) -> Iterator[str]:
        step, chain, first, last = self._step, self._chain, self._first, self._last
        if not chain.has_stripes:
            yield f"It is no cascade, so its tensors are whole: {self._obstacle(step.passes[0])}."
            return
        if step.stripes:
            yield f"It runs in stripes of {counted(step.stripe_height or 0, 'row')}."
        else:
            yield "It runs whole, although it could be striped."
        if step.passes[0].operation.receives:
            start = "the application fills each as it is asked for"
        elif first == 0:
            start = self._obstacle(self._neighbours[0].passes[-1])
        else:
            estimates = chain.estimates(last, UNLIMITED)
            sooner = [(s.first, last, s.thrift) for s in estimates if s.first < first]
            start = self._longer(sooner, chain.passes[first - 1])
        yield f"It starts at {step.passes[0].name}: {start}."
        if last + 1 == len(chain.passes):
            end = self._obstacle(self._neighbours[-1].passes[0])
        else:
            ends = range(last + 1, min(first + MAX_PASSES, len(chain.passes)))
            later = [
                (first, at, s.thrift)
                for at in ends
                for s in chain.estimates(at, UNLIMITED)
                if s.first == first
            ]
            end = self._longer(later, chain.passes[last + 1])
        yield f"It ends at {step.passes[-1].name}: {end}."

    def next_floor(self) -> LiveBytes | None:
        floor = None
        for chain in self._chains:
            count = len(chain.passes)
            parts = [range(self._first), range(self._last + 1, count)]
            if chain.passes[0].operation.engine is Engine.RUNTIME:
                continue
            for part in parts if chain is self._chain else [range(count)]:
                size, cut = tightest_step(chain, part, floor.sram_bytes if floor else 0)
                if cut:
                    names = dict.fromkeys(chain.passes[at].name for at in (cut.first, cut.last))
                    floor = LiveBytes(" to ".join(names), size)
        # Above the smallest plan, it would only be the price of the peak's own tensors.
        least = self._plan.ends[0].used[Area.SRAM.value]
        return floor if floor and floor.sram_bytes <= least else None

    def _obstacle(self, item: Pass) -> str:
        """Say why a pass can be in no cascade."""
        engine, passes = item.operation.engine, self._plan.placement.schedule.program.passes
        if item is passes[0]:
            return "the application fills the model's inputs whole, before the run"
        if item is passes[-1]:
            return "the application reads the model's outputs whole, after the run"
        if engine is Engine.RUNTIME:
            return f"the runtime copies whole tensors where {item.name}"
        if item.is_stripe:
            return f"{item.name} is one of the CPU's stripes, of which more would not pay"
        if engine is Engine.CPU:
            reason = next(op.reason for op in self._plan.cpu_operators if op.name == item.name)
            return f"{item.name} runs on the CPU ({shortened(reason, _REASON_WIDTH)})"
        if not self._plan.options.cascades:
            return f"{self._plan.options.what_bars_cascades} allows no cascades"
        return f"{item.name} cannot be cut into rows"

    def _is_held_apart(self, neighbour: Pass) -> bool:
        passes = self._plan.placement.schedule.program.passes
        places = [passes.index(item) for item in (neighbour, *self._step.passes)]
        return any(min(places) <= last and first <= max(places) for last, first in self._apart)

    def _longer(self, choices: list[tuple[int, int, Thrift]], neighbour: Pass) -> str:
        """Say why none of these longer cascades was taken."""
        chain, plan = self._chain, self._plan
        if not choices:
            if len(self._step.passes) == MAX_PASSES:
                return f"a cascade has {MAX_PASSES} passes at most"
            if self._is_held_apart(neighbour):
                return f"with {neighbour.name}, two tensors that rules put in one place would meet"
            return f"with {neighbour.name}, one pass would read a tensor that a later one writes"
        least, first, last, _ = min((chain.least_bytes(*choice), *choice) for choice in choices)
        best = (
            f"from {chain.passes[first].name}"
            if first < self._first
            else f"to {chain.passes[last].name}"
        )
        step = self._step
        thrift = Thrift(bool(step.turns), bool(step.slices))
        if least > chain.bytes_needed(Cut(self._first, self._last, step.stripe_height, thrift)):
            return (
                "each further pass keeps its rows live too, so a longer cascade would need "
                f"{least:,} B at best ({best})"
            )
        sram = Area.SRAM.value
        if plan.outcome.used[sram] > plan.ends[0].used[sram]:
            return f"a longer cascade ({best}) could do with {least:,} B, but this plan buys speed"
        return (
            f"a longer cascade ({best}) could do with {least:,} B, but no smaller or faster plan "
            "was found with it"
        )
