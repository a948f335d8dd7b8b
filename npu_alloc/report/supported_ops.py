"""This module lists where each kind of operator can run, for --supported-ops-report."""

from __future__ import annotations

from tflite_frontend.model.graph import Operator
from tflite_frontend.model.operators import traits
from tflite_frontend.model.schema import OPERATOR_CODES

from ..lowering.rules import RULES
from ..support.version import VERSION
from ..target.tflm.kernels import resolver_method

_INTRODUCTION = f"""# Operators in npu-alloc {VERSION}

An operator runs on the NPU if its kind is marked here, and its types, shapes and options are within
the hardware's limits. Otherwise it stays on the CPU, where the firmware must register its kernel.
For a given model, `--show-cpu-operations` names each such operator and the limit that it misses.
A view shares its input's bytes, and does no work. A kind that is not listed runs in neither place
without a kernel of your own.

| Operator | On the NPU | TFLite Micro's kernel |
|---|---|---|
"""


def supported_ops() -> str:
    rows = []
    for kind in sorted(OPERATOR_CODES):
        npu = "view" if traits(kind).is_view else "yes" * (kind in RULES)
        method = resolver_method(Operator(kind, (), ()))
        if npu or method:
            rows.append(f"| `{kind}` | {npu or 'no'} | {f'`{method}`' if method else 'none'} |\n")
    return _INTRODUCTION + "".join(rows)
