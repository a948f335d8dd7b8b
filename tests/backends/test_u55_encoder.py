"""Our encoder for the U55 and U65 sets the registers that Vela's Python API does, given the same
commands."""

import numpy as np
import pytest

from npu_alloc import compile_model, load_target
from npu_alloc.backends.ethos_u.commands import Kernel
from npu_alloc.backends.ethos_u.encoder import Encoder
from npu_alloc.backends.ethos_u.encoding import encoder_for
from npu_alloc.target.accelerators import ACCELERATORS
from npu_alloc.target.work import Work
from npu_alloc.verify.simulator.commands import actions, read_payload
from tests.support.models import layers, planned
from tests.support.operators import CASES
from tests.support.velas_encoder import velas_payload, velas_weights
from tflite_frontend import read_model
from tflite_frontend.ir.operations import KernelWindow, Slide
from tools.build_example import example_model

pytest.importorskip("ethosu.vela.api", reason="Vela is not installed")
NPUS = [name for name in ACCELERATORS if "u85" not in name]
HEADER_BYTES = 28


@pytest.fixture
def compare(monkeypatch):
    streams, encode = [], Encoder.payload

    def record(encoder, commands):
        streams.append((commands, encode(encoder, commands)))
        return streams[-1][1]

    def compare(plan):
        streams.clear()
        compile_model(plan)
        assert streams or not plan.operators["npu"]
        for commands, ours in streams:
            theirs = velas_payload(plan.target.accelerator, commands)
            assert ours[:HEADER_BYTES] == theirs[:HEADER_BYTES]
            for command, our, their in zip(commands, starts(ours), starts(theirs), strict=True):
                assert_alike(command, our, their)

    monkeypatch.setattr(Encoder, "payload", record)
    return compare


def starts(payload):
    """Yield each command that starts work, with its registers and the waits just before it."""
    waits = {}
    for action, parameter, registers in actions(*read_payload(payload)):
        if action.endswith("_WAIT"):
            waits[action] = parameter
        else:
            yield (action, parameter), dict(registers), waits
            waits = {}


def assert_alike(command, ours, theirs):
    """A register that a command does not read may keep any value."""
    (start, registers, waits), (their_start, their_registers, their_waits) = ours, theirs
    assert start == their_start
    if isinstance(command, Kernel):
        assert waits == their_waits
    else:  # Ours also wait for other transfers.
        assert waits.get("KERNEL_WAIT") == their_waits.get("KERNEL_WAIT")
    unlike = {n for n, value in their_registers.items() if registers.get(n) != value}
    assert unlike <= excused(command, unlike)
    assert registers.keys() <= their_registers.keys() | excused(command, set(registers))


def excused(command, names):
    """The API makes its own guess at BLOCKDEP, which is too large for inner stripes, and cannot be
    given the scale of a pool or of a function of one input."""
    if not isinstance(command, Kernel):
        return {name for name in names if not name.startswith("DMA")}
    work = command.work
    free = {"BLOCKDEP"}
    if not work.is_elementwise or work.kind in ("ABS", "LEAKY_RELU"):
        free.add("OFM_SCALE")
    if work.kind not in ("ADD", "SUB"):
        free |= {"OPA_SCALE", "OPB_SCALE"}
    elif command.arithmetic.operand_scaling:
        free |= {"OPA_SCALE", "OPB_SCALE", "IFM_PRECISION"}
    return free


@pytest.mark.sampled(len(NPUS))
@pytest.mark.parametrize("accelerator", NPUS)
@pytest.mark.parametrize("model", CASES)
def test_each_operator(compare, model, accelerator):
    compare(planned(model(), accelerator))


@pytest.mark.parametrize("optimise", ["Size", "Performance"])
@pytest.mark.parametrize("accelerator", NPUS)
def test_stripes_halos_and_staged_weights(compare, accelerator, optimise):
    target = load_target(accelerator, memory_mode="Shared_Sram")
    for model in (example_model(), layers()):
        compare(planned(model, target, optimise=optimise))


@pytest.mark.sampled(2)
@pytest.mark.parametrize("accelerator", ["ethos-u55-128", "ethos-u65-512"])
def test_real_models(compare, real_model, accelerator):
    model = read_model(real_model.read_bytes())
    if any(op.runs_streams for op in model.subgraphs[0].operators):
        pytest.skip("it is compiled already")
    compare(planned(model, accelerator, optimise="Balanced"))


@pytest.mark.parametrize("accelerator", NPUS[:-1])
@pytest.mark.parametrize(
    ("kind", "depth", "bits", "by_taps"),
    [("CONV_2D", 37, 8, False), ("CONV_2D", 5, 16, True), ("DEPTHWISE_CONV_2D", 1, 8, False)],
)
def test_weights(accelerator, kind, depth, bits, by_taps):
    npu = ACCELERATORS[accelerator]
    weights = np.random.RandomState(0).randint(-255, 256, (21, 9, 5, depth)).astype(np.int16)
    window = KernelWindow(Slide(9), Slide(5, dilation=2))
    work = Work(kind, (4, 4, 21), depth, bits, window, False, by_taps)
    ours = encoder_for(npu.family).weight_streams(weights, work, (2, 2, 16))
    assert ours == [velas_weights(npu, weights, work, 16)]
