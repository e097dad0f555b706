"""Tables."""

from __future__ import annotations

from typing import Any

from tostatic.runtime.storage import Items
from tostatic.stage.values import Record, record


@record
class Table(Record):
    """The contents of a dict or a set whose keys are known only at run time.

    The keys and the values are each a list's contents. A set has None for its values.
    """

    keys: Any
    values: Any


def as_table(held: Items | Table) -> Table:
    if isinstance(held, Table):
        return held
    return Table(Items(list(held.data)), None if isinstance(held.data, set) else Items(held.values))
