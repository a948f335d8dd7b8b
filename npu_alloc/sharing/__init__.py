"""Plans models that take turns in one arena.

Each is first planned by itself, which gives the figures to beat. Then whatever must outlast a
run gets its place, and each model is planned again with its own share of that pinned and the
others' reserved. The largest goes first, and the others may use its room to run faster.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from tflite_frontend import Model

from ..constraints.resolution import terms_together
from ..constraints.selection import Catalogue
from ..constraints.terms import Terms
from ..errors import DoesNotFitError, InputError, NpuAllocError
from ..gate.names import short_names
from ..liveness.demands import reserved_bytes
from ..options import SIZE, Options
from ..pipeline import ModelSource, Progress, blaming, load_model, plan_on_terms, target_for
from ..precompiled.contents import read_contents
from ..precompiled.inspection import COMPILED_ALREADY
from ..preparing import prepare
from ..records.plan import Plan
from ..records.shared import Link, SharedPlan, runtime_bytes
from ..target.description import Target
from ..target.memory import Area
from ..verify.sharing import check_sharing
from .commons import Commons
from .links import common_inputs, links_of

_SPILLED_SHARES = 0, 0.25, 0.5, 1
"""Of the kept bytes: how many are sent to a later memory, tried in turn until all models fit."""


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
    tell = progress or (lambda stage: None)
    tell("reading the models")
    if isinstance(models, Mapping):
        named = [(name, load_model(source)[1]) for name, source in models.items()]
    else:
        is_one = isinstance(models, str | bytes) or not isinstance(models, Iterable)
        named = [] if is_one else list(map(load_model, models))
        named = [
            (f"model_{n}" if name == "model" else name, m) for n, (name, m) in enumerate(named)
        ]
    if len(named) < 2:
        raise InputError("a shared arena is for two models or more. Give them in running order.")
    if not isinstance(target, Target):
        target = target_for(*named[0], target)
    return plan_together(named, target, options or Options(), tell)


def plan_together(
    models: Sequence[tuple[str, Model]], target: Target, options: Options, tell: Progress
) -> SharedPlan:
    named = []
    for name, model in models:
        with blaming(name):
            named.append((name, prepare(model, options)))
            if read_contents(model):
                raise InputError(f"{name}: {COMPILED_ALREADY}")
    names = tuple(short_names([name for name, _ in named]))
    catalogues = [Catalogue(name, model) for name, model in named]
    links = links_of(options.stated.feeds, catalogues)

    def planned(number: int, terms: Terms, options: Options = options) -> Plan:
        name, model = named[number]
        with blaming(name):
            return plan_on_terms(name, model, terms, target, options, tell)

    # Reserved bytes exist once on the board, so they must not swell every separate arena.
    stated = terms_together(catalogues, target, options)
    alone = [planned(number, _unreserved(terms)) for number, terms in enumerate(stated)]
    links += common_inputs(alone, links)
    reserved = reserved_bytes(stated[0].arena)

    def together(commons: Commons, expected: Mapping[int, Plan]) -> SharedPlan:
        plans: dict[int, Plan] = {}
        has_one_sram = sum(bank.area is Area.SRAM for bank in alone[0].terms.banks) == 1
        for number in _outwards(commons.needs(), commons.loose):
            others = [plan for other, plan in {**expected, **plans}.items() if other != number]
            room = max((plan.placement.sram.size for plan in others), default=0) * has_one_sram
            besides = sum(map(runtime_bytes, others))
            terms = replace(commons.terms[number], room=room, besides=besides)
            plans[number] = planned(number, terms)
            commons.follow(number, plans[number])
        ordered = tuple(plans[number] for number in range(len(named)))
        return SharedPlan(ordered, names, tuple(alone), links, tuple(commons.kept), reserved)

    def best(expected: Mapping[int, Plan]) -> SharedPlan:
        """Room is left for the `expected` plans of the models that are still to be planned."""
        failures: list[NpuAllocError] = []
        for share in _SPILLED_SHARES if len(stated[0].banks) > 1 else _SPILLED_SHARES[:1]:
            # A fed tensor can lie wherever one of its models likes, which may not suit the other.
            found, variants = [], [Commons(alone, stated, links, share, lets_loose=True)]
            if variants[0].loose:
                variants.append(Commons(alone, stated, links, share, lets_loose=False))
            for commons in variants:
                try:
                    found.append(together(commons, expected))
                except (InputError, DoesNotFitError) as error:
                    failure = error
            if found:
                return min(found, key=lambda shared: shared.working_bytes)
            failures.append(failure)
            if isinstance(failure, InputError):
                break
        raise failures[0]

    # With no NPU the runtime's bytes for each model add up, so none may take all that it can.
    shared = best({} if target.has_npu else dict(enumerate(alone)))
    limit = alone[0].memory[Area.SRAM.value].capacity
    if not target.has_npu and limit is not None and shared.working_bytes[0] > limit:
        least = replace(options, optimise=SIZE, sweep=False)
        shared = best({n: planned(n, plan.terms, least) for n, plan in enumerate(alone)})
        _check_fits(shared)
    check_sharing(shared)
    return shared


def _check_fits(shared: SharedPlan) -> None:
    """With no NPU the arena's size takes in the runtime's bytes, which add up."""
    arena, used = shared.plans[0].terms.arena, shared.memory[Area.SRAM.value].used
    if arena.size is not None and used > arena.size:
        raise DoesNotFitError(
            f"no plan found that fits the memories: {arena.sized_by} gives {arena.name} "
            f"{arena.size:,} B, and the models together need an estimated {used:,} B, of which "
            f"{shared.runtime_bytes:,} B are TFLite Micro's own. Raise that size."
        )


def _unreserved(terms: Terms) -> Terms:
    banks = (replace(bank, reserved=()) if bank.is_arena else bank for bank in terms.banks)
    return replace(terms, banks=tuple(banks))


def _outwards(needs: Sequence[int], links: Iterable[Link]) -> Iterator[int]:
    """The largest model first. Each then has a planned neighbour on one side at most."""
    joined = {(link.source, link.target) for link in links}
    left = sorted(range(len(needs)), key=lambda number: -needs[number])
    done: list[int] = []
    while left:
        near = (n for n in left if any((n, m) in joined or (m, n) in joined for m in done))
        done.append(next(near, left[0]))
        left.remove(done[-1])
        yield done[-1]
