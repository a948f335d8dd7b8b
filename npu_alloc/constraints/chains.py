"""Resolves the rules that place one tensor relative to another into rigid groups."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise

from ..errors import InputError
from .terms import Claim, contradiction

Group = dict[int, int]
"""Each member's distance from the first."""


class Chains:
    def __init__(self, claims: Iterable[Claim], name_of: Callable[[int], str]) -> None:
        self._name_of = name_of
        self._links: dict[int, list[tuple[int, int, Claim]]] = defaultdict(list)
        self._parents: dict[int, tuple[int, Claim]] = {}
        relative = {(c.tensor, c.source, id(c.rule)): c for c in claims if c.source is not None}
        self._refuse_cycles(list(relative.values()))
        for claim in relative.values():
            assert claim.source is not None
            distance = int(claim.rule.offset or 0)
            self._links[claim.source].append((claim.tensor, distance, claim))
            self._links[claim.tensor].append((claim.source, -distance, claim))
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
        return [self._clause(claim) for claim in (*up, *reversed(down))]

    def _ancestry(self, tensor: int) -> Iterator[Claim]:
        while tensor in self._parents:
            tensor, claim = self._parents[tensor]
            yield claim

    def _group(self, first: int) -> Group:
        group, waiting = {first: 0}, [first]
        while waiting:
            tensor = waiting.pop()
            for other, distance, claim in self._links[tensor]:
                if other not in group:
                    group[other], self._parents[other] = group[tensor] + distance, (tensor, claim)
                    waiting.append(other)
                elif group[other] != group[tensor] + distance:
                    raise contradiction(*self.between(tensor, other), self._clause(claim))
        return group

    def _refuse_cycles(self, claims: list[Claim]) -> None:
        sorter: TopologicalSorter[int | None] = TopologicalSorter()
        for claim in claims:
            sorter.add(claim.tensor, claim.source)
        try:
            sorter.prepare()
        except CycleError as error:
            links, tensors = {(c.source, c.tensor): c for c in claims}, error.args[1]
            clauses = (self._clause(links[pair]) for pair in pairwise(tensors))
            raise InputError(
                f"the rules go round in a cycle: {'; '.join(clauses)}. Remove one of them."
            ) from None

    def _clause(self, claim: Claim) -> str:
        assert claim.source is not None
        distance = int(claim.rule.offset or 0)
        return (
            f"{claim.rule.origin} puts {self._name_of(claim.tensor)} {abs(distance):,} B "
            f"{'before' if distance < 0 else 'after'} the start of {self._name_of(claim.source)}"
        )
