"""This module lists the tensors that users' rules can match, the held variables among them."""

from __future__ import annotations

from tflite_frontend import Model

from ..constraints.options import Options
from ..constraints.selection import Catalogue
from ..lowering.variables import hold_variables
from ..target.description import Target
from .features import features_for


def catalogue_of(path: str, model: Model, target: Target, options: Options) -> Catalogue:
    tensors = model.tensors_by_id()
    own = len(tensors)
    hold_variables(model, tensors, features_for(target, options), options.ignore_ops)
    return Catalogue(path, model, dict(enumerate(tensors[own:], own)))
