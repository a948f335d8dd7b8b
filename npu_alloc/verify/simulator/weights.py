"""This module calls Arm's decoder, which turns a stream of weights into a flat list."""

from __future__ import annotations

from importlib import import_module

import numpy as np
from numpy.typing import NDArray

from ...support import child_process
from ...support.errors import VerificationError
from .kernels import DecodedKernel


def filter_shape(kernel: DecodedKernel) -> tuple[int, int, int, int]:
    """Return the counts of output channels, rows, columns and input channels."""
    depth = kernel.inputs[0].shape[2] if kernel.kind == "conv" else 1
    return kernel.output.shape[2], kernel.rows.taps, kernel.columns.taps, depth


def decompressed(stream: bytes) -> NDArray[np.int16]:
    try:
        return child_process.call(decode_weights, stream)
    except child_process.CallFailed as error:
        raise VerificationError("weights", f"they are no valid stream: {error}") from None


def decode_weights(stream: bytes) -> NDArray[np.int16]:
    """Decode a weight stream. A damaged one ends the process, so call this in a child."""
    return np.array(import_module("ethosu.mlw_codec").decode(bytearray(stream)), np.int16)
