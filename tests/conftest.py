import gc
import json
import os
from collections import defaultdict
from dataclasses import replace
from functools import cache
from importlib.util import find_spec
from itertools import pairwise
from pathlib import Path

import pytest
from hypothesis import HealthCheck, Phase, settings

from npu_alloc import compile_model, verify_model
from npu_alloc.cli import main
from npu_alloc.precompiled.contents import read_contents
from npu_alloc.records.request import Request
from npu_alloc.verify.reference import original
from npu_alloc.verify.reference.interpreters import LITERT, TFLITE_MICRO
from tests.support.schema import faults
from tflite_frontend import read_model, write_model


def pytest_addoption(parser):
    parser.addoption(
        "--thorough",
        action="store_true",
        help="run every real model, every case of the sampled tests, and more random examples",
    )


def pytest_configure(config):
    examples = 100 if config.getoption("--thorough") else 50
    settings.register_profile(
        "seeded",
        max_examples=int(os.environ.get("NPU_ALLOC_EXAMPLES", examples)),
        derandomize=True,
        deadline=None,
        phases=[Phase.explicit, Phase.generate, Phase.shrink],
        suppress_health_check=list(HealthCheck),
    )
    settings.load_profile("seeded")


def pytest_collection_modifyitems(config, items):
    """A test marked `sampled(n)` runs a diagonal of its grid of cases. If one parameter has n
    values, each value of the others therefore still runs once."""
    seen, left_out = defaultdict(list), set()
    for item in [] if config.getoption("--thorough") else items:
        if mark := item.get_closest_marker("sampled"):
            diagonal = 0
            for name, value in item.callspec.params.items():
                if value not in (values := seen[item.function, name]):
                    values.append(value)
                diagonal += values.index(value)
            if diagonal % mark.args[0]:
                left_out.add(item)
    config.hook.pytest_deselected(items=list(left_out))
    items[:] = [item for item in items if item not in left_out]


def pytest_collection_finish():
    """As in the command, planning should spend little time looking for cycles of references."""
    gc.freeze()
    gc.set_threshold(100_000)


@cache
def kind_of_model(path):
    """Models of one kind agree in their input's type, and in whether they convolve, keep state and
    are compiled."""
    model = read_model(path.read_bytes())
    graph = model.subgraphs[0]
    first = graph.tensors[graph.inputs[0]]
    convolves = any(op.kind == "CONV_2D" for op in graph.operators)
    has_state = len(model.subgraphs) > 1 or any(tensor.is_variable for tensor in graph.tensors)
    return first.dtype, convolves, has_state, bool(read_contents(model))


def smallest_of_each_kind(paths):
    by_size = sorted(paths, key=lambda path: -path.stat().st_size)
    return sorted({kind_of_model(path): path for path in by_size}.values())


def pytest_generate_tests(metafunc):
    """Real models and vendors' files are not in the repository; variables name their folders."""
    for name, variables, pattern in (
        ("real_model", ["NPU_ALLOC_MODELS", "NPU_ALLOC_MORE_MODELS"], "*.tflite"),
        ("real_tosa", ["NPU_ALLOC_TOSA"], "*.tosa"),
        ("real_problem", ["NPU_ALLOC_PROBLEMS"], "*.csv"),
        ("vendor_config", ["NPU_ALLOC_CONFIGS"], "*.ini"),
    ):
        if name not in metafunc.fixturenames:
            continue
        paths = []
        for variable in variables:
            if folder := os.environ.get(variable):
                paths += (found := sorted(Path(folder).glob(pattern)))
                assert found, f"{variable} is set, but {folder} has no {pattern}"
        if name == "real_model" and not metafunc.config.getoption("--thorough"):
            paths = smallest_of_each_kind(paths)
        if paths:
            metafunc.parametrize(name, paths, ids=[path.stem for path in paths])
        else:
            skip = pytest.mark.skip(reason=f"set {variables[0]} to a folder of {pattern} files")
            metafunc.parametrize(name, [pytest.param(None, marks=skip)])


@pytest.fixture
def is_compared_with_vela(real_model):
    """Only the models of NPU_ALLOC_MODELS are compared with Vela. The further models have operators
    that only Vela puts on the NPU, or for which its streams do not give the reference's values."""
    folder = os.environ.get("NPU_ALLOC_MODELS")
    return bool(folder) and real_model.parent == Path(folder)


@pytest.fixture
def save(tmp_path):
    def save(model, name="model.tflite"):
        (tmp_path / name).write_bytes(write_model(model))
        return tmp_path / name

    return save


@pytest.fixture
def cli(capsys):
    """It runs the command, and gives its exit status, standard output and standard error. The
    report and the baseline that it writes are held to the schema."""

    def run(*arguments):
        arguments = [str(argument) for argument in arguments]
        status = main(arguments)
        out, err = capsys.readouterr()
        values = dict(pairwise(arguments)) if status < 2 else {}
        if (path := values.get("--json")) and "no plan found that fits the memories" not in err:
            report = json.loads(out if path == "-" else Path(path).read_bytes())
            kind = "solution" if "problem" in report else "report"
            assert faults(report, "reports" if "models" in report else kind) == []
        if status == 0 and "--update-baseline" in arguments:
            assert faults(json.loads(Path(values["--baseline"]).read_bytes()), "baseline") == []
        return status, out, err

    return run


@pytest.fixture(scope="session")
def verified():
    """It compiles a plan, and verifies the file against the reference kernels."""
    pytest.importorskip("ethosu.vela", reason="Vela is not installed")
    pytest.importorskip("ai_edge_litert", reason="the reference kernels are not installed")

    def verified(plan, runs=1, **options):
        return verify_model(compile_model(plan, **options), runs=runs)

    return verified


@pytest.fixture(scope="session")
def tosa_reference():
    pytest.importorskip("ethosu.vela", reason="Vela is not installed")
    if not find_spec("tosa_reference_model"):
        pytest.skip("the TOSA reference model is not installed")


@pytest.fixture(scope="session")
def ortools():
    pytest.importorskip("ortools", reason="the extra for Exact is not installed")


@pytest.fixture
def tflite_micro():
    pytest.importorskip("tflite_micro", reason="the TFLite Micro wheel is not installed")
    return TFLITE_MICRO


@pytest.fixture
def only_litert(monkeypatch):
    """This acts as a platform that has no TFLite Micro wheel."""
    absent = replace(TFLITE_MICRO, package="no_such_package")
    monkeypatch.setattr(original, "INTERPRETERS", (absent, LITERT))


@pytest.fixture
def no_runtime_share(monkeypatch):
    """An arena's size then holds only the planned bytes, so that a test can count them itself."""
    monkeypatch.setattr(Request, "outgrows_arena", lambda self, total: False)
