"""This module prices a finished schedule, by putting each step's script on one timeline."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator, Mapping, Sequence
from itertools import groupby, pairwise

from tflite_frontend.ir.cascades import CascadedPass
from tflite_frontend.ir.operations import Engine
from tflite_frontend.ir.passes import Pass

from ...records.placement import Schedule
from ...records.plan import PassCost, Performance
from ...target.cost.passes import CostModel, Home, PassPrices
from ...target.cost.timeline import Timeline
from .metering import Script, script_of


class Stopwatch:
    """A `Stopwatch` times the schedules of one program, which have most steps in common."""

    def __init__(self, model: CostModel) -> None:
        self._model = model
        self._scripts: dict[Hashable, Script] = {}

    def measure(
        self, schedule: Schedule, prices: Mapping[Pass, PassPrices], home: Home
    ) -> Performance:
        """Return the schedule's cycles and traffic. A stretch starts on an idle NPU, so one that
        several calls run is priced only once."""
        timeline, costs, repeated = Timeline(), [], 0.0
        requests: list[float] = []

        def run_stretch(stretch: Sequence[CascadedPass]) -> Iterator[PassCost]:
            last = None
            for step in stretch:
                script = self._script(schedule, step, last, prices, home)
                cycles, last = dict.fromkeys(script.costs, 0.0), script.last
                for position, events in script.runs:
                    start = timeline.end
                    for happen, argument in events:
                        happen(timeline, argument)
                    if position is None:
                        timeline.finish()
                        requests.append(start)
                    else:
                        cycles[position] += timeline.end - start
                for position, cost in script.costs.items():
                    yield cost._replace(cycles=round(cycles[position]))

        known: dict[tuple[CascadedPass, ...], tuple[list[PassCost], float]] = {}
        for engine, steps in groupby(schedule.steps, lambda step: step.passes[0].operation.engine):
            if engine is not Engine.NPU:
                continue
            if (stretch := tuple(steps)) in known:
                repeated += known[stretch][1]
            else:
                start, pass_costs = timeline.end, list(run_stretch(stretch))
                timeline.finish()
                known[stretch] = pass_costs, timeline.end - start
            costs += known[stretch][0]
        longest = max((after - before for before, after in pairwise(requests)), default=0)
        return Performance(tuple(costs), math.ceil(timeline.end + repeated), math.ceil(longest))

    def _script(
        self,
        schedule: Schedule,
        step: CascadedPass,
        last: Pass | None,
        prices: Mapping[Pass, PassPrices],
        home: Home,
    ) -> Script:
        """A pass's prices stand for its tensors' homes too, as they depend on those."""
        key = step, last, *map(prices.get, step.passes), *map(schedule.staged.get, step.passes)
        if (script := self._scripts.get(key)) is None:
            script = self._scripts[key] = script_of(schedule, step, last, self._model, prices, home)
        return script
