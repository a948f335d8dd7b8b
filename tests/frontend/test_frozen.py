"""A `frozen` record behaves as a frozen dataclass with slots does."""

from __future__ import annotations

import copy
import inspect
import pickle
from dataclasses import KW_ONLY, FrozenInstanceError, asdict, field, replace

import pytest

from tflite_frontend.model.frozen import frozen, frozen_by_identity


@frozen
class Span:
    start: int
    stop: int = 8
    tags: dict = field(default_factory=dict, compare=False, repr=False)

    def __post_init__(self):
        if self.stop < self.start:
            raise ValueError("backwards")


@frozen
class NamedSpan(Span):
    _: KW_ONLY
    name: str = ""


@frozen_by_identity
class Token:
    number: int


def test_it_is_made_from_its_fields_and_defaults():
    assert list(inspect.signature(NamedSpan).parameters) == ["start", "stop", "tags", "name"]
    assert asdict(NamedSpan(1, name="a")) == {"start": 1, "stop": 8, "tags": {}, "name": "a"}
    assert Span(1).tags is not Span(1).tags
    assert repr(replace(Span(1), stop=2)) == "Span(start=1, stop=2)"
    with pytest.raises(ValueError, match="backwards"):
        Span(9)
    with pytest.raises(TypeError, match=r"Span.__init__.*'start'"):
        Span()
    with pytest.raises(TypeError, match="positional"):
        NamedSpan(1, 2, {}, "name")


def test_it_is_compared_by_its_type_and_the_fields_that_count():
    assert len({Span(1), Span(1, tags={"a": 1}), Span(2), NamedSpan(1), (1, 8)}) == 4
    assert len({Token(1), Token(1)}) == 2


def test_it_cannot_be_changed_but_can_be_copied():
    span = NamedSpan(1, 2, {"a": 1}, name="name")
    for change in (lambda: setattr(span, "start", 0), lambda: delattr(span, "name")):
        with pytest.raises(FrozenInstanceError):
            change()
    for other in (copy.copy(span), copy.deepcopy(span), pickle.loads(pickle.dumps(span))):
        assert asdict(other) == asdict(span)
