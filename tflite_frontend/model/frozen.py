"""`frozen` makes a frozen dataclass with slots, in a fraction of the usual time.

`dataclass` compiles six methods for each class as its module loads. With some 150 records, that
would take longer than a small model takes to plan. Here only `__init__` is compiled, on first use.
`replace`, `fields` and `asdict` work as on any dataclass.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import MISSING, FrozenInstanceError, dataclass, field, fields
from operator import attrgetter
from typing import TYPE_CHECKING, Any, TypeVar

T = TypeVar("T")


def _frozen(cls: Any, by_value: bool = True) -> Any:
    cls.__doc__ = cls.__doc__ or cls.__name__  # Or `dataclass` would work out a signature for it.
    own = set(vars(cls))
    cls = dataclass(init=False, repr=False, eq=False, slots=True)(cls)
    methods: dict[str, object] = {
        "__init__": _LateConstructor(cls),
        "__repr__": _describe,
        "__setattr__": _refuse,
        "__delattr__": _refuse,
        "__setstate__": _restore,
    }
    if by_value:
        key = attrgetter(*(one.name for one in fields(cls) if one.compare))

        def equals(self: object, other: object) -> Any:
            return key(self) == key(other) if type(other) is type(self) else NotImplemented

        methods |= {"__eq__": equals, "__hash__": lambda self: hash(key(self))}
    for name in methods.keys() - own:
        setattr(cls, name, methods[name])
    return cls


if TYPE_CHECKING:
    from typing_extensions import dataclass_transform

    @dataclass_transform(frozen_default=True, field_specifiers=(field,))
    def frozen(cls: type[T]) -> type[T]: ...

    @dataclass_transform(frozen_default=True, field_specifiers=(field,))
    def frozen_by_identity(cls: type[T]) -> type[T]: ...

else:
    frozen = _frozen

    def frozen_by_identity(cls):
        """Make a record that is equal only to itself, and so is quick to hash."""
        return _frozen(cls, by_value=False)


class _LateConstructor:
    """This stands for a class's `__init__` until that is first asked for."""

    def __init__(self, cls: Any) -> None:
        self._cls = cls

    def __get__(self, instance: object, owner: type) -> Any:
        self._cls.__init__ = constructor = _constructor(self._cls)
        return constructor.__get__(instance, owner)


def _constructor(cls: Any) -> Callable[..., None]:
    """Compile `__init__`. It fills the slots directly, as `__setattr__` refuses to."""
    parameters, lines, scope = ["self"], [], dict[str, Any](MISSING=MISSING)
    for one in (one for one in fields(cls) if one.init):
        name = value = one.name
        scope[f"set_{name}_"], scope[f"usual_{name}_"] = getattr(cls, name).__set__, one.default
        if one.default_factory is not MISSING:
            scope[f"new_{name}_"] = one.default_factory
            value = f"new_{name}_() if {name} is MISSING else {name}"
        is_needed = one.default is one.default_factory is MISSING
        parameters.append(name if is_needed else f"{name}=usual_{name}_")
        lines.append(f"set_{name}_(self, {value})")
    lines += ["self.__post_init__()"] * hasattr(cls, "__post_init__")
    exec(f"def __init__({', '.join(parameters)}): {'; '.join(lines)}", scope)
    constructor: Callable[..., None] = scope["__init__"]
    constructor.__qualname__ = f"{cls.__qualname__}.__init__"
    return constructor


def _describe(self: Any) -> str:
    shown = (f"{one.name}={getattr(self, one.name)!r}" for one in fields(self) if one.repr)
    return f"{type(self).__qualname__}({', '.join(shown)})"


def _refuse(self: object, name: str, value: object = None) -> None:
    raise FrozenInstanceError(f"cannot change field {name!r}")


def _restore(self: object, state: tuple[None, dict[str, object]]) -> None:
    """Fill a copy, or a record that is being unpickled."""
    for name, value in state[1].items():
        object.__setattr__(self, name, value)
