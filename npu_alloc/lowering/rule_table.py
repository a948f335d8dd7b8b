"""A `RuleTable` finds the rule for a kind of operator on a hardware family."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping

from ..target.families.family import Feature
from .context import Context

Rule = Callable[[Context], None]
Groups = Mapping[str, Rule]
"""Each key lists the kinds that share a rule, with spaces between them."""


class RuleTable(dict[str, Rule]):
    def __init__(self, common: Groups, optional: Mapping[Feature, Groups]) -> None:
        self._needs: dict[str, Feature] = {}
        self.update((kind, rule) for kinds, rule in common.items() for kind in kinds.split())
        for feature, groups in optional.items():
            for kinds, rule in groups.items():
                self.update(dict.fromkeys(kinds.split(), rule))
                self._needs.update(dict.fromkeys(kinds.split(), feature))

    def find(self, kind: str, features: Collection[Feature]) -> Rule | None:
        is_lacking = kind in self._needs and self._needs[kind] not in features
        return None if is_lacking else self.get(kind)
