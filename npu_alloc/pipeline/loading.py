"""This module reads a model, finds its target, and restates it as the model that is planned."""

from __future__ import annotations

import os
from dataclasses import replace
from typing import Any

from tflite_frontend import Model, ModelError, read_model
from tflite_frontend.model.formats import check_format, check_is_no_saved_model, is_tosa
from tflite_frontend.model.glue import buffer_numbers
from tflite_frontend.model.limits import MAX_FILE_BYTES
from tflite_frontend.normalise.dilation import fold_dilations
from tflite_frontend.normalise.interface import (
    streamed_input,
    with_integer_ends,
    with_rows_of_pixels,
)
from tflite_frontend.normalise.repairs import (
    with_depth_multipliers,
    with_explicit_padding,
    with_symmetric_weights,
)
from tflite_frontend.normalise.shapes import check_shapes

from ..constraints.options import Options
from ..constraints.resolved import ResolvedConstraints
from ..lowering.limits import check_plannable
from ..precompiled.contents import read_contents
from ..records.request import Request
from ..support.files import PathLike, read_bytes
from ..support.model_names import about_model
from ..target.accelerators import ACCELERATORS, DEFAULT_ACCELERATOR
from ..target.description import RAW, TFLITE, Target, load_target
from .backend import backend_for

ModelSource = PathLike | bytes | bytearray | memoryview | Model


def load_model(source: ModelSource, name: str = "model") -> tuple[str, Model]:
    """Return the model, after what messages call it: its path, or else `name`."""
    if isinstance(source, Model):
        return name, source
    if isinstance(source, bytes | bytearray | memoryview):
        with about_model(name):
            return name, _read(bytes(source))
    with about_model(name := os.fspath(source)):
        check_is_no_saved_model(name)
        return name, _read(read_bytes(name, "model", MAX_FILE_BYTES, check_format))


def _read(data: bytes) -> Model:
    if is_tosa(data):
        from tflite_frontend.tosa.loading import load_tosa  # TFLite should not pay for this import.

        return load_tosa(data)
    return read_model(data)


def target_for(name: str, model: Model, accelerator: str | None, **flags: Any) -> Target:
    """Load the target that the flags name. For a compiled model, the file gives the defaults."""
    with about_model(name):
        contents = read_contents(model)
    accelerator = accelerator or (contents and contents.accelerator) or DEFAULT_ACCELERATOR
    is_open = not flags.get("config") and not flags.get("memory_mode")
    if contents and contents.accelerator and is_open:
        can_be_dedicated = ACCELERATORS[contents.accelerator].can_have_dedicated_cache
        is_dedicated = contents.fast_bytes is not None and can_be_dedicated
        is_other = accelerator.strip().lower() != contents.accelerator
        flags["memory_mode"] = "Dedicated_Sram" if is_dedicated and not is_other else "Shared_Sram"
    return with_format_for(model, load_target(accelerator, **flags))


def with_format_for(model: Model, target: Target) -> Target:
    """Give a target that names no output format the one that suits the model."""
    return replace(target, output_format=target.output_format or (RAW if model.is_tosa else TFLITE))


def prepare(model: Model, target: Target, options: Options) -> Model:
    """Check a model's shapes and repair what converters leave wrong, or raise `ModelError`."""
    check_plannable(model)
    if model.is_tosa:  # It was checked and simplified as it was read.
        _check_suits_tosa(target, options)
        return model
    if read_contents(model):  # Whoever compiled it has answered for its operators.
        if options.integer_io or options.stream_input is not False:
            raise ModelError(
                "it is compiled already, so its inputs and outputs cannot be changed. Give the "
                "original model."
            )
        return model
    if buffer_numbers(model):
        raise ModelError("it was written for external buffers already. Give the original model.")
    keeps_graph = options.keep_graph and "keep_graph" not in backend_for(target).ignored_options
    model = model if keeps_graph else fold_dilations(model)
    check_shapes(model)
    padded = with_explicit_padding(model)
    if keeps_graph and padded.repairs:
        raise ModelError(
            f"TFLite Micro leaves the padding of {padded.repairs[0].name} unset, and mending that "
            "changes the graph. Leave out --keep-graph."
        )
    model = with_depth_multipliers(padded)
    model = with_integer_ends(model) if options.integer_io else model
    if (streamed := streamed_input(model, options.stream_input)) is not None:
        model = with_rows_of_pixels(model, streamed)
    return with_symmetric_weights(model) if options.force_symmetric_int_weights else model


def request_for(name: str, model: Model, target: Target, options: Options) -> Request:
    """Apply the user's constraints, if there are any, to a prepared model's tensors."""
    if not options.stated_constraints and not options.preserve_inputs:
        return Request(name, model, target, options, ResolvedConstraints(target.banks))
    from ..constraints.resolution import resolve  # Most runs should not pay for these imports.
    from .catalogues import catalogue_of

    constraints = resolve(catalogue_of(name, model, target, options), target, options)
    return Request(name, model, target, options, constraints)


def _check_suits_tosa(target: Target, options: Options) -> None:
    if "NPU" not in target.engines:
        raise ModelError(
            "TFLite Micro cannot run a TOSA graph. Name an NPU, or give a .tflite file."
        )
    given = {
        "--ignore-ops": options.ignore_ops,
        "--stream-input": options.stream_input is not False,
        "--force-symmetric-int-weights": options.force_symmetric_int_weights,
    }
    for flag in (flag for flag, is_given in given.items() if is_given):
        raise ModelError(f"{flag} is for a TFLite model, and this is a TOSA graph. Leave it out.")
