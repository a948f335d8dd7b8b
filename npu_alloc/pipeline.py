"""The whole flow, from a model to a verified plan."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from tflite_frontend import Model, ModelError, read_model
from tflite_frontend.formats import check_format, check_is_no_saved_model
from tflite_frontend.limits import MAX_FILE_BYTES

from .allocators.watch import watching
from .backends.ethos_u.container import build_container
from .constraints.terms import Terms
from .errors import DoesNotFitError, InputError, located
from .figures import memory_figures, outcome
from .files import PathLike, read_bytes
from .notes import missing_kernels, notes
from .options import PERFORMANCE, SIZE, Options
from .precompiled.contents import read_contents
from .precompiled.inspection import inspect
from .preparing import prepare
from .records.placement import Placement
from .records.plan import Arena, Outcome, Plan
from .schedule.room import capacity
from .schedule.scheduler import Proposal
from .schedule.tradeoff import TradeOff
from .shortfalls import search_notes
from .target.accelerators import ACCELERATORS, DEFAULT_ACCELERATOR
from .target.description import Target, load_target
from .target.lowering.model import lower_model
from .target.memory import Area
from .target.tflm.arena import arena_of
from .target.tflm.builds import ANY
from .verify import verify
from .verify.rewrites import check_rewrite

if TYPE_CHECKING:
    from .cpu_planning import CpuPlanner

Progress = Callable[[str], None]
ModelSource = PathLike | bytes | bytearray | memoryview | Model


def plan(
    model: ModelSource,
    target: Target | str | None = None,
    options: Options | None = None,
    *,
    progress: Progress | None = None,
) -> Plan:
    """Plan and verify a model, given as a path, as the file's bytes or as a `Model`.

    `target` comes from `load_target`, or is an accelerator's name. `progress` is told of each
    stage as it starts. A plan that misses a budget is still returned: see `check_budgets`.
    One that the memories cannot hold is not: that raises `DoesNotFitError`.
    """
    tell = progress or (lambda stage: None)
    tell("reading the model")
    name, model = load_model(model)
    if not isinstance(target, Target):
        target = target_for(name, model, target)
    return plan_model(name, model, target, options or Options(), tell)


def load_model(source: ModelSource) -> tuple[str, Model]:
    """The model, and what messages call it."""
    if isinstance(source, Model):
        return "model", source
    if isinstance(source, bytes | bytearray | memoryview):
        with blaming("model"):
            return "model", read_model(bytes(source))
    with blaming(name := os.fspath(source)):
        check_is_no_saved_model(name)
        return name, read_model(read_bytes(name, "model", MAX_FILE_BYTES, check_format))


def target_for(name: str, model: Model, accelerator: str | None, **flags: Any) -> Target:
    """What the flags leave open is the default, or else what a compiled model was made for."""
    with blaming(name):
        contents = read_contents(model)
    accelerator = accelerator or (contents and contents.accelerator) or DEFAULT_ACCELERATOR
    is_open = not flags.get("config") and not flags.get("memory_mode")
    if contents and contents.accelerator and is_open:
        can_be_dedicated = ACCELERATORS[contents.accelerator].can_have_dedicated_cache
        is_dedicated = contents.fast_bytes is not None and can_be_dedicated
        is_other = accelerator.strip().lower() != contents.accelerator
        flags["memory_mode"] = "Dedicated_Sram" if is_dedicated and not is_other else "Shared_Sram"
    return load_target(accelerator, **flags)


@contextmanager
def blaming(name: str) -> Iterator[None]:
    try:
        yield
    except ModelError as error:
        raise InputError(f"{name}: {error}") from error
    except DoesNotFitError as error:
        raise DoesNotFitError(f"{name}: {error}") from None


def plan_model(name: str, model: Model, target: Target, options: Options, tell: Progress) -> Plan:
    with blaming(name):
        model = prepare(model, options)
        if contents := read_contents(model):
            return _with_arena(inspect(name, model, contents, target, options))
        return plan_on_terms(
            name, model, _terms(name, model, target, options), target, options, tell
        )


def smallest_plan(
    name: str, model: Model, target: Target, options: Options
) -> tuple[Placement, Outcome]:
    """That plan alone, verified."""
    terms = _terms(name, model, target, options)
    with blaming(name), watching(options.time_limit, None):
        if not target.has_npu:
            return _cpu_planner(name, model, terms, target, options).smallest()
        lowered = lower_model(model, options.ignore_ops, terms.fixed, terms.preserved)
        trade_off = TradeOff(lowered.program, terms, target, options)
        _verify(trade_off, [trade_off.smallest], terms, target, options)
    placement = trade_off.smallest.placement
    return placement, outcome(SIZE, placement, trade_off.smallest.cycles)


def _terms(name: str, model: Model, target: Target, options: Options) -> Terms:
    if not options.stated and not options.preserve_inputs:
        return Terms(target.banks)
    from .constraints.resolution import terms_alone  # Most runs should not pay for this import.

    return terms_alone(name, model, target, options)


def _verify(
    trade_off: TradeOff,
    proposals: Sequence[Proposal],
    terms: Terms,
    target: Target,
    options: Options,
) -> None:
    for program in {id(p.program): p.program for p in proposals}.values():
        check_rewrite(trade_off.original_of(program), program)
    for proposal in {id(p): p for p in proposals}.values():
        original = trade_off.original_of(proposal.program)
        verify(proposal.placement, original, terms, target, options.cpu_tensor_alignment)


def plan_on_terms(
    name: str, model: Model, terms: Terms, target: Target, options: Options, tell: Progress
) -> Plan:
    with watching(options.time_limit, tell):
        if target.has_npu:
            return _with_arena(_plan(name, model, terms, target, options, tell))
        tell("scheduling and placing")
        return _cpu_planner(name, model, terms, target, options).plan(tell)


def _cpu_planner(
    name: str, model: Model, terms: Terms, target: Target, options: Options
) -> CpuPlanner:
    from .cpu_planning import CpuPlanner  # A plan for an NPU should not pay for this import.

    return CpuPlanner(name, model, terms, target, options)


def _with_arena(plan: Plan) -> Plan:
    """For a plan for an NPU. The streams need not be encoded for that."""
    written, kernels = plan.model, plan.options.kernels or ANY
    if not plan.is_precompiled:
        written = build_container(replace(plan, model=replace(written, signatures=()))).model
    return replace(plan, arena=Arena(kernels, arena_of(written, kernels)))


def _plan(
    name: str, model: Model, terms: Terms, target: Target, options: Options, tell: Progress
) -> Plan:
    tell("lowering operators and packing passes")
    lowered = lower_model(model, options.ignore_ops, terms.fixed, terms.preserved)
    tell("scheduling and placing")
    with located(name):
        trade_off = TradeOff(lowered.program, terms, target, options)
    strategies = trade_off.strategies()
    has_limit = capacity(Area.SRAM, terms.banks, target, options) is not None
    chosen = options.optimise or (PERFORMANCE if has_limit else SIZE)
    other = SIZE if chosen == PERFORMANCE else PERFORMANCE
    solved, lanes = strategies[chosen].placement, None
    if has_limit or chosen == PERFORMANCE:
        strategies[PERFORMANCE], lanes = trade_off.with_lanes(strategies[PERFORMANCE])
    ends = trade_off.smallest, trade_off.within(trade_off.fastest.sram)
    front = trade_off.front() if options.sweep else []
    tell("verifying the plans")
    _verify(trade_off, [*strategies.values(), *ends, *front], terms, target, options)

    def summed_up(strategy: str, proposal: Proposal) -> Outcome:
        return outcome(strategy, proposal.placement, proposal.cycles)

    placement = strategies[chosen].placement
    on_the_search = search_notes(solved, options, gets_lanes=placement is not solved)
    return Plan(
        memory=memory_figures(placement, target, options),
        operators={"npu": lowered.npu_operator_count, "cpu": len(lowered.cpu_operators)},
        notes=(*notes(model, lowered, placement, target), *terms.notes, *on_the_search),
        warnings=missing_kernels(lowered.cpu_operators),
        model_path=name,
        model=model,
        is_precompiled=False,
        target=target,
        options=options,
        terms=terms,
        placement=placement,
        cpu_operators=lowered.cpu_operators,
        outcome=summed_up(chosen, strategies[chosen]),
        alternative=summed_up(other, strategies[other]),
        ends=(summed_up(SIZE, ends[0]), summed_up(PERFORMANCE, ends[1])),
        front=tuple(summed_up(PERFORMANCE if n else SIZE, p) for n, p in enumerate(front)),
        performance=strategies[chosen].performance,
        lanes=lanes if chosen == PERFORMANCE else None,
    )
