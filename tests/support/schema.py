"""This module has the shipped JSON Schema, closed so that a key that it does not list is a fault
too."""

import jsonschema_rs

from npu_alloc import json_schema


def _closed(schema):
    if isinstance(schema, list):
        return [_closed(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    closed = {key: _closed(value) for key, value in schema.items()}
    return {"additionalProperties": False} | closed if "properties" in schema else closed


_DEFINITIONS = _closed(json_schema()["$defs"])
_VALIDATORS = {
    form: jsonschema_rs.validator_for({"$ref": f"#/$defs/{form}", "$defs": _DEFINITIONS})
    for form in ("report", "reports", "baseline", "solution")
}


def faults(document, form="report"):
    return [f"{e.instance_path}: {e.message}" for e in _VALIDATORS[form].iter_errors(document)]
