"""These plain records hold the constraints of one model. The verifier reads them too."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import field, replace

from tflite_frontend.ir.program import Program
from tflite_frontend.model.frozen import frozen

from ..support.errors import InputError
from ..target.memory import Bank
from .statements import Rule


@frozen
class TensorRule:
    """A `TensorRule` is a rule for one tensor that it matches, by id. That may be a view."""

    tensor: int
    rule: Rule
    source: int | None = None
    """The source is the tensor that the rule's `relative_to` names."""
    is_derived: bool = False
    """A derived rule is one that the planner has added, to share an arena."""


@frozen
class ResolvedConstraints:
    banks: tuple[Bank, ...]
    """The most preferred bank comes first."""
    tensor_rules: tuple[TensorRule, ...] = ()
    rules_for_temporaries: Mapping[tuple[int, int], tuple[Rule, ...]] = field(default_factory=dict)
    """These rules cover an operator's temporaries. The key is its subgraph and position."""
    first_temporary: int = 0
    notes: tuple[str, ...] = ()
    shared_arena_bytes: int | None = None
    """Other models in a shared arena need this much SRAM, so this model may use it for free."""
    other_models_bytes: Mapping[str, int] = field(default_factory=dict)
    """The other models' files and runtime shares take these bytes of each area."""
    first_buffer: int = 0
    """The application's buffers are numbered from here, so that models can share their glue."""

    @property
    def arena(self) -> Bank:
        return next(bank for bank in self.banks if bank.is_arena)

    @property
    def preserved(self) -> list[int]:
        return sorted({r.tensor for r in self.tensor_rules if r.rule.preserve})

    @property
    def fixed(self) -> set[int]:
        """Return the tensors that must be stored whole, as the model has them."""
        pairs = ((r.tensor, r.source) for r in self.tensor_rules if r.rule.fixes)
        return {tensor for pair in pairs for tensor in pair if tensor is not None}

    def tensor_rules_in(self, program: Program) -> Iterator[TensorRule]:
        """Yield the rules, moved from views to their owners, and then those for temporaries."""
        for tensor_rule in self.tensor_rules:
            source = None if tensor_rule.source is None else program.owner(tensor_rule.source)
            yield replace(tensor_rule, tensor=program.owner(tensor_rule.tensor), source=source)
        temporaries = {
            view.tensor: (item.subgraph, position)
            for item in (program.passes if self.rules_for_temporaries else ())
            for view in item.operation.writes
            for position in item.operators
            if view.tensor >= self.first_temporary
            and (item.subgraph, position) in self.rules_for_temporaries
        }
        for tensor, operator in temporaries.items():
            yield from (TensorRule(tensor, rule) for rule in self.rules_for_temporaries[operator])

    def buffer_numbers(self, external: Iterable[int]) -> dict[int, int]:
        return {tensor: number for number, tensor in enumerate(external, self.first_buffer)}

    def may_merge(self, program: Program) -> Callable[[int, int], bool]:
        """Return a test of whether a tensor's values may lie in another tensor's bytes."""
        fixed = {program.owner(tensor) for tensor in self.fixed}
        rules: dict[int, set[Rule]] = defaultdict(set)
        for tensor_rule in self.tensor_rules_in(program):
            if tensor_rule.rule.memory or tensor_rule.rule.avoid:
                rules[tensor_rule.tensor].add(tensor_rule.rule)
        return lambda tensor, other: tensor not in fixed and rules[tensor] <= rules[other]


def contradiction(*clauses: str) -> InputError:
    """Build the error for conflicting statements. Each clause starts with an origin."""
    *others, last = dict.fromkeys(clauses)
    conflict = f"{'; '.join(others)}, but {last}" if others else last
    culprit = "one of them" if others else "it"
    return InputError(f"the constraints cannot all hold: {conflict}. Change {culprit}.")
