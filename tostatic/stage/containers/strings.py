"""What all strings that are known only at run time have in common."""

from __future__ import annotations

import operator
import types
from collections.abc import Callable

from tostatic.stage.core import calls
from tostatic.stage.core.protocol import type_of
from tostatic.stage.core.records import Symbolic, needs_constant, no_operand
from tostatic.stage.core.trace import Flag
from tostatic.stage.numbers import indices
from tostatic.stage.numbers.indices import Index

Measure = Callable[[], Index]


class String(Symbolic):
    """The program has only what it is made from. The host makes the string itself."""

    is_text = True

    @property
    def python_type(self) -> type:
        return str

    def measure(self) -> Measure | None:
        """What computes its length, with no branch, if the program can."""
        return None

    def attribute(self, name: str) -> types.MethodType:
        return types.MethodType(getattr(str, name), self)

    def special(self, name: str) -> Callable[[object], object] | None:
        is_comparison = name in ("__eq__", "__ne__", "__lt__", "__le__", "__gt__", "__ge__")
        if not is_comparison:
            return None
        return types.MethodType(_compare, (getattr(operator, name), self))

    def compared(self, relation: Callable[..., bool], other: object) -> object:
        """`relation(self, other)`, for another string."""
        if type(other) is str and not other and relation in (operator.eq, operator.ne):
            return calls.call(operator.not_ if relation is operator.eq else bool, self)
        raise no_operand((self, other))

    def get_item(self, key: object) -> object:
        return calls.call(subscript, self, key)

    def has_item(self, item: object) -> object:
        return calls.call(str.__contains__, self, item)

    def get_length(self) -> Index:
        if (measure := self.measure()) is None:
            raise needs_constant(self, "is a string whose length is asked for")
        return measure()

    def as_truth(self) -> Flag:
        if (measure := self.measure()) is None:
            raise needs_constant(self, "is a string whose truth is asked for")
        return indices.compare("gt", measure(), 0)

    def is_same_as(self, other: object) -> Flag:
        raise needs_constant((self, other), "is a string that is compared with `is`")


def _compare(bound: tuple[Callable[..., bool], String], other: object) -> object:
    relation, string = bound
    return string.compared(relation, other) if issubclass(type_of(other), str) else NotImplemented


def subscript(string: str, key: int | slice) -> str:
    """Its row is with those of the other steps that make a string."""
    return string[key]


def is_string(value: object) -> bool:
    """Whether it is a plain string, constant or not."""
    return type(value) is str or isinstance(value, String)


def measure_of(value: object) -> Measure | None:
    if type(value) is str:
        return value.__len__
    return value.measure() if isinstance(value, String) else None


def total(measures: list[Measure | None]) -> Measure | None:
    known = [measure for measure in measures if measure]

    def added() -> Index:
        size: Index = 0
        for measure in known:
            size = indices.add(size, measure())
        return size

    return added if len(known) == len(measures) else None
