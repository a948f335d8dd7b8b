"""Decides where every tensor of a TFLite model lives on an Ethos-U NPU.

Only the names in `__all__` are public; docs/python-api.md describes them.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from .errors import InputError, NpuAllocError, VerificationError
from .version import VERSION as __version__

__all__ = [
    "Excess",
    "InputError",
    "NpuAllocError",
    "Options",
    "Plan",
    "VerificationError",
    "__version__",
    "check_baseline",
    "check_budgets",
    "format_report",
    "json_report",
    "load_target",
    "plan",
]

# These load on first use, so that the command can configure NumPy before NumPy is imported.
_MODULES = {
    "Excess": "gate",
    "check_baseline": "gate",
    "check_budgets": "gate",
    "Options": "options",
    "plan": "pipeline",
    "Plan": "records",
    "format_report": "report",
    "json_report": "report",
    "load_target": "target.description",
}

if TYPE_CHECKING:
    from .gate import Excess, check_baseline, check_budgets
    from .options import Options
    from .pipeline import plan
    from .records import Plan
    from .report import format_report, json_report
    from .target.description import load_target
else:

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f".{_MODULES[name]}", __name__), name)

    def __dir__() -> list[str]:
        return list(__all__)
