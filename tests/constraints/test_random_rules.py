"""Random rules give a plan that keeps them all, or a refusal that brute force agrees with."""

from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from npu_alloc import (
    Constraints,
    DoesNotFitError,
    InputError,
    Memory,
    Rule,
    compile_model,
    json_report,
    load_target,
    plan,
    verify_model,
)
from tests.support.boards import Puzzle, memories, places, puzzles, rules
from tests.support.models import ALLOCATORS, planned, random_networks, sram


def outcome(puzzle, constraints, **options):
    """A plan must keep every rule, by the test's own reading of them."""
    try:
        result = planned(
            puzzle.chain.model(), constraints=constraints, ignore_ops="LOGISTIC", **options
        )
    except DoesNotFitError:
        return "no room"
    except InputError as error:
        assert "cannot all hold" in str(error) or "cycle" in str(error)
        return "contradiction"
    found = places(result)
    assert puzzle.is_solved_by([found.get(f"t{n}") for n in range(puzzle.count)])
    return "solved"


def test_a_small_case_is_refused_only_if_no_placement_at_all_keeps_the_rules(no_runtime_share):
    seen = Counter()

    @settings(max_examples=6 * settings().max_examples)
    @given(puzzles(), st.sampled_from([None, "Size"]))
    def check(case, optimise):
        puzzle = Puzzle(*case)
        found = outcome(puzzle, case[1], optimise=optimise)
        assert (found == "solved") == (puzzle.solution() is not None)
        seen[found] += 1

    check()
    assert min(seen[kind] for kind in ("solved", "no room", "contradiction")) > 20, seen


@given(puzzles(), st.sampled_from(ALLOCATORS), st.integers(0, 4))
def test_every_allocator_and_level_keeps_the_rules_or_refuses(case, allocator, level):
    puzzle = Puzzle(*case)
    found = outcome(puzzle, case[1], tensor_allocator=allocator, optimisation_level=level)
    assert found != "contradiction" or level < 4 or puzzle.solution() is None


@st.composite
def networks_with_rules(draw, banks):
    model = draw(random_networks())
    graph = model.subgraphs[0]
    names = [tensor.name for tensor in graph.tensors if not tensor.is_constant]
    ends = [graph.tensors[index].name for index in graph.inputs + graph.outputs]
    found = draw(banks)
    stated = draw(rules(names, ends, [memory.name for memory in found], unit=2048))
    classes = {"pattern": "*"}, {"role": "input"}, {"operator": graph.operators[0].kind}
    for selector in draw(st.lists(st.sampled_from(classes), max_size=1)):
        stated.append(Rule(**selector, padding=draw(st.sampled_from([16, 40]))))
    return model, found, stated


def test_real_networks_keep_the_rules_in_any_banks():
    seen = Counter()

    @given(
        networks_with_rules(memories(unit=2048, most=12)),
        st.sampled_from(ALLOCATORS),
        st.sampled_from([16, 64]),
    )
    def check(case, allocator, alignment):
        model, banks, stated = case
        try:
            constraints = Constraints(memories=banks, rules=stated)
            result = planned(
                model,
                constraints=constraints,
                tensor_allocator=allocator,
                cpu_tensor_alignment=alignment,
            )
        except (InputError, DoesNotFitError):
            return
        used = {memory["name"]: memory["used"] for memory in json_report(result)["memories"]}
        assert all(used[memory.name] <= memory.size for memory in banks)
        found = places(result)
        for rule in (rule for rule in stated if rule.name):
            memory, offset = found.get(rule.name[0], (None, None))
            assert memory not in (rule.avoid or ()) and rule.pin in (None, offset)
            assert memory is None or rule.memory in (None, memory)
        seen[sum(map(bool, used.values())) > 1] += 1

    check()
    assert min(seen[True], seen[False]) > 5, seen


@pytest.mark.usefixtures("verified")
def test_whatever_is_written_runs_and_keeps_its_preserved_tensors():
    seen = Counter()
    arena = st.sampled_from([(), [(40, 100)], [(4000, 4100), (30000, 30016)]])
    banks = arena.map(lambda spans: [Memory("arena", reserved=spans)])

    @given(
        networks_with_rules(banks),
        st.sampled_from(["Shared_Sram", "Dedicated_Sram"]),
        st.sets(st.sampled_from(["ADD", "CONV_2D", "MEAN", "RESHAPE", "PAD"])),
        st.booleans(),
        st.integers(0, 7).map(lambda n: min(n, 4)),
    )
    def check(case, mode, ignored, preserves, level):
        model, found, stated = case
        target = load_target("ethos-u65-256", memory_mode=mode)
        stated = [rule for rule in stated if not (rule.external or rule.avoid)]
        options = {"preserve_inputs": preserves, "optimisation_level": level, "ignore_ops": ignored}
        try:
            result = planned(
                model, target, constraints=Constraints(memories=found, rules=stated), **options
            )
        except InputError:
            return
        compiled = compile_model(result)
        assert verify_model(compiled, runs=1).preserved >= preserves
        if result.operators["npu"]:
            assert sram(plan(compiled.data, target)) == sram(result)
        seen["RESHAPE" in compiled.kernels] += 1

    check()
    assert min(seen[True], seen[False]) > 5, seen
