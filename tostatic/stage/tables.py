"""Dicts and sets. One that gets a key known only at run time becomes two lists."""

from __future__ import annotations

from typing import Any

from tostatic.errors import Refusal
from tostatic.runtime import storage
from tostatic.runtime.storage import CONTENTS, UNBOUND, UNREAD, Items
from tostatic.stage import (
    anatomy,
    arrays,
    attributes,
    bridges,
    calls,
    containers,
    iteration,
    mixed,
    numbers,
    operators,
    prelude,
    prelude_tables,
    table_values,
    tails,
)
from tostatic.stage.state import now
from tostatic.stage.table_values import Table
from tostatic.stage.values import Mixed, Record, Scalar, Symbolic, is_jax, record, type_of

_ADDING = {"__setitem__", "setdefault", "add"}
_BY_KEY = {"__getitem__", "__delitem__", "__contains__", "get", "pop", "discard", "remove"}
_BY_KEY |= {"move_to_end", *_ADDING}


@record
class View(Record):
    """`mapping.keys()`, `values()` or `items()`."""

    mapping: Any
    part: str
    static = ("part",)

    @property
    def python_type(self) -> type:
        return type(getattr({}, self.part)())


def columns(held: Items | Table) -> tuple[Any, Any]:
    table = table_values.as_table(held)
    return now.flow.single(table.keys), now.flow.single(table.values)


def is_among(*values: Any) -> bool:
    """Whether one of these is a dict or a set with keys that are known only at run time."""
    found = [x for x in map(now.flow.single, values) if isinstance(x, (dict, set))]
    return any(isinstance(containers.contents(x), Table) for x in found if x not in now.outside)


def method(base: type, name: str, container: Any, *args: Any, **kwargs: Any) -> Any:
    if name in ("keys", "values", "items"):
        return View(container, name)
    if name in ("update", "__ior__"):
        update: Any = prelude_tables.add_all if base is set else prelude.update
        calls.call(update, container, *args, **kwargs)
        return container if name == "__ior__" else None
    if name in _BY_KEY and args:
        return _keyed_method(name, container, *args, **kwargs)
    if is_among(container, *args):
        return _table_method(name, container, *args, **kwargs)
    if issubclass(base, dict) and name in ("__or__", "__ror__") and isinstance(args[0], dict):
        args = (containers.as_items(args[0]).data,)
    elif name not in containers.HOLDING:
        args = tuple(_as_keys(arg, name) for arg in args)
    return containers.natively(name, container, *args, **kwargs)


def as_key(key: Any) -> Any:
    """A key is hashed for real, so all that its hash can see must be constant."""
    key = now.flow.single(key)
    if isinstance(key, tuple):
        return tuple.__new__(type(key), map(as_key, key))
    if key in now.outside and not isinstance(key, type):
        now.outside.require_identity(key)
    if type(key).__hash__ is object.__hash__ and not isinstance(key, Record):
        return key
    exported = bridges.Bridge("constant").export(key)
    return key if anatomy.is_object(key) else exported


def _as_keys(value: Any, name: str) -> Any:
    value = now.flow.single(value)
    if name.startswith("__") and not isinstance(value, (set, frozenset)):
        return value
    return set(map(as_key, iteration.items_of(value)))


def _is_run_time(key: Any) -> bool:
    key = now.flow.single_or_mixed(key)
    if isinstance(key, Mixed) and is_jax(key.wide):
        key = now.flow.single(key)
    if isinstance(key, (arrays.NDArray, list, dict, set)) or is_jax(key):
        now.flow.throw(TypeError(f"unhashable type: {type_of(key).__name__!r}"))
    return any([*map(_is_run_time, key)]) if isinstance(key, tuple) else isinstance(key, Symbolic)


def _keyed_method(name: str, container: Any, key: Any, *args: Any, **kwargs: Any) -> Any:
    is_run_time = _is_run_time(key)
    is_adding = is_run_time and name in ("__setitem__", "add")
    if is_adding and tails.add(container, (key, *args) if args else key):
        return None
    if is_among(container):
        return _table_method(name, container, key, *args, **kwargs)
    data = containers.as_items(container).data
    missing = attributes.special(container, "__missing__") if name == "__getitem__" else None

    def absent() -> Any:
        if name in _ADDING and is_run_time:
            return _table_method(name, container, key, *args, **kwargs)
        if missing is not None:
            return calls.call(missing, key)
        if name in ("__getitem__", "__delitem__", "remove") or (name == "pop" and not args):
            now.flow.throw(KeyError(key))
        return present(UNREAD if is_run_time else key)

    def present(key: Any) -> Any:
        return containers.natively(name, container, key, *args, **kwargs)

    if not is_run_time:
        key = as_key(key)
        return present(key) if now.flow.attempt(data.__contains__, key) else absent()
    tests = [(operators.truth(calls.call(prelude_tables.is_same_key, key, x)), x) for x in data]
    options = tests if _is_covered(key, data) else [*tests, (True, UNBOUND)]
    return now.flow.switch(options, lambda found: absent() if found is UNBOUND else present(found))


def _is_covered(key: Any, data: Any) -> bool:
    """Whether every value that `key` can have is in `data`."""
    key = mixed.as_index(key)
    low, high = numbers.bounds(key) if isinstance(key, Scalar) else (0, len(data))
    return high - low < len(data) and all(value in data for value in range(low, high + 1))


def _table_method(name: str, container: Any, *args: Any, **kwargs: Any) -> Any:
    if name == "__len__":
        return containers.length(container)
    if name == "copy" and type(container) in (dict, set):
        return containers.new(type(container), containers.contents(container))
    if name == "clear":
        return now.heap.write(container, CONTENTS, Items(storage.container_base(type(container))()))
    rule = prelude_tables.pop if name == "pop" and args else prelude_tables.METHODS.get(name)
    if rule is None:
        what = f"`{name}` of a dict or a set whose keys are known only at run time"
        raise Refusal(what, "Use an array that the key indexes.", containers.contents(container))
    if container in now.outside and name in _ADDING:
        what = "a new key that is known only at run time, in a dict or a set older than the call"
        raise Refusal(what, "Make it inside the function, or use an array for it.", args[0])
    return calls.call(rule, container, *args, **kwargs)


# For the prelude


def opened(container: Any) -> tuple[Any, Any]:
    """New lists of the keys and of the values."""
    keys, values = columns(containers.contents(container))
    return containers.new(list, keys), values and containers.new(list, values)


def close(container: Any, keys: Any, values: Any) -> None:
    held = containers.contents(keys), None if values is None else containers.contents(values)
    now.heap.write(container, CONTENTS, Table(*held))


def in_any_order(items: Any) -> Any:
    """What to iterate over in place of `items`, where their order makes no difference."""
    return opened(items)[0] if is_among(items := now.flow.single(items)) else items
