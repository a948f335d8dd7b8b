"""Imports run one way."""

import ast
from importlib.util import resolve_name
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


def imports_of(package):
    paths = list((ROOT / package).rglob("*.py"))
    assert paths
    for path in paths:
        parent = ".".join(path.relative_to(ROOT).parts[:-1])
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                module = resolve_name("." * node.level + (node.module or ""), parent)
                yield from (f"{module}.{alias.name}" for alias in node.names)


PLANNER = ["npu_alloc.schedule", "npu_alloc.liveness", "npu_alloc.allocators"]


@pytest.mark.parametrize(
    ("package", "barred"),
    [
        ("tflite_frontend", ["npu_alloc"]),
        ("npu_alloc", ["tflite", "flatbuffers"]),
        ("npu_alloc/allocators", ["tflite_frontend", "npu_alloc.target", "npu_alloc.records"]),
        ("npu_alloc/target", PLANNER),
        ("npu_alloc/liveness", ["npu_alloc.schedule"]),
        ("npu_alloc/verify", [*PLANNER, "tflite_frontend.cascades", "tflite_frontend.operators"]),
        ("npu_alloc/report", [*PLANNER, "npu_alloc.explain", "npu_alloc.gate"]),
        ("npu_alloc/gate", [*PLANNER, "npu_alloc.explain"]),
        ("npu_alloc/backends", [*PLANNER, "npu_alloc.simulator"]),
        (
            "npu_alloc/simulator",
            [
                *PLANNER,
                *(f"npu_alloc.{name}" for name in ("backends", "target", "records", "precompiled")),
                *(f"tflite_frontend.{name}" for name in ("cascades", "operators", "operations")),
            ],
        ),
    ],
)
def test_package_keeps_to_its_side(package, barred):
    found = [
        name
        for name in imports_of(package)
        if name.startswith(tuple(f"{prefix}." for prefix in barred)) or name in barred
        if not name.startswith("npu_alloc.allocators.problem.")  # Plain records.
    ]
    assert found == []


@pytest.mark.parametrize(
    ("library", "adapter"),
    [
        ("ethosu", "vela_adapter.py"),
        ("ortools", "allocators/cp_sat.py"),
        ("tflite_micro", "reference/interpreters.py"),
        ("ai_edge_litert", "reference/interpreters.py"),
    ],
)
def test_an_optional_library_is_behind_one_module(library, adapter):
    package = ROOT / "npu_alloc"
    users = [path for path in package.rglob("*.py") if f"{library}." in path.read_text("utf-8")]
    assert users == [package / adapter]
