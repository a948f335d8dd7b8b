"""This package reads and simplifies TFLite and TOSA models, for any memory or accelerator."""

from .model.errors import ModelError
from .model.graph import Model
from .model.reader import read_model
from .model.writer import write_model

__all__ = ["Model", "ModelError", "read_model", "write_model"]
