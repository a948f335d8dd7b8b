"""npu-alloc decides where every tensor of a model lives on an Ethos-U NPU or a CPU.

Only the names in `__all__` and `executorch.use` are public; docs/python-api.md describes them.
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
    "allocators.problem": "Buffer Interval Overlap Problem Tie Window",
    "constraints.options": "Options",
    "constraints.statements": "Constraints Feed Memory Rule TensorInfo",
    "constraints.toml_file": "read_constraints",
    "gate.assertions": "assert_fits",
    "gate.budgets": "check_budgets",
    "gate.growth": "check_baseline update_baseline",
    "pipeline.compiling": "compile_model",
    "pipeline.planning": "plan",
    "pipeline.shared_arena.planning": "plan_shared",
    "problems.reading": "read_problem",
    "problems.solution": "Solution",
    "problems.solving": "allocate",
    "problems.writing": "write_problem",
    "records.findings": "Excess",
    "records.plan": "CompiledModel Plan Verification",
    "records.shared": "SharedPlan",
    "report": "format_report",
    "report.as_json": "json_report json_schema",
    "support.errors": "DoesNotFitError InputError NpuAllocError VerificationError",
    "support.version": "__version__",
    "target.description": "load_target",
    "verify.execution.verifying": "verify_model verify_shared",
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

        if name == "executorch":
            return import_module(f".{name}", __name__)
        for path in (path for path, names in _MODULES.items() if name in names.split()):
            module = import_module(f".{path}", __name__)
            return getattr(module, "VERSION" if name == "__version__" else name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return list(__all__)
