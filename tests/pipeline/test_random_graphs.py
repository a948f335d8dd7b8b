"""These tests take generated networks to a file that the simulator runs."""

from collections import Counter
from operator import add

from hypothesis import given, settings
from hypothesis import strategies as st

from npu_alloc import InputError, compile_model, load_target, plan
from npu_alloc.lowering.model import lower_model
from npu_alloc.target.accelerators import ACCELERATORS
from tests.support.models import ALLOCATORS, planned, random_backbones, random_networks, sram
from tflite_frontend.model.builder import GraphBuilder

SMALL_PARTS = "ethos-u55-64", "ethos-u55-256", load_target("ethos-u65-512", memory_mode="Sram_Only")


def ways_of_sharing(result):
    """Return what a plan really does, judged by its offsets."""
    schedule, arena = result.placement.schedule, result.placement.arena
    slots, buffers = arena.ranges.slots, arena.ranges.problem.buffers

    def meet(*tensors):
        indices = [slots[tensor].buffer for tensor in tensors]
        starts, sizes = [arena.offsets[n] for n in indices], [buffers[n].size for n in indices]
        return max(starts) < min(map(add, starts, sizes))

    for step in schedule.steps:
        operations = [item.operation for item in step.passes]
        readers = Counter(t for op in operations for t in {view.tensor for view in op.reads})
        writers = Counter(view.tensor for op in operations for view in op.writes)
        if step.growth and meet(step.growth.output, step.growth.source):
            way = "upwards" if step.is_upward else "downwards"
            yield "in place in a cascade" if step.growth.is_in_place else f"growing {way}"
        yield from ("several readers" for tensor in step.parts if readers[tensor] > 1)
        yield from ("several writers" for tensor in step.parts if writers[tensor] > 1)
        yield from ("taking turns" for group in step.sharing if len(group) > 1)
        for op in operations:
            if op.accumulates:
                yield "running sum"
            if step.stripes and op.window and op.window.upscale:
                yield "upscaling in stripes"
            if op.kind == "QUANTIZE" and meet(op.reads[0].tensor, op.writes[0].tensor):
                yield "quantising in place"
    original = lower_model(result.model).program.bodies[0]
    body = schedule.program.bodies[0]
    if sum(i.operation.kind == "COPY" for i in body) < sum(
        i.operation.kind == "COPY" for i in original
    ):
        yield "without copies"
    if (order := [item.operators[0] for item in body]) != sorted(order):
        yield "reordered"


def test_smallest_plans_share_bytes_in_every_way_and_give_the_reference_outputs(verified):
    seen = Counter()

    @settings(max_examples=max(settings().max_examples, 150))
    @given(
        random_networks(), st.sampled_from([*ALLOCATORS, "HillClimb"]), st.sampled_from([16, 64])
    )
    def check(model, allocator, alignment):
        result = planned(model, tensor_allocator=allocator, cpu_tensor_alignment=alignment)
        assert result.memory["Sram"].lower_bound <= sram(result)
        assert verified(result).inexact == ()
        seen.update(set(ways_of_sharing(result)))

    check()
    assert len(seen) == 11, seen


def ways_of_holding_less(result):
    schedule = result.placement.schedule
    yield from ["turned maps"] * bool(schedule.program.turned)
    for step in schedule.steps:
        direction = "upwards" if step.is_upward else "downwards"
        yield from [f"channel slices {direction}"] * bool(step.slices)
        yield from [f"halo stores {direction}"] * bool(step.turns)
        if step.parts and any(item.operation.table is not None for item in step.passes):
            yield "islands"


def test_slices_halos_islands_and_turned_maps_give_the_reference_outputs(verified):
    seen = Counter()

    @given(random_backbones(), st.sampled_from(SMALL_PARTS), st.sampled_from(["Size", "Balanced"]))
    def check(model, target, optimise):
        result = planned(model, target, optimise=optimise)
        assert verified(result).inexact == ()
        seen.update(set(ways_of_holding_less(result)))

    check()
    assert len(seen) == 6, seen


