"""Whole graphs, random and real, equal the reference, and need no more scratch than with Vela."""

from dataclasses import replace

import numpy as np
import pytest

from npu_alloc import InputError, VerificationError, compile_model, load_target, plan, verify_model
from npu_alloc.lowering.tosa import rescales
from npu_alloc.verify.reference import tosa
from tests.support.tosa import built, checked, run_raw
from tflite_frontend.tosa import transposes
from tools.tosa.comparing import TARGET, Figures, by_vela
from tools.tosa.files import write_tosa
from tools.tosa.networks import random_graph

TARGETS = [
    TARGET,
    load_target("ethos-u55-32", memory_mode="Sram_Only"),
    load_target("ethos-u55-256", output_format="tflite"),
    load_target("ethos-u65-512", memory_mode="Dedicated_Sram", arena_cache_size=4096),
    load_target("ethos-u65-256", memory_mode="Shared_Sram"),
]


@pytest.mark.sampled(13)
@pytest.mark.parametrize("seed", range(160))
def test_a_random_graph_equals_the_reference(tosa_reference, seed):
    strategy = ("Size", "Balanced", "Performance")[seed % 3]
    checked(write_tosa(random_graph(seed, 5)), TARGETS[seed % len(TARGETS)], optimise=strategy)


def test_a_real_export_gives_its_stored_output_in_less_scratch(tosa_reference, real_tosa):
    data = real_tosa.read_bytes()
    smallest = checked(data, TARGET, runs=1, optimise="Size")
    default = compile_model(plan(data, TARGET))
    with np.load(real_tosa.with_suffix(".io.npz")) as stored:
        (output,) = run_raw(default.data, default.plan.request.ends, [stored["x0"]])
        assert output.tobytes() == stored["y0"].tobytes()
    assert smallest.plan.memory["Sram"].used <= Figures.of_file(by_vela(data, "Size")).scratch


def test_a_wrong_rounding_is_caught_at_its_operator(tosa_reference, monkeypatch):
    data = built(lambda g, x: g.table(g.pool(g.mul(x, x), "MAX_POOL2D", (2, 2))))
    fields_of = rescales.fields_of
    coarse = lambda one: fields_of(replace(one, multipliers=(one.multipliers[0] + (1 << 24),)))  # noqa: E731
    monkeypatch.setattr(rescales, "fields_of", coarse)
    with pytest.raises(VerificationError, match="MUL #2 is the first to differ from the TOSA"):
        checked(data)


def test_a_wrong_simplification_is_caught(tosa_reference, monkeypatch):
    data = built(lambda g, x: g.linear(g.reshape(g.transpose(x, (0, 3, 1, 2)), (1, -1)), 4))
    checked(data)
    monkeypatch.setattr(transposes, "within_channels", lambda axes, count: list(range(count)))
    with pytest.raises(VerificationError, match="first to differ"):
        checked(data)


def test_a_graph_that_leaves_tosas_ranges_cannot_be_verified(tosa_reference):
    data = built(lambda g, x: g.widened(g.widened(x, 1 << 19), 1 << 10))
    with pytest.raises(InputError, match="cannot be verified, because on random inputs"):
        checked(data)


def test_an_overflow_in_a_temporary_is_not_taken_for_our_fault(tosa_reference):
    def layers(g, x):
        return g.narrowed(g.binary("MUL", g.widened(x, 3), g.widened(x)), 1 << 17, "int16")

    with pytest.raises(InputError, match=r"MUL #2.* overflows 32 bits.* smaller factors"):
        checked(built(layers, type="int16"))


def test_verifying_names_the_extra_that_it_needs(tosa_reference, monkeypatch):
    compiled = compile_model(plan(built(lambda g, x: g.clamp(x))))
    monkeypatch.setattr(tosa, "find_spec", lambda name: None)
    with pytest.raises(InputError, match=r'pip install "\.\[tosa\]"'):
        verify_model(compiled)
