"""The user's code that a `class` statement sets off, which plain code runs on every call."""

from __future__ import annotations

import abc
import dataclasses
import types
from typing import Any

from tostatic.runtime import class_copies, storage
from tostatic.stage.core import calls, exceptions, heap, provenance
from tostatic.stage.objects import attributes, unconverted


@dataclasses.dataclass
class Maker:
    """Stands in for the metaclass. given: the statement's own keywords."""

    given: dict[str, object]

    def __prepare__(self, name: str, bases: tuple[type, ...]) -> object:
        prepared = exceptions.natively(types.prepare_class, name, bases, self.given)
        self.meta, namespace, self.given = prepared
        return namespace

    def __call__(self, name: str, bases: tuple[type, ...], namespace: dict[str, object]) -> object:
        is_plain = self.meta in class_copies.PLAIN_METACLASSES
        if not is_plain or not any(map(provenance.is_users, class_copies.hooked(bases))):
            kinds = [x for x in (self.meta, *bases) if isinstance(x, type) and not is_plain]
            with unconverted.watching(None, kinds):
                return self.meta(name, bases, namespace, **self.given)
        made = heap.born(class_copies.without_hooks(self.meta, name, bases, namespace))
        calls.call(attributes.Super(made, made).get_attribute("__init_subclass__"), **self.given)
        return abc.update_abstractmethods(made)


def is_last_hook(method: Any) -> bool:
    """Whether a method that is bound to a class is `object.__init_subclass__`."""
    is_hook = type(method) is types.BuiltinMethodType and method.__name__ == "__init_subclass__"
    return is_hook and storage.is_python_class(method.__self__)