def test_an_input_is_streamed_or_refused_with_a_reason(verified):
    seen = Counter()

    @given(
        random_networks() | random_backbones(),
        st.sampled_from([*SMALL_PARTS, "ethos-u65-256"]),
        st.sampled_from(["Size", "Size", "Balanced", "Performance"]),
    )
    def check(model, target, optimise):
        try:
            result = planned(model, target, optimise=optimise, integer_io=True, stream_input=True)
        except InputError as error:
            assert "cannot be streamed, as " in str(error)
            seen["refused"] += 1
        else:
            assert verified(result, runs=2).inexact == ()
            seen.update({"streamed", *ways_of_holding_less(result)})

    check()
    assert seen["streamed"] > 2 * seen["refused"] > 0, seen
    assert seen["channel slices downwards"] and seen["halo stores downwards"], seen


@settings(max_examples=settings().max_examples // 2)
@given(random_networks(), st.sampled_from(ALLOCATORS), st.integers(0, 6000))
def test_a_dedicated_cache_is_never_exceeded(verified, model, allocator, size):
    target = load_target("ethos-u65-256", arena_cache_size=size)
    result = planned(model, target, tensor_allocator=allocator)
    assert max(sram(result), result.alternative.used["Sram"]) <= size
    assert verified(result).inexact == ()


@given(
    random_networks(),
    st.sampled_from(list(ACCELERATORS)),
    st.sampled_from(["Shared_Sram", "Sram_Only", "Dedicated_Sram"]),
    st.sampled_from(["Size", "Performance"]),
    st.sets(
        st.sampled_from(["ADD", "MUL", "CONCATENATION", "RESHAPE", "PAD", "DEPTHWISE_CONV_2D"])
    ),
)
def test_every_target_gives_them_with_any_operators_on_the_cpu(
    verified, model, accelerator, mode, optimise, ignored
):
    target = load_target(accelerator, system_config="Ethos_U65_High_End", memory_mode=mode)
    result = planned(model, target, optimise=optimise, ignore_ops=ignored)
    assert verified(result).inexact == ()
    if result.operators["npu"]:
        assert sram(plan(compile_model(result).data, target)) == sram(result)


@settings(max_examples=settings().max_examples // 2)
@given(st.data())
def test_strides_and_dilations_beyond_the_hardwares(verified, data):
    def pair(values):
        return data.draw(st.tuples(values, values))

    g = GraphBuilder()
    if data.draw(st.booleans()):
        sizes, kernel = pair(st.integers(9, 40)), pair(st.integers(1, 9))
        options = {"stride": pair(st.integers(1, 12))}
    else:
        order = data.draw(st.sampled_from([1, -1]))
        sizes, kernel = (data.draw(st.integers(150, 170)), 4)[::order], pair(st.integers(2, 4))
        options = {"dilation": (data.draw(st.integers(15, 49)), 1)[::order]}
    x = g.conv(g.input((1, *sizes, 2)), data.draw(st.sampled_from([1, 3, 16])))
    padding = data.draw(st.sampled_from(["SAME", "VALID"]))
    x = g.conv(
        x, g.shape(x)[3], kernel, padding=padding, depthwise=data.draw(st.booleans()), **options
    )
    result = planned(g.model(g.conv(x, 2)))
    assert result.cpu_operators == () and verified(result).inexact == ()


@settings(max_examples=settings().max_examples // 2)
@given(st.sampled_from(ALLOCATORS), random_networks(), st.floats(0, 1))
def test_any_budget_that_size_meets_is_met_by_performance(allocator, model, share):
    smallest = planned(model, tensor_allocator=allocator)
    assert sram(smallest) <= smallest.alternative.used["Sram"]
    least = smallest.memory["Sram"].total
    budget = least + int(share * (smallest.alternative.used["Sram"] - sram(smallest)))
    result = planned(model, tensor_allocator=allocator, budgets={"Sram": budget})
    assert result.memory["Sram"].total <= budget
