"""This module has small boards and rules, and a reading of them that owes nothing to the
planner."""

from dataclasses import dataclass
from itertools import combinations

from hypothesis import strategies as st

from npu_alloc import Constraints, Memory, Rule, json_report
from tflite_frontend.model.builder import GraphBuilder

UNIT = 16


@dataclass(frozen=True)
class Chain:
    """Tensor n is made by operator n - 1, which reads the one before and perhaps another."""

    sizes: tuple
    kinds: tuple
    extras: tuple

    def model(self):
        g = GraphBuilder()
        made = [g.input((1, self.sizes[0]), name="t0")]
        for n, (kind, extra) in enumerate(zip(self.kinds, self.extras, strict=True), 1):
            if kind == "FULLY_CONNECTED":
                made.append(g.fully_connected(made[-1], self.sizes[n], name=f"t{n}"))
            else:
                inputs = [made[-1]] + ([] if extra is None else [made[extra]])
                made.append(g.apply(kind, *inputs, shape=(1, self.sizes[n]), name=f"t{n}"))
        return g.model(made[-1])

    def readers(self, n):
        return [at for at, extra in enumerate(self.extras, 1) if n in (at - 1, extra)]

    def engines(self, n):
        users = self.readers(n) + [n] * (n > 0)
        found = {"NPU" if self.kinds[at - 1] == "FULLY_CONNECTED" else "CPU" for at in users}
        return found | ({"CPU"} if n in (0, len(self.kinds)) else set())


@st.composite
def chains(draw):
    sizes, kinds, extras = [UNIT * draw(st.integers(1, 3))], [], []
    for n in range(draw(st.integers(2, 4))):
        kinds.append(draw(st.sampled_from(["Mix", "Mix", "LOGISTIC", "FULLY_CONNECTED"])))
        sizes.append(sizes[-1] if kinds[-1] == "LOGISTIC" else UNIT * draw(st.integers(1, 3)))
        is_mix = kinds[-1] == "Mix" and n
        extras.append(draw(st.none() | st.integers(0, n - 1)) if is_mix else None)
    return Chain(tuple(sizes), tuple(kinds), tuple(extras))


