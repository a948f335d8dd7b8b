"""This module lists where each kind of operator can run, for --supported-ops-report."""

from __future__ import annotations

from tflite_frontend.model.graph import Operator
from tflite_frontend.model.operators import traits
from tflite_frontend.model.schema import OPERATOR_CODES

from ..lowering.rules import RULES
from ..lowering.variables import VARIABLE_KINDS
from ..support.version import VERSION
from ..target.families.family import Feature
from ..target.families.u55 import U55
from ..target.families.u85 import U85
from ..target.tflm.kernels import resolver_method

_INTRODUCTION = f"""# Operators in npu-alloc {VERSION}

An operator runs on the NPU if its kind is marked here, and its types, shapes and options are within
the hardware's limits. Otherwise it stays on the CPU, where the firmware must register its kernel.
For a given model, `--show-cpu-operations` names each such operator and the limit that it misses.
A view shares its input's bytes, and does no work. A kind that is not listed runs in neither place
without a kernel of your own.

| Operator | On an Ethos-U55 or U65 | On an Ethos-U85 | TFLite Micro's kernel |
|---|---|---|---|
"""


def supported_ops() -> str:
    rows = []
    for kind in sorted(OPERATOR_CODES):
        places = [_on_npu(kind, family.features) for family in (U55, U85)]
        method = resolver_method(Operator(kind, (), ()))
        if method or places != ["no", "no"]:
            cells = f"`{kind}`", *places, f"`{method}`" if method else "none"
            rows.append(f"| {' | '.join(cells)} |\n")
    return _INTRODUCTION + "".join(rows)


def _on_npu(kind: str, features: frozenset[Feature]) -> str:
    is_held = kind in VARIABLE_KINDS and Feature.VARIABLES in features
    return (
        "view" if traits(kind).is_view else "yes" if is_held or RULES.find(kind, features) else "no"
    )
