"""What a loop's fixed point compares: the form of all that a join has made.

It is read off the join's results, so no kind of value has to remember to report.
"""

from __future__ import annotations

import functools
from collections.abc import Hashable
from typing import NamedTuple

from tostatic.base.dtypes import is_tracer
from tostatic.ir import sharding
from tostatic.stage.core import anatomy, forms, heap
from tostatic.stage.core.join import Join, Merged
from tostatic.stage.core.protocol import of


class Form(NamedTuple):
    label: object
    parts: tuple[Form, ...] = ()


class MergedObject(NamedTuple):
    """aliases: each by its position if the join has made it too, and otherwise by its id."""

    form: Form
    fields: dict[Hashable, Form]
    aliases: frozenset[Hashable]
    is_tracked: bool


class Outline(NamedTuple):
    """Equal for two joins whose variables and objects correspond. writes: by a place's serial.

    cells: what the objects in the arena that outlive a trip may hold.
    """

    variables: list[Hashable]
    writes: dict[int, Form]
    objects: list[MergedObject]
    cells: Hashable


def outline_of(paths: Join) -> Outline:
    made: dict[int, Hashable] = {id(x.tracer): ("variable", i) for i, x in enumerate(paths.phis)}
    made |= {id(x.owner): ("object", i) for i, x in enumerate(paths.objects.values())}

    def form(value: object, is_opened: bool = False) -> Form:
        own = made.get(id(value))
        if own is not None and not is_tracer(value) and not is_opened:
            return Form(own)
        if address := heap.address_of(value):
            return Form((own, address.sort))
        label, parts = of(value).outlined()
        # A join makes a partial function by its parts, as it does an immutable value.
        is_older = own is None and anatomy.is_object(value) and label is not functools.partial
        return Form((own, label), () if is_older else tuple(map(form, parts)))

    def merged_object(merged: Merged) -> MergedObject:
        fields = {name: form(value) for name, value in merged.fields.items()}
        others = frozenset(made.get(id(x), id(x)) for x in merged.aliases)
        return MergedObject(form(merged.owner, True), fields, others, merged.untracked is None)

    addresses = filter(None, map(heap.address_of, paths.residents.values()))
    carried = [form for address in addresses for form in address.group.values()]
    types = (phi.tracer.ssa.type for phi in paths.phis)
    return Outline(
        [(x.shape, x.dtype, x.weak_type, sharding.key(x)) for x in types],
        {place.serial: form(value) for place, value in paths.writes.items()},
        list(map(merged_object, paths.objects.values())),
        forms.outline([*forms.older_than(paths.start), *carried]),
    )
