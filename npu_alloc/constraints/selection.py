"""This module finds the tensors that each rule is about."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from difflib import get_close_matches
from fnmatch import fnmatchcase

from tflite_frontend.ir.simplify import find_state
from tflite_frontend.model.frozen import frozen
from tflite_frontend.model.graph import Model, Tensor, operator_name

from ..support.errors import InputError, match_choice, with_location
from ..target.memory import ARENA, CACHE, Bank
from .resolved import TensorRule
from .statements import INPUT, OUTPUT, SELECTORS, STATE, Rule, TensorInfo, listed

_SUGGESTIONS = 3


@frozen
class WorkingTensor:
    """A `WorkingTensor` is a tensor that takes working memory, and so can have rules."""

    id: int
    info: TensorInfo
    subgraph: int
    position: int | None
    operator_kind: str | None
    """The kind is that operator's too, as in "CONV_2D"."""


class Catalogue:
    """A `Catalogue` lists one model's working tensors, and matches rules against them."""

    def __init__(self, path: str, model: Model, variables: Mapping[int, Tensor]) -> None:
        """`variables` has the state that holds resource variables, by id."""
        self.path, self.model, self.variables = path, model, variables
        self.name = os.path.basename(path)
        self.candidates = {tensor.id: tensor for tensor in self._working_tensors()}
        self._named: dict[str, list[WorkingTensor]] = defaultdict(list)
        for tensor in self.candidates.values():
            self._named[tensor.info.name].append(tensor)

    def is_called(self, name: str) -> bool:
        """Tell whether the model's path ends in `name`, with or without its extension."""
        path, name = (f"/{text}".replace("\\", "/").lower() for text in (self.path, name))
        return path.endswith(name) or os.path.splitext(path)[0].endswith(name)

    def matching(self, rule: Rule) -> list[WorkingTensor]:
        matches: Iterable[WorkingTensor] = self.candidates.values()
        if rule.name is not None:
            matches = (t for name in listed(rule.name) for t in self._named.get(name, ()))
        for key in SELECTORS:
            if wanted := listed(getattr(rule, key)):
                matches = [t for t in matches if any(_matches(key, word, t) for word in wanted)]
        return list(matches)

    def tensor_rules(self, rule: Rule) -> Iterator[TensorRule]:
        matches = self.matching(rule)
        source = self._source(rule) if matches else None
        for tensor in matches:
            _check_applies(rule, tensor)
            yield TensorRule(tensor.id, rule, source)

    def _source(self, rule: Rule) -> int | None:
        if rule.relative_to is None:
            return None
        matches = self._named.get(rule.relative_to, [])
        if not matches:
            raise _no_match_error(rule, "name", rule.relative_to, [self])
        if len(matches) > 1:
            raise InputError(
                f"{rule.origin}: {len(matches)} tensors of {self.name} are called "
                f"{rule.relative_to!r}. Place it relative to another, or give both an offset."
            )
        return matches[0].id

    def _working_tensors(self) -> Iterator[WorkingTensor]:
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
        for index, tensor in self.variables.items():
            form = tensor.shape, str(tensor.dtype), tensor.size_bytes
            yield WorkingTensor(
                index, TensorInfo(self.name, tensor.name, *form, (STATE,), None), 0, None, None
            )


def with_bank_names(rule: Rule, banks: Sequence[Bank]) -> Rule:
    """Return the rule with its memories, which may be given by role, named as their banks are."""
    names = {bank.name: bank.name for bank in banks}
    for bank in banks:
        role = ARENA if bank.is_arena else CACHE
        if not bank.is_further and role != bank.name.lower():
            names[role] = bank.name
    with with_location(rule.origin):
        memory, avoid = (
            tuple(names[match_choice(name, names, "memory")] for name in listed(given))
            for given in (rule.memory, rule.avoid)
        )
    return replace(rule, memory=memory[0] if memory else None, avoid=avoid or None)


