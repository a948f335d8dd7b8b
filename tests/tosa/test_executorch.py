"""The hook, under a module that calls Vela as ExecuTorch does."""

import subprocess
import sys
from types import ModuleType, SimpleNamespace

import numpy as np
import pytest

import npu_alloc
from npu_alloc import DoesNotFitError, InputError, Options, load_target, plan
from tests.support.tosa import built
from tools.tosa.builder import TosaBuilder

CALLER = "executorch.backends.arm.arm_vela"
VELAS_SCRATCH = 999_999
NETWORK = built(lambda g, x: g.conv(g.conv(x, 32), 4, (3, 3), (2, 2)), (1, 24, 24, 3))
REFUSED = built(lambda g, x: g.apply("BITWISE_NOT", x))


@pytest.fixture
def executorch(monkeypatch, tmp_path, tosa_reference):
    """Its `compile` returns the size of the scratch, and its Vela lists what it is given."""
    module, result = ModuleType(CALLER), tmp_path / "output" / "out_vela.npz"

    def main(argv):
        module.calls.append(argv)
        result.parent.mkdir(exist_ok=True)
        np.savez(result, scratch_shape=[VELAS_SCRATCH])

    def compile(data, *extra, target="u55-128", system="U55_High_End_Embedded", mode="Shared_Sram"):
        (path := tmp_path / "out.tosa").write_bytes(data)
        flags = f"--accelerator-config=ethos-{target} --config=Arm/vela.ini --output-format=raw"
        flags += f" --system-config=Ethos_{system} --memory-mode={mode}"
        paths = f"--output-dir={result.parent}", str(path)
        module.vela.main([*extra, *flags.split(), *paths, *module.logging])
        with np.load(result, allow_pickle=False) as file:
            module.fast = int(file.get("scratch_fast_size", 0))
            return int(file["scratch_shape"][0])

    vars(module).update(vela=SimpleNamespace(main=main), compile=compile, calls=[], logging=[])
    monkeypatch.setitem(sys.modules, CALLER, module)
    return module


def sram(strategy, target="ethos-u55-128"):
    return plan(NETWORK, target, Options(optimise=strategy)).memory["Sram"].used


def test_the_default_is_balanced_and_the_users_flags_win(executorch):
    with npu_alloc.executorch.use("--verify"):
        assert executorch.compile(NETWORK, "--verbose-operators") == sram("Balanced")
        assert executorch.compile(NETWORK, "--optimise", "Size") == sram("Size")
        assert executorch.compile(NETWORK, "--optimise=Performance") == sram("Performance")
    assert sram("Size") < sram("Balanced") < sram("Performance")
    assert not executorch.calls and executorch.compile(NETWORK) == VELAS_SCRATCH


def test_a_cache_that_the_memory_mode_sizes_leaves_the_default_balanced(executorch):
    mode = "Dedicated_Sram_384KB"
    with npu_alloc.executorch.use():
        executorch.compile(NETWORK, target="u65-256", system="U65_High_End", mode=mode)
    target = load_target("ethos-u65-256", system_config="Ethos_U65_High_End", memory_mode=mode)
    assert executorch.fast == sram("Balanced", target) < sram("Performance", target)


@pytest.mark.parametrize(
    ("data", "extra", "reason"),
    [
        (REFUSED, (), "the NPU cannot run BITWISE_NOT #0, as this NPU has no form"),
        (NETWORK, ("--cop-format=COP2",), "--cop-format COP2 asks for a form"),
        (NETWORK, ("--enable-debug-db",), "npu-alloc writes no debug database"),
    ],
    ids=["operator", "COP2", "database"],
)
def test_what_we_cannot_compile_goes_to_vela_with_the_reason(executorch, data, extra, reason):
    warning = f"partition 2 to Vela, without --verify. The reason: {reason}"
    with pytest.warns(UserWarning, match=warning), npu_alloc.executorch.use("--verify"):
        executorch.compile(NETWORK)
        assert executorch.compile(data, *extra) == VELAS_SCRATCH
    (argv,) = executorch.calls
    assert "--verify" not in argv and tuple(argv[: len(extra)]) == extra


