"""These tests cover users' own allocators and rule makers, and the optimisation levels."""

from itertools import combinations

import pytest

from npu_alloc import Constraints, InputError, Memory, Options, Rule, VerificationError, json_report
from tests.support.boards import places
from tests.support.models import detector, planned, sram
from tools.build_example import example_model


def stacked(problem):
    top = 0
    for buffer in problem.buffers:
        yield top
        top += buffer.size


def test_an_own_allocator_decides_the_offsets(verified):
    result = planned(detector(), tensor_allocator=stacked, optimisation_level=2)
    assert [at for _, at in places(result).values()] == [0, 3072, 52224, 64512, 66560]
    assert json_report(result)["options"]["tensor_allocator"] == "stacked"
    assert verified(planned(detector(), tensor_allocator=stacked)).inexact == ()


@pytest.mark.parametrize(
    ("allocate", "check"),
    [
        (lambda problem: [0] * len(problem.buffers), "overlap"),
        (lambda problem: [at + 1 for at in stacked(problem)], "alignment"),
        (lambda problem: [0], "offsets"),
        (lambda problem: None, "offsets"),
        (lambda problem: map(float, stacked(problem)), "offsets"),
    ],
)
def test_its_faults_are_caught_and_laid_at_its_door(allocate, check):
    with pytest.raises(VerificationError, match=f"^{check}: .*as <lambda> placed it"):
        planned(detector(), tensor_allocator=allocate)


@pytest.mark.parametrize(
    ("stated", "check"),
    [
        ({"rules": [Rule(name="image", offset=1024)]}, "fixed offset"),
        ({"rules": [Rule(name="image", relative_to="scores", offset=1024)]}, "tie"),
        ({"memories": [Memory("B", reserved=[(0, 16)]), Memory("arena")]}, "blocked range"),
    ],
)
def test_it_must_honour_the_constraints(stated, check):
    with pytest.raises(VerificationError, match=f"^{check}: "):
        planned(detector(), tensor_allocator=stacked, constraints=Constraints(**stated))


def test_a_function_adds_rules_that_are_checked_as_any_other():
    def large_ones_apart(tensors):
        assert [t.roles for t in tensors] == [("input",), (), (), (), ("output",)]
        assert (tensors[2].operator, tensors[2].shape) == ("DEPTHWISE_CONV_2D #1", (1, 16, 16, 48))
        return [Rule(name=t.name, memory="B") for t in tensors if t.size > 10_000]

    stated = {"memories": [Memory("arena"), Memory("B")], "functions": [large_ones_apart]}
    found = places(planned(detector(), constraints=Constraints(**stated)))
    assert {name for name, place in found.items() if place[0] == "B"} == {"expand", "filter"}
    with pytest.raises(InputError, match=r"extension.py:\d+ pins 'filter' to B, but .*py:\d+ bars"):
        planned(
            detector(), constraints=Constraints(**stated, rules=[Rule(name="filter", avoid="B")])
        )
    with pytest.raises(InputError, match="gave None"):
        planned(detector(), constraints=Constraints(functions=[lambda tensors: None]))


def features(result):
    report = json_report(result)
    buffers = [b for b in report["buffers"] if b["type"] == "Scratch"]
    for a, b in combinations(buffers, 2):
        if a["offset"] < b["offset"] + b["size"] and b["offset"] < a["offset"] + a["size"]:
            (start, stop), (other_start, other_stop) = a["lifetime"][0], b["lifetime"][0]
            yield "overlap" if start < other_stop and other_start < stop else "reuse"
    yield from ("weights" for b in buffers if b["purpose"] == "WeightBuffer")
    yield from ("bricks" for b in buffers for t in b["tensors"] if t["layout"] != "NHWC")
    yield from ["stripes"] * report["stripes"]


def test_each_level_turns_off_one_more_step_and_still_gives_the_same_outputs(verified):
    left, sizes = {"overlap", "stripes", "weights", "bricks", "reuse"}, []
    steps = [], ["overlap"], ["stripes", "weights"], ["bricks"], ["reuse"]
    for level, gone in zip(range(4, -1, -1), steps, strict=True):
        result = planned(example_model(), optimisation_level=level)
        left -= set(gone)
        assert set(features(result)) == left and verified(result).inexact == ()
        sizes.append(sram(result))
    assert sizes == sorted(sizes) and sizes[-1] == result.memory["Sram"].without_reuse
    with pytest.raises(InputError, match="Give 0 to 4"):
        Options(optimisation_level=5)
