"""This module searches the orders of a few tasks, by dynamic programming over finished sets.

What is live depends only on the set of finished tasks, so only the best order of each set is kept.
The sets are visited by size, the most promising first, until `effort` moves have been tried for
that size. With enough effort the least peak is exact. With less, an order can be missed that holds
much early on in order to hold less later.
"""

from __future__ import annotations

from collections.abc import Container, Iterator, Mapping, Sequence
from typing import NamedTuple

from .tasks import Task

_NEVER = -1  # This mask of users has every bit set, so it is never finished.


class _State(NamedTuple):
    """A `_State` is a partial order. Its rank starts with its peak, or its number of switches."""

    rank: tuple[int, ...]
    done: int
    ready: int
    live: int
    on_npu: bool | None
    previous: _State | None
    task: int


class TaskOrderSearch:
    """A search takes `tasks` in a legal order, and holds sets of them as bit masks by position."""

    def __init__(
        self,
        tasks: Sequence[Task],
        before: Sequence[set[int]],
        sizes: Mapping[int, int],
        live_before: Container[int],
        live_after: Container[int],
    ) -> None:
        self._tasks = tasks
        numbers = {at: number for number, task in enumerate(tasks) for at in task.passes}
        users: dict[int, int] = {}
        self._needs: list[int] = []
        self._followers: list[list[int]] = [[] for _ in tasks]
        for number, task in enumerate(tasks):
            needs = {numbers.get(other, number) for at in task.passes for other in before[at]}
            needs.discard(number)
            self._needs.append(sum(1 << other for other in needs))
            for other in needs:
                self._followers[other].append(number)
            for tensor in task.tensors:
                users[tensor] = users.get(tensor, 0) | 1 << number
        self._live = sum(sizes[tensor] for tensor in users if tensor in live_before)
        ends = {t: _NEVER if t in live_after else mask for t, mask in users.items()}
        self._births = [
            [(users[t], sizes[t]) for t in k.tensors if t not in live_before] for k in tasks
        ]
        self._deaths = [
            [(ends[t], sizes[t], k.output_bytes if t in k.overwritable else 0) for t in k.tensors]
            for k in tasks
        ]
        self.floor = max(
            sum(sizes[t] for t in k.tensors) + k.inner_bytes - k.output_bytes * bool(k.overwritable)
            for k in tasks
        )

    def least_peak(self, below: int, effort: int) -> list[Task] | None:
        """Return the order with the lowest peak found, or None if no peak is under `below`."""
        return self._search(below - 1, effort, False, None)

    def fewest_switches(self, peak: int, effort: int, on_npu: bool | None) -> list[Task] | None:
        """Return the order within `peak` that switches least between the CPU and the NPU. Among
        equals, tasks that came first go first."""
        return self._search(peak, effort, True, on_npu)

    def _search(
        self, limit: int, effort: int, count_switches: bool, on_npu: bool | None
    ) -> list[Task] | None:
        ready = sum(1 << number for number, needs in enumerate(self._needs) if not needs)
        start = (0 if count_switches else self.floor, 0)
        states = [_State(start, 0, ready, self._live, on_npu, None, 0)]
        for _ in self._tasks:
            best: dict[tuple[int, bool], tuple[tuple[int, ...], _State, int, int]] = {}
            left = effort
            for state in states:
                moves = []
                score = state.rank[0]
                for number in _members(state.ready):
                    left -= 1
                    peak, live = self._bytes_at(number, state.done, state.live)
                    if peak > limit:
                        continue
                    is_npu = count_switches and self._tasks[number].on_npu
                    if count_switches:
                        new = score + (state.on_npu is (not is_npu))
                    else:
                        new = max(score, peak)
                    if new == score and live <= state.live:  # Putting it off gains nothing.
                        moves = [(number, is_npu, new, live)]
                        break
                    moves.append((number, is_npu, new, live))
                    if left < -effort:
                        break
                for number, is_npu, new, live in moves:
                    key = state.done | 1 << number, is_npu
                    rank = new, live, key[0]
                    if key not in best or rank < best[key][0]:
                        best[key] = rank, state, number, live
                if left <= 0 and best:
                    break
            ranked = sorted(best.values(), key=lambda entry: entry[0])
            states = [self._after(*entry) for entry in ranked[:effort]]
            if not states:
                return None
        order, last = [], states[0]
        while last.previous:
            order.append(self._tasks[last.task])
            last = last.previous
        return order[::-1]

    def _after(self, rank: tuple[int, ...], state: _State, number: int, live: int) -> _State:
        done, ready = state.done | 1 << number, state.ready ^ 1 << number
        for other in self._followers[number]:
            if self._needs[other] & done == self._needs[other]:
                ready |= 1 << other
        return _State(rank, done, ready, live, self._tasks[number].on_npu, state, number)

    def _bytes_at(self, number: int, done: int, live: int) -> tuple[int, int]:
        """Return the bytes that are live during task `number`, and after it."""
        for users, size in self._births[number]:
            if not users & done:
                live += size
        done |= 1 << number
        peak, saved = live + self._tasks[number].inner_bytes, 0
        for users, size, shared in self._deaths[number]:
            if users & done == users:
                live -= size
                saved = saved or shared
        return peak - saved, live


def _members(mask: int) -> Iterator[int]:
    while mask:
        lowest = mask & -mask
        yield lowest.bit_length() - 1
        mask ^= lowest
