"""The user's code that a `class` statement sets off, which plain code runs on every call."""

from __future__ import annotations

import abc
import dataclasses
import types
import typing
from collections.abc import Iterable
from typing import Any

from tostatic.runtime import storage
from tostatic.stage.core import calls, exceptions, heap, operations, provenance
from tostatic.stage.objects import attributes, unconverted

PLAIN_METACLASSES = (type, abc.ABCMeta)


class _Quiet:
    """While it is the first base, no other base's hook runs."""

    __slots__ = ()

    def __init_subclass__(cls) -> None:
        pass


@storage.per_class
def _quiet_like(base: Any) -> type:
    """Python lets only a base of the same layout take another's place."""
    if not base.__dictoffset__ or not storage.is_python_class(base):
        return _Quiet
    while storage.is_python_class(base.__base__) and base.__base__.__dictoffset__:
        base = base.__base__
    namespace = {"__init_subclass__": vars(_Quiet)["__init_subclass__"]}
    return without_hooks(type(base), "_Quiet", (base.__base__,), namespace)


def hooked(bases: Iterable[type]) -> list[type]:
    """The classes among these and their own bases that set up each subclass."""
    found = (x for base in bases for x in base.__mro__[:-1] if "__init_subclass__" in vars(x))
    return [x for x in found if x is not typing.Generic]


def without_hooks(meta: Any, name: str, bases: tuple[type, ...], namespace: dict[str, Any]) -> Any:
    if not any(issubclass(base, typing.Generic) for base in bases) and not hooked(bases):  # type: ignore[arg-type]
        return meta(name, bases, namespace)
    made = meta(name, (_quiet_like(bases[0]), *bases), namespace)
    made.__bases__ = bases
    return made


@dataclasses.dataclass
class Maker:
    """Stands in for the metaclass. given: the statement's own keywords."""

    given: dict[str, Any]

    def __prepare__(self, name: str, bases: tuple[type, ...]) -> Any:
        self.meta, namespace, self.given = exceptions.natively(
            types.prepare_class, name, bases, self.given
        )
        return namespace

    def __call__(self, name: str, bases: tuple[type, ...], namespace: Any) -> Any:
        is_plain = self.meta in PLAIN_METACLASSES
        if not is_plain or not any(map(provenance.is_users, hooked(bases))):
            kinds = [x for x in (self.meta, *bases) if isinstance(x, type) and not is_plain]
            with unconverted.watching(None, kinds):
                return self.meta(name, bases, namespace, **self.given)
        made = heap.born(without_hooks(self.meta, name, bases, namespace))
        hook = operations.get_attribute(attributes.Super(made, made), "__init_subclass__")
        calls.call(hook, **self.given)
        return abc.update_abstractmethods(made)


def is_last_hook(function: Any) -> bool:
    """Whether it is `object.__init_subclass__`, bound to some class."""
    is_bound = type(function) is types.BuiltinMethodType and isinstance(function.__self__, type)
    is_hook = is_bound and function.__name__ == "__init_subclass__"
    return is_hook and storage.is_python_class(function.__self__)
