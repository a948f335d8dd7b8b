"""This module finds the banks that may hold a tensor or a rigid group, or says why none may."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from tflite_frontend.model.frozen import frozen

from ..constraints.resolved import contradiction
from ..constraints.rigid_groups import RigidGroups
from ..constraints.statements import Rule, listed
from ..target.memory import BUFFER_ALIGNMENT, Bank

Clauses = list[str]
"""A clause is part of an error message: it says what one statement asks."""


@frozen
class TensorNeeds:
    """`TensorNeeds` says what a tensor's uses and rules ask of a bank."""

    tensor: int
    name: str
    size: int
    """The size is that of the whole tensor, with its padding."""
    alignment: int
    is_whole: bool
    """No schedule can make the tensor smaller."""
    is_private: bool
    users: Mapping[str, str]
    """Each engine that touches the tensor maps to the name of one user on that engine."""
    rules: Sequence[Rule]


_MemberRule = tuple[TensorNeeds, Rule]
_Group = Sequence[tuple[TensorNeeds, int]]
"""A `_Group` lists the members of a rigid group, each with its distance from the first."""


class AllowedBanks(NamedTuple):
    """`AllowedBanks` says where a rigid group of tensors, or a lone tensor, may lie."""

    indices: tuple[int, ...]
    """The banks are listed in the order of preference."""
    base: int | None
    """If the group is pinned, its members' distances count from this offset."""
    pin: _MemberRule | None
    """This is one of the rules that pin the group, with the member that the rule is for."""
    out_of_arena: Clauses
    """These clauses say what keeps the group out of the arena, if anything does."""


def pin_clause(member: TensorNeeds, rule: Rule, bank: Bank | None = None) -> str:
    places = [] if rule.pin is None else [f"offset {rule.pin:,}"]
    if name := rule.memory or (bank and bank.name):
        places.append(name)
    return f"{rule.origin} pins {member.name} to {' of '.join(places)}"


class BankFilter:
    def __init__(self, banks: Sequence[Bank], groups: RigidGroups) -> None:
        self._banks, self._groups = banks, groups

    def allowed_banks(self, group: _Group) -> AllowedBanks:
        """Return where the group may lie. Raise `InputError`, with the reasons, if nowhere."""
        stated = [(member, rule) for member, _ in group for rule in member.rules]
        pins = [(member, rule) for member, rule in stated if rule.pin is not None]
        named = [(member, rule) for member, rule in stated if rule.memory]
        distances = {member.tensor: distance for member, distance in group}
        bases = [(rule.pin or 0) - distances[member.tensor] for member, rule in pins]
        for other, pair in zip(bases, pins, strict=True):
            if other != bases[0]:
                raise contradiction(*self._conflict(pins[0], pair))
        for pair in named:
            if pair[1].memory != named[0][1].memory:
                raise contradiction(*self._conflict(named[0], pair))

        base, pin = next(iter(bases), None), next(iter(pins), None)
        banks = self._banks
        if named:
            banks = [bank for bank in banks if bank.name == named[0][1].memory]
        elif pins:  # An offset alone is one in the arena.
            banks = [bank for bank in banks if bank.is_arena]
        causes = [pin_clause(*pair, banks[0]) for pair in (*named[:1], *pins[:1])]
        anchor = (pin or next(iter(named), group[0]))[0]
        indices, reasons, out_of_arena = [], list(causes), causes
        for bank in banks:
            objection = next(self._objections(bank, group, base, anchor, bool(named)), [])
            reasons += objection
            if not objection:
                indices.append(self._banks.index(bank))
            if bank.is_arena:
                out_of_arena = objection
        if not indices:
            raise contradiction(*reasons)
        return AllowedBanks(tuple(indices), base, pin, out_of_arena)

    def _conflict(self, first: _MemberRule, second: _MemberRule) -> Clauses:
        return [pin_clause(*first), *self._link_clauses(first[0], second[0]), pin_clause(*second)]

    def _link_clauses(self, first: TensorNeeds, second: TensorNeeds) -> Clauses:
        """Return the rules that tie one member of a group to another."""
        return self._groups.between(first.tensor, second.tensor)

    def _objections(
        self, bank: Bank, group: _Group, base: int | None, anchor: TensorNeeds, is_named: bool
    ) -> Iterator[Clauses]:
        """Yield each reason why the bank cannot hold the group, starting from the member `anchor`.
        `is_named` says whether a rule names the bank."""
        for member, distance in group:
            clauses = list(_access_objections(bank, member, is_named))
            if base is not None:
                clauses += _offset_objections(bank, member, base + distance)
            yield from ([*self._link_clauses(anchor, member), clause] for clause in clauses)
        if base is None and (is_named or len(group) > 1):
            yield from self._unpinned_objections(bank, group)

    def _unpinned_objections(self, bank: Bank, group: _Group) -> Iterator[Clauses]:
        """Yield each reason why no offset in the bank would suit the group."""
        strictest, origin = max(group, key=lambda pair: pair[0].alignment)
        for member, distance in group:
            if (distance - origin) % max(member.alignment, bank.alignment):
                yield [*self._link_clauses(strictest, member), _alignment_clause(bank, member)]
        low, start = min(group, key=lambda pair: pair[1])
        high, last = max(group, key=lambda pair: pair[1] + pair[0].size)
        extent = last + high.size - start
        if bank.size is not None and extent > bank.size and high.is_whole:
            need = f"{high.name} takes" if low is high else "together they take"
            clause = f"{bank.size_clause}, and {need} {extent:,} B{_padding_phrase(high)}"
            yield [*self._link_clauses(low, high), clause]


def _access_objections(bank: Bank, member: TensorNeeds, is_named: bool) -> Iterator[str]:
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


def _offset_objections(bank: Bank, member: TensorNeeds, start: int) -> Iterator[str]:
    stop = start + member.size
    where = f"{member.name} would take bytes {start:,} to {stop:,}{_padding_phrase(member)}"
    if start < 0:
        yield f"{where}, before the start of {bank.name}"
    if start % max(member.alignment, bank.alignment):
        yield _alignment_clause(bank, member)
    if bank.size is not None and stop > bank.size:
        yield f"{bank.size_clause}, and {where}"
    for part in bank.reserved:
        if part.start < stop and start < part.stop:
            purpose = f" for {part.name!r}" if part.holds_tensor else ""
            yield (
                f"{part.origin} reserves bytes {part.start:,} to {part.stop:,} of {bank.name}"
                f"{purpose}, and {where}"
            )


def _alignment_clause(bank: Bank, member: TensorNeeds) -> str:
    alignment, origin = max((member.alignment, "--cpu-tensor-alignment"), (bank.alignment, ""))
    origin = "the hardware" if alignment == BUFFER_ALIGNMENT else origin or bank.origin
    return f"{origin} needs {member.name} on a multiple of {alignment:,} B"


def _padding_phrase(member: TensorNeeds) -> str:
    rule = max(member.rules, key=lambda rule: int(rule.padding or 0), default=None)
    return f" with the padding of {rule.origin}" if rule and rule.padding else ""
