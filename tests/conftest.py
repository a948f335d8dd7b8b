import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, Phase, settings

from npu_alloc.cli import main
from tflite_frontend import write_model

settings.register_profile(
    "seeded",
    max_examples=int(os.environ.get("NPU_ALLOC_EXAMPLES", "100")),
    derandomize=True,
    deadline=None,
    phases=[Phase.explicit, Phase.generate, Phase.shrink],
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_generate_tests(metafunc):
    """Real models and vendors' files are not in the repository; a variable names their folder."""
    for name, variable, pattern in (
        ("real_model", "NPU_ALLOC_MODELS", "*.tflite"),
        ("vendor_config", "NPU_ALLOC_CONFIGS", "*.ini"),
    ):
        if name not in metafunc.fixturenames:
            continue
        if folder := os.environ.get(variable):
            paths = sorted(Path(folder).glob(pattern))
            assert paths, f"{variable} is set, but {folder} has no {pattern}"
            metafunc.parametrize(name, paths, ids=[path.stem for path in paths])
        else:
            skip = pytest.mark.skip(reason=f"set {variable} to a folder of {pattern} files")
            metafunc.parametrize(name, [pytest.param(None, marks=skip)])


@pytest.fixture
def save(tmp_path):
    def save(model, name="model.tflite"):
        (tmp_path / name).write_bytes(write_model(model))
        return tmp_path / name

    return save


@pytest.fixture
def cli(capsys):
    """Runs the command, and gives its exit status, standard output and standard error."""

    def run(*arguments):
        status = main([str(argument) for argument in arguments])
        return status, *capsys.readouterr()

    return run


@pytest.fixture(scope="session")
def executor():
    pytest.importorskip("ai_edge_litert", reason="the reference kernels are not installed")
    from tests.support import executor

    return executor
