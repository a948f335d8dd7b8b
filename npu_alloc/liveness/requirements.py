"""This module works out what the constraints ask of each tensor of one program."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

from tflite_frontend.ir.operations import Engine
from tflite_frontend.ir.program import Program

from ..allocators.problem import Interval
from ..constraints.options import Options
from ..constraints.resolved import ResolvedConstraints, contradiction
from ..constraints.rigid_groups import RigidGroups
from ..constraints.statements import Rule
from ..support.sizes import round_up
from ..target.memory import BUFFER_ALIGNMENT, Area, Bank, Reserved
from ..target.storage import storage_bytes
from .allowed_banks import AllowedBanks, BankFilter, TensorNeeds, pin_clause
from .lifetimes import Lifetimes, private_to_npu

_CPU, _CAMERA = Engine.CPU.value, "--stream-input"


class Requirements:
    """`Requirements` says where each tensor may lie. Making one raises `InputError` if the
    constraints contradict each other, which can depend on the order of the passes."""

    def __init__(
        self, program: Program, constraints: ResolvedConstraints, options: Options
    ) -> None:
        self.program, self.banks, self.options = program, constraints.banks, options
        self.lifetimes = Lifetimes(program, [(item,) for item in program.passes])
        self.private = private_to_npu(program, self.lifetimes)
        self.fixed = {program.owner(tensor) for tensor in constraints.fixed}
        self.homes: dict[int, tuple[int, ...]] = {}
        """Each tensor maps to the indices of its allowed banks. An external tensor has none."""
        self.padding: dict[int, int] = defaultdict(int)
        self.pins: dict[int, int] = {}
        self.ties: dict[int, tuple[int, int]] = {}
        """Each member of an unpinned group maps to the most aligned member, and its distance."""
        self.rules: dict[int, list[Rule]] = defaultdict(list)
        self.allowed: dict[int, AllowedBanks] = {}
        stated = constraints.tensor_rules_in(program)
        tensor_rules = [entry for entry in stated if entry.tensor in self.lifetimes.by_tensor]
        for entry in tensor_rules:
            tensor, rule = entry.tensor, entry.rule
            self.rules[tensor].append(rule)
            self.padding[tensor] = max(self.padding[tensor], int(rule.padding or 0))
        self._groups = RigidGroups(tensor_rules, self._name)
        if tensor_rules or any(bank.origin for bank in self.banks):
            self._apply_rules()
        else:  # Only the last bank, the arena, may hold what the runtime sees.
            every = tuple(range(len(self.banks)))
            for tensor in self.lifetimes.by_tensor:
                self.homes[tensor] = every if tensor in self.private else every[-1:]
        self.apart = list(self._cascade_barriers())
        """No cascade may hold both passes of a pair, as two fixed tensors would then collide."""

    def size(self, tensor: int) -> int:
        return storage_bytes(self.program.tensors[tensor], padding=self.padding[tensor])

    def alignment(self, tensor: int) -> int:
        return BUFFER_ALIGNMENT if tensor in self.private else self.options.cpu_tensor_alignment

    def in_sram(self, tensor: int) -> bool:
        """Return whether the tensor lies in SRAM, unless it is spilled."""
        homes = self.homes[tensor]
        return bool(homes) and self.banks[homes[0]].area is Area.SRAM

    def affinity(self, output: int, source: int) -> int:
        """Rate how likely an output is to lie at its input's offset, from 0 (never) to 3 (sure)."""
        output_banks, source_banks = self.homes[output], self.homes[source]
        if not self.options.overlaps or set(output_banks).isdisjoint(source_banks):
            return 0
        origin, start = self._position(output)
        source_origin, source_start = self._position(source)
        if origin == source_origin:
            return 3 if start == source_start else 0
        return 2 if output_banks[0] == source_banks[0] else 1

    def may_nest(self, tensor: int) -> bool:
        """Return whether the tensor may lie inside another's buffer, or another inside its own."""
        return self.options.overlaps and not self.rules.get(tensor) and tensor not in self.fixed

    def may_hold(self, tensor: int) -> bool:
        """Return whether slices of the tensor may be read in place. They may be if it is preserved,
        as they cannot outlast it."""
        is_preserved = any(rule.preserve for rule in self.rules.get(tensor, ()))
        is_stored = bool(self.homes.get(tensor))
        return self.may_nest(tensor) or (self.options.overlaps and is_preserved and is_stored)

    def may_slice_at(self, tensor: int, row: int) -> bool:
        """Return whether a SLICE of an image's rows, from that one on, can leave them in place."""
        record = self.program.tensors[tensor]
        start = row * record.size_bytes // record.shape[1]
        is_aligned = not start % self.options.cpu_tensor_alignment
        return is_aligned and self.may_hold(self.program.owner(tensor))

    @property
    def reserved_sram(self) -> int:
        """Return the reserved bytes of an arena in SRAM, which count as the file asks for them."""
        arenas = (bank for bank in self.banks if bank.is_arena and bank.area is Area.SRAM)
        return sum(map(reserved_bytes, arenas))

    @property
    def pinned_sram(self) -> int:
        """Return the least SRAM that reaches every pinned tensor and the arena's reserved bytes."""
        tops = [
            max((part.stop for part in merged(bank.reserved) if bank.is_arena), default=0)
            for bank in self.banks
        ]
        for tensor, offset in self.pins.items():
            index = self.homes[tensor][0]
            tops[index] = max(tops[index], offset + self.size(tensor))
        return sum(tops[index] for index, bank in enumerate(self.banks) if bank.area is Area.SRAM)

    def _name(self, tensor: int) -> str:
        return repr(self.program.tensors[tensor].label(tensor))

    def _apply_rules(self) -> None:
        """Find each tensor's allowed banks, and its pin or its tie to another tensor."""
        users, bank_filter = _users_by_engine(self.program), BankFilter(self.banks, self._groups)
        for tensor in self.lifetimes.by_tensor:
            group = self._groups.groups.get(tensor, {tensor: 0})
            if tensor in self.homes:
                continue
            members = [(self._needs(t, users[t]), distance) for t, distance in group.items()]
            if self._is_external([member for member, _ in members]):
                self.homes[tensor] = ()
                continue
            allowed = bank_filter.allowed_banks(members)
            self.homes |= dict.fromkeys(group, allowed.indices)
            self.allowed |= dict.fromkeys(group, allowed)
            if allowed.base is not None:
                self.pins |= {t: allowed.base + distance for t, distance in group.items()}
            elif len(group) > 1:
                source = max(group, key=self.alignment)
                self.ties |= {t: (source, at - group[source]) for t, at in group.items()}

    def _needs(self, tensor: int, users: Mapping[str, str]) -> TensorNeeds:
        is_private = tensor in self.private
        return TensorNeeds(
            tensor=tensor,
            name=self._name(tensor),
            size=self.size(tensor),
            alignment=self.alignment(tensor),
            is_whole=tensor in self.fixed or not (is_private or users.get(_CPU) == _CAMERA),
            is_private=is_private,
            users=users,
            rules=self.rules[tensor],
        )

    def _is_external(self, members: list[TensorNeeds]) -> bool:
        """Return whether a rule makes a member external. Raise if another rule also places it."""
        for member in members:
            for rule in (rule for rule in member.rules if rule.external):
                placing = (r for r in member.rules if r.memory or r.pin is not None)
                others = [pin_clause(member, r) for r in placing]
                for other in (other for other in members if other is not member):
                    others += self._groups.between(member.tensor, other.tensor)
                if others:
                    clause = f"{rule.origin} leaves {member.name} to the application"
                    raise contradiction(clause, others[0])
                return True
        return False

    def _position(self, tensor: int) -> tuple[object, int]:
        """Return the bank or tensor that this tensor is fixed to, and its offset from there."""
        if tensor in self.pins:
            return self.banks[self.homes[tensor][0]].name, self.pins[tensor]
        return self.ties.get(tensor, (tensor, 0))

    def _cascade_barriers(self) -> Iterator[tuple[int, int]]:
        """Yield the pairs of passes that no cascade may join. Where pins or ties put two tensors
        on the same bytes, those are the last use of one and the first use of the next."""
        by_anchor: dict[object, list[tuple[int, int]]] = defaultdict(list)
        for tensor in (*self.pins, *self.ties):
            anchor, start = self._position(tensor)
            by_anchor[anchor].append((start, tensor))
        for placed in by_anchor.values():
            overlapping: list[tuple[int, int]] = []
            for start, tensor in sorted(placed):
                overlapping = [(stop, other) for stop, other in overlapping if stop > start]
                for _, other in overlapping:
                    lifetimes = self.lifetimes.by_tensor[tensor], self.lifetimes.by_tensor[other]
                    for intervals in _adjacent_intervals(*lifetimes):
                        yield self._barrier_between(tensor, other, *intervals)
                overlapping.append((start + self.size(tensor), tensor))

    def _barrier_between(self, one: int, other: int, a: Interval, b: Interval) -> tuple[int, int]:
        """Return the last pass of the earlier interval and the first of the later one. Raise if
        the tensors, which have bytes in common, are both needed at once."""
        last, first = min(a.stop, b.stop) - 1, max(a.start, b.start)
        item = self.program.passes[first]
        pair = self.lifetimes.takeover(item, first, self.affinity) if first == last else None
        if last < first or set(pair or ()) == {one, other}:
            return last, first
        when = {0: "the start of the run", len(self.program.passes) - 1: "the end of the run"}
        preserving = [
            f"{rule.origin} preserves {self._name(tensor)}"
            for tensor in (other, one)
            for rule in self.rules[tensor]
            if rule.preserve
        ]
        raise contradiction(
            *self._fixing_clauses(other, one),
            *preserving,
            f"{self._name(other)} and {self._name(one)} would then share bytes while both are "
            f"needed, at {when.get(first, item.name)}",
        )

    def _fixing_clauses(self, first: int, second: int) -> Iterator[str]:
        """Yield the rules that fix two tensors against each other."""
        if second in self._groups.groups.get(first, ()):
            yield from self._groups.between(first, second)
            return
        for tensor in (first, second):
            allowed = self.allowed[tensor]
            assert allowed.pin
            yield pin_clause(*allowed.pin, self.banks[allowed.indices[0]])
            yield from self._groups.between(allowed.pin[0].tensor, tensor)


