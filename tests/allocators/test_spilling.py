"""These tests cover which buffers leave a full memory, and the search of last resort."""

from itertools import product

from hypothesis import given
from hypothesis import strategies as st

from npu_alloc import VerificationError
from npu_alloc.allocators.banks.backtracking import search
from npu_alloc.allocators.banks.pool import Pool, Space
from npu_alloc.allocators.banks.spilling import spread
from npu_alloc.allocators.bounds import lower_bound
from npu_alloc.allocators.problem import Buffer, Effort, Interval, Problem, Tie
from npu_alloc.allocators.registry import ALLOCATORS
from npu_alloc.verify.plan.offsets import check_offsets


def pool_of(rows, *sizes, ties=()):
    buffers = tuple(Buffer(str(n), size, (Interval(a, b),)) for n, (size, a, b) in enumerate(rows))
    choices = (tuple(range(len(sizes))),) * len(rows)
    return Pool(Problem(buffers, ties=ties), tuple(map(Space, sizes)), choices)


def spilled(pool, traffic, allocator="HillClimb"):
    def solve(space, problem):
        return ALLOCATORS[allocator](problem, Effort(memory_limit=pool.spaces[space].size)).offsets

    found = spread(pool, lambda: traffic, solve, allocator != "LinearAlloc")
    assert is_sound(pool, *found)
    return [index for index, home in enumerate(found.homes) if home]


def is_sound(pool, homes, offsets):
    for number, space in enumerate(pool.spaces):
        members = [index for index, home in enumerate(homes) if home == number]
        problem, own = pool.part(number, members), tuple(offsets[index] for index in members)
        try:
            check_offsets(problem, own)
        except VerificationError:
            return False
        if space.size is not None and problem.top(own) > space.size:
            return False
    return all(home in choices for home, choices in zip(homes, pool.choices, strict=True))


def test_the_buffer_with_the_least_traffic_leaves_wherever_it_stands():
    pool = pool_of([(10, 0, 2)] * 3, 20, None)
    for allocator, cheapest in product(ALLOCATORS, range(3)):
        traffic = [5 if n == cheapest else 50 for n in range(3)]
        assert spilled(pool, traffic, allocator) == [cheapest]


def test_one_long_lived_buffer_leaves_rather_than_a_cheaper_one_at_every_step():
    pool = pool_of([(10, 0, 3), (10, 0, 1), (10, 1, 2), (10, 2, 3)], 10, None)
    assert spilled(pool, [20, 10, 10, 10]) == [0]
    assert spilled(pool, [40, 10, 10, 10]) == [1, 2, 3]


def test_tied_buffers_leave_together():
    pool = pool_of([(10, 0, 1)] * 3, 20, None, ties=(Tie(1, 0, 10),))
    assert spilled(pool, [1, 1, 9]) == [0, 1] and spilled(pool, [1, 9, 9]) == [2]


def test_spills_cost_about_as_little_as_the_best_choice():
    costs = []
    row = st.tuples(st.integers(1, 9), st.integers(0, 3), st.integers(1, 3), st.integers(1, 6))

    @given(st.lists(row, min_size=4, max_size=8), st.integers(8, 20))
    def check(rows, size):
        pool = pool_of([(n, start, start + length) for n, start, length, _ in rows], size, None)
        traffic = [n * uses for n, *_, uses in rows]
        least = min(
            sum(cost for cost, leaves in zip(traffic, choice, strict=True) if leaves)
            for choice in product((False, True), repeat=len(rows))
            if lower_bound(pool.part(0, [n for n, gone in enumerate(choice) if not gone])) <= size
        )
        costs.append((sum(traffic[n] for n in spilled(pool, traffic)), least))
        assert least <= costs[-1][0] <= 1.5 * least

    check()
    ours, least = map(sum, zip(*costs, strict=True))
    assert ours <= 1.03 * least


@given(
    st.lists(
        st.tuples(st.integers(1, 3), st.integers(0, 1), st.integers(2, 3)), min_size=1, max_size=3
    ),
    st.lists(
        st.tuples(st.integers(1, 5), st.sampled_from([1, 2]), st.booleans()), min_size=1, max_size=2
    ),
)
def test_the_search_finds_a_placement_exactly_if_there_is_one(rows, memories):
    spaces = tuple(Space(size, step, (Interval(1, 2),) * cut) for size, step, cut in memories)
    base = pool_of(rows, *(space.size for space in spaces))
    pool = Pool(base.problem, spaces, base.choices)
    everywhere = list(product(range(len(spaces)), range(5)))
    tried = (zip(*places, strict=True) for places in product(everywhere, repeat=len(rows)))
    found = search(pool)
    assert (found is not None) == any(is_sound(pool, *choice) for choice in tried)
    assert found is None or is_sound(pool, *found)
