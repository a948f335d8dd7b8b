"""This module groups the tensors that `relative_to` rules hold at fixed distances."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise

from ..support.errors import InputError
from .resolved import TensorRule, contradiction

Group = dict[int, int]
"""A `Group` maps each member to its distance from the first."""


class RigidGroups:
    def __init__(self, tensor_rules: Iterable[TensorRule], name_of: Callable[[int], str]) -> None:
        self._name_of = name_of
        self._links: dict[int, list[tuple[int, int, TensorRule]]] = defaultdict(list)
        self._parents: dict[int, tuple[int, TensorRule]] = {}
        links = {(r.tensor, r.source, id(r.rule)): r for r in tensor_rules if r.source is not None}
        self._refuse_cycles(list(links.values()))
        for link in links.values():
            assert link.source is not None
            distance = int(link.rule.offset or 0)
            self._links[link.source].append((link.tensor, distance, link))
            self._links[link.tensor].append((link.source, -distance, link))
        self.groups: dict[int, Group] = {}
        """Each tensor that is in a group maps to that group."""
        for tensor in list(self._links):
            if tensor not in self.groups:
                group = self._group(tensor)
                self.groups |= dict.fromkeys(group, group)

    def between(self, first: int, second: int) -> list[str]:
        """Return a clause for each rule on the path from one member of a group to another."""
        up, down = (list(self._ancestry(tensor)) for tensor in (first, second))
        while up and down and up[-1] is down[-1]:
            del up[-1], down[-1]
        return [self._clause(link) for link in (*up, *reversed(down))]

    def _ancestry(self, tensor: int) -> Iterator[TensorRule]:
        while tensor in self._parents:
            tensor, link = self._parents[tensor]
            yield link

    def _group(self, first: int) -> Group:
        group, waiting = {first: 0}, [first]
        while waiting:
            tensor = waiting.pop()
            for other, distance, link in self._links[tensor]:
                if other not in group:
                    group[other] = group[tensor] + distance
                    self._parents[other] = tensor, link
                    waiting.append(other)
                elif group[other] != group[tensor] + distance:
                    raise contradiction(*self.between(tensor, other), self._clause(link))
        return group

    def _refuse_cycles(self, tensor_rules: list[TensorRule]) -> None:
        sorter: TopologicalSorter[int | None] = TopologicalSorter()
        for link in tensor_rules:
            sorter.add(link.tensor, link.source)
        try:
            sorter.prepare()
        except CycleError as error:
            links, tensors = {(r.source, r.tensor): r for r in tensor_rules}, error.args[1]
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
