"""Objects that a host call has given, and that stay there. Each use of one is a routine."""

from __future__ import annotations

import dataclasses
import functools
import inspect
import types
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tostatic.errors import Refusal
from tostatic.runtime.steps import Build
from tostatic.stage.arrays import ndarrays
from tostatic.stage.arrays.ndarrays import NDArray
from tostatic.stage.core import provenance
from tostatic.stage.core.protocol import Seq, of
from tostatic.stage.core.recipes import Recipe
from tostatic.stage.core.records import record
from tostatic.stage.core.trace import Traced
from tostatic.stage.host import library_calls
from tostatic.stage.host.host_values import HostObject


@dataclasses.dataclass(frozen=True)
class Sample:
    """An object like the real one, on which routines can be tried.

    is_remade: a retry makes the real one again, so routines that use it must be called again too.
    """

    value: Any = dataclasses.field(compare=False)
    is_remade: bool = True


UNKNOWN: Sample = Sample(None, False)


def is_known(kind: type) -> bool:
    """Whether its methods are routines, and none of them the user's own Python."""
    return kind is str or provenance.package_of(kind) in provenance.NUMPY


@record
class KeptObject(HostObject):
    """witness: an array that a write spoils, if that is to one of which the object has a copy."""

    sample: Sample
    witness: NDArray | None
    static = ("kind", "sample")

    def _call(self, function: Callable[..., object], name: str, /, *args: Any, **named: Any) -> Any:
        if not is_known(self.kind):
            raise Refusal(
                f"looking into a `{self.kind.__name__}` that the host has given",
                "Have the host give arrays, numbers and strings, in tuples, lists or dicts.",
            )
        label = f"{self.kind.__name__}.{name}"
        return library_calls.call(function, (self, name, *args), named, label)

    def get_attribute(self, name: str) -> object:
        if name == "__class__":
            return self.kind
        is_method = inspect.isroutine(found := getattr(self.kind, name, None)) and callable(found)
        return self.special(name) if is_method else self._call(getattr, name)

    def special(self, name: str) -> Any:
        found = next((vars(x)[name] for x in self.kind.__mro__ if name in vars(x)), None)
        return found and types.MethodType(_method_named(name), self)

    def as_sequence(self) -> Seq | None:
        if not hasattr(self.kind, "__len__"):
            return None
        return of(self._call(_items, "__iter__")).as_sequence()

    def built(self, recipe: Recipe) -> Build:
        if self.witness is not None:
            self.witness.contents()  # Refuses if it is spoilt.
        return super().built(recipe)

    def require_copyable(self) -> None:
        raise Refusal(f"a copy of a `{self.kind.__name__}` on the host", "Make another one.")

    def as_operand(self, convert: Callable[[object], Any]) -> Any:
        return convert(self._call(_as_array, "__array__"))


def keep(
    data: Traced, kind: type, sample: Sample = UNKNOWN, retained: Sequence[NDArray] = ()
) -> KeptObject:
    """retained: the arrays that it would refer to in plain code."""
    witness = None
    if retained and kind is not slice:
        witness = ndarrays.new_array(np.zeros(()))
        ndarrays.maybe_sharing(witness, retained, f"the `{kind.__name__}` that was made of it")
    return KeptObject(data, kind, sample, witness)


@functools.cache
def _method_named(name: str) -> Callable[..., object]:
    def method(owner: KeptObject, /, *args: object, **kwargs: object) -> object:
        return owner._call(call_method, name, *args, **kwargs)

    return method


def call_method(owner: object, name: str, /, *args: object, **kwargs: object) -> object:
    return getattr(owner, name)(*args, **kwargs)


def _items(owner: Any, _: str) -> tuple[object, ...]:
    return tuple(owner)


def _as_array(owner: Any, _: str) -> object:
    return np.array(owner)
