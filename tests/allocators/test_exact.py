import subprocess
import sys
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from npu_alloc import Buffer, InputError, Interval, Overlap, Problem, Tie, allocate
from npu_alloc.allocators.linear import allocate_linear
from npu_alloc.allocators.search import exact
from tests.support.problems import (
    GAPPED,
    buffer,
    cut_rectangle,
    fits_by_brute_force,
    is_valid,
    problems,
)

pytestmark = pytest.mark.usefixtures("ortools")
_TINY = problems(most_buffers=5, largest=4, steps=4) | problems(4, 3, 4, scale=2)


def from_a_poor_start(problem, **limits):
    """The solver then has the work to do, and not HillClimb."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(exact, "allocate_hill_climb", lambda p, e, **_: allocate_linear(p, e))
        return allocate(problem, "Exact", **limits)


@given(_TINY)
def test_it_minimises_as_brute_force_does(problem):
    solution = from_a_poor_start(problem)
    assert is_valid(problem, solution.offsets)
    assert solution.is_optimal or solution.allocator == "given"
    assert solution.size == 0 or not fits_by_brute_force(problem, solution.size - 1)
    assert allocate(problem, "Exact").size == solution.size


@given(_TINY, st.integers(-2, 1))
def test_it_fits_a_capacity_or_proves_that_nothing_does(problem, spare):
    capacity = max(allocate(problem).size + spare, 0)
    solution = from_a_poor_start(problem, capacity=capacity)
    assert is_valid(problem, solution.offsets)
    assert solution.fits == fits_by_brute_force(problem, capacity)
    assert solution.fits or solution.at_least > capacity or solution.allocator == "given"
    assert solution.at_least == 0 or not fits_by_brute_force(problem, solution.at_least - 1)


def test_the_solvers_presolve_loses_no_placement():
    one = buffer(1, 0, 1, content=1)
    buffers = replace(one, fixed_offset=0), buffer(1, 0, 1), buffer(2, 0, 1), one
    problem = Problem(buffers, (Overlap(0, 1), Overlap(2, 3)), ties=(Tie(2, 1, 2),))
    assert from_a_poor_start(problem).size == 4


def test_it_proves_a_gap_above_the_lower_bound():
    assert not fits_by_brute_force(GAPPED, 4)
    solution = allocate(GAPPED, "exact")
    assert (solution.lower_bound, solution.at_least, solution.size) == (4, 5, 5)
    assert not allocate(GAPPED).is_optimal


def test_it_parts_buffers_that_a_heuristic_would_share():
    """In place, both need the alignment of 4, which the blocked byte pushes up."""
    first = Buffer("first", 1, (Interval(0, 2),), alignment=3)
    second = Buffer("second", 1, (Interval(1, 3),), alignment=4)
    problem = Problem((first, second), (Overlap(1, 0),), (Interval(0, 1),))
    assert (allocate(problem).size, allocate(problem, "Exact").size) == (13, 5)


def test_at_its_limit_it_gives_the_same_best_each_time_with_the_gap():
    problem = cut_rectangle(400, 0)
    first, second = (allocate(problem, "Exact", max_iterations=0, max_work=0.02) for _ in range(2))
    assert first.offsets == second.offsets and first.stopped_by == "work limit"
    assert first.at_least == 256 < first.size <= allocate(problem, max_iterations=0).size


def test_the_clock_stops_the_solver():
    solution = allocate(cut_rectangle(400, 0), "Exact", max_iterations=0, time_limit=1.5)
    assert solution.stopped_by == "time limit" and solution.at_least == 256


def test_a_problem_too_large_for_the_solver_keeps_the_start(monkeypatch):
    monkeypatch.setattr("npu_alloc.allocators.search.cp_sat.MOST_PIECES", 3)
    solution = allocate(GAPPED, "Exact")
    assert (solution.size, solution.at_least, solution.stopped_by) == (5, 4, "size limit")


def test_huge_figures_are_scaled_or_else_left_alone():
    scaled = [replace(b, size=b.size << 50) for b in GAPPED.buffers]
    assert allocate(scaled, "Exact").at_least == 5 << 50
    assert allocate([*scaled, buffer(1, 9, 10)], "Exact").stopped_by == "size limit"


def test_a_solver_that_cannot_be_imported_gets_the_same_remedy(monkeypatch):
    monkeypatch.setitem(sys.modules, "npu_alloc.allocators.search.cp_sat", None)
    with pytest.raises(InputError, match=r"cannot be imported .* pip install"):
        allocate(GAPPED, "Exact")


def test_without_the_extra_it_says_how_to_install_it(tmp_path):
    (path := tmp_path / "p.csv").write_text("id,lower,upper,size\na,0,1,1\n")
    hidden = "import sys; sys.modules['ortools'] = None; from npu_alloc.cli import main;"
    for name, status in ("Exact", 2), ("HillClimb", 0):
        code = f"{hidden} sys.exit(main([{str(path)!r}, '--tensor-allocator', {name!r}]))"
        run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
        assert run.returncode == status and ('pip install ".[exact]"' in run.stderr) == bool(status)
