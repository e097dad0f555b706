"""What the cells of the arena may hold, as far as staging has seen.

A store adds to a form, and a load takes a `Choice` of all that is there so far. That is enough,
since a loop is staged again while a form that outlives its trips still grows. Objects that may
take each other's place are made to share their forms.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable

from tostatic.stage.core import heap
from tostatic.stage.core.attempts import PerAttempt

Group = dict[Hashable, "Form"]  # The forms of an object's cells, by what each is for.
ANY_LENGTH = -1


class Form:
    """options: the sorts, each with the group of the block that it points to.

    The form of a container's length has the lengths themselves for its sorts.
    """

    def __init__(self) -> None:
        self._options: dict[Hashable, Group] = {}
        self._into: Form | None = None
        _made.forms.append(heap.born(self))

    @property
    def shared(self) -> Form:
        while self._into and self._into._into:
            self._into = self._into._into
        return self._into or self

    @property
    def options(self) -> dict[Hashable, Group]:
        return self.shared._options

    def add(self, sort: Hashable, group: Group) -> None:
        options = self.options
        if type(sort) is int and options and sort not in options:
            options.clear()
            sort = ANY_LENGTH
        unite(options.setdefault(sort, group), group)

    def share(self, other: Form) -> None:
        if (other := other.shared) is not self.shared:
            other._into = self.shared
            for sort, group in other._options.items():
                self.add(sort, group)


class _Made(PerAttempt):
    def __init__(self) -> None:
        self.forms: list[Form] = []


_made = _Made()


def unite(a: Group, b: Group) -> None:
    for key in a if a is not b else ():
        a[key].share(b[key])


def outline(forms: Iterable[Form]) -> Hashable:
    """Equal for forms that can hold the same."""
    pending, numbers, lines = [form.shared for form in forms], dict[Form, int](), []

    def number(form: Form) -> int:
        if form not in numbers:
            numbers[form] = len(numbers)
            pending.append(form)
        return numbers[form]

    for form in pending:
        options = sorted(form.options.items(), key=lambda option: hash(option[0]))
        lines.append(
            tuple((x, *(number(y.shared) for y in parts.values())) for x, parts in options)
        )
    return tuple(lines)


def older_than(moment: int) -> list[Form]:
    return [form for form in _made.forms if not heap.is_fresh(form, moment)]
