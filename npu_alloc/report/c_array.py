"""This module writes a compiled model as a source file for C or C++."""

from __future__ import annotations

import re
from pathlib import PurePath

from ..records.plan import CompiledModel
from ..support.version import VERSION

_PER_LINE = 16
_BYTES = [f"0x{value:02x}," for value in range(256)]
_TEMPLATE = """\
/* Written by npu-alloc {version} for {accelerator}. Do not edit.
 * Compile or include it once. Define {upper}_ATTRIBUTE to put the model in a section. */
#include <stddef.h>

#ifndef {upper}_ATTRIBUTE
#define {upper}_ATTRIBUTE
#endif

#ifdef __cplusplus
extern "C" {{
#endif

extern const size_t {name}_len;
const size_t {name}_len = {size};

/* The data in the model is aligned only if the model is. */
#if defined(__cplusplus)
alignas({alignment}) extern
#elif defined(__GNUC__)
__attribute__((aligned({alignment})))
#else
_Alignas({alignment})
#endif
const unsigned char {name}[{size}] {upper}_ATTRIBUTE = {{
{lines}
}};

#ifdef __cplusplus
}}
#endif
"""


def identifier(path: str) -> str:
    """Make a C identifier of a file's name, up to its first dot."""
    stem = re.sub(r"[\W_]+", "_", PurePath(path).name.split(".")[0], flags=re.ASCII).strip("_")
    return stem if stem[:1].isalpha() else f"model_{stem}".rstrip("_")


def array_name(path: str) -> str:
    """Name the array as `xxd -i model.tflite` would, so model.cc holds model_tflite."""
    return f"{identifier(path).removesuffix('_tflite')}_tflite"


def c_array(compiled: CompiledModel, name: str) -> str:
    data = compiled.data
    rows = (data[at : at + _PER_LINE] for at in range(0, len(data), _PER_LINE))
    return _TEMPLATE.format(
        version=VERSION,
        accelerator=compiled.plan.target.accelerator.name,
        name=name,
        upper=name.upper(),
        size=len(data),
        alignment=compiled.plan.target.alignment,
        lines="\n".join("  " + " ".join(map(_BYTES.__getitem__, row)) for row in rows),
    )
