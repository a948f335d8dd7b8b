"""Decides where every tensor of a TFLite model lives on an Ethos-U NPU.

Only the names in `__all__` are public; docs/python-api.md describes them.
"""

# Nothing is imported here, not even `typing`: the command cannot catch Ctrl-C until this has run.
TYPE_CHECKING = False

__all__ = [
    "Buffer",
    "CompiledModel",
    "Constraints",
    "DoesNotFitError",
    "Excess",
    "Feed",
    "InputError",
    "Interval",
    "Memory",
    "NpuAllocError",
    "Options",
    "Overlap",
    "Plan",
    "Problem",
    "Rule",
    "SharedPlan",
    "Solution",
    "TensorInfo",
    "Tie",
    "Verification",
    "VerificationError",
    "Window",
    "__version__",
    "allocate",
    "assert_fits",
    "check_baseline",
    "check_budgets",
    "compile_model",
    "format_report",
    "json_report",
    "json_schema",
    "load_target",
    "plan",
    "plan_shared",
    "read_constraints",
    "read_problem",
    "update_baseline",
    "verify_model",
    "verify_shared",
    "write_problem",
]

# These load on first use, so that the command can configure NumPy before NumPy is imported.
_MODULES = {
    **dict.fromkeys(
        ("Buffer", "Interval", "Overlap", "Problem", "Tie", "Window"), "allocators.problem"
    ),
    "compile_model": "pipeline.compiling",
    **dict.fromkeys(
        ("Constraints", "Feed", "Memory", "Rule", "TensorInfo"), "constraints.statements"
    ),
    "read_constraints": "constraints.toml_file",
    **dict.fromkeys(
        ("DoesNotFitError", "InputError", "NpuAllocError", "VerificationError"), "support.errors"
    ),
    "Excess": "records.findings",
    "check_baseline": "gate.growth",
    "update_baseline": "gate.growth",
    "check_budgets": "gate.budgets",
    "Options": "constraints.options",
    "plan": "pipeline.planning",
    "read_problem": "problems.reading",
    "Solution": "problems.solution",
    "allocate": "problems.solving",
    "write_problem": "problems.writing",
    "CompiledModel": "records.plan",
    "Plan": "records.plan",
    "format_report": "report",
    "json_report": "report.as_json",
    "json_schema": "report.as_json",
    "SharedPlan": "records.shared",
    "plan_shared": "pipeline.shared_arena.planning",
    "assert_fits": "gate.assertions",
    "load_target": "target.description",
    "Verification": "records.plan",
    "verify_model": "verify.execution.verifying",
    "verify_shared": "verify.execution.verifying",
    "__version__": "support.version",
}

if TYPE_CHECKING:
    from .allocators.problem import Buffer, Interval, Overlap, Problem, Tie, Window
    from .constraints.options import Options
    from .constraints.statements import Constraints, Feed, Memory, Rule, TensorInfo
    from .constraints.toml_file import read_constraints
    from .gate.assertions import assert_fits
    from .gate.budgets import check_budgets
    from .gate.growth import check_baseline, update_baseline
    from .pipeline.compiling import compile_model
    from .pipeline.planning import plan
    from .pipeline.shared_arena.planning import plan_shared
    from .problems.reading import read_problem
    from .problems.solution import Solution
    from .problems.solving import allocate
    from .problems.writing import write_problem
    from .records.findings import Excess
    from .records.plan import CompiledModel, Plan, Verification
    from .records.shared import SharedPlan
    from .report import format_report
    from .report.as_json import json_report, json_schema
    from .support.errors import DoesNotFitError, InputError, NpuAllocError, VerificationError
    from .support.version import VERSION as __version__
    from .target.description import load_target
    from .verify.execution.verifying import verify_model, verify_shared
else:

    def __getattr__(name: str) -> object:
        from importlib import import_module

        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        module = import_module(f".{_MODULES[name]}", __name__)
        return getattr(module, "VERSION" if name == "__version__" else name)

    def __dir__() -> list[str]:
        return list(__all__)
