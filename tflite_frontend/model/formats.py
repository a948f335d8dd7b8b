"""This module tells from its first bytes what a file is, if it is no model of ours."""

from __future__ import annotations

import os
import re

from .errors import ModelError

_HEAD_BYTES = 4096

_AGAIN = "Copy or export the model again"
_CONVERT = "Convert it to .tflite with"
_KERAS = f"{_CONVERT} tf.lite.TFLiteConverter.from_keras_model"
_SAVED_MODEL = f"{_CONVERT} tf.lite.TFLiteConverter.from_saved_model"
_EXPORT = "Export the PyTorch model inside npu_alloc.executorch.use()"
_TORCH = "a PyTorch model", f"{_EXPORT}, or convert it to .tflite with LiteRT's converter"
_UNPACK = "Unpack it, and give the .tflite file"
_ZIP = rb"PK\x03\x04"
_BLANK = rb"(\xef\xbb\xbf)?\s*"

# Each entry has a pattern for the file's start, what it is, and the remedy. The first match counts.
_FORMATS = (
    (rb"\Z", "empty", _AGAIN),
    (rb"\0+\Z", "all zeros at its start", _AGAIN),
    (
        _BLANK + rb"version https://git-lfs",
        "a Git LFS pointer",
        "Fetch the model with 'git lfs pull'",
    ),
    (
        _BLANK + rb"(?=<).*?<(?i:!doctype html|html|head|body)\b",
        "an HTML page",
        "Download the raw file, not the page that shows it",
    ),
    (
        _BLANK + rb"<\?xml",
        "an XML document",
        "If a server sent it, check the address and download again",
    ),
    (rb"....ET\d\d", "an ExecuTorch program, which is compiled already", _EXPORT),
    (rb"\x89HDF\r\n", "a Keras model in HDF5 format (.h5)", _KERAS),
    (_ZIP + rb".*(keras_version|model\.weights\.h5)", "a Keras model (.keras)", _KERAS),
    (_ZIP + rb".*(/data\.pkl|/archive_format|serialized_exported_program)", *_TORCH),
    (rb"\x80\x02\x8a\x0a\x6c\xfc\x9c\x46", *_TORCH),
    (_ZIP + rb".{26}cmd_data\.npy", "a raw file, which is compiled already", "Give the original"),
    (rb"PK(\x03\x04|\x05\x06)", "a ZIP archive", _UNPACK),
    (rb"\x1f\x8b\x08", "compressed with gzip", _UNPACK),
    (rb"BZh\d1AY|\xfd7zXZ\0|\x28\xb5\x2f\xfd|7z\xbc\xaf", "a compressed archive", _UNPACK),
    (rb".{257}ustar", "a tar archive", _UNPACK),
    (
        rb"\x80[\x02-\x05].*(torch|numpy|sklearn|keras)",
        "a Python pickle",
        "Load it, and convert the model to .tflite",
    ),
    (
        rb'....\0\0\0\0\{"',
        "a file of weights alone (safetensors)",
        "Convert the whole model to .tflite",
    ),
    (rb"GGUF", "a GGUF model", "Convert the original model to .tflite"),
    # Protocol buffers have no mark. These are the fields that each format starts with.
    (rb"\x08\x01\x12[\x80-\xff]*[\x00-\x7f]\x0a", "a TensorFlow SavedModel", _SAVED_MODEL),
    (
        rb"\x08[\x03-\x1f][\x12\x1a\x22\x28\x32\x3a]",
        "an ONNX model",
        f"{_CONVERT} a tool such as onnx2tf",
    ),
    (
        rb"\x0a.{1,2}\x0a.*\x12\x0bPlaceholder",
        "a frozen TensorFlow graph",
        f"{_CONVERT} tf.compat.v1.lite.TFLiteConverter.from_frozen_graph",
    ),
    (
        rb"[^\0]*(?i:0x54,\s*0x46,\s*0x4c,\s*0x33)",
        "a model as a C array",
        "Give the .tflite file that it was made from",
    ),
    (
        rb"(ML\xefR|[^\0]*\btosa\.\w+ ?[%(\"])",
        "MLIR",
        "Serialise it as a .tosa file, with tosa-opt --tosa-serialize",
    ),
    (_BLANK + rb'(\{\s*["}]|\[\s*[\[{"\d\]])', "JSON", "Give the binary .tflite file"),
    (rb".{0,7}\Z", "cut short", _AGAIN),
    (
        rb".{1,32}(T\0?F\0?L\0?3|T\0?O\0?S\0?A.*\0)",
        "a model that was changed in transfer, as if it were text",
        "Copy it again as a binary file",
    ),
    (
        rb"[^\0-\x08\x0e-\x1f]*\Z",
        "text, not a TFLite model",
        "Give a .tflite or .tosa file, or a placement problem as .csv",
    ),
)


def check_is_no_saved_model(path: str) -> None:
    if any(os.path.isfile(os.path.join(path, f"saved_model.{end}")) for end in ("pb", "pbtxt")):
        raise ModelError(f"the folder is a TensorFlow SavedModel. {_SAVED_MODEL}.")


def is_tosa(data: bytes) -> bool:
    return data[4:8] == b"TOSA"


def check_format(data: bytes) -> None:
    if data[4:8] == b"TFL3" or is_tosa(data):
        return
    for pattern, what, remedy in _FORMATS:
        if re.match(pattern, data[:_HEAD_BYTES], re.DOTALL):
            raise ModelError(f"the file is {what}. {remedy}.")
    raise ModelError(
        "the file is not a TFLite model or a TOSA graph (it has no TFL3 or TOSA identifier). "
        "Convert the model to .tflite."
    )
