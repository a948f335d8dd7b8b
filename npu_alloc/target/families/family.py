"""This module defines what the planner may ask of a hardware family."""

from __future__ import annotations

from abc import ABC, abstractmethod
from enum import auto
from typing import Any, ClassVar

from tflite_frontend.ir.operations import Frame
from tflite_frontend.model.graph import Tensor
from tflite_frontend.model.keys import KeyEnum

from ..grids import Grid
from ..memory import Timing
from ..work import Work

SCALE_RECORD_BYTES = 10
TABLE_BYTES = 2048
"""The NPU has room for lookup tables of this size in all."""


class Feature(KeyEnum):
    """A `Feature` is something that only some families have. Lowering's rules ask for it."""

    UPSCALING = auto()  # A kernel can double its input's rows and columns first.
    RESAMPLING = auto()  # It resizes by any fraction.
    TRANSPOSING = auto()  # A copy can exchange columns and channels.
    MATRIX_PRODUCTS = auto()  # A convolution can take a feature map as its weights.
    LOGIC = auto()  # It compares, divides, casts and works on bits, and so takes booleans.
    INDEXED_COPIES = auto()  # A transfer can pick rows by indices that lie in memory.
    VARIABLES = auto()  # Firmware for it expects resource variables to be state in the arena.
    CHAINING = auto()  # A kernel can hand its result straight to the next. Only Vela does that.
    DEEP_COPIES = auto()  # A copy takes as long for a few channels as for 16.
    SCALAR_REGISTER = auto()  # A constant of one element is held in a register.
    BUILT_IN_FUNCTIONS = auto()  # Its 16-bit tanh and sigmoid need no table.
    WIDE_ZERO_POINTS = auto()  # 16-bit values can have any zero point.
    LONG_SCALING = auto()  # Biases always have 40 bits, and multipliers 32.


class Channel(KeyEnum):
    """A `Channel` is one of the ways by which the NPU reaches memory, all at the same time."""

    TRANSFER = auto()
    STREAM = auto()  # This feeds what does not go through the input buffer.
    WEIGHTS = auto()
    INPUT = auto()
    OUTPUT = auto()


class Family(ABC):
    """A `Family` stands for one size of its design. A `block` is a frame, or a grid's arrays."""

    features: ClassVar[frozenset[Feature]]

    @property
    @abstractmethod
    def weight_streams(self) -> int:
        """Count the streams that a kernel's weights are dealt out to."""

    @property
    def further_stream_bytes(self) -> int:
        """Return what estimates allow for the headers and ends of the streams after the first."""
        return 0

    @abstractmethod
    def with_weight_order(self, work: Work, weights: Tensor) -> Work:
        """Return a convolution with the order that suits its weights."""

    @abstractmethod
    def depth_at_once(self, work: Work) -> int:
        """Return how many input channels a kernel that mixes channels takes at once."""

    @abstractmethod
    def weight_places(self, work: Work) -> int:
        """Count the weights, with about the filler that their order needs."""

    @abstractmethod
    def most_weight_places(self, work: Work, slices: int) -> int:
        """Return an upper bound on that count, for any block and so many slices of channels."""

    @abstractmethod
    def scale_bytes(self, channels: int) -> int:
        """Return the size of the scale records of so many channels."""

    @abstractmethod
    def block_grid(self, work: Work) -> Grid:
        """Return the blocks to choose from. One that suits a stripe suits any lower stripe."""

    @abstractmethod
    def microblock(self, work: Work, block: Any) -> Frame:
        """Return the rows, columns and channels that the NPU makes at once within a block."""

    @abstractmethod
    def mac_cycles(self, work: Work, block: Any) -> Any:
        """Return the cycles that a whole kernel spends multiplying."""

    @abstractmethod
    def output_cycles(self, work: Work, item_bytes: int) -> float:
        """Return the cycles that it takes to scale and store one output element of that size."""

    def channel_rate(self, channel: Channel, timing: Timing) -> float | None:
        """Return the bytes that a channel can move in a cycle, or None if it has no limit."""
        return None
