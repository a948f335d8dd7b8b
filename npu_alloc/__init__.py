"""Decides where every tensor of a TFLite model lives on an Ethos-U NPU.

Only the names in `__all__` are public; docs/python-api.md describes them.
"""

from .errors import InputError, NpuAllocError, VerificationError
from .gate import Excess, check_baseline, check_budgets
from .options import Options
from .pipeline import plan
from .records import Plan
from .report import format_report, json_report
from .target.description import load_target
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