@pytest.mark.filterwarnings("ignore:npu-alloc hands")
@pytest.mark.parametrize("main", [lambda argv: 1, lambda argv: None, sys.exit, lambda argv: 1 / 0])
def test_the_last_partitions_file_is_never_taken_for_this_ones(executorch, main):
    executorch.vela.main, vela = main, executorch.vela
    with pytest.raises(InputError, match="neither npu-alloc nor Vela"), npu_alloc.executorch.use():
        executorch.compile(NETWORK)
        executorch.compile(REFUSED)
    assert executorch.vela is vela


def test_a_missed_budget_raises_and_vela_is_not_asked(executorch):
    with (
        pytest.raises(DoesNotFitError, match="fails a budget"),
        npu_alloc.executorch.use("--max=Sram=64"),
    ):
        executorch.compile(NETWORK)
    assert not executorch.calls


def test_vela_answers_executorchs_probe(executorch):
    g = TosaBuilder()
    g.input((1, 4, 5)).name = "probe_ifm"
    with npu_alloc.executorch.use():
        assert executorch.compile(g.file(g.transpose(g.inputs[0], (0, 2, 1)))) == VELAS_SCRATCH
        assert executorch.compile(NETWORK) == sram("Balanced")


def test_verbose_logging_puts_a_flag_behind_the_path(executorch):
    executorch.logging = ["--verbose-all"]
    with pytest.warns(UserWarning, match="to Vela"), npu_alloc.executorch.use("--optimise Size"):
        assert executorch.compile(NETWORK) == sram("Size")
        assert executorch.compile(REFUSED) == VELAS_SCRATCH


@pytest.mark.parametrize(
    ("flag", "cause"),
    [
        ("--verfy", "did you mean --verify"),
        ("Size", "'Size' is no flag"),
        ("--output-dir=mine", "ExecuTorch sets --output-dir"),
        ("--output-format=tflite", "ExecuTorch sets --output-format"),
        ("--memory-mode=Sram_Only", "ExecuTorch sets --memory-mode"),
    ],
)
def test_a_slip_in_our_own_flags_raises_at_once(executorch, flag, cause):
    with pytest.raises(InputError, match=cause), npu_alloc.executorch.use(flag):
        pytest.fail("the block ran")


@pytest.mark.parametrize("flag", ["--html=missing/plan.html", "--header=plan.h"])
def test_vela_is_no_remedy_for_our_own_flags(executorch, tmp_path, flag):
    with pytest.raises(InputError, match=r"missing|--header"), npu_alloc.executorch.use(flag):
        executorch.compile(NETWORK)
    assert not executorch.calls and not (tmp_path / "output" / "out_vela.npz").exists()


def test_a_partition_that_has_a_budget_does_not_go_to_vela(executorch):
    block = npu_alloc.executorch.use("--max=Sram=1MiB")
    with pytest.raises(InputError, match="Vela would not hold it to --max"), block:
        executorch.compile(REFUSED)


def test_a_baseline_tells_partitions_apart(executorch, tmp_path):
    small, gate = built(lambda g, x: g.conv(x, 4)), f"--baseline={tmp_path / 'sizes.json'}"
    for flags in ((gate, "--update-baseline"), (gate,)):
        with npu_alloc.executorch.use(*flags):
            assert executorch.compile(NETWORK) > executorch.compile(small)
    with pytest.raises(DoesNotFitError, match="partition 2"), npu_alloc.executorch.use(gate):
        executorch.compile(NETWORK)
        executorch.compile(NETWORK)


def test_a_block_that_compiles_nothing_warns(executorch):
    with pytest.warns(UserWarning, match="compiled nothing"), npu_alloc.executorch.use():
        pass


def test_a_missing_hook_raises(executorch, monkeypatch):
    del executorch.vela
    with pytest.raises(InputError, match="no Vela for npu-alloc to replace"):
        npu_alloc.executorch.use().__enter__()
    monkeypatch.setitem(sys.modules, CALLER, None)
    with pytest.raises(InputError, match="cannot be imported"):
        npu_alloc.executorch.use().__enter__()


def test_importing_the_hook_imports_neither_pytorch_nor_executorch():
    code = "import sys; sys.modules.update(torch=None, executorch=None); import npu_alloc"
    subprocess.run([sys.executable, "-c", f"{code}; npu_alloc.executorch.use"], check=True)


@pytest.mark.filterwarnings("error:npu-alloc hands")
def test_a_u85_is_not_handed_to_vela(executorch):
    with npu_alloc.executorch.use():
        for data in (NETWORK, REFUSED):
            executorch.compile(data, target="u85-256", system="U85_SYS_DRAM_Mid")
    assert not executorch.calls
