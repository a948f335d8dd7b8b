"""These records hold constraints as users state them. docs/formats.md describes each field.

Every statement has an `origin`, the file and line that messages name it by.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import KW_ONLY, field
from typing import Any

from tflite_frontend.model.frozen import frozen

from ..support.errors import InputError
from ..support.sizes import parse_size
from ..target.memory import ARENA, CACHE, ENGINES, Area, MemoryType, check_alignment
from . import values
from .values import normalise_fields, one_of, several

INPUT, OUTPUT, STATE = ROLES = "input", "output", "state"
SELECTORS = "name", "pattern", "role", "operator"
_EFFECTS = "memory", "offset", "avoid", "relative_to", "preserve", "external", "padding"
_RESERVED_NAMES = {"external", *(kind.value.lower() for kind in MemoryType)}

Names = str | Sequence[str]
Size = int | str


def listed(names: Names | None) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names or ())


@frozen
class Memory:
    name: str
    _: KW_ONLY
    size: Size | None = None
    role: str | None = None
    area: str | None = None
    alignment: Size | None = None
    preference: int | None = None
    engines: Names | None = None
    reserved: Sequence[tuple[Size, Size]] = ()
    origin: str = field(default="", compare=False, repr=False)

    def __post_init__(self) -> None:
        readers: dict[str, values.Reader] = {
            "name": _memory_name,
            "size": parse_size,
            "role": one_of((ARENA, CACHE), "role"),
            "area": one_of((Area.SRAM.value, Area.DRAM.value), "area"),
            "alignment": _alignment,
            "preference": values.whole_number,
            "engines": several(one_of(ENGINES, "engine")),
            "reserved": values.ranges,
        }
        normalise_fields(self, readers)
        if (role := self.name.lower()) in (ARENA, CACHE):
            if self.role not in (None, role):
                raise InputError(f"{self.origin}: {self.name} is not the {role}. Rename it.")
            object.__setattr__(self, "role", role)
        for _, stop in self.reserved:
            if self.size is not None and int(stop) > int(self.size):
                raise InputError(
                    f"{self.origin}: a reserved range ends at {stop:,}, beyond the {self.size:,} B "
                    f"of {self.name}. Count from the start of the memory."
                )


@frozen
class Rule:
    """A `Rule` constrains the tensors that match all its selectors."""

    _: KW_ONLY
    name: Names | None = None
    pattern: Names | None = None
    role: Names | None = None
    operator: Names | None = None
    model: str | None = None
    memory: str | None = None
    offset: Size | None = None
    avoid: Names | None = None
    relative_to: str | None = None
    preserve: bool | None = None
    external: bool | None = None
    padding: Size | None = None
    origin: str = field(default="", compare=False, repr=False)

    def __post_init__(self) -> None:
        readers: dict[str, values.Reader] = {
            **dict.fromkeys(("name", "pattern", "operator", "avoid"), several(values.text)),
            **dict.fromkeys(("model", "memory", "relative_to"), values.text),
            **dict.fromkeys(("preserve", "external"), values.flag),
            "role": several(one_of(ROLES, "role")),
            "offset": values.offset if self.relative_to is None else values.distance,
            "padding": values.offset,
        }
        normalise_fields(self, readers)
        for keys, fault in ((SELECTORS, "chooses no tensors"), (_EFFECTS, "asks for nothing")):
            if all(getattr(self, key) is None for key in keys):
                raise InputError(f"{self.origin}: the rule {fault}. Add one of: {', '.join(keys)}.")

    @property
    def pin(self) -> int | None:
        """Return the offset from the start of the memory, if the rule gives one."""
        return None if self.offset is None or self.relative_to is not None else int(self.offset)

    @property
    def fixes(self) -> bool:
        """Tell whether the rule's tensors must be stored whole, as the model has them."""
        is_placed = self.offset is not None or self.relative_to is not None
        return bool(is_placed or self.preserve or self.external)


@frozen
class Feed:
    """A `Feed` makes one model's output a later model's input, in the same bytes."""

    _: KW_ONLY
    from_model: str
    to_model: str
    output: str | None = None
    input: str | None = None
    origin: str = field(default="", compare=False, repr=False)

    def __post_init__(self) -> None:
        readers = dict.fromkeys(("from_model", "to_model", "output", "input"), values.text)
        normalise_fields(self, readers)


@frozen
class TensorInfo:
    """A `TensorInfo` describes a tensor to a function that makes rules."""

    model: str
    name: str
    shape: tuple[int, ...]
    dtype: str
    size: int
    roles: tuple[str, ...]
    operator: str | None
    """This operator makes the tensor, as in "CONV_2D #3"."""


RuleMaker = Callable[[Sequence[TensorInfo]], Iterable[Rule]]


@frozen
class Constraints:
    """`Constraints` holds a board's memories, and the rules for its models' tensors."""

    _: KW_ONLY
    memories: Sequence[Memory] = ()
    rules: Sequence[Rule] = ()
    feeds: Sequence[Feed] = ()
    functions: Sequence[RuleMaker] = ()

    def __post_init__(self) -> None:
        kinds = {"memories": Memory, "rules": Rule, "feeds": Feed, "functions": None}
        for key, kind in kinds.items():
            given = getattr(self, key)
            items = tuple(given) if isinstance(given, Iterable) else (given,)
            for item in items:
                if not (isinstance(item, kind) if kind else callable(item)):
                    wanted = kind.__name__ if kind else "function"
                    raise InputError(f"{key} holds {item!r}. Give a list, each a {wanted}.")
            object.__setattr__(self, key, items)

    def __bool__(self) -> bool:
        return any((self.memories, self.rules, self.feeds, self.functions))


def _memory_name(value: object) -> str:
    name = values.text(value)
    if not re.fullmatch(r"[A-Za-z]\w{0,31}", name, re.ASCII):
        raise InputError(
            f"{name!r} cannot be part of a C macro. Use up to 32 letters, digits and "
            "underscores, with a letter first."
        )
    if name.lower() in _RESERVED_NAMES:
        raise InputError(f"reports use {name!r} for something else. Choose another name.")
    return name


def _alignment(value: Any) -> int:
    alignment = parse_size(value)
    check_alignment(alignment, 1, "it")
    return alignment
