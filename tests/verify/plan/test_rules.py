"""A sound plan that was made without a rule must fail the verifier once the rule is there."""

from dataclasses import replace

import pytest

from npu_alloc import Constraints, Memory, Options, Rule, VerificationError
from npu_alloc.constraints.resolution import resolve
from npu_alloc.constraints.selection import Catalogue
from npu_alloc.lowering.model import lower_model
from npu_alloc.verify.plan.checks import verify_placement
from tests.support.models import detector, planned
from tflite_frontend.model.builder import GraphBuilder

BANKS = Memory("arena"), Memory("B")


def held_to(result, original=None, **stated):
    options = Options(constraints=Constraints(**{"memories": BANKS, **stated}))
    constraints, placement = (
        resolve(Catalogue("model", result.model, {}), result.target, options),
        result.placement,
    )
    regions = [
        replace(region, ranges=replace(region.ranges, bank=bank))
        for region, bank in zip(placement.working, constraints.banks, strict=True)
    ]
    placement = replace(placement, regions=(*regions, *placement.regions[len(regions) :]))
    verify_placement(
        placement, original or placement.schedule.program, constraints, result.target, 16
    )


@pytest.fixture(scope="module")
def free():
    result = planned(detector(), constraints=Constraints(memories=BANKS))
    held_to(result)
    return result


@pytest.mark.parametrize(
    ("rule", "fault"),
    [
        (Rule(name="image", memory="B"), "rule: 'image' lies in arena"),
        (Rule(name="expand", avoid="arena"), "rule: 'expand' lies in arena"),
        (Rule(name="image", offset=9600), "rule: 'image' lies at"),
        (Rule(name="expand", offset=0), "rule: 'expand' is not stored whole"),
        (Rule(name="scores", relative_to="image", offset=9600), "rule: .* and its source at"),
        (Rule(name="image", external=True), "rule: 'image' has a buffer"),
        (Rule(name="image", padding=1), "size: 'image' takes 3073 B"),
        (Rule(name="image", preserve=True), "replay: the application needs 'image'"),
    ],
)
def test_a_broken_rule(free, rule, fault):
    with pytest.raises(VerificationError, match=f"^{fault}"):
        held_to(free, rules=[rule])


@pytest.mark.parametrize(
    ("keys", "check"),
    [
        ({"size": 1024}, "capacity"),
        ({"alignment": 4096}, "alignment"),
        ({"engines": "NPU"}, "engine"),
        ({"reserved": [(100, 101)]}, "reserved"),
        ({"reserved": [("1M", "2M")]}, "reserved"),
    ],
)
def test_a_memory_that_is_misused(free, keys, check):
    with pytest.raises(VerificationError, match=f"^{check}: "):
        held_to(free, memories=[Memory("arena", **keys), Memory("B")])


def test_one_tensors_memory_is_no_excuse_for_anothers():
    sent = Rule(name="image", memory="B", offset=0), Rule(name="scores", memory="B")
    result = planned(detector(), constraints=Constraints(memories=BANKS, rules=sent))
    with pytest.raises(VerificationError, match="rule: 'image' lies at 0 of B"):
        held_to(result, rules=[Rule(name="image", offset=0), sent[1]])
    sent = [Rule(name=name, memory="cache") for name in ("image", "filter")]
    result = planned(detector(), "ethos-u65-256", constraints=Constraints(rules=sent))
    with pytest.raises(VerificationError, match="memory: the CPU sees 'image'"):
        held_to(result, memories=(), rules=sent[1:])


def test_values_that_went_to_a_barred_memory_when_their_copy_was_left_out():
    g = GraphBuilder()
    x = g.input((1, 8, 8, 4))
    model = g.model(g.concatenate([g.conv(x, 16, name="part"), g.conv(x, 16)], 3, name="joined"))
    result = planned(model, constraints=Constraints(memories=BANKS))
    with pytest.raises(VerificationError, match="rule: 'joined' lies in arena"):
        held_to(result, lower_model(model).program, rules=[Rule(name="part", avoid="arena")])
