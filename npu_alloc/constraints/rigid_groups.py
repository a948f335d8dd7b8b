"""Resolves the rules that place one tensor relative to another into rigid groups."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise

from ..support.errors import InputError
from .resolved import TensorRule, contradiction

Group = dict[int, int]
"""Each member's distance from the first."""


class RigidGroups:
    def __init__(self, tensor_rules: Iterable[TensorRule], name_of: Callable[[int], str]) -> None:
        self._name_of = name_of
        self._links: dict[int, list[tuple[int, int, TensorRule]]] = defaultdict(list)
        self._parents: dict[int, tuple[int, TensorRule]] = {}
        relative = {
            (c.tensor, c.source, id(c.rule)): c for c in tensor_rules if c.source is not None
        }
        self._refuse_cycles(list(relative.values()))
        for tensor_rule in relative.values():
            assert tensor_rule.source is not None
            distance = int(tensor_rule.rule.offset or 0)
            self._links[tensor_rule.source].append((tensor_rule.tensor, distance, tensor_rule))
            self._links[tensor_rule.tensor].append((tensor_rule.source, -distance, tensor_rule))
        self.groups: dict[int, Group] = {}
        """For each tensor that is in one."""
        for tensor in list(self._links):
            if tensor not in self.groups:
                group = self._group(tensor)
                self.groups |= dict.fromkeys(group, group)

    def between(self, first: int, second: int) -> list[str]:
        """The rules that lead from one member of a group to another, as clauses."""
        up, down = (list(self._ancestry(tensor)) for tensor in (first, second))
        while up and down and up[-1] is down[-1]:
            del up[-1], down[-1]
        return [self._clause(tensor_rule) for tensor_rule in (*up, *reversed(down))]

    def _ancestry(self, tensor: int) -> Iterator[TensorRule]:
        while tensor in self._parents:
            tensor, tensor_rule = self._parents[tensor]
            yield tensor_rule

    def _group(self, first: int) -> Group:
        group, waiting = {first: 0}, [first]
        while waiting:
            tensor = waiting.pop()
            for other, distance, tensor_rule in self._links[tensor]:
                if other not in group:
                    group[other], self._parents[other] = (
                        group[tensor] + distance,
                        (tensor, tensor_rule),
                    )
                    waiting.append(other)
                elif group[other] != group[tensor] + distance:
                    raise contradiction(*self.between(tensor, other), self._clause(tensor_rule))
        return group

    def _refuse_cycles(self, tensor_rules: list[TensorRule]) -> None:
        sorter: TopologicalSorter[int | None] = TopologicalSorter()
        for tensor_rule in tensor_rules:
            sorter.add(tensor_rule.tensor, tensor_rule.source)
        try:
            sorter.prepare()
        except CycleError as error:
            links, tensors = {(c.source, c.tensor): c for c in tensor_rules}, error.args[1]
            clauses = (self._clause(links[pair]) for pair in pairwise(tensors))
            raise InputError(
                f"the rules go round in a cycle: {'; '.join(clauses)}. Remove one of them."
            ) from None

    def _clause(self, link: TensorRule) -> str:
        assert link.source is not None
        distance = int(link.rule.offset or 0)
        return (
            f"{link.rule.origin} puts {self._name_of(link.tensor)} {abs(distance):,} B "
            f"{'before' if distance < 0 else 'after'} the start of {self._name_of(link.source)}"
        )
