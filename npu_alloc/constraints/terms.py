"""The constraints as they apply to one model. Plain records, which the verifier reads too."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace

from tflite_frontend.program import Program

from ..errors import InputError
from ..target.memory import Bank
from .statements import Rule


@dataclass(frozen=True, slots=True)
class Claim:
    """A rule, for one tensor that it matches. Tensors go by their ids, and may be views."""

    tensor: int
    rule: Rule
    source: int | None = None
    """What the rule's `relative_to` names."""
    is_derived: bool = False
    """The planner has added it, to share an arena."""


@dataclass(frozen=True, slots=True)
class Terms:
    banks: tuple[Bank, ...]
    """From the most preferred to the least."""
    claims: tuple[Claim, ...] = ()
    blankets: Mapping[tuple[int, int], tuple[Rule, ...]] = field(default_factory=dict)
    """By subgraph and operator: the rules that cover its temporaries too."""
    first_temporary: int = 0
    notes: tuple[str, ...] = ()
    room: int | None = None
    """In a shared arena: the SRAM that other models need, and so this one may use for nothing."""
    besides: Mapping[str, int] = field(default_factory=dict)
    """In a shared arena, by area: the other models' files, and the runtime's bytes for them."""

    @property
    def arena(self) -> Bank:
        return next(bank for bank in self.banks if bank.is_arena)

    @property
    def preserved(self) -> list[int]:
        return sorted({c.tensor for c in self.claims if c.rule.preserve})

    @property
    def fixed(self) -> set[int]:
        """The tensors that must be stored whole, as the model has them."""
        pairs = ((claim.tensor, claim.source) for claim in self.claims if claim.rule.fixes)
        return {tensor for pair in pairs for tensor in pair if tensor is not None}

    def claims_in(self, program: Program) -> Iterator[Claim]:
        """On the tensors that own the bytes, and on the program's temporaries."""
        for claim in self.claims:
            source = None if claim.source is None else program.owner(claim.source)
            yield replace(claim, tensor=program.owner(claim.tensor), source=source)
        made = {
            view.tensor: (item.subgraph, position)
            for item in (program.passes if self.blankets else ())
            for view in item.operation.writes
            for position in item.operators
            if view.tensor >= self.first_temporary and (item.subgraph, position) in self.blankets
        }
        for tensor, operator in made.items():
            yield from (Claim(tensor, rule) for rule in self.blankets[operator])

    def may_merge(self, program: Program) -> Callable[[int, int], bool]:
        """Whether a tensor's values may lie in another's bytes instead of its own."""
        fixed = {program.owner(tensor) for tensor in self.fixed}
        rules: dict[int, set[Rule]] = defaultdict(set)
        for claim in self.claims_in(program):
            if claim.rule.memory or claim.rule.avoid:
                rules[claim.tensor].add(claim.rule)
        return lambda tensor, other: tensor not in fixed and rules[tensor] <= rules[other]


def contradiction(*clauses: str) -> InputError:
    """Each clause starts with the origin of a statement, and says what that asks."""
    *others, last = dict.fromkeys(clauses)
    return InputError(
        f"the constraints cannot all hold: {'; '.join(others)}{', but ' * bool(others)}{last}. "
        f"Change {'one of them' if others else 'it'}."
    )
