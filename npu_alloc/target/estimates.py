"""This module quickly estimates the bytes that constants and commands take once encoded.

They are our own, so that a plan is the same whether or not Arm's codec is installed.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from tflite_frontend.model.graph import Tensor

from ..support.sizes import round_up
from .accelerators import MAX_WEIGHT
from .memory import BUFFER_ALIGNMENT

COMMAND_BYTES_PER_STREAM = 200  # These are its header and the registers that are set once.
COMMAND_BYTES_PER_PASS = 100  # A pass or a stripe writes only the registers that change.
COMMAND_BYTES_PER_SMALL_PASS = 44  # Such a pass has no weights and one pixel, as in a softmax.
COMMAND_BYTES_PER_REPEAT = 28  # A kernel like the one before differs only in its addresses.
COMMAND_BYTES_PER_TRANSFER = 48
COMMAND_BYTES_PER_MOVE = 32  # A copy into a halo store changes fewer registers.
MAX_STREAM_BYTES = 1 << 24
FILE_BYTES = 768  # A file takes this much before any of the model's tensors.

# These factors, in bits, are fitted to the codec's output for 741 layers of public models.
_PER_BIT_OF_VALUES, _PER_BIT_OF_ZEROS, _PER_WEIGHT = 0.96, 1.44, 0.62
_STREAM_HEADER_BYTES = 12


def encoded_weight_bytes(weights: Tensor, places: int) -> int:
    """Estimate the encoded size from the entropy of the values and of where the zeros are. The
    zeros include the filler that pads the weights to so many `places`."""
    counts = np.bincount((weights.values() + MAX_WEIGHT).ravel(), minlength=MAX_WEIGHT + 1).tolist()
    nonzero = weights.elements - counts.pop(MAX_WEIGHT)
    bits = (
        _PER_BIT_OF_VALUES * _entropy(counts)
        + _PER_BIT_OF_ZEROS * _entropy([nonzero, places - nonzero])
        + _PER_WEIGHT * nonzero
    )
    return round_up(int(bits / 8) + _STREAM_HEADER_BYTES, BUFFER_ALIGNMENT)


def _entropy(counts: Sequence[int]) -> float:
    total = sum(counts)
    return math.fsum(count * math.log2(total / count) for count in counts if count)


def slice_bytes(estimate: int, channels: int, of_channels: int) -> int:
    """Estimate the weights and scales of some of the channels, which form a stream of their own."""
    return round_up(estimate * channels // of_channels + _STREAM_HEADER_BYTES, BUFFER_ALIGNMENT)


def buffer_bytes(estimate: int) -> int:
    """Return the SRAM to reserve for estimated weights. It held over 99% of the fitted layers."""
    return round_up(estimate + estimate // 8 + 64, BUFFER_ALIGNMENT)


def description_bytes(tensor: Tensor) -> int:
    """Estimate a tensor's metadata in the file, with its share of the operators' records."""
    pairs = len(tensor.quantization.scales) if tensor.quantization else 0
    return 128 + len(tensor.name) + 12 * pairs


def patch_bytes(tensors: int, extra_operators: int) -> int:
    """Estimate what a CPU-only plan adds to the original file: lists of the tensors and their
    buffers, and a table for each new operator and for its output."""
    return 176 + 8 * tensors + 260 * extra_operators
