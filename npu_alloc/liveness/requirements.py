"""What the terms ask of each tensor of one program. It raises `InputError` if they contradict
each other, which can depend on the order of the passes."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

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
from .allowed_banks import Admission, Admitter, Applicant, pinning
from .lifetimes import Lifetimes, private_to_npu


class Requirements:
    def __init__(
        self, program: Program, constraints: ResolvedConstraints, options: Options
    ) -> None:
        self.program, self.banks, self.options = program, constraints.banks, options
        self.lifetimes = Lifetimes(program, [(item,) for item in program.passes])
        self.private = private_to_npu(program, self.lifetimes)
        self.fixed = {program.owner(tensor) for tensor in constraints.fixed}
        self.homes: dict[int, tuple[int, ...]] = {}
        """The banks that may hold each tensor, by their places. An external one has none."""
        self.padding: dict[int, int] = defaultdict(int)
        self.pins: dict[int, int] = {}
        self.ties: dict[int, tuple[int, int]] = {}
        """Each member of a group that is not pinned -> its strictest member, and the distance."""
        self.rules: dict[int, list[Rule]] = defaultdict(list)
        self.admissions: dict[int, Admission] = {}
        tensor_rules = [
            c for c in constraints.tensor_rules_in(program) if c.tensor in self.lifetimes.spans
        ]
        for tensor_rule in tensor_rules:
            self.rules[tensor_rule.tensor].append(tensor_rule.rule)
            padding = int(tensor_rule.rule.padding or 0)
            self.padding[tensor_rule.tensor] = max(self.padding[tensor_rule.tensor], padding)
        self._chains = RigidGroups(tensor_rules, self._name)
        self._admit_all(is_plain=not tensor_rules and not any(bank.origin for bank in self.banks))
        self.apart = list(self._apart())
        """Pairs of passes that no cascade may span, as it would make two fixed tensors meet."""

    def size(self, tensor: int) -> int:
        return storage_bytes(self.program.tensors[tensor], padding=self.padding[tensor])

    def alignment(self, tensor: int) -> int:
        return BUFFER_ALIGNMENT if tensor in self.private else self.options.cpu_tensor_alignment

    def in_sram(self, tensor: int) -> bool:
        """Unless it is spilled."""
        homes = self.homes[tensor]
        return bool(homes) and self.banks[homes[0]].area is Area.SRAM

    def affinity(self, output: int, source: int) -> int:
        """How likely an output is to lie at its input's offset: from 0 for never to 3 for sure."""
        ours, theirs = self.homes[output], self.homes[source]
        if not self.options.overlaps or set(ours).isdisjoint(theirs):
            return 0
        (frame, start), (other_frame, other_start) = self._position(output), self._position(source)
        if frame == other_frame:
            return 3 * (start == other_start)
        return 1 + (ours[0] == theirs[0])

    def may_nest(self, tensor: int) -> bool:
        """Whether it may share a buffer with tensors that are parts of it, or it of them."""
        return self.options.overlaps and not self.rules.get(tensor) and tensor not in self.fixed

    def may_hold(self, tensor: int) -> bool:
        """Whether parts of it may be read where they lie. They cannot outlast a preserved one."""
        is_preserved = any(rule.preserve for rule in self.rules.get(tensor, ()))
        is_stored = bool(self.homes.get(tensor))
        return self.may_nest(tensor) or (self.options.overlaps and is_preserved and is_stored)

    @property
    def reserved_sram(self) -> int:
        """The arena's figure counts its reserved bytes, as the file must ask for them."""
        arenas = (bank for bank in self.banks if bank.is_arena and bank.area is Area.SRAM)
        return sum(map(reserved_bytes, arenas))

    @property
    def pinned_sram(self) -> int:
        """The least SRAM that reaches everything that is fixed."""
        tops = [
            max((span.stop for span in merged(bank.reserved) if bank.is_arena), default=0)
            for bank in self.banks
        ]
        for tensor, offset in self.pins.items():
            home = self.homes[tensor][0]
            tops[home] = max(tops[home], offset + self.size(tensor))
        return sum(
            top for top, bank in zip(tops, self.banks, strict=True) if bank.area is Area.SRAM
        )

    def _name(self, tensor: int) -> str:
        return repr(self.program.tensors[tensor].label(tensor))

    def _admit_all(self, is_plain: bool) -> None:
        if is_plain:
            every = tuple(range(len(self.banks)))
            self.homes = {
                t: every if t in self.private else every[-1:] for t in self.lifetimes.spans
            }
            return
        users, admitter = _users(self.program), Admitter(self.banks, self._chains)
        for tensor in self.lifetimes.spans:
            group = self._chains.groups.get(tensor, {tensor: 0})
            if tensor in self.homes:
                continue
            members = [(self._applicant(t, users[t]), distance) for t, distance in group.items()]
            if self._is_external([member for member, _ in members]):
                self.homes[tensor] = ()
                continue
            admission = admitter.admit(members)
            self.homes |= dict.fromkeys(group, admission.homes)
            self.admissions |= dict.fromkeys(group, admission)
            if admission.base is not None:
                self.pins |= {t: admission.base + distance for t, distance in group.items()}
            elif len(group) > 1:
                source = max(group, key=self.alignment)
                self.ties |= {t: (source, at - group[source]) for t, at in group.items()}

    def _applicant(self, tensor: int, users: Mapping[str, str]) -> Applicant:
        is_private = tensor in self.private
        return Applicant(
            tensor=tensor,
            name=self._name(tensor),
            size=self.size(tensor),
            alignment=self.alignment(tensor),
            is_whole=tensor in self.fixed or not is_private,
            is_private=is_private,
            users=users,
            rules=self.rules[tensor],
        )

    def _is_external(self, members: list[Applicant]) -> bool:
        for member in members:
            for rule in (rule for rule in member.rules if rule.external):
                others = [pinning(member, r) for r in member.rules if r.memory or r.pin is not None]
                for other in (other for other in members if other is not member):
                    others += self._chains.between(member.tensor, other.tensor)
                if others:
                    clause = f"{rule.origin} leaves {member.name} to the application"
                    raise contradiction(clause, others[0])
                return True
        return False

    def _position(self, tensor: int) -> tuple[object, int]:
        """A frame that is fixed in itself, and the tensor's offset in that."""
        if tensor in self.pins:
            return self.banks[self.homes[tensor][0]].name, self.pins[tensor]
        return self.ties.get(tensor, (tensor, 0))

    def _apart(self) -> Iterator[tuple[int, int]]:
        frames: dict[object, list[tuple[int, int]]] = defaultdict(list)
        for tensor in (*self.pins, *self.ties):
            frame, start = self._position(tensor)
            frames[frame].append((start, tensor))
        for placed in frames.values():
            reaching: list[tuple[int, int]] = []
            for start, tensor in sorted(placed):
                reaching = [(stop, other) for stop, other in reaching if stop > start]
                for _, other in reaching:
                    for spans in _neighbours(*(self.lifetimes.spans[t] for t in (tensor, other))):
                        yield self._handover(tensor, other, *spans)
                reaching.append((start + self.size(tensor), tensor))

    def _handover(self, one: int, other: int, ours: Interval, theirs: Interval) -> tuple[int, int]:
        """For two tensors with bytes in common: the last pass of one and the first of the next."""
        last, first = min(ours.stop, theirs.stop) - 1, max(ours.start, theirs.start)
        item = self.program.passes[first]
        pair = self.lifetimes.takeover(item, first, self.affinity) if first == last else None
        if last < first or set(pair or ()) == {one, other}:
            return last, first
        when = {0: "the start of the run", len(self.program.passes) - 1: "the end of the run"}
        kept = [
            f"{rule.origin} preserves {self._name(tensor)}"
            for tensor in (other, one)
            for rule in self.rules[tensor]
            if rule.preserve
        ]
        raise contradiction(
            *self._reasons(other, one),
            *kept,
            f"{self._name(other)} and {self._name(one)} would then share bytes while both are "
            f"needed, at {when.get(first, item.name)}",
        )

    def _reasons(self, first: int, second: int) -> Iterator[str]:
        """The rules that fix two tensors against each other."""
        if second in self._chains.groups.get(first, ()):
            yield from self._chains.between(first, second)
            return
        for tensor in (first, second):
            admission = self.admissions[tensor]
            assert admission.pin
            yield pinning(*admission.pin, self.banks[admission.homes[0]])
            yield from self._chains.between(admission.pin[0].tensor, tensor)


