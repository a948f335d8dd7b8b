"""This module takes the TFLite schema's names and option tables from the `tflite` package.

The package has one generated class for each options table. They follow one pattern, so
a table is read and written by looking at its class, and every operator is covered.

Importing the package loads all its 190 modules, so the few that a model needs are loaded singly.
"""

from __future__ import annotations

import re
import struct
from collections.abc import Mapping
from functools import cache
from importlib.machinery import PathFinder
from importlib.util import find_spec, module_from_spec
from typing import Any

import numpy as np

from .flatbuffer import Table, cut_short


@cache
def _generated(name: str) -> Any:
    """Return the package's module for a table or an enumeration."""
    package = find_spec("tflite")
    spec = package and PathFinder.find_spec(f"tflite.{name}", package.submodule_search_locations)
    if not spec or not spec.loader:
        raise ModuleNotFoundError(f"No module named 'tflite.{name}'")
    spec.loader.exec_module(module := module_from_spec(spec))
    return module


def _class(name: str) -> Any:
    return getattr(_generated(name), name)


def _names(enumeration: str) -> dict[int, str]:
    members = vars(_class(enumeration))
    return {code: name for name, code in members.items() if not name.startswith("_")}


OPERATOR_NAMES = _names("BuiltinOperator")
OPERATOR_CODES = {name: code for code, name in OPERATOR_NAMES.items()}
# The schema ran out of codes for option tables, so an operator has two slots for one.
OPTION_SLOTS = ("BuiltinOptions", "BuiltinOptions2")
OPTION_TABLES = tuple(map(_names, OPTION_SLOTS))
ACTIVATIONS = _names("ActivationFunctionType")

_UNKNOWN_OPERATOR = "BUILTIN_"
_ENUMERATED_FIELDS = {"fused_activation_function": ACTIVATIONS, "padding": _names("Padding")}
_HELPER_SUFFIXES = ("AsNumpy", "Length", "IsNone")


def operator_name(code: int) -> str:
    return OPERATOR_NAMES.get(code, f"{_UNKNOWN_OPERATOR}{code}")


def operator_code(name: str) -> int:
    if name.startswith(_UNKNOWN_OPERATOR):
        return int(name.removeprefix(_UNKNOWN_OPERATOR))
    return OPERATOR_CODES[name]


@cache
def _fields(table: str) -> dict[str, str]:
    """Map the schema's name of each of the table's fields to the name of its accessor."""
    members = vars(_class(table))
    helpers = {name + suffix for name in members for suffix in _HELPER_SUFFIXES}
    return {
        re.sub(r"(?<!^)(?=[A-Z])", "_", name).lower(): name
        for name, member in members.items()
        if callable(member) and name != "Init" and name not in helpers
    }


def read_options(table: str, source: Table) -> dict[str, Any]:
    """Read a flatbuffer union member. Activations and paddings come back as their names."""
    reader = _class(table)()
    reader.Init(source.file.data, source.start)
    options: dict[str, Any] = {}
    try:
        for name, accessor in _fields(table).items():
            if hasattr(reader, accessor + "IsNone"):
                if not getattr(reader, accessor + "IsNone")():
                    values = getattr(reader, accessor + "AsNumpy")()
                    source.file.charge(values.nbytes)
                    options[name] = tuple(values.tolist())
            elif isinstance(value := getattr(reader, accessor)(), bytes):
                source.file.charge(len(value))
                options[name] = value
            elif value is not None:
                options[name] = _ENUMERATED_FIELDS.get(name, {}).get(value, value)
    except (struct.error, TypeError, ValueError) as error:  # The package follows offsets blindly.
        raise cut_short() from error
    return options


def write_options(builder: Any, table: str, options: Mapping[str, Any]) -> int:
    """Write what `read_options` returns, and return the table's offset."""
    module = _generated(table)
    encoded = {}
    for name, value in options.items():
        accessor = _fields(table)[name]
        if isinstance(value, str) and name in _ENUMERATED_FIELDS:
            value = {text: code for code, text in _ENUMERATED_FIELDS[name].items()}[value]
        elif isinstance(value, str | bytes):
            value = builder.CreateString(value)
        elif isinstance(value, tuple):
            element = _numpy_element_type(getattr(module, f"{table}Start{accessor}Vector"), value)
            value = builder.CreateNumpyVector(np.array(value, element))
        encoded[accessor] = value
    return write_table(builder, table, encoded)


def write_table(builder: Any, table: str, fields: Mapping[str, Any]) -> int:
    """Write any table from accessor names and scalars or offsets. None leaves a field out."""
    module = _generated(table)
    getattr(module, f"{table}Start")(builder)
    for accessor, value in fields.items():
        if value is not None:
            getattr(module, f"{table}Add{accessor}")(builder, value)
    return int(getattr(module, f"{table}End")(builder))


class _ElementSizeProbe:
    """This mock builder learns the element size that generated code asks for."""

    def StartVector(self, element_bytes: int, count: int, alignment: int) -> int:
        return element_bytes


def _numpy_element_type(start_vector: Any, values: tuple[Any, ...]) -> str:
    size = start_vector(_ElementSizeProbe(), 0)
    if any(isinstance(value, float) for value in values):
        return f"<f{size}"
    return "u1" if size == 1 else f"<i{size}"
