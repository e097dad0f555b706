"""`vars(owner)` and `sys.modules`, as mappings whose methods are converted like any code."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Mapping, MutableMapping

from tostatic.runtime.storage import UNBOUND
from tostatic.stage.core import callees, exceptions, outside
from tostatic.stage.objects import attributes

callees.prelude(__name__)

_IMPORTED = sys.modules  # In converted code, that expression gives an `ImportedModules`.


class Namespace(MutableMapping[str, object]):
    def __init__(self, owner: object) -> None:
        self.owner = owner

    def __getitem__(self, name: str) -> object:
        if (value := attributes.stored(self.owner, name)) is UNBOUND:
            raise KeyError(name)
        return value

    def __setitem__(self, name: str, value: object) -> None:
        attributes.store_directly(self.owner, name, value)

    def __delitem__(self, name: str) -> None:
        attributes.store_directly(self.owner, name, UNBOUND)

    def __iter__(self) -> Iterator[str]:
        return iter(attributes.stored_names(self.owner))

    def __len__(self) -> int:
        return len(attributes.stored_names(self.owner))

    def copy(self) -> dict[str, object]:
        return dict(self)

    def __or__(self, other: dict[str, object]) -> dict[str, object]:
        return dict(self) | other


class ImportedModules(Mapping[str, object]):
    """Any import adds to it, so a program depends only on the names that it has asked for."""

    def __getitem__(self, name: str) -> object:
        if (module := attributes.variable(_IMPORTED, name)) is UNBOUND:
            raise KeyError(name)
        return module

    def __setitem__(self, name: str, module: object) -> None:
        exceptions.refuse("a change to `sys.modules`", "Make it before the call.")

    def __iter__(self) -> Iterator[str]:
        return iter(outside.require_answer(tuple, _IMPORTED))

    def __len__(self) -> int:
        return outside.require_answer(len, _IMPORTED)
