"""These tests cover the command on placement problems, and a model's way to and from them."""

import json
import os
import signal
import subprocess
import sys

import pytest

from npu_alloc import Options, allocate, plan, read_problem, write_problem
from npu_alloc.allocators.problem import Answer
from npu_alloc.allocators.registry import ALLOCATORS
from npu_alloc.allocators.search import exact, hill_climb
from tests.support.models import bottleneck, detector, is_long, planned
from tests.support.names import awkward_model
from tests.support.problems import AWKWARD, GAPPED, cut_rectangle

U55 = ("--accelerator-config", "ethos-u55-128")
HEADER = "id,lower,upper,size"
BOARD = """
[memory.SRAM0]
role = "arena"
reserved = [[64, 128]]
[memory.SRAM1]
size = "64KiB"
[[rule]]
role = "input"
memory = "SRAM1"
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "p.csv").write_text(f"{HEADER}\na,0,2,8\nb,1,3,4\nc,2,4,8\n")
    write_problem(GAPPED, "gapped.csv")
    return tmp_path


def test_it_places_reports_and_writes(cli, folder):
    status, out, err = cli("p.csv", "-o", "s.csv", "--json", "r.json", "--verbose-allocation")
    assert (status, err) == (0, "") and "3 buffers placed by HillClimb; verified" in out
    assert (folder / "s.csv").read_text() == f"{HEADER},offset\na,0,2,8,0\nb,1,3,4,8\nc,2,4,8,0\n"
    report = json.loads((folder / "r.json").read_text())
    assert report["memory"]["Sram"]["used"] == 12 and report["optimal"]
    assert report["peak"] == {"step": 1, "sram_bytes": 12, "buffers": ["a", "b"]}
    row = "1 - 2: 0x8 - 0xc: 4: 12: Buffer : b"
    assert row in [" ".join(line.split()) for line in out.splitlines()]


def test_nothing_is_written_unasked_and_json_stands_alone(cli, folder):
    before = set(folder.iterdir())
    status, out, err = cli("p.csv", "--json", "-", "--verbose-allocation")
    assert status == 0 and json.loads(out)["fits"] and "Start Time" in err
    assert set(folder.iterdir()) == before


def test_a_problem_with_no_buffers_takes_nothing(cli, folder):
    (folder / "p.csv").write_text(HEADER)
    assert cli("p.csv", "-o", "s.csv", "--html", "p.html", "--verbose-allocation")[0] == 0
    assert (folder / "s.csv").read_text() == f"{HEADER},offset\n"


def test_below_the_bound_it_cannot_fit_and_the_old_solution_stays(cli, folder):
    (folder / "s.csv").write_text("old")
    status, _, err = cli("p.csv", "--capacity", "11", "-o", "s.csv", "--json", "r.json")
    assert status == 1 and "cannot fit in 11 B: 12 B are live at step 1" in err
    assert (folder / "s.csv").read_text() == "old" and (folder / "r.json").exists()


def test_a_heuristic_that_misses_points_to_exact_which_settles_it(cli, ortools):
    write_problem(AWKWARD, "awkward.csv")
    for path, capacity, outcome in ("awkward.csv", 10, 0), ("gapped.csv", 4, 1):
        status, _, err = cli(path, "--capacity", capacity, "--tensor-allocator", "greedy")
        assert status == 1 and "allows one" in err and "--tensor-allocator Exact" in err
        assert "cannot fit" not in err
        status, _, err = cli(path, "--capacity", capacity, "--tensor-allocator", "EXACT")
        assert status == outcome
    assert "cannot fit in 4 B" in err and "at least 5 B" in err


def test_a_solution_from_elsewhere_is_checked_alone_or_against_its_problem(cli, folder):
    (folder / "s.csv").write_text(f"{HEADER},offset\nc,2,4,8,4\nb,1,3,4,0\na,0,2,8,8\n")
    for files in ["s.csv"], ["p.csv", "--check", "s.csv"]:
        status, out, _ = cli(*files)
        assert status == 0 and "the placement is valid" in out and "16 B" in out
        status, _, err = cli(*files, "--capacity", "15")
        assert status == 1 and "the given placement takes 16 B" in err


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ("a,0,0\nb,0,7\nc,0,0", "at step 1, 'b' (4 B at 7) meets 'a' (8 B at 0)"),
        ("a,0,0\nb,0,8", "'c' is missing"),
        ("a,0,0\nb,0,8\nc,0,0\nd,0,0", "no buffer 'd'"),
        ("a,0,0\nb,0,\nc,0,0", "line 3: offset is empty"),
        ("a,0,0\nb,0,-4\nc,0,0", "the offset is -4"),
    ],
)
def test_a_wrong_solution_is_refused_by_the_sizes_of_the_problem(cli, folder, rows, cause):
    (folder / "s.csv").write_text(f"id,size,offset\n{rows}")
    status, out, err = cli("p.csv", "--check", "s.csv")
    assert (status, out) == (2, "") and "s.csv" in err and cause in err


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["p.csv", *U55], "--accelerator-config is for a model"),
        (["p.csv", "--max", "Sram=1"], "use --capacity"),
        (["p.csv", "gapped.csv"], "give one problem"),
        (["p.csv", "-o", "p.csv"], "would overwrite"),
        (["p.csv", "--check", "gapped.csv", "-o", "gapped.csv"], "would overwrite"),
        (["p.csv", "--capacity", "lots"], "not a size"),
        (["p.csv", "--time-limit", "-1"], "the time limit"),
        (["p.csv", "--tensor-allocator", "tslf"], "Did you mean TLSF"),
        (["absent.csv"], "cannot read the problem"),
        (["m.tflite", "--check", "p.csv"], "use --verify"),
        (["m.tflite", "--export-problem", "x.txt"], "ends in .csv"),
        (["m.tflite", "n.tflite", "--export-problem", "x.csv"], "is for one model"),
    ],
)
def test_a_wrong_command_gets_one_line(cli, arguments, cause):
    status, out, err = cli(*arguments)
    assert (status, out, err.count("\n")) == (2, "", 1) and cause in err


def test_what_is_valid_but_unlikely_is_pointed_out(cli, folder):
    (folder / "p.csv").write_text(f"{HEADER},aligment,note\na,0,1,1,16,x\n# b,0,1,1\nTotal,0,1,1\n")
    status, _, err = cli("p.csv")
    assert (status, err.count("\n")) == (0, 3) and "Did you mean alignment?" in err


@pytest.mark.skipif(os.name != "posix", reason="it needs a terminal and signals")
@pytest.mark.parametrize("allocator", ["HillClimb", "Exact"])
def test_on_a_terminal_it_shows_progress_and_ctrl_c_keeps_the_best(folder, allocator, ortools):
    rows = "".join(
        f"{b.name},{b.lifetime[0].start},{b.lifetime[0].stop},{b.size},{1 + n % 7}\n"
        for n, b in enumerate(cut_rectangle(200, 0).buffers)
    )
    (folder / "p.csv").write_text(f"{HEADER},alignment\n{rows}")
    flags = ["--tensor-allocator", allocator, "--time-limit", "600", "-o", "s.csv"]
    flags += ["--hillclimb-max-iterations", "0"] * (allocator == "Exact")
    screen, terminal = os.openpty()
    with subprocess.Popen(
        [sys.executable, "-m", "npu_alloc", "p.csv", *flags],
        stdout=subprocess.PIPE,
        stderr=terminal,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as run:
        os.close(terminal)
        with open(screen) as shown:
            assert any("Ctrl-C keeps it" in line for line in shown)
            run.send_signal(signal.SIGINT)
            assert b"Ctrl-C ended the search" in run.communicate(timeout=60)[0]
    assert run.returncode == 0 and allocate(read_problem("s.csv")).allocator == "given"


def test_a_models_problem_is_exported_and_replayed(cli, save):
    status, out, _ = cli(save(bottleneck()), *U55, "--export-problem", "m.csv", "--json", "-")
    assert status == 0 and read_problem("m.csv").overlaps
    planned_use = json.loads(out)["memory"]["Sram"]
    replayed = json.loads(cli("m.csv", "--json", "-")[1])["memory"]["Sram"]
    assert all(replayed[key] == planned_use[key] for key in ("used", "lower_bound"))


def test_a_models_names_are_no_formulas_in_its_problem_or_the_solution(cli, save, folder):
    model = awkward_model()
    assert cli(save(model), *U55, "--export-problem", "m.csv")[0] == 0
    assert cli("m.csv", "-o", "s.csv")[0] == cli("m.csv", "--check", "s.csv")[0] == 0
    for name in "m.csv", "s.csv":
        cells = (folder / name).read_text("utf-8").replace("\n", ",").split(",")
        assert not any(cell.startswith(tuple("=+-@")) for cell in cells)
        assert read_problem(name).buffers[0].name == model.subgraphs[0].tensors[0].name


def test_each_memory_is_exported_with_its_constraints(cli, save, folder):
    (folder / "board.toml").write_text(BOARD)
    assert (
        cli(save(detector()), *U55, "--constraints", "board.toml", "--export-problem", "m.csv")[0]
        == 0
    )
    flags = "--constraints", "board.toml", "--export-problem", "m.csv", "--json", "m.SRAM1.csv"
    assert "both write m.SRAM1.csv" in cli(save(detector()), *U55, *flags)[2]
    found = planned(detector(), constraints="board.toml").problems
    arena, other = found.values()
    for problem in arena, read_problem("m.csv"):
        assert [b.fixed_offset for b in problem.buffers if b.name == "reserved"] == [64]
    assert [b.size for b in read_problem(f"m.{[*found][1]}.csv").buffers] == [
        b.size for b in other.buffers
    ]


def test_exact_leaves_no_gap_on_the_problem_of_a_real_model(real_model, ortools):
    accelerator = None if b"ethos-u" in real_model.read_bytes() else "ethos-u55-128"
    result = plan(real_model, accelerator, Options(tensor_allocator="Exact"))
    write_problem(next(iter(result.problems.values())), "m.csv")
    solution = allocate(read_problem("m.csv"), "Exact")
    if is_long(result) and not solution.is_optimal:
        pytest.xfail(f"Exact leaves a gap on a long program: {solution}")
    assert solution.is_optimal and solution.size == result.placement.arena.size


def test_for_a_model_a_capacity_is_a_budget_for_sram(cli, save):
    model = save(bottleneck())
    for size, status in (7000, 1), (12000, 0):
        printed = cli(model, *U55, "--capacity", size, "--time-limit", "60")
        assert printed[0] == status and printed == cli(model, *U55, "--max", f"Sram={size}")


@pytest.fixture
def unlucky(monkeypatch):
    """HillClimb leaves 16 B empty under every placement."""
    real = hill_climb.allocate_hill_climb

    def raised(problem, effort, **flags):
        return tuple(offset + 16 for offset in real(problem, effort, **flags))

    monkeypatch.setitem(ALLOCATORS, "HillClimb", lambda *a: Answer(raised(*a)))
    monkeypatch.setattr(exact, "allocate_hill_climb", raised)


def test_a_model_that_a_heuristic_misses_is_fitted_by_exact(cli, save, ortools, request, verified):
    use = planned(bottleneck()).memory["Sram"]
    least = use.used
    request.getfixturevalue("unlucky")
    command = save(bottleneck()), *U55, "--max", f"Sram={use.total}"
    status, _, err = cli(*command)
    assert status == 1 and f"the lower bound is {least:,} B" in err
    assert "--tensor-allocator Exact" in err
    assert cli(*command, "--tensor-allocator", "Exact", "--verify")[0] == 0


def test_exact_proves_that_a_schedule_cannot_fit(cli, save, folder, ortools):
    """The hole below the reserved bytes is too small to use, which the bound does not know."""
    (folder / "board.toml").write_text('[memory.SRAM0]\nrole = "arena"\nreserved = [[16, 32]]')
    use = planned(bottleneck()).memory["Sram"]
    least = use.used
    command = save(bottleneck()), *U55, "--constraints", "board.toml", "--tensor-allocator", "Exact"
    command += ("--optimise=Size",)
    assert f"Exact proved that this schedule needs all {least + 32:,} B" in cli(*command)[1]
    status, _, err = cli(*command, "--max", f"Sram={use.total + 16}")
    assert status == 1 and f"cannot fit in less than {least + 32:,} B" in err
    out = cli(*command, "--time-limit", "0")[1]
    assert "The time limit cut a search short" in out and "a gap of 16 B" in out
