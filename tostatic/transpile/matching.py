"""Python's rules for patterns and `except` clauses. Staging converts these like any code."""

from __future__ import annotations

from typing import Any

from tostatic.base.python_internals import MAPPING, MATCHES_ITSELF, SEQUENCE

_ABSENT = object()


def match_sequence(subject: Any, count: int, star: int | None) -> tuple[Any, ...] | None:
    """The items, with a list at `star`. If `star` is -1: just the length, if at least `count`."""
    if not type(subject).__flags__ & SEQUENCE:
        return None
    if star == -1:
        size = len(subject) if count else 0
        return (size,) if size >= count else None
    size = len(subject)
    if star is None:
        return tuple([subject[i] for i in range(count)]) if size == count else None
    if size < count - 1:
        return None
    items, end = list(subject), size - (count - 1 - star)
    return (*items[:star], items[star:end], *items[end:])


def match_mapping(subject: Any, keys: list[Any], rest: bool) -> tuple[Any, ...] | None:
    if not type(subject).__flags__ & MAPPING or (keys and len(subject) < len(keys)):
        return None
    values = []
    for position, key in enumerate(keys):
        if key in keys[:position]:
            raise ValueError(f"mapping pattern checks duplicate key ({key!r})")
        value = subject.get(key, _ABSENT)
        if value is _ABSENT:
            return None
        values.append(value)
    if rest:
        others = {**subject}
        for key in keys:
            del others[key]
        values.append(others)
    return tuple(values)


def match_class(subject: Any, kind: Any, count: int, names: Any) -> tuple[Any, ...] | None:
    if not isinstance(kind, type):
        raise TypeError("called match pattern must be a class")
    if not isinstance(subject, kind):
        return None
    fields = getattr(kind, "__match_args__", _ABSENT) if count else ()
    whole = fields is _ABSENT and bool(kind.__flags__ & MATCHES_ITSELF)
    if fields is _ABSENT:
        fields = ()
    if type(fields) is not tuple:
        raise TypeError(
            f"{kind.__name__}.__match_args__ must be a tuple (got {type(fields).__name__})"
        )
    allowed = 1 if whole else len(fields)  # type: ignore[arg-type]
    if count > allowed:
        patterns = f"{allowed} positional sub-pattern{'s' * (allowed != 1)}"
        raise TypeError(f"{kind.__name__}() accepts {patterns} ({count} given)")
    values, names = [subject] if whole else [], fields[:count] + names  # type: ignore[index]
    for position, name in enumerate(names):
        if name in names[:position]:
            raise TypeError(f"{kind.__name__}() got multiple sub-patterns for attribute {name!r}")
        value = getattr(subject, name, _ABSENT)
        if value is _ABSENT:
            return None
        values.append(value)
    return tuple(values)


def catches(kinds: Any, error: BaseException) -> bool:
    """Whether `except kinds:` takes `error`."""
    kinds = kinds if isinstance(kinds, tuple) else (kinds,)
    if not all(isinstance(kind, type) and issubclass(kind, BaseException) for kind in kinds):
        raise TypeError("catching classes that do not inherit from BaseException is not allowed")
    return any(kind in type(error).__mro__ for kind in kinds)
