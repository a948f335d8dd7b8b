"""The constraints as they apply to one model. Plain records, which the verifier reads too."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace

from tflite_frontend.ir.program import Program

from ..support.errors import InputError
from ..target.memory import Bank
from .statements import Rule


@dataclass(frozen=True, slots=True)
class TensorRule:
    """A rule, for one tensor that it matches. Tensors go by their ids, and may be views."""

    tensor: int
    rule: Rule
    source: int | None = None
    """What the rule's `relative_to` names."""
    is_derived: bool = False
    """The planner has added it, to share an arena."""


@dataclass(frozen=True, slots=True)
class ResolvedConstraints:
    banks: tuple[Bank, ...]
    """From the most preferred to the least."""
    tensor_rules: tuple[TensorRule, ...] = ()
    rules_for_temporaries: Mapping[tuple[int, int], tuple[Rule, ...]] = field(default_factory=dict)
    """By subgraph and operator: the rules that cover its temporaries too."""
    first_temporary: int = 0
    notes: tuple[str, ...] = ()
    shared_arena_bytes: int | None = None
    """In a shared arena: the SRAM that other models need, and so this one may use for nothing."""
    other_models_bytes: Mapping[str, int] = field(default_factory=dict)
    """In a shared arena, by area: the other models' files, and the runtime's bytes for them."""

    @property
    def arena(self) -> Bank:
        return next(bank for bank in self.banks if bank.is_arena)

    @property
    def preserved(self) -> list[int]:
        return sorted({c.tensor for c in self.tensor_rules if c.rule.preserve})

    @property
    def fixed(self) -> set[int]:
        """The tensors that must be stored whole, as the model has them."""
        pairs = (
            (tensor_rule.tensor, tensor_rule.source)
            for tensor_rule in self.tensor_rules
            if tensor_rule.rule.fixes
        )
        return {tensor for pair in pairs for tensor in pair if tensor is not None}

    def tensor_rules_in(self, program: Program) -> Iterator[TensorRule]:
        """On the tensors that own the bytes, and on the program's temporaries."""
        for tensor_rule in self.tensor_rules:
            source = None if tensor_rule.source is None else program.owner(tensor_rule.source)
            yield replace(tensor_rule, tensor=program.owner(tensor_rule.tensor), source=source)
        made = {
            view.tensor: (item.subgraph, position)
            for item in (program.passes if self.rules_for_temporaries else ())
            for view in item.operation.writes
            for position in item.operators
            if view.tensor >= self.first_temporary
            and (item.subgraph, position) in self.rules_for_temporaries
        }
        for tensor, operator in made.items():
            yield from (TensorRule(tensor, rule) for rule in self.rules_for_temporaries[operator])

    def may_merge(self, program: Program) -> Callable[[int, int], bool]:
        """Whether a tensor's values may lie in another's bytes instead of its own."""
        fixed = {program.owner(tensor) for tensor in self.fixed}
        rules: dict[int, set[Rule]] = defaultdict(set)
        for tensor_rule in self.tensor_rules_in(program):
            if tensor_rule.rule.memory or tensor_rule.rule.avoid:
                rules[tensor_rule.tensor].add(tensor_rule.rule)
        return lambda tensor, other: tensor not in fixed and rules[tensor] <= rules[other]


def contradiction(*clauses: str) -> InputError:
    """Each clause starts with the origin of a statement, and says what that asks."""
    *others, last = dict.fromkeys(clauses)
    return InputError(
        f"the constraints cannot all hold: {'; '.join(others)}{', but ' * bool(others)}{last}. "
        f"Change {'one of them' if others else 'it'}."
    )
