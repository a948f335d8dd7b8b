"""Finds the tensors that each rule is about."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from fnmatch import fnmatchcase

from tflite_frontend.ir.simplify import find_state
from tflite_frontend.model.graph import Model, operator_name

from ..support.errors import InputError, match_choice, with_location
from ..target.memory import ARENA, CACHE, Bank
from .resolved import TensorRule
from .statements import INPUT, OUTPUT, SELECTORS, STATE, Rule, TensorInfo, listed

_SUGGESTIONS = 3


@dataclass(frozen=True, slots=True)
class WorkingTensor:
    """A tensor that takes working memory."""

    id: int
    info: TensorInfo
    subgraph: int
    position: int | None
    """The position is that of the operator that makes the tensor, if one does."""
    operator_kind: str | None
    """The kind is that operator's too, as in "CONV_2D"."""


class Catalogue:
    def __init__(self, path: str, model: Model) -> None:
        self.path, self.model = path, model
        self.name = os.path.basename(path)
        self.candidates = {found.id: found for found in self._candidates()}
        self._named: dict[str, list[WorkingTensor]] = defaultdict(list)
        for candidate in self.candidates.values():
            self._named[candidate.info.name].append(candidate)

    def is_called(self, name: str) -> bool:
        """By the end of its path, with or without the suffix."""
        path, name = (f"/{text}".replace("\\", "/").lower() for text in (self.path, name))
        return path.endswith(name) or os.path.splitext(path)[0].endswith(name)

    def matching(self, rule: Rule) -> list[WorkingTensor]:
        found: Iterable[WorkingTensor] = self.candidates.values()
        if rule.name is not None:
            found = (c for name in listed(rule.name) for c in self._named.get(name, ()))
        for key in SELECTORS:
            if wanted := listed(getattr(rule, key)):
                found = [c for c in found if any(_matches(key, word, c) for word in wanted)]
        return list(found)

    def tensor_rules(self, rule: Rule) -> Iterator[TensorRule]:
        found = self.matching(rule)
        source = self._source(rule) if found else None
        for candidate in found:
            _check_applies(rule, candidate)
            yield TensorRule(candidate.id, rule, source)

    def _source(self, rule: Rule) -> int | None:
        if rule.relative_to is None:
            return None
        found = self._named.get(rule.relative_to, [])
        if not found:
            raise _unmatched(rule, "name", rule.relative_to, [self])
        if len(found) > 1:
            raise InputError(
                f"{rule.origin}: {len(found)} tensors of {self.name} are called "
                f"{rule.relative_to!r}. Place it relative to another, or give both an offset."
            )
        return found[0].id

    def _candidates(self) -> Iterator[WorkingTensor]:
        for number, graph in enumerate(self.model.subgraphs):
            makers = {index: at for at, op in enumerate(graph.operators) for index in op.outputs}
            first, roles = self.model.first_tensor_id(number), {STATE: set(find_state(graph))}
            if not number:
                roles = {INPUT: set(graph.inputs), OUTPUT: set(graph.outputs), **roles}
            for index in sorted({*graph.inputs, *makers, *roles[STATE]}):
                tensor, at = graph.tensors[index], makers.get(index)
                if tensor.size_bytes and not tensor.is_constant:
                    info = TensorInfo(
                        model=self.name,
                        name=tensor.label(first + index),
                        shape=tensor.shape,
                        dtype=str(tensor.dtype),
                        size=tensor.size_bytes,
                        roles=tuple(role for role, members in roles.items() if index in members),
                        operator=None if at is None else operator_name(graph, number, at),
                    )
                    kind = None if at is None else graph.operators[at].label
                    yield WorkingTensor(first + index, info, number, at, kind)


def with_proper_names(rule: Rule, banks: Sequence[Bank]) -> Rule:
    """Memories as their banks spell them. The arena and the cache go by their roles too."""
    names = {bank.name: bank.name for bank in banks}
    for bank in (bank for bank in banks if not bank.is_further):
        if (role := ARENA if bank.is_arena else CACHE) != bank.name.lower():
            names[role] = bank.name
    with with_location(rule.origin):
        memory, avoid = (
            tuple(names[match_choice(name, names, "memory")] for name in listed(given))
            for given in (rule.memory, rule.avoid)
        )
    return replace(rule, memory=memory[0] if memory else None, avoid=avoid or None)


