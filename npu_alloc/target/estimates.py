"""Quick estimates of what constants take once they are encoded for the NPU.

They are our own, so that a plan is the same whether or not Arm's encoder is installed.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from tflite_frontend.model.graph import Tensor

from ..support.sizes import round_up
from .accelerators import MAX_WEIGHT
from .blocks import Work
from .memory import BUFFER_ALIGNMENT

COMMAND_BYTES_PER_STREAM = 200  # Its header, and the registers that are set only once.
COMMAND_BYTES_PER_PASS = 100  # Or stripe. Only the registers that change are written.
COMMAND_BYTES_PER_SMALL_PASS = 44  # One with no weights and a single pixel, as in a softmax.
COMMAND_BYTES_PER_REPEAT = 28  # A kernel like the one before differs only in its addresses.
COMMAND_BYTES_PER_TRANSFER = 48
MAX_STREAM_BYTES = 1 << 24
SCALE_RECORD_BYTES = 10
FILE_BYTES = 768  # With no tensor of the model's own in it.

# Bits of the NPU's weight code, fitted to the encoder's output for 741 layers of public models.
_PER_BIT_OF_VALUES, _PER_BIT_OF_ZEROS, _PER_WEIGHT = 0.96, 1.44, 0.62
_STREAM_HEADER_BYTES = 12


def encoded_weight_bytes(weights: Tensor, work: Work) -> int:
    """The code comes close to the entropy of the values, and of where the zeros are. Those
    include the filler that pads the weights to the hardware's sizes."""
    counts = np.bincount((weights.values() + MAX_WEIGHT).ravel(), minlength=MAX_WEIGHT + 1).tolist()
    nonzero = weights.elements - counts.pop(MAX_WEIGHT)
    places = round_up(weights.shape[0], 8) * work.padded_weights_per_channel
    bits = (
        _PER_BIT_OF_VALUES * _entropy(counts)
        + _PER_BIT_OF_ZEROS * _entropy([nonzero, places - nonzero])
        + _PER_WEIGHT * nonzero
    )
    return round_up(int(bits / 8) + _STREAM_HEADER_BYTES, BUFFER_ALIGNMENT)


def scale_bytes(channels: int) -> int:
    return round_up(channels * SCALE_RECORD_BYTES, BUFFER_ALIGNMENT)


def slice_bytes(estimate: int, channels: int, of_channels: int) -> int:
    """Each slice of the weights and scales is a stream of its own."""
    return round_up(estimate * channels // of_channels + _STREAM_HEADER_BYTES, BUFFER_ALIGNMENT)


def buffer_bytes(estimate: int) -> int:
    """Room in SRAM for weights of that estimate. It held over 99% of those layers."""
    return round_up(estimate + estimate // 8 + 64, BUFFER_ALIGNMENT)


def _entropy(counts: Sequence[int]) -> float:
    total = sum(counts)
    return math.fsum(count * math.log2(total / count) for count in counts if count)


def description_bytes(tensor: Tensor) -> int:
    """What the file says about a tensor, with its share of the operators' records."""
    pairs = len(tensor.quantization.scales) if tensor.quantization else 0
    return 128 + len(tensor.name) + 12 * pairs


def patch_bytes(tensors: int, extra_operators: int) -> int:
    """What a plan for a part with no NPU adds to the original's file: lists of the tensors and
    their buffers, and for each new operator its own table and its output's."""
    return 176 + 8 * tensors + 260 * extra_operators
