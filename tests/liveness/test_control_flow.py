import pytest

from npu_alloc import InputError, json_report
from tests.support.models import ALLOCATORS, bottleneck, buffer_of, planned, sram
from tflite_frontend.model.builder import GraphBuilder
from tflite_frontend.model.graph import DataType

SHAPE = (1, 16)  # 64 bytes of float32.
FLOAT, BOOL = DataType.FLOAT32, DataType.BOOL


def branch(name, scratch_bytes):
    """The model has one tensor of that size between its ends, so its peak is the size plus 64."""
    g = GraphBuilder(name)
    wide = g.apply("Widen", g.input(SHAPE, FLOAT), shape=(scratch_bytes // 4,), name=name)
    return g.subgraph(g.apply("Narrow", wide, shape=SHAPE))


def add_if(g, condition, x, then, otherwise, name=None):
    result = g.tensor(g.shape(x), g.tensors[x].dtype, name=name)
    g.operator(
        "IF", [condition, x], [result], then_subgraph_index=then, else_subgraph_index=otherwise
    )
    return result


def test_branches_share_memory_and_the_caller_holds_its_tensors():
    g = GraphBuilder()
    y = add_if(g, g.input((), BOOL), g.input(SHAPE, FLOAT), 1, 2)
    result = planned(g.model(y, callees=[branch("then", 4096), branch("else", 2048)]))
    assert sram(result) == 16 + 64 + 64 + (4096 + 64)
    assert result.operators == {"npu": 0, "cpu": 5}


@pytest.mark.parametrize("allocator", ["HillClimb", "Greedy"])
@pytest.mark.parametrize("second", [(3, 4), (1, 2), (2, 1)])
def test_two_ifs_in_a_row_share_memory_and_keep_what_lies_between(allocator, second):
    g = GraphBuilder()
    condition = g.input((), BOOL)
    between = add_if(g, condition, g.input(SHAPE, FLOAT), 1, 2, name="between")
    y = add_if(g, condition, between, *second)
    callees = [branch(f"wide_{n}", 4096) for n in range(1, max(second) + 1)]
    result = planned(g.model(y, callees=callees), tensor_allocator=allocator)
    assert result.memory["Sram"].lower_bound == 16 + 64 + 64 + (4096 + 64)
    assert sram(result) <= result.memory["Sram"].lower_bound + 128
    assert buffer_of(result, "between")["lifetime"] == [[1, 17]]
    assert len(buffer_of(result, "wide_1")["lifetime"]) == (2 if 1 in second else 1)


@pytest.mark.parametrize("allocator", ALLOCATORS)
def test_while_and_call_once_nest_on_one_timeline(allocator):
    condition = GraphBuilder("condition")
    flag = condition.apply("Test", condition.input(SHAPE, FLOAT), shape=(), dtype=BOOL)
    body = GraphBuilder("body")
    stepped = add_if(body, body.constant(True, BOOL), body.input(SHAPE, FLOAT), 4, 4)
    setup = GraphBuilder("setup")
    handle = setup.tensor((), DataType.RESOURCE)
    setup.operator("VAR_HANDLE", [], [handle])
    setup.operator("ASSIGN_VARIABLE", [handle, setup.constant([1.0], FLOAT)], [])

    g = GraphBuilder()
    x, y = g.input(SHAPE, FLOAT), g.tensor(SHAPE, FLOAT)
    g.operator("CALL_ONCE", [], [], init_subgraph_index=3)
    g.operator("WHILE", [x], [y], cond_subgraph_index=1, body_subgraph_index=2)
    callees = [
        condition.subgraph(flag),
        body.subgraph(stepped),
        setup.subgraph(),
        branch("b", 1024),
    ]
    result = planned(g.model(y, callees=callees), tensor_allocator=allocator)
    assert result.memory["Sram"].lower_bound == 2 * 64 + 2 * 64 + (1024 + 64)
    assert any("resource variables" in note for note in result.notes)


def test_a_subgraph_called_twice_is_cascaded_alike_and_for_its_tighter_call():
    g = GraphBuilder()
    condition, x = g.input((), BOOL), g.input((1, 32, 32, 4))
    y = add_if(g, condition, add_if(g, condition, x, 1, 1), 1, 1)
    model = g.model(y, x, callees=bottleneck().subgraphs)
    steps = json_report(planned(model, budgets={"Sram": 32768}))["schedule"]
    cascades = [step for step in steps if step["stripe_height"]]
    assert len(cascades) == 4 and len({step["stripe_height"] for step in cascades}) == 1
    assert max(step["sram_bytes"] for step in steps) <= 32768


def test_a_subgraph_that_nothing_calls_is_a_run_of_its_own():
    g = GraphBuilder()
    assert sram(planned(g.model(g.input(SHAPE, FLOAT), callees=[branch("other", 512)]))) == 576


@pytest.mark.parametrize("called_from_main", [True, False])
def test_recursion_is_refused(called_from_main):
    def caller(callee):
        g = GraphBuilder()
        g.operator("CALL_ONCE", [], [], init_subgraph_index=callee)
        return g

    main = caller(1) if called_from_main else GraphBuilder()
    with pytest.raises(InputError, match="calls itself"):
        planned(main.model(callees=[caller(1).subgraph()]))