@st.composite
def memories(draw, unit=UNIT, most=7):
    found = []
    for name in draw(st.permutations(["arena", "A", "B"][: draw(st.integers(1, 3))])):
        size = draw(st.integers(2, most))
        start = draw(st.sampled_from([None, None, 0, 1, size // 2]))
        found.append(
            Memory(
                name,
                size=unit * size,
                alignment=draw(st.sampled_from([4, 16, 16, 32])),
                engines=draw(st.sampled_from([None] * 4 + [["CPU"], ["NPU"]] * (name != "arena"))),
                reserved=[] if start is None else [(unit * start + 3, unit * start + 9)],
            )
        )
    return found


@st.composite
def rules(draw, names, ends, banks, unit=UNIT):
    """`ends` are the names of the inputs and the outputs."""
    name, bank = st.sampled_from(names), st.sampled_from(banks)
    kinds = [
        {"name": name, "memory": bank},
        {"name": name, "memory": bank, "offset": st.integers(0, 3).map(lambda n: n * unit)},
        {"name": name, "offset": st.integers(0, 3).map(lambda n: n * unit)},
        {"name": name, "avoid": bank},
        {"name": name, "relative_to": name, "offset": st.integers(-4, 4).map(lambda n: n * unit)},
        {"name": name, "preserve": st.just(True)},
        {"name": name, "padding": st.sampled_from([1, 16])},
        {"name": st.sampled_from(ends), "external": st.just(True)},
    ]
    drawn = draw(st.lists(st.one_of(map(st.fixed_dictionaries, kinds)), max_size=4))
    return [Rule(**keys, origin=f"rule:{n}") for n, keys in enumerate(drawn, 1)]


@st.composite
def puzzles(draw):
    chain, banks = draw(chains()), draw(memories())
    names = [f"t{n}" for n in range(len(chain.sizes))]
    stated = draw(rules(names, [names[0], names[-1]], [bank.name for bank in banks]))
    return chain, Constraints(memories=banks, rules=stated)


class Puzzle:
    """A place is a memory and an offset, or None for a tensor that is external."""

    def __init__(self, chain, constraints):
        self.chain, self.count = chain, len(chain.sizes)
        self.memories = {memory.name: memory for memory in constraints.memories}
        self.rules = [
            [r for r in constraints.rules if r.name == (f"t{n}",)] for n in range(self.count)
        ]

    def size(self, n):
        padding = max((rule.padding or 0 for rule in self.rules[n]), default=0)
        return -(-(self.chain.sizes[n] + padding) // UNIT) * UNIT

    def last_step(self, n):
        is_kept = n == self.count - 1 or any(rule.preserve for rule in self.rules[n])
        return self.count if is_kept else max(self.chain.readers(n))

    def has_cycle(self):
        sources = [{int(r.relative_to[1:]) for r in own if r.relative_to} for own in self.rules]
        for _ in sources:
            sources = [found.union(*(sources[n] for n in found)) for found in sources]
        return any(n in found for n, found in enumerate(sources))

    def allows(self, n, place):
        own = self.rules[n]
        if any(rule.external for rule in own) or place is None:
            is_free = not any(rule.memory or rule.pin is not None for rule in own)
            return place is None and is_free and any(rule.external for rule in own)
        memory, start = self.memories[place[0]], place[1]
        engines = self.chain.engines(n) | {"CPU" for rule in own if rule.preserve}
        return (
            0 <= start <= memory.size - self.size(n)
            and start % max(memory.alignment, UNIT) == 0
            and engines <= set(memory.engines or engines)
            and not any(
                low < start + self.size(n) and start < high for low, high in memory.reserved
            )
            and all(rule.memory in (None, memory.name) for rule in own)
            and all(rule.pin in (None, start) for rule in own)
            and (memory.name == "arena" or self.sent(n) or all(rule.pin is None for rule in own))
            and all(memory.name not in (rule.avoid or ()) for rule in own)
        )

    def agree(self, a, b, places):
        """`a` is made before `b`."""
        for n, source in ((a, b), (b, a)):
            for rule in (rule for rule in self.rules[n] if rule.relative_to == f"t{source}"):
                at = places[source]
                if at is None or places[n] != (at[0], at[1] + rule.offset):
                    return False
        if None in (places[a], places[b]) or places[a][0] != places[b][0] or self.last_step(a) < b:
            return True
        distance = places[b][1] - places[a][1]
        in_place = b == a + 1 == self.last_step(a) and self.chain.kinds[a] == "LOGISTIC"
        return distance >= self.size(a) or -distance >= self.size(b) or (in_place and not distance)

    def sent(self, n):
        """An offset alone is in the arena, unless a rule names a memory for the tensor's group."""
        links = [
            {a, int(r.relative_to[1:])}
            for a, own in enumerate(self.rules)
            for r in own
            if r.relative_to
        ]
        group = {n}
        for _ in links:
            group = group.union(*(link for link in links if link & group))
        return any(rule.memory for member in group for rule in self.rules[member])

    def is_solved_by(self, places):
        return all(self.allows(*pair) for pair in enumerate(places)) and all(
            self.agree(a, b, places) for a, b in combinations(range(self.count), 2)
        )

    def solution(self, places=()):
        """Find a solution by trying every place for every tensor."""
        n = len(places)
        if n == self.count:
            return None if self.has_cycle() else places
        everywhere = [(m.name, at) for m in self.memories.values() for at in range(0, m.size, UNIT)]
        for place in (place for place in (None, *everywhere) if self.allows(n, place)):
            tried = (*places, place)
            if all(self.agree(a, n, tried) for a in range(n)) and (found := self.solution(tried)):
                return found
        return None


def places(result):
    """Return each tensor's memory and offset, by name, as the JSON report gives them."""
    return {
        tensor["name"]: (buffer["memory"], tensor["offset"])
        for buffer in json_report(result)["buffers"]
        for tensor in buffer.get("tensors", ())
    }
