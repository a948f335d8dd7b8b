"""This package runs a compiled model for an Ethos-U from nothing but its file.

It shares no logic with the planner or the emitter, and its tests calibrate it on Vela's output.
Whatever real hardware could get wrong raises `VerificationError`.
"""

from .board import Board, BoardRange
from .runtime import Observer, Simulator

__all__ = ["Board", "BoardRange", "Observer", "Simulator"]
