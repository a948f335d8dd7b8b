"""This module compares each repair of a model with the operators that it replaces.

Only LiteRT can run those operators, because it works out anew what the file stores wrongly.
"""

from __future__ import annotations

import numpy as np

from tflite_frontend.model.graph import DataType, Model

from ...support.child_process import CallFailed
from ...support.errors import InputError, VerificationError, how_to_install
from .interpreters import LITERT
from .original import cannot_verify, random_inputs

_FLOAT_TOLERANCE = 1e-5
"""The tolerance is relative to the largest value. The two forms may sum in different orders."""


def check_repairs(model: Model, runs: int, seed: int) -> None:
    for repair in model.repairs:
        if not LITERT.is_installed:
            raise InputError(f"verifying {repair.name} needs LiteRT. {how_to_install('verify')}")
        inputs = random_inputs(repair.before, runs, seed)
        try:
            expected = LITERT.run(Model((repair.before,)), inputs)
        except CallFailed as error:
            raise cannot_verify(
                f"LiteRT does not run the original form of {repair.name} ({error}). "
                "Export the model again with batch_size=1."
            ) from None
        try:
            actual = LITERT.run(Model((repair.after,)), inputs)
        except CallFailed as error:
            raise VerificationError("repair", f"LiteRT refuses {repair.name}: {error}") from None
        is_float = repair.before.tensors[repair.before.outputs[0]].dtype is DataType.FLOAT32
        for (wanted,), (got,) in zip(expected, actual, strict=True):
            allowed = _FLOAT_TOLERANCE * np.abs(wanted).max() if is_float else 0
            if wanted.shape != got.shape or not np.allclose(got, wanted, 0, allowed):
                evidence = f"on LiteRT, {repair.name} differs from the operators that it replaces"
                raise VerificationError("repair", evidence)
