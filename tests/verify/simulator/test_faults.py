"""Each of the simulator's checks fires on a stream that is damaged in that way."""

from dataclasses import replace

import numpy as np
import pytest

from npu_alloc import VerificationError, compile_model, verify_model
from npu_alloc.backends.ethos_u.encoder import Encoder
from npu_alloc.target.cost.passes import PassPrices
from npu_alloc.verify.simulator.arithmetic import Round, rescale
from npu_alloc.verify.simulator.hazards import Pipeline
from tests.support import streams
from tests.support.models import SRAM_ONLY, bottleneck, buffer_of, planned, sliced_weights
from tests.support.streams import edited, listing, with_tensor
from tests.support.velas_encoder import velas_payload
from tflite_frontend import read_model, write_model
from tflite_frontend.model.builder import GraphBuilder
from tflite_frontend.model.graph import DataType

pytestmark = pytest.mark.usefixtures("verified")


WHOLE = {"optimise": "Performance"}


def compiled(model, accelerator="ethos-u55-128", **options):
    result = compile_model(planned(model, accelerator, **options))
    verify_model(result, runs=1)
    return result


def two_layers():
    g = GraphBuilder()
    x = g.conv(g.input((1, 4, 4, 16), name="in"), 16, name="middle")
    return g.model(g.conv(x, 16, name="out"))


def residual():
    g = GraphBuilder()
    x = g.input((1, 4, 4, 16))
    return g.model(g.binary("ADD", x, g.conv(x, 16), fused_activation_function="NONE"))


def tables():
    g = GraphBuilder()
    first, second = g.input((1, 8, 8, 4)), g.input((1, 8, 8, 4))
    return g.model(g.apply("HARD_SWISH", first), g.apply("ABS", second))


def fault(damaged):
    with pytest.raises(VerificationError) as caught:
        verify_model(damaged, runs=1)
    return caught.value.check, caught.value.evidence


def test_a_write_beyond_the_arena():
    check, evidence = fault(
        edited(compiled(two_layers(), **WHOLE), streams.OFM_BASE, lambda a: a + 512)
    )
    assert check == "bounds" and evidence.startswith("CONV_2D #0, kernel 0: bytes")


def test_a_scratch_tensor_that_is_one_byte_short():
    good = compiled(two_layers(), **WHOLE)
    model = read_model(good.data)
    scratch = model.subgraphs[0].operators[0].inputs[2]
    model = with_tensor(model, scratch, shape=(good.plan.memory["Sram"].used - 1,))
    assert fault(replace(good, data=write_model(model)))[0] == "bounds"


@pytest.mark.parametrize("region", [0, 7])
def test_a_write_to_constants_or_to_no_region(region):
    assert (
        fault(edited(compiled(two_layers(), **WHOLE), streams.OFM_REGION, lambda _: region))[0]
        == "bounds"
    )


def test_a_read_of_bytes_that_were_never_written():
    good = compiled(two_layers(), tensor_allocator="LinearAlloc")
    unwritten = buffer_of(good.plan, "out")["offset"]
    check, evidence = fault(edited(good, streams.IFM_BASE, lambda _: unwritten, 0))
    assert check == "unwritten" and f"byte {unwritten} " in evidence


def test_a_table_that_is_loaded_to_the_wrong_slot():
    damaged = edited(compiled(tables()), streams.DMA_DESTINATION, lambda a: a + 256)
    assert fault(damaged)[0] == "unwritten"


def test_a_convolution_that_writes_over_its_input():
    good = compiled(two_layers(), **WHOLE)
    source = buffer_of(good.plan, "in")["offset"]
    assert fault(edited(good, streams.OFM_BASE, lambda _: source, 0))[0] == "write order"


def test_an_elementwise_kernel_that_is_nearly_in_place():
    good = compiled(tables())
    registers = next(r for action, r in listing(good.data) if action == "ELEMENTWISE")
    assert registers["IFM_BASE0"] == registers["OFM_BASE0"]
    damaged = edited(good, streams.OFM_BASE, lambda a: a + (1 if a == 0 else -1), 1)
    assert fault(damaged)[0] == "write order"


def test_an_output_whose_rows_overlap():
    damaged = edited(
        compiled(two_layers(), **WHOLE), streams.OFM_STRIDE_Y, lambda stride: stride - 16
    )
    assert fault(damaged)[0] == "write order"


@pytest.mark.parametrize("accelerator", ["ethos-u55-128", "ethos-u65-256"])
@pytest.mark.parametrize("wait", ["DMA_WAIT", "KERNEL_WAIT"])
def test_a_missing_wait(accelerator, wait):
    fastest = planned(sliced_weights(), accelerator, lanes=False).ends[1]
    good = compiled(sliced_weights(), accelerator, max_cycles=fastest.cycles, lanes=False)
    check, evidence = fault(edited(good, getattr(streams, wait), lambda _: None))
    assert check == "missing wait" and wait in evidence


def test_a_table_with_an_index_of_32_bits():
    g = GraphBuilder()
    good = compiled(g.model(g.softmax(g.input((1, 8)))))
    damaged = edited(good, streams.ACTIVATION, lambda value: value & 0xFFF)
    check, evidence = fault(damaged)
    assert check == "command stream" and evidence.endswith("table takes no index of 32 bits")


