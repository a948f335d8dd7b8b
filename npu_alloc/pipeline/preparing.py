"""From the model that was read to the one that is planned."""

from __future__ import annotations

from tflite_frontend.model.errors import ModelError
from tflite_frontend.model.graph import Model
from tflite_frontend.normalise.dilation import fold_dilations
from tflite_frontend.normalise.repairs import with_depth_multipliers, with_explicit_padding
from tflite_frontend.normalise.shapes import check_shapes
from tflite_frontend.normalise.symmetric_weights import with_symmetric_weights

from ..constraints.options import Options
from ..lowering.limits import check_plannable
from ..precompiled.contents import read_contents
from ..target.description import Target


def prepare(model: Model, target: Target, options: Options) -> Model:
    """Raises `ModelError` for a model that cannot be planned."""
    check_plannable(model)
    if read_contents(model):  # Whoever compiled it has answered for its operators.
        return model
    keeps_graph = options.keep_graph and not target.has_npu
    model = model if keeps_graph else fold_dilations(model)
    check_shapes(model)
    padded = with_explicit_padding(model)
    if keeps_graph and padded.repairs:
        raise ModelError(
            f"TFLite Micro leaves the padding of {padded.repairs[0].name} unset, and mending that "
            "changes the graph. Leave out --keep-graph."
        )
    model = with_depth_multipliers(padded)
    return with_symmetric_weights(model) if options.force_symmetric_int_weights else model
