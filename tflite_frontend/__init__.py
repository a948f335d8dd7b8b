"""Reads, simplifies and writes TFLite models. Knows no memory and no accelerator."""

from .errors import ModelError
from .graph import Model
from .reader import read_model
from .writer import write_model

__all__ = ["Model", "ModelError", "read_model", "write_model"]