def check_matches(rule: Rule, catalogues: Sequence[Catalogue]) -> None:
    """Check that each selector, and the rule as a whole, matches in one of the models."""
    tensors = [t for catalogue in catalogues for t in catalogue.candidates.values()]
    for key in SELECTORS:
        for word in listed(getattr(rule, key)):
            if not any(_matches(key, word, tensor) for tensor in tensors):
                raise _no_match_error(rule, key, word, catalogues)
    if not any(catalogue.matching(rule) for catalogue in catalogues):
        keys = " and ".join(key for key in SELECTORS if getattr(rule, key) is not None)
        raise InputError(
            f"{rule.origin}: no one tensor matches the rule's {keys}. To choose the tensors that "
            "match any of them, write a rule for each."
        )


def rules_for_temporaries(
    tensor_rules: Iterable[TensorRule], tensors: Mapping[int, WorkingTensor]
) -> dict[tuple[int, int], tuple[Rule, ...]]:
    """Extend each rule for a class of tensors to the temporaries of the operators making them."""
    rules: dict[tuple[int, int], tuple[Rule, ...]] = defaultdict(tuple)
    for tensor_rule in tensor_rules:
        rule, tensor = tensor_rule.rule, tensors[tensor_rule.tensor]
        if tensor.position is not None and not (rule.fixes or rule.name or rule.role):
            rules[tensor.subgraph, tensor.position] += (rule,)
    return dict(rules)


def _matches(key: str, word: str, tensor: WorkingTensor) -> bool:
    info = tensor.info
    if key == "pattern":
        # Only * and ? are special, as converters' names have brackets.
        return fnmatchcase(info.name, word.replace("[", "[[]"))
    if key == "operator":
        names = filter(None, (info.operator, tensor.operator_kind))
        return word.strip().lower() in map(str.lower, names)
    return word == info.name if key == "name" else word in info.roles


def _check_applies(rule: Rule, tensor: WorkingTensor) -> None:
    info = tensor.info
    if rule.external and {INPUT, OUTPUT}.isdisjoint(info.roles):
        fault = "is no input or output of the model, so it cannot be external"
    elif rule.external and STATE in info.roles:
        fault = "is a variable, so it cannot be external"
    elif rule.preserve and tensor.subgraph and STATE not in info.roles:
        fault = f"is in subgraph {tensor.subgraph}, which need not run, so it cannot be preserved"
    else:
        return
    raise InputError(f"{rule.origin}: {info.name!r} {fault}. Narrow the rule.")


def _no_match_error(rule: Rule, key: str, word: str, catalogues: Sequence[Catalogue]) -> InputError:
    models = " or ".join(catalogue.name for catalogue in catalogues)
    start = f"{rule.origin}: no tensor of {models}"
    tensors = [t for catalogue in catalogues for t in catalogue.candidates.values()]
    if key == "role":
        return InputError(f"{start} has the role {word}. Remove the rule.")
    if key == "operator":
        makers = (t.info.operator if "#" in word else t.operator_kind for t in tensors)
        return InputError(f"{start} is made by {word!r}. {_suggest(word, filter(None, makers))}")
    for other in (t for catalogue in catalogues for t in catalogue.model.tensors_by_id()):
        if other.name == word:
            cause = "is a constant, which stays in the model's file"
            return InputError(
                f"{rule.origin}: {word!r} {cause if other.is_constant else 'is empty or unused'}. "
                "Rules are for the tensors that a run writes: choose one of those."
            )
    names = [tensor.info.name for tensor in tensors]
    if key == "name":
        hint = " For wildcards, use pattern." if "*" in word else ""
        return InputError(f"{start} is called {word!r}. {_suggest(word, names)}{hint}")
    return InputError(f"{start} matches the pattern {word!r}. {_suggest(word, names)}")


def _suggest(word: str, names: Iterable[str]) -> str:
    """Suggest names. Those that contain the word come first, as converters' names are long."""
    by_lower_case = {name.lower(): name for name in names}
    core = word.lower().replace("*", "")
    matches = sorted((name for name in by_lower_case if core in name), key=len)
    matches += get_close_matches(core, by_lower_case, _SUGGESTIONS, 0)
    shown = [repr(by_lower_case[name]) for name in dict.fromkeys(matches)][:_SUGGESTIONS]
    return f"The nearest: {', '.join(shown)}." if shown else "Remove the rule."
