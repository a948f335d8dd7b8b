"""From the model that was read to the one that is planned."""

from __future__ import annotations

from tflite_frontend.graph import Model
from tflite_frontend.symmetric_weights import with_symmetric_weights

from .limits import check_plannable
from .options import Options


def prepare(model: Model, options: Options) -> Model:
    """Raises `ModelError` for a model that cannot be planned."""
    check_plannable(model)
    return with_symmetric_weights(model) if options.force_symmetric_int_weights else model
