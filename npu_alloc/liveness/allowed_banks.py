"""Which memories may hold a tensor, or a rigid group of them. If none may, it says why."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ..constraints.resolved import contradiction
from ..constraints.rigid_groups import RigidGroups
from ..constraints.statements import Rule, listed
from ..target.memory import BUFFER_ALIGNMENT, Bank

Clauses = list[str]


@dataclass(frozen=True, slots=True)
class Applicant:
    """A tensor, with what its uses and its rules ask of a memory."""

    tensor: int
    name: str
    size: int
    """Whole, with its padding."""
    alignment: int
    is_whole: bool
    """No schedule can make it smaller."""
    is_private: bool
    users: Mapping[str, str]
    """Each engine that touches it -> what does so."""
    rules: Sequence[Rule]


class Admission(NamedTuple):
    homes: tuple[int, ...]
    """The places of its memories in the order of preference."""
    base: int | None
    """If it is pinned: the offset from which its members' distances count."""
    pin: tuple[Applicant, Rule] | None
    """One rule that pins it there, with the member that the rule is for."""
    out_of_arena: Clauses
    """What keeps it out of the arena, if anything does."""


def pinning(applicant: Applicant, rule: Rule, bank: Bank | None = None) -> str:
    places = rule.pin is not None and f"offset {rule.pin:,}", rule.memory or (bank and bank.name)
    return f"{rule.origin} pins {applicant.name} to {' of '.join(p for p in places if p)}"


class Admitter:
    def __init__(self, banks: Sequence[Bank], chains: RigidGroups) -> None:
        self._banks, self._chains = banks, chains

    def admit(self, group: Sequence[tuple[Applicant, int]]) -> Admission:
        """Each member comes with its distance from the others."""
        stated = [(member, rule) for member, _ in group for rule in member.rules]
        pins = [(member, rule) for member, rule in stated if rule.pin is not None]
        named = [(member, rule) for member, rule in stated if rule.memory]
        distances = {member.tensor: distance for member, distance in group}
        bases = [(rule.pin or 0) - distances[member.tensor] for member, rule in pins]
        for other, pair in zip(bases, pins, strict=True):
            if other != bases[0]:
                raise contradiction(*self._both(pins[0], pair))
        for pair in named:
            if pair[1].memory != named[0][1].memory:
                raise contradiction(*self._both(named[0], pair))

        base, pin = next(iter(bases), None), next(iter(pins), None)
        banks = self._banks
        if named:
            banks = [bank for bank in banks if bank.name == named[0][1].memory]
        elif pins:  # An offset alone is one in the arena.
            banks = [bank for bank in banks if bank.is_arena]
        causes = [pinning(*pair, banks[0]) for pair in (*named[:1], *pins[:1])]
        anchor = (pin or next(iter(named), group[0]))[0]
        objections = [
            next(self._objections(b, group, base, anchor, bool(named)), None) for b in banks
        ]
        homes = [self._banks.index(b) for b, o in zip(banks, objections, strict=True) if o is None]
        if not homes:
            raise contradiction(*causes, *(c for found in objections for c in found or ()))
        barred = next(
            (o or [] for b, o in zip(banks, objections, strict=True) if b.is_arena), causes
        )
        return Admission(tuple(homes), base, pin, barred)

    def _both(self, first: tuple[Applicant, Rule], second: tuple[Applicant, Rule]) -> Clauses:
        return [pinning(*first), *self._link(first[0], second[0]), pinning(*second)]

    def _link(self, first: Applicant, second: Applicant) -> Clauses:
        return self._chains.between(first.tensor, second.tensor)

    def _objections(
        self,
        bank: Bank,
        group: Sequence[tuple[Applicant, int]],
        base: int | None,
        anchor: Applicant,
        is_named: bool,
    ) -> Iterator[Clauses]:
        """`anchor` is the member from which the clauses set out."""
        for member, distance in group:
            found = list(_in_general(bank, member, is_named))
            if base is not None:
                found += _at(bank, member, base + distance)
            yield from ([*self._link(anchor, member), clause] for clause in found)
        if base is None and (is_named or len(group) > 1):
            yield from self._afloat(bank, group)

    def _afloat(self, bank: Bank, group: Sequence[tuple[Applicant, int]]) -> Iterator[Clauses]:
        strictest, origin = max(group, key=lambda pair: pair[0].alignment)
        for member, distance in group:
            if (distance - origin) % max(member.alignment, bank.alignment):
                yield [*self._link(strictest, member), _alignment(bank, member)]
        low, start = min(group, key=lambda pair: pair[1])
        high, last = max(group, key=lambda pair: pair[1] + pair[0].size)
        extent = last + high.size - start
        if bank.size is not None and extent > bank.size and high.is_whole:
            need = f"{high.name} takes" if low is high else "together they take"
            yield [*self._link(low, high), f"{_size(bank)}, and {need} {extent:,} B{_padded(high)}"]


def _in_general(bank: Bank, member: Applicant, is_named: bool) -> Iterator[str]:
    for rule in member.rules:
        if bank.name in listed(rule.avoid):
            yield f"{rule.origin} bars {member.name} from {bank.name}"
    for engine, user in member.users.items():
        if engine not in bank.engines:
            yield (
                f"{bank.origin} keeps the {engine} out of {bank.name}, and {user} needs it to "
                f"reach {member.name}"
            )
    if bank.is_cache and not (member.is_private or is_named):
        yield f"{bank.name} is the NPU's own, and the runtime sees {member.name}"


def _at(bank: Bank, member: Applicant, start: int) -> Iterator[str]:
    stop = start + member.size
    where = f"{member.name} would take bytes {start:,} to {stop:,}{_padded(member)}"
    if start < 0:
        yield f"{where}, before the start of {bank.name}"
    if start % max(member.alignment, bank.alignment):
        yield _alignment(bank, member)
    if bank.size is not None and stop > bank.size:
        yield f"{_size(bank)}, and {where}"
    for span in bank.reserved:
        if span.start < stop and start < span.stop:
            purpose = "" if span.name == "reserved" else f" for {span.name!r}"
            yield (
                f"{span.origin} reserves bytes {span.start:,} to {span.stop:,} of {bank.name}"
                f"{purpose}, and {where}"
            )


def _alignment(bank: Bank, member: Applicant) -> str:
    alignment, origin = max((member.alignment, "--cpu-tensor-alignment"), (bank.alignment, ""))
    origin = "the hardware" if alignment == BUFFER_ALIGNMENT else origin or bank.origin
    return f"{origin} needs {member.name} on a multiple of {alignment:,} B"


def _size(bank: Bank) -> str:
    return f"{bank.sized_by} gives {bank.name} {bank.size:,} B"


def _padded(member: Applicant) -> str:
    rule = max(member.rules, key=lambda rule: int(rule.padding or 0), default=None)
    return f" with the padding of {rule.origin}" if rule and rule.padding else ""
