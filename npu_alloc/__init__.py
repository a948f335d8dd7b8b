"""Decides where every tensor of a TFLite model lives on an Ethos-U NPU.

Only the names in `__all__` are public; docs/python-api.md describes them.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from .errors import InputError, NpuAllocError, VerificationError
from .version import VERSION as __version__

__all__ = [
    "CompiledModel",
    "Excess",
    "InputError",
    "NpuAllocError",
    "Options",
    "Plan",
    "Verification",
    "VerificationError",
    "__version__",
    "check_baseline",
    "check_budgets",
    "compile_model",
    "format_report",
    "json_report",
    "load_target",
    "plan",
    "verify_model",
]

# These load on first use, so that the command can configure NumPy before NumPy is imported.
_MODULES = {
    "compile_model": "compiling",
    "Excess": "gate",
    "check_baseline": "gate",
    "check_budgets": "gate",
    "Options": "options",
    "plan": "pipeline",
    "CompiledModel": "records",
    "Plan": "records",
    "format_report": "report",
    "json_report": "report",
    "load_target": "target.description",
    "Verification": "records",
    "verify_model": "verifying",
}

if TYPE_CHECKING:
    from .compiling import compile_model
    from .gate import Excess, check_baseline, check_budgets
    from .options import Options
    from .pipeline import plan
    from .records import CompiledModel, Plan, Verification
    from .report import format_report, json_report
    from .target.description import load_target
    from .verifying import verify_model
else:

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f".{_MODULES[name]}", __name__), name)

    def __dir__() -> list[str]:
        return list(__all__)