def test_a_wait_that_leaves_too_much_in_flight():
    assert fault(edited(compiled(tables()), streams.DMA_WAIT, lambda _: 1))[0] == "missing wait"


def test_too_large_a_block_dependency():
    check, evidence = fault(edited(compiled(two_layers(), **WHOLE), streams.BLOCKDEP, lambda _: 1))
    assert check == "block dependency" and evidence.startswith("CONV_2D #1")


def test_a_block_dependency_is_judged_by_the_blocks_that_are_read():
    """The first blocks of a large layer need none of the last ones of the layer before."""
    good = compiled(bottleneck(64), optimise="Performance")
    assert verify_model(edited(good, streams.BLOCKDEP, lambda _: 3), runs=1).tensors == 3


def test_the_block_dependency_of_velas_api_is_caught_for_inner_stripes(monkeypatch):
    monkeypatch.setattr(PassPrices, "block", lambda *_: (1, 6, 16))
    g = GraphBuilder()
    x = g.conv(g.input((1, 64, 6, 1)), 16, kernel=1)
    good = compiled(
        g.model(g.conv(x, 1, (3, 5), (2, 1))), replace(SRAM_ONLY, arena_cache_size=1200)
    )
    npu = SRAM_ONLY.accelerator
    monkeypatch.setattr(Encoder, "payload", lambda _, commands: velas_payload(npu, commands))
    assert fault(compile_model(good.plan))[0] == "block dependency"


def test_a_kernel_that_takes_the_banks_of_a_table_in_use():
    overlapping = [
        r["BLOCKDEP"] for a, r in listing(compiled(tables()).data) if a in streams.KERNELS
    ]
    assert overlapping == [0, 3]
    damaged = edited(compiled(tables(), "ethos-u55-64"), streams.BLOCKDEP, lambda _: 3)
    check, evidence = fault(damaged)
    assert check == "block dependency" and "table" in evidence


@pytest.mark.parametrize("shift", [-16, 16])
def test_weights_at_a_wrong_address(shift):
    damaged = edited(compiled(two_layers(), **WHOLE), streams.WEIGHT_BASE, lambda a: a + shift, 0)
    assert fault(damaged)[0] == "weights"


def test_a_block_that_the_hardware_lacks():
    assert (
        fault(edited(compiled(two_layers(), **WHOLE), streams.BLOCK_DEPTH, lambda _: 7))[0]
        == "block"
    )


@pytest.mark.parametrize(
    ("register", "bank"),
    [
        ("INPUT_END", 2),
        ("INPUT_END", 22),
        ("ACCUMULATORS", 0),
        ("ACCUMULATORS", 22),
        ("SECOND_INPUT", 2),
    ],
)
def test_buffers_that_do_not_fit_their_banks(register, bank):
    damaged = edited(compiled(residual()), getattr(streams, register), lambda _: bank)
    assert fault(damaged)[0] == "banks"


def test_a_register_that_was_never_set():
    check, evidence = fault(
        edited(compiled(two_layers(), **WHOLE), streams.OFM_REGION, lambda _: None)
    )
    assert check == "command stream" and "OFM_REGION" in evidence


def test_a_stream_that_does_not_stop():
    assert "without STOP" in fault(edited(compiled(two_layers(), **WHOLE), 0, lambda _: None))[1]


@pytest.mark.parametrize(
    ("value", "multiplier", "shift", "results"),
    [
        (-3, 1, 1, [-1, -1, -1]),
        (3, 1, 1, [2, 1, 2]),
        (-3, 1 << 31, 32, [-2, -1, -1]),
        (-(1 << 39) - 256, 1 << 31, 40, [-(1 << 30) - 1, -(1 << 30), -(1 << 30)]),
    ],
)
def test_rounding_is_double_truncating_or_natural(value, multiplier, shift, results):
    modes = Round.DOUBLE, Round.TO_ZERO, Round.NATURAL
    assert [rescale(np.array([value]), multiplier, shift, mode)[0] for mode in modes] == results


@pytest.mark.parametrize(
    ("changes", "evidence"),
    [
        ({streams.UPSCALE: 1}, "cannot upscale"),
        ({streams.PAD_TOP: 60_000}, "padded by over 128"),
        ({streams.OFM_WIDTH: 0xFFFF, streams.OFM_HEIGHT: 0xFFFF}, "no region holds"),
    ],
)
def test_a_kernel_that_no_hardware_could_run(changes, evidence):
    g = GraphBuilder()
    x = g.input((1, 4, 4, 16))
    damaged = compiled(g.model(g.conv(g.binary("ADD", x, x), 16)), **WHOLE)
    for code, value in changes.items():
        damaged = edited(damaged, code, lambda _, value=value: value)
    assert evidence in fault(damaged)[1]


def test_hazards_are_checked_in_every_run_if_they_can_depend_on_indices(monkeypatch):
    g = GraphBuilder()
    values, indices = g.input((4, 16)), g.input((3,), DataType.INT32)
    model = g.model(g.apply("GATHER", values, indices, shape=(3, 16), axis=0))
    good, started = compile_model(planned(model, "ethos-u85-256")), []
    monkeypatch.setattr(Pipeline, "start_transfer", lambda _, command: started.append(command.name))
    verify_model(good, runs=3)
    assert started == ["transfer 0"] * 3
