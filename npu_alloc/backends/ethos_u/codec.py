"""This module calls Arm's weight codec, which comes with Vela and is an optional extra.

The simulator may not import a backend, so it loads the codec's decoder itself.
"""

from __future__ import annotations

from importlib import import_module

import numpy as np
from numpy.typing import NDArray

from ...support.errors import InputError, how_to_install
from ...target.work import FILTER_PIECE, Work

_CODEC = "ethosu.mlw_codec"
_INPUT_GROUP = 8


def has_codec() -> bool:
    try:
        import_module(_CODEC)
    except ImportError:
        return False
    return True


def require_codec() -> None:
    if not has_codec():
        raise InputError(
            "writing a model needs the weight codec in Arm's Vela 5, which is not installed. "
            + how_to_install("ethos-u")
        )


def compress(weights: NDArray[np.int16]) -> bytes:
    """Compress a list of weights that is in the hardware's order already."""
    return bytes(import_module(_CODEC).encode(weights.tolist()))


def order_and_compress(weights: NDArray[np.int16], work: Work, lanes: int, depth: int) -> bytes:
    """Compress weights in the order of an Ethos-U55, which the codec knows. `lanes` and `depth`
    are the channels of the microblock and of the block."""
    pieces = (FILTER_PIECE // slide.dilation for slide in (work.window.rows, work.window.columns))
    order = work.kind == "DEPTHWISE_CONV_2D", work.part_kernel_first, work.input_bits
    data, _ = import_module(_CODEC).reorder_encode(
        _INPUT_GROUP, lanes, np.ascontiguousarray(weights), depth, *order, *pieces
    )
    return bytes(data)