def merged(spans: Iterable[Reserved]) -> list[Reserved]:
    """In order, disjoint, and widened to whole multiples of the buffers' alignment."""
    found: list[Reserved] = []
    for span in sorted(spans, key=lambda span: span.start):
        start = span.start - span.start % BUFFER_ALIGNMENT
        stop = round_up(span.stop, BUFFER_ALIGNMENT)
        if found and start < found[-1].stop:
            span = found.pop()
            start, stop = span.start, max(stop, span.stop)
        found.append(Reserved(start, stop, span.name, span.origin))
    return found


def reserved_bytes(bank: Bank) -> int:
    return sum(span.stop - span.start for span in merged(bank.reserved))


def _users(program: Program) -> dict[int, dict[str, str]]:
    users: dict[int, dict[str, str]] = defaultdict(dict)
    for item in program.passes:
        engine, user = item.operation.engine, item.name
        if engine is Engine.RUNTIME:
            engine, user = Engine.CPU, "the runtime" if item.subgraph else "the application"
        if item.operation.writes or engine is Engine.CPU:  # A view on the NPU touches nothing.
            for tensor in item.operation.tensors:
                users[tensor].setdefault(engine.value, user)
    return users


def _neighbours(
    ours: tuple[Interval, ...], theirs: tuple[Interval, ...]
) -> Iterator[tuple[Interval, Interval]]:
    """Pair each span of one lifetime with those of another that meet it or come next to it."""
    for span in ours:
        first = bisect_right(theirs, span.start, key=lambda other: other.stop)
        last = bisect_left(theirs, span.stop, key=lambda other: other.start)
        yield from ((span, other) for other in theirs[max(first - 1, 0) : last + 1])