def check_matches(rule: Rule, catalogues: Sequence[Catalogue]) -> None:
    """Each name, pattern, role and operator of the rule must match in one of the models."""
    tensors = [t for catalogue in catalogues for t in catalogue.candidates.values()]
    for key in SELECTORS:
        for word in listed(getattr(rule, key)):
            if not any(_matches(key, word, tensor) for tensor in tensors):
                raise _unmatched(rule, key, word, catalogues)
    if not any(catalogue.matching(rule) for catalogue in catalogues):
        keys = " and ".join(key for key in SELECTORS if getattr(rule, key) is not None)
        raise InputError(
            f"{rule.origin}: no one tensor matches the rule's {keys}. To choose the tensors that "
            "match any of them, write a rule for each."
        )


def blankets_of(
    tensor_rules: Iterable[TensorRule], candidates: Mapping[int, WorkingTensor]
) -> dict[tuple[int, int], tuple[Rule, ...]]:
    """A rule for a class of tensors covers the temporaries of the operators that make them."""
    found: dict[tuple[int, int], tuple[Rule, ...]] = defaultdict(tuple)
    for tensor_rule in tensor_rules:
        rule, candidate = tensor_rule.rule, candidates[tensor_rule.tensor]
        if candidate.position is not None and not (rule.fixes or rule.name or rule.role):
            found[candidate.subgraph, candidate.position] += (rule,)
    return dict(found)


def _matches(key: str, word: str, tensor: WorkingTensor) -> bool:
    info = tensor.info
    if key == "pattern":
        # Only * and ? are special, as converters' names have brackets.
        return fnmatchcase(info.name, word.replace("[", "[[]"))
    if key == "operator":
        names = filter(None, (info.operator, tensor.operator_kind))
        return word.strip().lower() in map(str.lower, names)
    return word == info.name if key == "name" else word in info.roles


def _check_applies(rule: Rule, candidate: WorkingTensor) -> None:
    info = candidate.info
    if rule.external and {INPUT, OUTPUT}.isdisjoint(info.roles):
        fault = "is no input or output of the model, so it cannot be external"
    elif rule.external and STATE in info.roles:
        fault = "is a variable, so it cannot be external"
    elif rule.preserve and candidate.subgraph and STATE not in info.roles:
        fault = (
            f"is in subgraph {candidate.subgraph}, which need not run, so it cannot be preserved"
        )
    else:
        return
    raise InputError(f"{rule.origin}: {info.name!r} {fault}. Narrow the rule.")


def _unmatched(rule: Rule, key: str, word: str, catalogues: Sequence[Catalogue]) -> InputError:
    models = " or ".join(catalogue.name for catalogue in catalogues)
    start = f"{rule.origin}: no tensor of {models}"
    tensors = [t for catalogue in catalogues for t in catalogue.candidates.values()]
    if key == "role":
        return InputError(f"{start} has the role {word}. Remove the rule.")
    if key == "operator":
        makers = filter(
            None, (t.info.operator if "#" in word else t.operator_kind for t in tensors)
        )
        return InputError(f"{start} is made by {word!r}. {_nearest(word, filter(None, makers))}")
    for tensor in (t for catalogue in catalogues for t in catalogue.model.tensors_by_id()):
        if tensor.name == word:
            cause = "is a constant, which stays in the model's file"
            return InputError(
                f"{rule.origin}: {word!r} {cause if tensor.is_constant else 'is empty or unused'}. "
                "Rules are for the tensors that a run writes: choose one of those."
            )
    names = [tensor.info.name for tensor in tensors]
    if key == "name":
        hint = " For wildcards, use pattern." * ("*" in word)
        return InputError(f"{start} is called {word!r}. {_nearest(word, names)}{hint}")
    return InputError(f"{start} matches the pattern {word!r}. {_nearest(word, names)}")


def _nearest(word: str, names: Iterable[str]) -> str:
    """Converters' names are long, so one that holds the word comes before one that is like it."""
    spelt = {name.lower(): name for name in names}
    core = word.lower().replace("*", "")
    found = sorted((name for name in spelt if core in name), key=len)
    found += get_close_matches(core, spelt, _SUGGESTIONS, 0)
    shown = [repr(spelt[name]) for name in dict.fromkeys(found)][:_SUGGESTIONS]
    return f"The nearest: {', '.join(shown)}." if shown else "Remove the rule."