def merged(reserved: Iterable[Reserved]) -> list[Reserved]:
    """Return the ranges in order, disjoint, and widened to multiples of the buffers' alignment."""
    ranges: list[Reserved] = []
    for part in sorted(reserved, key=lambda part: part.start):
        start = part.start - part.start % BUFFER_ALIGNMENT
        stop = round_up(part.stop, BUFFER_ALIGNMENT)
        if ranges and start < ranges[-1].stop:
            part = ranges.pop()
            start, stop = part.start, max(stop, part.stop)
        ranges.append(replace(part, start=start, stop=stop))
    return ranges


def reserved_bytes(bank: Bank) -> int:
    return sum(part.stop - part.start for part in merged(bank.reserved))


def _users_by_engine(program: Program) -> dict[int, dict[str, str]]:
    """Map each tensor to the engines that touch it, and each engine to its first such user."""
    users: dict[int, dict[str, str]] = defaultdict(dict)
    for item in program.passes:
        engine, user = item.operation.engine, item.name
        if item.operation.receives:
            engine, user = Engine.CPU, _CAMERA
        elif engine is Engine.RUNTIME:
            engine, user = Engine.CPU, "the runtime" if item.subgraph else "the application"
        if item.operation.writes or engine is Engine.CPU:  # A view on the NPU touches nothing.
            for tensor in item.operation.tensors:
                users[tensor].setdefault(engine.value, user)
    return users


def _adjacent_intervals(
    lifetime: tuple[Interval, ...], others: tuple[Interval, ...]
) -> Iterator[tuple[Interval, Interval]]:
    """Pair each interval of a lifetime with the others that overlap it or come next to it."""
    for interval in lifetime:
        first = bisect_right(others, interval.start, key=lambda other: other.stop)
        last = bisect_left(others, interval.stop, key=lambda other: other.start)
        yield from ((interval, other) for other in others[max(first - 1, 0) : last + 1])
