"""This module says which of its family's features a run may use."""

from __future__ import annotations

from ..constraints.options import Options
from ..target.description import Target
from ..target.families.family import Feature


def features_for(target: Target, options: Options) -> frozenset[Feature]:
    """The runtime of a raw file neither sets state nor keeps it."""
    features = target.accelerator.npu.features if target.accelerator.npu else frozenset()
    return features - {Feature.VARIABLES} if target.is_raw or options.as_first_release else features
