"""This module plans models that take turns in one arena.

Each is first planned by itself, which gives the figures to beat. Then whatever must outlast a
run gets its place, and each model is planned again with its own share of that pinned and the
others' reserved. The largest goes first, and the others may use its room to run faster.
Budgets hold all the models together, so each leaves room for the others' files and records.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from types import MappingProxyType

from tflite_frontend import Model

from ...constraints.options import SIZE, Options
from ...constraints.resolution import resolve_together
from ...constraints.resolved import ResolvedConstraints
from ...liveness.requirements import reserved_bytes
from ...precompiled.contents import read_contents
from ...precompiled.inspection import COMPILED_ALREADY
from ...records.plan import ArenaMembership, Plan
from ...records.request import Request
from ...records.shared import ResolvedFeed, SharedPlan, unshared_bytes
from ...support.errors import DoesNotFitError, InputError, NpuAllocError
from ...support.model_names import about_model, short_names
from ...support.progress import Progress, no_progress
from ...target.description import Target
from ...target.memory import Area
from ...verify.plan.shared_arena import check_sharing
from ..catalogues import catalogue_of
from ..loading import ModelSource, load_model, prepare, target_for, with_format_for
from ..planning import plan_request
from .keeping import KeptTensors
from .links import common_inputs, links_of

_SPILLED_SHARES = 0, 0.25, 0.5, 1
"""These shares of the kept bytes are sent to a later bank in turn, until all models fit."""
_NOTHING: Mapping[str, int] = MappingProxyType({})


def plan_shared(
    models: Iterable[ModelSource] | Mapping[str, ModelSource],
    target: Target | str | None = None,
    options: Options | None = None,
    *,
    progress: Progress | None = None,
) -> SharedPlan:
    """Plan and verify models that run one after another, in that order, in one arena.

    Constraints call a model by its path or, if `models` is a mapping, by its key.
    """
    progress = progress or no_progress
    progress("reading the models")
    if isinstance(models, Mapping):
        named = [(name, load_model(source)[1]) for name, source in models.items()]
    else:
        is_one = isinstance(models, str | bytes) or not isinstance(models, Iterable)
        named = [load_model(m, f"model_{n}") for n, m in enumerate(() if is_one else models)]
    if len(named) < 2:
        raise InputError("a shared arena is for two models or more. Give them in running order.")
    if not isinstance(target, Target):
        target = target_for(*named[0], target)
    return plan_together(named, target, options or Options(), progress)


def plan_together(
    models: Sequence[tuple[str, Model]], target: Target, options: Options, progress: Progress
) -> SharedPlan:
    if any(with_format_for(model, target).is_raw for _, model in models):
        raise InputError(
            "raw files share no arena, as their runtime borrows a scratch for each call. Compile "
            "each by itself and give it the largest scratch, or use --output-format tflite."
        )
    target = with_format_for(models[0][1], target)
    planner = _Planner(models, target, options, progress)
    shared = _within_limits(planner, target, options)
    if target.sram_is_whole_arena:
        _check_fits(shared)
    else:
        while (room := _lacking_room(shared)) is not None:
            planner.runtime_room = room
            shared = _within_limits(planner, target, options)
    check_sharing(shared)
    named = tuple(models)
    plans = (replace(p, membership=ArenaMembership(named, n)) for n, p in enumerate(shared.plans))
    return replace(shared, plans=tuple(plans))


def _within_limits(planner: _Planner, target: Target, options: Options) -> SharedPlan:
    alone = planner.alone()
    # The runtime's bytes for each model add up, as their files do, so none may take all it can.
    shared = planner.best(alone, alone)
    if target.sram_is_whole_arena and Area.SRAM.value in _missed(shared):
        least = replace(options, optimise=SIZE, sweep=False)
        smallest = [planner.one(n, p.constraints, least) for n, p in enumerate(alone)]
        shared = planner.best(alone, smallest)
    if missed := _missed(shared):
        # With nothing left of those areas, each model takes the least that it can there.
        leanest = planner.best(planner.alone(missed), (), missed)
        shared = leanest if _missed(leanest) else planner.best(alone, leanest.plans)
        shared = replace(leanest if _missed(shared) else shared, alone=tuple(alone))
    return shared


def _lacking_room(shared: SharedPlan) -> int | None:
    """Return the runtime's share for all the models, if the arena's bank has no room for it."""
    planned = next(use.used for bank, use in shared.banks if bank.is_arena)
    room = sum(plan.runtime_bytes for plan in shared.plans)
    return room if shared.plans[0].request.outgrows_arena(planned + room) else None


class _Planner:
    def __init__(
        self,
        models: Sequence[tuple[str, Model]],
        target: Target,
        options: Options,
        progress: Progress,
    ) -> None:
        self._target, self._options, self._progress = target, options, progress
        self.runtime_room = 0
        if options.stream_input is not False:
            raise InputError(
                "--stream-input is for one model, and these share an arena. Compile the streamed "
                "model by itself, or give its input the rule external = true."
            )
        self._named = []
        for name, model in models:
            with about_model(name):
                self._named.append((name, prepare(model, target, options)))
                if read_contents(model):
                    raise InputError(f"{name}: {COMPILED_ALREADY}")
        catalogues = [catalogue_of(name, model, target, options) for name, model in self._named]
        self._feeds = links_of(options.stated_constraints.feeds, catalogues)
        self._stated = resolve_together(catalogues, target, options)

    def one(
        self, number: int, constraints: ResolvedConstraints, options: Options | None = None
    ) -> Plan:
        name, model = self._named[number]
        with about_model(name):
            request = Request(name, model, self._target, options or self._options, constraints)
            return plan_request(request.leaving(self.runtime_room), self._progress)

    def alone(self, taken: Mapping[str, int] = _NOTHING) -> list[Plan]:
        """Plan each model by itself, without the reserved bytes, which exist once on the board."""
        constraints = (
            replace(_unreserved(constraints), other_models_bytes=taken)
            for constraints in self._stated
        )
        return [self.one(*pair) for pair in enumerate(constraints)]

    def best(
        self, alone: Sequence[Plan], expected: Sequence[Plan], taken: Mapping[str, int] = _NOTHING
    ) -> SharedPlan:
        """Plan the models together, leaving space for the `expected` plans and `taken` bytes."""
        stated, links = self._stated, self._feeds + common_inputs(alone, self._feeds)
        names = tuple(short_names([name for name, _ in self._named]))
        reserved = reserved_bytes(stated[0].arena)
        failures: list[NpuAllocError] = []
        for share in _SPILLED_SHARES if len(stated[0].banks) > 1 else _SPILLED_SHARES[:1]:
            # A fed tensor can lie wherever one of its models likes, which may not suit the other.
            found, variants = [], [KeptTensors(alone, stated, links, share, lets_loose=True)]
            if variants[0].loose:
                variants.append(KeptTensors(alone, stated, links, share, lets_loose=False))
            for keeper in variants:
                try:
                    plans = self._in_turn(keeper, expected, taken)
                except (InputError, DoesNotFitError) as error:
                    failure = error
                else:
                    kept = tuple(keeper.kept)
                    found.append(SharedPlan(plans, names, tuple(alone), links, kept, reserved))
            if found:
                return min(found, key=lambda shared: (bool(_missed(shared)), shared.working_bytes))
            failures.append(failure)
            if isinstance(failure, InputError):
                break
        raise failures[0]

    def _in_turn(
        self, keeper: KeptTensors, expected: Sequence[Plan], taken: Mapping[str, int]
    ) -> tuple[Plan, ...]:
        plans: dict[int, Plan] = {}
        has_one_sram = sum(bank.area is Area.SRAM for bank in self._stated[0].banks) == 1
        for number in _outwards(keeper.needs(), keeper.loose):
            others = [p for n, p in {**dict(enumerate(expected)), **plans}.items() if n != number]
            # Where more planned bytes cost nothing else, a plan fills all that it is allowed. So
            # there only the plans that are already made say how large the arena will be.
            known = others if self._target.sram_is_whole_arena else plans.values()
            sizes = (plan.placement.sram.size for plan in known)
            unshared = Counter(taken)
            for plan in others:
                unshared.update({area: unshared_bytes(plan, area) for area in _limits(plan)})
            constraints = replace(
                keeper.constraints[number],
                shared_arena_bytes=max(sizes, default=0) * has_one_sram,
                other_models_bytes=dict(unshared),
            )
            plans[number] = self.one(number, constraints)
            keeper.follow(number, plans[number])
        return tuple(plans[number] for number in range(len(plans)))


def _limits(plan: Plan) -> dict[str, int]:
    """Give the limits that hold the totals of all the models together, by area."""
    areas = () if plan.options.as_first_release else plan.memory
    limits = {area: plan.options.budget(area) for area in areas}
    if plan.target.sram_is_whole_arena:
        limits[Area.SRAM.value] = plan.memory[Area.SRAM.value].capacity
    return {area: limit for area, limit in limits.items() if limit is not None}


def _missed(shared: SharedPlan) -> dict[str, int]:
    memory, limits = shared.memory, _limits(shared.plans[0])
    return {area: limit for area, limit in limits.items() if memory[area].total > limit}


def _check_fits(shared: SharedPlan) -> None:
    """Check the arena's size. With no NPU it takes in the runtime's bytes, which add up."""
    arena, used = shared.plans[0].constraints.arena, shared.memory[Area.SRAM.value].used
    if arena.size is not None and used > arena.size:
        raise arena.too_small(
            f"the models together need an estimated {used:,} B, of which "
            f"{shared.runtime_bytes:,} B are TFLite Micro's own. Raise that size."
        )


def _unreserved(constraints: ResolvedConstraints) -> ResolvedConstraints:
    banks = (replace(bank, reserved=()) if bank.is_arena else bank for bank in constraints.banks)
    return replace(constraints, banks=tuple(banks))


def _outwards(needs: Sequence[int], links: Iterable[ResolvedFeed]) -> Iterator[int]:
    """Order the models from the largest outwards, so each has one planned neighbour at most."""
    joined = {(link.source, link.target) for link in links}
    left = sorted(range(len(needs)), key=lambda number: -needs[number])
    done: list[int] = []
    while left:
        near = (n for n in left if any((n, m) in joined or (m, n) in joined for m in done))
        done.append(next(near, left[0]))
        left.remove(done[-1])
        yield done[-1]
