"""This module turns the options into each model's `ResolvedConstraints`."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from ..support.errors import InputError, match_choice, with_location
from ..target.description import Target
from .memories import banks_of
from .options import Options
from .resolved import ResolvedConstraints, TensorRule
from .selection import Catalogue, check_matches, rules_for_temporaries, with_bank_names
from .statements import INPUT, Constraints, Rule

_PRESERVE_INPUTS = Rule(role=INPUT, preserve=True, origin="--preserve-inputs")


def resolve(catalogue: Catalogue, target: Target, options: Options) -> ResolvedConstraints:
    """Resolve one model's constraints. Skip rules for others, so one file can serve a board."""
    constraints = options.stated_constraints
    rules = [r for r in constraints.rules if r.model is None or catalogue.is_called(r.model)]
    notes = [
        f"{rule.origin} is left out, as it is for {rule.model}."
        for rule in constraints.rules
        if rule not in rules
    ]
    for feed in constraints.feeds:
        notes.append(f"{feed.origin} is left out, as it needs --shared-arena.")
    for rule in rules:
        check_matches(rule, [catalogue])
    return _resolve(catalogue, rules, target, options, notes)


def resolve_together(
    catalogues: Sequence[Catalogue], target: Target, options: Options
) -> list[ResolvedConstraints]:
    """Resolve several models. A rule that names no model is for each in which it matches."""
    rules: list[list[Rule]] = [[] for _ in catalogues]
    for rule in options.stated_constraints.rules:
        numbers: Iterable[int] = range(len(catalogues))
        if rule.model is not None:
            numbers = [model_called(rule.model, catalogues, rule.origin)]
        check_matches(rule, [catalogues[number] for number in numbers])
        for number in numbers:
            rules[number].append(rule)
    resolved, first = [], 0
    for catalogue, own in zip(catalogues, rules, strict=True):
        resolved.append(replace(_resolve(catalogue, own, target, options, ()), first_buffer=first))
        first += len({one.tensor for one in resolved[-1].tensor_rules if one.rule.external})
    return resolved


def model_called(name: str, catalogues: Sequence[Catalogue], origin: str) -> int:
    matches = [number for number, catalogue in enumerate(catalogues) if catalogue.is_called(name)]
    if len(matches) > 1:
        raise InputError(f"{origin}: {len(matches)} models are called {name}. Add its folder.")
    names = [catalogue.name for catalogue in catalogues]
    with with_location(origin):
        return matches[0] if matches else names.index(match_choice(name, names, "model"))


def _resolve(
    catalogue: Catalogue,
    rules: Sequence[Rule],
    target: Target,
    options: Options,
    notes: Sequence[str],
) -> ResolvedConstraints:
    banks = banks_of(options.stated_constraints.memories, target)
    rules = [*rules, *_rules_from_functions(options.stated_constraints, catalogue)]
    if options.preserve_inputs:
        rules.append(_PRESERVE_INPUTS)
    tensor_rules: list[TensorRule] = []
    for rule in rules:
        tensor_rules += catalogue.tensor_rules(with_bank_names(rule, banks))
    extended = rules_for_temporaries(tensor_rules, catalogue.candidates)
    first_temporary = len(catalogue.model.tensors_by_id()) + len(catalogue.variables)
    return ResolvedConstraints(banks, tuple(tensor_rules), extended, first_temporary, tuple(notes))


def _rules_from_functions(constraints: Constraints, catalogue: Catalogue) -> Iterator[Rule]:
    infos = tuple(tensor.info for tensor in catalogue.candidates.values())
    for function in constraints.functions:
        result = function(infos)
        for rule in result if isinstance(result, Iterable) else [result]:
            if not isinstance(rule, Rule):
                raise InputError(
                    f"the function {getattr(function, '__name__', function)} gave {rule!r}. "
                    "Make it return or yield a Rule for each constraint."
                )
            if rule.model is None or catalogue.is_called(rule.model):
                check_matches(rule, [catalogue])
                yield rule
