"""This module is the flow from a .tosa file to the model that is planned."""

from __future__ import annotations

from dataclasses import replace

from ..model.graph import Model
from .draft import without_repeats
from .fusion import with_narrow_moves, with_rescales_fused
from .padding import with_pads_folded
from .reader import read_tosa
from .transposes import with_fewest_transposes


def load_tosa(data: bytes) -> Model:
    """Read a graph and simplify it. Each step leaves every output as it was, bit for bit."""
    model = read_tosa(data)
    graph = without_repeats(with_narrow_moves(model.subgraphs[0]))
    graph = with_fewest_transposes(with_rescales_fused(graph))
    return replace(model, subgraphs=(with_pads_folded(graph),))
