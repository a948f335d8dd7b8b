"""Quick estimates of what constants take once they are encoded for the NPU.

They are our own, so that a plan is the same whether or not Arm's encoder is installed.
"""

from __future__ import annotations

import math

import numpy as np

from tflite_frontend.graph import Tensor

from .lowering.arithmetic import MAX_WEIGHT

COMMAND_BYTES_PER_PASS = 150
COMMAND_BYTES_PER_STRIPE = 90  # Only the registers that change are written again.
COMMAND_BYTES_PER_REPEAT = 24  # Another part of one operator differs only in its addresses.
MAX_STREAM_BYTES = 1 << 24
SCALE_RECORD_BYTES = 10
FILE_BYTES = 768  # With no tensor of the model's own in it.

_ENTROPY_OVERHEAD = 1.05
_STREAM_HEADER_BYTES = 64


def encoded_weight_bytes(weights: Tensor) -> int:
    """The NPU's weight code comes close to the entropy of the values."""
    counts = np.bincount((weights.values() + MAX_WEIGHT).ravel()).tolist()
    total = weights.elements
    bits = math.fsum(count * math.log2(total / count) for count in counts if count)
    return int(bits / 8 * _ENTROPY_OVERHEAD) + _STREAM_HEADER_BYTES


def staged_bytes(weights: Tensor) -> int:
    """The weights with their scale records."""
    return encoded_weight_bytes(weights) + weights.shape[0] * SCALE_RECORD_BYTES


def description_bytes(tensor: Tensor) -> int:
    """What the file says about a tensor, with its share of the operators' records."""
    pairs = len(tensor.quantization.scales) if tensor.quantization else 0
    return 128 + len(tensor.name) + 12 * pairs
