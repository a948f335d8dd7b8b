"""From the options to the terms of each model."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from tflite_frontend.graph import Model

from ..errors import InputError, choose, located
from ..options import Options
from ..target.description import Target
from .memories import banks_of
from .selection import Catalogue, blankets_of, check_matches, with_proper_names
from .statements import INPUT, Constraints, Rule
from .terms import Terms

_PRESERVE_INPUTS = Rule(role=INPUT, preserve=True, origin="--preserve-inputs")


def terms_alone(path: str, model: Model, target: Target, options: Options) -> Terms:
    """A rule for another model is left out, so that one file can describe a whole board."""
    constraints, catalogue = options.stated, Catalogue(path, model)
    rules = [r for r in constraints.rules if r.model is None or catalogue.is_called(r.model)]
    notes = [
        f"{rule.origin} is left out, as it is for {rule.model}."
        for rule in constraints.rules
        if rule not in rules
    ]
    notes += [
        f"{feed.origin} is left out, as it needs --shared-arena." for feed in constraints.feeds
    ]
    for rule in rules:
        check_matches(rule, [catalogue])
    return _terms(catalogue, rules, target, options, notes)


def terms_together(
    catalogues: Sequence[Catalogue], target: Target, options: Options
) -> list[Terms]:
    """A rule that names no model is for each in which it matches."""
    rules: list[list[Rule]] = [[] for _ in catalogues]
    for rule in options.stated.rules:
        numbers: Iterable[int] = range(len(catalogues))
        if rule.model is not None:
            numbers = [model_called(rule.model, catalogues, rule.origin)]
        check_matches(rule, [catalogues[number] for number in numbers])
        for number in numbers:
            rules[number].append(rule)
    return [_terms(*pair, target, options, ()) for pair in zip(catalogues, rules, strict=True)]


def model_called(name: str, catalogues: Sequence[Catalogue], origin: str) -> int:
    found = [number for number, catalogue in enumerate(catalogues) if catalogue.is_called(name)]
    if len(found) > 1:
        raise InputError(f"{origin}: {len(found)} models are called {name}. Add its folder.")
    names = [catalogue.name for catalogue in catalogues]
    with located(origin):
        return found[0] if found else names.index(choose(name, names, "model"))


def _terms(
    catalogue: Catalogue,
    rules: Sequence[Rule],
    target: Target,
    options: Options,
    notes: Sequence[str],
) -> Terms:
    banks = banks_of(options.stated.memories, target)
    rules = [
        *rules,
        *_made(options.stated, catalogue),
        *[_PRESERVE_INPUTS] * options.preserve_inputs,
    ]
    claims = [claim for rule in rules for claim in catalogue.claims(with_proper_names(rule, banks))]
    return Terms(
        banks=banks,
        claims=tuple(claims),
        blankets=blankets_of(claims, catalogue.candidates),
        first_temporary=len(catalogue.model.tensors_by_id()),
        notes=tuple(notes),
    )


def _made(constraints: Constraints, catalogue: Catalogue) -> Iterator[Rule]:
    infos = tuple(candidate.info for candidate in catalogue.candidates.values())
    for function in constraints.functions:
        made = function(infos)
        for rule in made if isinstance(made, Iterable) else [made]:
            if not isinstance(rule, Rule):
                raise InputError(
                    f"the function {getattr(function, '__name__', function)} gave {rule!r}. "
                    "Make it return or yield a Rule for each constraint."
                )
            if rule.model is None or catalogue.is_called(rule.model):
                check_matches(rule, [catalogue])
                yield rule
