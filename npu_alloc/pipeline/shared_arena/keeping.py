"""This module places the tensors that outlast one model's run, and adds rules that keep them.

State and preserved tensors are stacked from the bottom of their memory, so that each model has
the rest in one piece. So is a fed tensor, unless it is *loose*: it goes straight to the next
model, and lies wherever the first of the two to be planned puts it.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from ...allocators.intervals import lowest_free
from ...constraints.resolved import ResolvedConstraints, TensorRule, contradiction
from ...constraints.statements import Rule
from ...liveness.requirements import Requirements, merged
from ...records.plan import Plan
from ...records.shared import KeptTensor, ResolvedFeed
from ...target.memory import Reserved

_FLAG = "--shared-arena"


class Member(NamedTuple):
    model: int
    tensor: int
    """This tensor owns its bytes, so it is no view."""


class KeptTensors:
    def __init__(
        self,
        alone: Sequence[Plan],
        constraints: Sequence[ResolvedConstraints],
        links: Sequence[ResolvedFeed],
        spilled_share: float,
        lets_loose: bool,
    ) -> None:
        self.constraints = list(constraints)
        self.kept: list[KeptTensor] = []
        self.loose: list[ResolvedFeed] = []
        self._alone = alone
        self._requirements = [self._requirements_of(number) for number in range(len(alone))]
        banks = self.constraints[0].banks
        self._taken = [[(s.start, s.stop) for s in merged(b.reserved)] for b in banks]
        for requirements in self._requirements:
            for tensor, start in requirements.pins.items():
                home = requirements.homes[tensor][0]
                self._taken[home].append((start, start + requirements.size(tensor)))
        self._lasting = dict(self._lasting_tensors())
        classes = self._classes(links)
        self._spilled = set(self._least_used([members for members, _ in classes], spilled_share))
        for members, own in classes:
            self._refuse_external(members, own)
            is_loose = lets_loose and len(own) == 1 and own[0].target == own[0].source + 1
            if is_loose and not any(m in self._lasting or self._is_fixed(m) for m in members):
                self._let_loose(members, own[0])
            else:
                self._keep(members, own)

    def needs(self) -> list[int]:
        """Estimate how many bytes each model will take."""
        return [
            plan.placement.sram.size
            + sum(s.stop - s.start for b in constraints.banks for s in b.reserved)
            for plan, constraints in zip(self._alone, self.constraints, strict=True)
        ]

    def follow(self, model: int, plan: Plan) -> None:
        """Pin the other end of each loose feed of a model that has been planned."""
        for link in self.loose:
            ends = self._ends(link)
            for own, other in (ends, ends[::-1]):
                if own.model == model and (place := plan.placement.find(own.tensor)):
                    self._ask(other, link.origin, memory=place[0].name, offset=place[1])

    def _lasting_tensors(self) -> Iterator[tuple[Member, str]]:
        """Yield state and preserved tensors. The largest model's come last, next to its bytes."""
        models = sorted(range(len(self._alone)), key=lambda n: self._alone[n].placement.sram.size)
        for model in models:
            requirements = self._requirements[model]
            program = requirements.program
            found = dict.fromkeys(sorted(program.state), "state")
            for tensor in self.constraints[model].preserved:
                found.setdefault(program.owner(tensor), "preserved")
            yield from (
                (Member(model, t), why) for t, why in found.items() if requirements.homes.get(t)
            )

    def _least_used(self, classes: Sequence[Sequence[Member]], share: float) -> Iterator[Member]:
        """Pick the least used classes, up to a share of the bytes that have a choice of bank."""
        uses = Counter(
            Member(model, tensor)
            for model, requirements in enumerate(self._requirements if share else ())
            for item in requirements.program.passes
            for tensor in item.operation.tensors
        )
        free = [members for members in classes if len(self._homes(members)) > 1]
        sizes = {first: self._requirements[first.model].size(first.tensor) for first, *_ in free}
        left = share * sum(sizes.values())
        for first, *_ in sorted(free, key=lambda members: sum(uses[m] for m in members)):
            if left > 0:
                left -= sizes[first]
                yield first

    def _classes(
        self, links: Sequence[ResolvedFeed]
    ) -> list[tuple[list[Member], list[ResolvedFeed]]]:
        """Group the tensors that must lie at one address, each group with the feeds that say so."""
        classes: dict[Member, tuple[list[Member], list[ResolvedFeed]]] = {}
        for link in sorted(links, key=lambda link: link.source):
            output, given = self._ends(link)
            members, own = classes[given] = classes.setdefault(output, ([output], []))
            members.append(given)
            own.append(link)
        for member in self._lasting:
            classes.setdefault(member, ([member], []))
        return [found for member, found in classes.items() if found[0][0] == member]

    def _ends(self, link: ResolvedFeed) -> tuple[Member, Member]:
        output, given = (
            Member(model, self._requirements[model].program.owner(tensor))
            for model, tensor in ((link.source, link.output), (link.target, link.input))
        )
        return output, given

    def _let_loose(self, members: Sequence[Member], link: ResolvedFeed) -> None:
        self.loose.append(link)
        banks, homes = self.constraints[0].banks, self._homes(members)
        if avoid := [bank.name for place, bank in enumerate(banks) if place not in homes]:
            for member in members:
                self._ask(member, link.origin, avoid=avoid)

    def _keep(self, members: Sequence[Member], links: Sequence[ResolvedFeed]) -> None:
        size = max(self._requirements[model].size(tensor) for model, tensor in members)
        home, start = self._place(members, size)
        bank, origin = self.constraints[0].banks[home], links[0].origin if links else _FLAG
        reasons = [self._lasting[member] for member in members if member in self._lasting]
        name, first = self._name(members[0]), members[0].model
        pins = (rule.origin for m in members for rule in self._rules(m) if rule.offset is not None)
        label = f"{name} of {self._alone[first].model_name}"
        span = Reserved(start, start + size, label, next(pins, origin), holds_tensor=True)
        last = max(member.model for member in members)
        for member in members:
            requirements = self._requirements[member.model]
            inputs = requirements.program.passes[0].operation.writes
            is_input = any(view.tensor == member.tensor for view in inputs)
            if links and is_input and (reasons or member.model < last):
                self._ask(member, origin, preserve=True)
            homes, pin = requirements.homes[member.tensor], requirements.pins.get(member.tensor)
            if homes != (home,) or pin != start:
                self._ask(member, origin, memory=bank.name, offset=start)
            if member.tensor in requirements.ties:
                self._requirements[member.model] = self._requirements_of(member.model)
        for model in set(range(len(self.constraints))) - {member.model for member in members}:
            banks = list(self.constraints[model].banks)
            banks[home] = replace(banks[home], reserved=(*banks[home].reserved, span))
            self.constraints[model] = replace(self.constraints[model], banks=tuple(banks))
        reason = reasons[0] if reasons else "fed"
        self.kept.append(KeptTensor(first, name, reason, bank.name, start, size))

    def _place(self, members: Sequence[Member], size: int) -> tuple[int, int]:
        """Choose a bank and an offset: where a rule says, or else the lowest free place."""
        low, high, alignment, phase = 0, size, 1, 0
        for model, tensor in members:
            requirements = self._requirements[model]
            if tensor in requirements.pins:
                return requirements.homes[tensor][0], requirements.pins[tensor]
            source, own = requirements.ties.get(tensor, (tensor, 0))
            if requirements.alignment(source) > alignment:
                alignment, phase = requirements.alignment(source), own
            tied = ((t, at) for t, (s, at) in requirements.ties.items() if s == source)
            for other, distance in tied:
                low = min(low, distance - own)
                high = max(high, distance - own + requirements.size(other))
        choices = []
        for home in self._homes(members):
            bank = self.constraints[0].banks[home]
            taken = [(a - high + 1 - phase, b - low - phase) for a, b in self._taken[home]]
            start = phase + lowest_free(taken, max(alignment, bank.alignment), -low - phase)
            choices.append((bank.size is not None and start + high > bank.size, home, start))
        first = self._alone[members[0].model].placement.find(members[0].tensor)
        names = [bank.name for bank in self.constraints[0].banks]
        own = (names.index(first[0].name) if first else 0) + (members[0] in self._spilled)
        _, home, start = min(choices, key=lambda choice: (choice[0], choice[1] < own))
        self._taken[home].append((start + low, start + high))
        return home, start

    def _homes(self, members: Sequence[Member]) -> list[int]:
        """List the banks that suit all. If none does, planning with the first's names the cause."""
        each = [self._requirements[model].homes[tensor] for model, tensor in members]
        return [home for home in each[0] if all(home in homes for homes in each)] or list(each[0])

    def _refuse_external(self, members: Sequence[Member], links: Sequence[ResolvedFeed]) -> None:
        for member in members:
            for rule in (rule for rule in self._rules(member) if rule.external):
                raise contradiction(
                    f"{rule.origin} leaves {self._name(member)!r} to the application",
                    f"{links[0].origin} gives it a place in the arena",
                )

    def _is_fixed(self, member: Member) -> bool:
        requirements = self._requirements[member.model]
        return member.tensor in requirements.pins or member.tensor in requirements.ties

    def _ask(self, member: Member, origin: str, **effects: Any) -> None:
        rule = Rule(name=self._name(member), origin=origin, **effects)
        constraints = self.constraints[member.model]
        rules = *constraints.tensor_rules, TensorRule(member.tensor, rule, is_derived=True)
        self.constraints[member.model] = replace(constraints, tensor_rules=rules)

    def _rules(self, member: Member) -> list[Rule]:
        return self._requirements[member.model].rules[member.tensor]

    def _name(self, member: Member) -> str:
        return self._requirements[member.model].program.tensors[member.tensor].label(member.tensor)

    def _requirements_of(self, model: int) -> Requirements:
        plan = self._alone[model]
        return Requirements(plan.placement.schedule.program, self.constraints[model], plan.options)
