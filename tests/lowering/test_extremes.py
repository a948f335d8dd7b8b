"""At the limits of its parameters, an operator is exact, stays on the CPU, or has a note."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from npu_alloc import InputError, VerificationError, compile_model
from npu_alloc.lowering import activations
from npu_alloc.lowering.rules import RULES
from npu_alloc.verify.reference.interpreters import LITERT
from npu_alloc.verify.simulator import Simulator
from tests.support.extremes import BUILDERS, U85_BUILDERS, extreme
from tests.support.models import planned
from tests.support.operators import INT8, INT16, prelu, resize, transposed_conv
from tests.support.streams import with_tensor
from tests.support.u85_operators import U85_SIZES
from tflite_frontend import read_model
from tflite_frontend.model.builder import GraphBuilder, quantized
from tflite_frontend.model.graph import DataType

SEEDS = 12
ONLY_MOVE = {"PACK", "PADV2", "SLICE", "SPLIT", "SPLIT_V", "STRIDED_SLICE", "TRANSPOSE", "UNPACK"}
ONLY_MOVE |= {"DEPTH_TO_SPACE", "GATHER", "MIRROR_PAD", "REVERSE_V2", "SPACE_TO_DEPTH", "TILE"}
UNSCALED = {"CAST", "DIV", "LOGICAL_AND", "LOGICAL_NOT", "LOGICAL_OR", "REDUCE_ALL", "REDUCE_ANY"}
UNSCALED |= {"SCATTER_ND", "SELECT", "SELECT_V2"}


def errata(result):
    return [note for note in result.notes if "TFLite Micro's own kernel" in note]


def test_every_rule_that_computes_has_a_generator():
    assert RULES.keys() - U85_BUILDERS.keys() == ONLY_MOVE | UNSCALED


@pytest.mark.sampled(10)
@pytest.mark.parametrize("batch", range(10))
@pytest.mark.parametrize("kind", BUILDERS)
def test_what_the_npu_takes_it_computes_rightly(verified, tflite_micro, kind, batch):
    seeds = range(batch * SEEDS, (batch + 1) * SEEDS)
    assert outcomes_of(verified, {seed: planned(extreme(kind, seed)) for seed in seeds})


@pytest.mark.sampled(5)
@pytest.mark.parametrize("accelerator", U85_SIZES)
@pytest.mark.parametrize("kind", U85_BUILDERS)
def test_what_a_u85_takes_it_computes_rightly(verified, tflite_micro, kind, accelerator):
    first = U85_SIZES.index(accelerator) * SEEDS
    models = {seed: extreme(kind, seed, U85_BUILDERS) for seed in range(first, first + SEEDS)}
    assert outcomes_of(verified, {seed: planned(m, accelerator) for seed, m in models.items()})


def outcomes_of(verified, plans):
    outcomes = Counter()
    for seed, result in plans.items():
        if result.cpu_operators:
            continue
        try:
            found = verified(result, runs=3)
        except InputError as error:
            assert "no reference runs the original" in str(error), seed
            continue
        assert not found.inexact or found.reference == LITERT.name or errata(result), seed
        outcomes[found.reference] += 1
    return outcomes


def unary(kind, source, result, dtype=INT8, **options):
    g = GraphBuilder()
    x = g.input((1, 4096), dtype, quantization=quantized(*source))
    return g.model(g.apply(kind, x, quantization=quantized(*result), **options))


def built(build, shape=(1, 8, 8, 4), dtype=INT8):
    g = GraphBuilder()
    return g.model(build(g, g.input(shape, dtype)))


def requantised(model, index, **changes):
    old = model.subgraphs[0].tensors[index].quantization
    return with_tensor(model, index, quantization=replace(old, **changes))


def dead_channel():
    """Its bias lies at the limit, as some converters write it for a channel with tiny weights."""
    model = built(lambda g, x: g.apply("TANH", g.conv(x, 2), quantization=quantized(1 / 128)))
    model = with_tensor(model, 2, data=np.array([2**31 - 1, 7], "<i4").tobytes())
    return requantised(model, 1, scales=(1e-8, 0.005))


def narrow_bias():
    model = built(transposed_conv((3, 3), (2, 2), "SAME"), dtype=INT16)
    return with_tensor(model, 2, dtype=DataType.INT32, data=bytes(range(24)))


ERRATA = {
    "logistic": (unary("LOGISTIC", (8, 5), (1 / 256, -128)), "LOGISTIC #0", "input scale"),
    "logistic-4": (unary("LOGISTIC", (4, 0), (1 / 256, -128)), "LOGISTIC #0", "input scale"),
    "tanh-tiny": (unary("TANH", (1e-9, 0), (1 / 128, 0)), "TANH #0", "input scale"),
    "tanh-output": (unary("TANH", (0.1, 0), (1 / 100, 9)), "TANH #0", "standard quantisation"),
    "relu6": (unary("RELU6", (0.1, 0), (6 / 255, -128)), "RELU6 #0", "input's quantisation"),
    "dead-channel": (dead_channel(), "CONV_2D #0", "overflow"),
    "one-pixel": (
        built(resize("BILINEAR", (55, 2)), (1, 1, 2, 3)),
        "RESIZE_BILINEAR #0",
        "reads past",
    ),
    "slopes": (built(prelu, (1, 9, 7, 5), INT16), "PRELU #0", "slopes"),
    "bias": (narrow_bias(), "TRANSPOSE_CONV #0", "int32 bias"),
}


@pytest.mark.parametrize(("model", "name", "fault"), ERRATA.values(), ids=ERRATA)
def test_where_tflite_micro_is_wrong_every_run_says_so(
    verified, tflite_micro, cli, save, tmp_path, model, name, fault
):
    (note,) = errata(planned(model))
    assert note.startswith(f"For {name}, ") and fault in note
    for flags in ([], ["-o", tmp_path / "out.tflite", "--verify"]):
        status, out, _ = cli(save(model), *flags)
        assert status == 0 and note in " ".join(out.split())
    assert not errata(planned(model, ignore_ops=[name.split()[0]]))


def test_the_true_value_is_not_tflite_micros(verified, tflite_micro):
    model, middle = ERRATA["logistic"][0], np.full((1, 4096), 5, np.int8)
    assert (tflite_micro.run(model, [[middle]])[0][0] == -128).all()
    (item,) = planned(model).placement.schedule.program.bodies[0]
    table = planned(model).placement.schedule.program.tensors[item.operation.table].values()
    assert table[128 + 4 : 128 + 7].tolist() == [-128, 0, 127]


def test_a_note_does_not_excuse_a_wrong_value(verified, monkeypatch):
    monkeypatch.setattr(activations, "round_away", lambda real: round(real) - 2)
    with pytest.raises(VerificationError, match="LOGISTIC #0 is the first to differ"):
        verified(planned(ERRATA["logistic"][0]))


@pytest.mark.parametrize("scale", [2, 3.9, 5.2])
@pytest.mark.parametrize("output", [1 / 128, 1 / 127.9])
def test_within_a_step_of_the_truth_we_follow_tflite_micro(verified, tflite_micro, scale, output):
    result = planned(unary("TANH", (scale / 16 if output != 1 / 128 else scale, 0), (output, 0)))
    assert not errata(result) and verified(result, runs=3).inexact == ()


def clamped_pool(kind, scale):
    g = GraphBuilder()
    x = g.input((1, 4, 4, 4), quantization=quantized(scale))
    window = {"filter_height": 1, "filter_width": 1, "stride_h": 1, "stride_w": 1}
    return g.model(g.apply(kind, x, padding="VALID", fused_activation_function="RELU6", **window))


def product_of(scale):
    g = GraphBuilder()
    x, y = (g.input((1, 2048), INT16, quantization=quantized(0.5)) for _ in range(2))
    return g.model(g.binary("MUL", x, y, quantization=quantized(scale)))


@pytest.mark.parametrize(
    "model",
    [
        product_of(0.1),
        requantised(built(lambda g, x: g.conv(x, 8), (1, 8, 8, 64)), 3, scales=(1e-9,)),
        unary("RELU", (4, 0), (2**-14, 0), INT16),
        unary("RELU6", (1e-9, 0), (1e-9, 0)),
        clamped_pool("MAX_POOL_2D", 1e-9),
        clamped_pool("AVERAGE_POOL_2D", 1e-9),
        unary("LEAKY_RELU", (1, 0), (1e-3, 0), INT16, alpha=-45.0),
        unary("SOFTMAX", (4, 0), (2**-15, 0), INT16, beta=23.0),
        unary("SOFTMAX", (1e-4, 0), (1 / 256, -128), beta=1.0),
    ],
)
def test_what_could_overflow_stays_on_the_cpu(verified, model):
    (operator,) = planned(model).cpu_operators
    assert "overflow" in operator.reason


def test_a_product_that_cannot_overflow_runs_on_the_npu(verified):
    result = planned(product_of(0.26))
    assert result.cpu_operators == () and verified(result, runs=3).inexact == ()


@pytest.mark.parametrize("centred", [False, True])
@pytest.mark.parametrize("factor", [41, 47, 55, 61])
def test_a_nearest_resize_follows_the_single_precision_index(verified, factor, centred):
    grow = resize("NEAREST_NEIGHBOR", (2, 9 * factor), half_pixel_centers=centred)
    result = planned(built(grow, (1, 1, 9, 3)))
    assert result.cpu_operators == () and verified(result).inexact == ()


def asymmetric(build, dtype=INT8):
    model = built(build, dtype=dtype)
    count = len(model.subgraphs[0].tensors[1].quantization.scales)
    return requantised(model, 1, zero_points=(5,) * count)


LAYERS = {
    "conv": lambda g, x: g.conv(x, 8, activation="RELU"),
    "depthwise": lambda g, x: g.conv(x, 4, depthwise=True),
    "transposed": transposed_conv((3, 3), (2, 2), "SAME"),
    "dense": lambda g, x: g.fully_connected(x, 8),
}


@pytest.mark.parametrize("dtype", [INT8, INT16])
@pytest.mark.parametrize("build", LAYERS.values(), ids=LAYERS)
def test_zero_points_count_where_they_do_for_tflite_micro(verified, tflite_micro, build, dtype):
    model = asymmetric(build, dtype)
    for index, zero_point in ((0, 300), (model.subgraphs[0].outputs[0], -200)) * (dtype is INT16):
        model = requantised(model, index, zero_points=(zero_point,))
    result = planned(model)
    found = verified(result, runs=3)
    assert (result.cpu_operators, found.reference, found.inexact) == ((), "TFLite Micro", ())


@pytest.mark.parametrize("target", ["ethos-u55-128", "cpu"])
def test_forcing_symmetric_weights_sets_their_zero_points_to_0(
    verified, cli, save, tmp_path, target
):
    def written(model, *flags):
        path = tmp_path / "out.tflite"
        status, _, err = cli(save(model), "--accelerator-config", target, "-o", path, *flags)
        assert (status, err) == (0, "")
        return read_model(path.read_bytes())

    model, symmetric = asymmetric(LAYERS["dense"]), built(LAYERS["dense"])
    forced = written(model, "--force-symmetric-int-weights", "--verify")
    assert forced == written(symmetric) != written(model)


def test_a_sum_that_no_kernel_can_scale_is_warned_of():
    model = built(lambda g, x: g.binary("SUB", x, x, quantization=quantized(1e-8)))
    (warning,) = planned(model).warnings
    assert "no kernel for SUB to a scale so far below" in warning


@pytest.mark.parametrize(("scale", "is_exact"), [(1e-7, False), (2e-7, True)])
def test_hard_swish_at_a_tiny_scale(verified, scale, is_exact):
    result = planned(unary("HARD_SWISH", (scale, -20), (scale, -20)))
    assert bool(result.operators["npu"]) == is_exact and verified(result, runs=3).inexact == ()


def fused_tanh(dtype):
    def build(g, x):
        result = g.conv(x, 4, activation="TANH")
        scale = quantized(1 / 128 if dtype is INT8 else 1 / 32768)
        g.tensors[result] = replace(g.tensors[result], quantization=scale)
        return result

    return built(build, dtype=dtype)


@pytest.mark.parametrize(
    ("model", "fault"),
    [
        (fused_tanh(INT8), "ignores a fused TANH"),
        (fused_tanh(INT16), "ignores a fused TANH"),
        (unary("NEG", (0.1, 5), (0.2, -9)), "takes only floating point"),
        (unary("EXP", (1.0, 0), (0.1, -128)), "takes only floating point"),
        (unary("TANH", (7.0, 0), (2**-15, 0), INT16), "goes wrong at that input scale"),
        (unary("LOGISTIC", (3.0, 0), (2**-14, 0), INT16), "refuses that"),
    ],
)
def test_what_no_integer_kernel_gives_is_run_with_a_note(verified, tflite_micro, model, fault):
    result = planned(model)
    assert not result.cpu_operators and fault in errata(result)[0]
    assert verified(result, runs=3).reference == "TFLite Micro"


def test_a_fused_tanh_reaches_its_limits(verified, tflite_micro):
    model = fused_tanh(INT8)
    data = compile_model(planned(model)).data
    image = np.random.RandomState(0).randint(-128, 128, (1, 8, 8, 4)).astype(np.int8)
    (values,) = Simulator(read_model(data), None).invoke([image])
    assert (values.min(), values.max()) == (-128, 127)


def test_a_model_that_needs_both_references_is_verified_on_both(verified, tflite_micro):
    def build(g, x):
        return g.apply("GELU", g.apply("RSQRT", g.binary("SQUARED_DIFFERENCE", x, g.mean(x, (3,)))))

    found = verified(planned(built(build, dtype=INT16)), runs=3)
    assert (found.reference, found.inexact) == ("TFLite Micro and LiteRT", ())


@pytest.mark.sampled(2)
@pytest.mark.parametrize("kind", ["RSQRT", "SQRT"])
@pytest.mark.parametrize("steps", [300, 30000])
def test_an_int16_root_is_right_for_every_value(verified, tflite_micro, kind, steps):
    g = GraphBuilder()
    levels = g.constant(np.arange(32768).reshape(128, 256), INT16, quantization=quantized(1.0))
    largest = 1 if kind == "RSQRT" else 32767**0.5
    model = g.model(g.apply(kind, levels, quantization=quantized(largest / steps)))
    assert bool(verified(planned(model)).inexact) == (kind == "SQRT")


@pytest.mark.parametrize(("scale", "steps"), [(1 / 128, 2), (1 / 512, 1), (1 / 20, 1)])
def test_a_fused_tanh_is_near_the_true_value(verified, scale, steps):
    g = GraphBuilder()
    x, y = (g.input((1, 256), quantization=quantized(step)) for step in (0.03, 0.0021))
    fields = {"quantization": quantized(scale), "fused_activation_function": "TANH"}
    data = compile_model(planned(g.model(g.binary("ADD", x, y, **fields)))).data
    levels = np.arange(-128, 128, dtype=np.int8).reshape(1, 256)
    (values,) = Simulator(read_model(data), None).invoke([levels, levels[:, ::-1].copy()])
    true = np.tanh(levels * 0.03 + levels[:, ::-1] * 0.0021) / scale
    assert np.abs(values - true.clip(-128, 127).round()).max() <= steps


def test_an_int32_product_that_overflows_is_not_called_a_bug(verified):
    g = GraphBuilder()
    x = g.binary("MUL", g.input((50,), DataType.INT32), g.constant([60000]))
    with pytest.raises(InputError, match="overflows 32 bits"):
        verified(planned(g.model(g.binary("MUL", x, x))))
    hashed = planned(g.model(g.binary("MUL", x, g.constant([1 << 20]))))
    assert hashed.cpu_operators[-1].reason == "it could overflow 32 bits"


def test_the_factor_of_an_inverse_root_has_double_precision(verified, tflite_micro):
    g = GraphBuilder()
    level = g.constant([805], INT16, quantization=quantized(0.0044))
    model = g.model(g.apply("RSQRT", level, quantization=quantized(0.0001)))
    assert verified(planned(model)).inexact == ()
