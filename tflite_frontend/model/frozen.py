"""`frozen` makes a frozen dataclass with slots, in a fraction of the usual time.

`dataclass` analyses each class and compiles six methods for it as its module loads. With some 150
records, that would take longer than a small model takes to plan. Here `__init__` is made on
first use, and the analysis waits until `replace`, `fields` or `asdict` needs it.
A module that uses it must postpone its annotations.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import MISSING, Field, FrozenInstanceError, dataclass, field, fields, replace
from functools import cache
from operator import attrgetter
from types import CodeType, FunctionType
from typing import TYPE_CHECKING, Any, TypeVar

T = TypeVar("T")
_NOT_FOR_SLOTS = ("__dict__", "__weakref__")


def _frozen(plain: Any, by_value: bool = True) -> Any:
    members = {name: one for name, one in vars(plain).items() if name not in _NOT_FOR_SLOTS}
    own = dict(_own_fields(plain.__annotations__, members))
    every = getattr(plain, "_field_specifiers", {}) | own
    plain.__doc__ = plain.__doc__ or plain.__name__  # Or `dataclass` would work out a signature.
    analysed = cache(lambda: dataclass(init=False, repr=False, eq=False)(plain))
    added = {
        "__qualname__": plain.__qualname__,
        "__slots__": tuple(own),
        "__match_args__": tuple(
            name for name, one in every.items() if one.init and not one.kw_only
        ),
        "_field_specifiers": every,
        "__init__": _Late(lambda: _constructor(cls, every)),
        "__dataclass_fields__": _Late(lambda: analysed().__dataclass_fields__),
        "__dataclass_params__": _Late(lambda: analysed().__dataclass_params__),
        "__repr__": _describe,
        "__setattr__": _refuse,
        "__delattr__": _refuse,
        "__setstate__": _restore,
        "__replace__": replace,
    }
    if by_value:
        key = attrgetter(*(name for name, one in every.items() if one.compare))

        def equals(self: object, other: object) -> Any:
            return key(self) == key(other) if type(other) is type(self) else NotImplemented

        added |= {"__eq__": equals, "__hash__": lambda self: hash(key(self))}
    cls = type(plain)(plain.__name__, plain.__bases__, added | members)
    return cls


def _own_fields(hints: Mapping[str, Any], members: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """Yield the fields that a class declares, and take their defaults out of its `members`."""
    is_by_name = False
    for name, hint in hints.items():
        if hint == "KW_ONLY":
            is_by_name = True
        else:
            given = members.pop(name, MISSING)
            one = given if isinstance(given, Field) else field(default=given)
            one.kw_only = is_by_name
            yield name, one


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


class _Late:
    """A `_Late` stands for an attribute of a class until that is first asked for."""

    def __init__(self, make: Callable[[], object]) -> None:
        self._make = make

    def __set_name__(self, cls: type, name: str) -> None:
        self._cls, self._name = cls, name

    def __get__(self, instance: object, owner: type) -> Any:
        setattr(self._cls, self._name, self._make())
        return getattr(owner if instance is None else instance, self._name)


def _constructor(cls: Any, every: Mapping[str, Field[Any]]) -> Callable[..., None]:
    """Make `__init__`. It fills the slots directly, as `__setattr__` refuses to."""
    given = {name: one for name, one in every.items() if one.init}
    by_name = [name for name, one in given.items() if one.kw_only]
    made = tuple(one.default_factory is not MISSING for one in given.values())
    code = _template(made, len(given) - len(by_name), hasattr(cls, "__post_init__"))
    scope: dict[str, object] = {"MISSING": MISSING}
    for n, (name, one) in enumerate(given.items()):
        scope[f"set_{n}"], scope[f"new_{n}"] = getattr(cls, name).__set__, one.default_factory
    usual = {n: one.default for n, one in given.items() if one.default is not one.default_factory}
    constructor = FunctionType(code.replace(co_varnames=("self", *given)), scope)
    constructor.__defaults__ = tuple(usual[name] for name in usual if name not in by_name)
    constructor.__kwdefaults__ = {name: usual[name] for name in usual if name in by_name}
    constructor.__qualname__ = f"{cls.__qualname__}.__init__"
    return constructor


@cache
def _template(has_factory: tuple[bool, ...], positional: int, checks: bool) -> CodeType:
    """Compile an `__init__` whose parameters are numbered, which many records can share."""
    names = [f"a{n}" for n in range(len(has_factory))]
    values = (
        f"new_{n}() if a{n} is MISSING else a{n}" if is_made else f"a{n}"
        for n, is_made in enumerate(has_factory)
    )
    lines = [f"set_{n}(self, {value})" for n, value in enumerate(values)]
    lines += ["self.__post_init__()"] * checks
    names[positional:positional] = ["*"] * (positional < len(names))
    scope: dict[str, Any] = {}
    exec(f"def __init__(self, {', '.join(names)}): {'; '.join(lines)}", scope)
    code: CodeType = scope["__init__"].__code__
    return code


def _describe(self: Any) -> str:
    shown = (f"{one.name}={getattr(self, one.name)!r}" for one in fields(self) if one.repr)
    return f"{type(self).__qualname__}({', '.join(shown)})"


def _refuse(self: object, name: str, value: object = None) -> None:
    raise FrozenInstanceError(f"cannot change field {name!r}")


def _restore(self: object, state: tuple[None, dict[str, object]]) -> None:
    """Fill a copy, or a record that is being unpickled."""
    for name, value in state[1].items():
        object.__setattr__(self, name, value)
