"""Public models, from the folder that NPU_ALLOC_MODELS names."""

import pytest

from npu_alloc import Options, load_target, plan
from tests.support.models import ALLOCATORS
from tflite_frontend import read_model

REFERENCE = load_target(
    "ethos-u55-128",
    config="Arm/vela.ini",
    system_config="Ethos_U55_High_End_Embedded",
    memory_mode="Shared_Sram",
)


def test_each_allocator_plans_it_and_hill_climb_is_near_the_bound(real_model):
    model = read_model(real_model.read_bytes())
    plans = {name: plan(model, REFERENCE, Options(tensor_allocator=name)) for name in ALLOCATORS}
    best, greedy, linear = (plans[name].memory["Sram"] for name in ALLOCATORS)
    assert 0 < best.lower_bound <= best.used <= best.lower_bound * 1.02
    assert best.used <= greedy.used <= linear.used == linear.without_reuse
    operators = sum(len(graph.operators) for graph in model.subgraphs)
    assert sum(plans["HillClimb"].operators.values()) == operators


@pytest.mark.parametrize("accelerator", ["ethos-u65-512", "ethos-u85-256"])
def test_it_fits_a_dedicated_cache(real_model, accelerator):
    result = plan(real_model, load_target(accelerator, arena_cache_size="96K"))
    assert result.memory["Sram"].used <= 96 * 1024
    assert result.memory["Dram"].types["Scratch"].used > 0
