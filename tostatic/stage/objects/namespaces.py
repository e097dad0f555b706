"""`vars(owner)`, as a mapping whose methods are converted like any code."""

from __future__ import annotations

from collections.abc import Iterator, MutableMapping

from tostatic.runtime.storage import UNBOUND
from tostatic.stage.core import callees
from tostatic.stage.objects import attributes

callees.prelude(__name__)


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
