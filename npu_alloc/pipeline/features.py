"""This module says which of its family's features a run may use, and what rules can then match."""

from __future__ import annotations

from tflite_frontend import Model

from ..constraints.options import Options
from ..constraints.selection import Catalogue
from ..lowering.variables import hold_variables
from ..target.description import Target
from ..target.families.family import Feature


def features_for(target: Target, options: Options) -> frozenset[Feature]:
    """The runtime of a raw file neither sets state nor keeps it."""
    features = target.accelerator.npu.features if target.accelerator.npu else frozenset()
    return features - {Feature.VARIABLES} if target.is_raw or options.as_first_release else features


def catalogue_of(path: str, model: Model, target: Target, options: Options) -> Catalogue:
    tensors = model.tensors_by_id()
    own = len(tensors)
    hold_variables(model, tensors, features_for(target, options), options.ignore_ops)
    return Catalogue(path, model, dict(enumerate(tensors[own:], own)))
