"""Linen: the user's methods are converted, and what `apply` keeps in its dicts is journalled.

Bound modules and scopes are handles: linen works on the real ones. Their variables, random
counters and names are copied to places after each stretch of linen's code, and back before the
next. So a branch, a loop or an abandoned trial restores and merges them like any other state.
"""

from __future__ import annotations

import collections
import contextlib
import copy
import functools
import sys
import traceback
import types
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import jax
from flax import linen
from flax.core import lift
from flax.core import scope as scopes
from flax.linen.module import _global_interceptor_stack

from tostatic.base.dtypes import is_tracer
from tostatic.errors import Refusal
from tostatic.interop import linen_streams
from tostatic.runtime.storage import UNBOUND
from tostatic.stage import anatomy, bridges, callbacks, libraries, passing
from tostatic.stage.state import now
from tostatic.stage.values import Choice, Poison, Record, Scalar

# Each gives the kind of state, the path to a dict that holds some of it, and that dict.
Tables = Callable[[], Iterator[tuple[str, str, dict[Any, Any]]]]

_UNKNOWN = {
    "number": (
        "a linen submodule, whose automatic name depends on a run-time branch or loop",
        "Make the submodule before the branch or loop, or give it a `name`.",
    ),
    "name": (
        "a linen name that a run-time branch or loop may have used already",
        "Make the submodule or variable once, before the branch or loop.",
    ),
    "value": (
        "a linen variable or attribute that a run-time branch or loop creates or reshapes",
        "Create it on every path, as in `if self.is_initializing() or ...`, and keep it an array.",
    ),
}


def is_handle(value: Any) -> bool:
    if issubclass(type(value), linen.Module):
        return any(vars(value).get(name) is not None for name in ("scope", "_parent_ref"))
    return issubclass(type(value), (scopes.Scope, scopes.Variable))


class Mirror:
    """Keeps the entries of some of linen's dicts as places.

    agreed: by place, its kind, path and key, and what the place and the dict last held.
    setups: by the scope in which a `setup` has run, what to do once its results are gone.
    """

    def __init__(self, subject: Any, tables: Tables) -> None:
        self.subject, self.tables = subject, tables
        self.owner = now.heap.born(types.SimpleNamespace())
        self.agreed: dict[str, tuple[str, str, Any, Any, Any]] = {}
        self.setups: dict[Any, list[Callable[[], None]]] = collections.defaultdict(list)
        self.pull()

    def pull(self) -> None:
        for kind, path, table in self.tables():
            for key, held in table.items():
                place, value = f"{path}/{key}", _settled(kind, held)
                before = self.agreed[place][4] if place in self.agreed else UNBOUND
                if not isinstance(value, dict) and not _is_same(value, before):
                    self.agreed[place] = kind, path, key, value, value
                    now.heap.write(self.owner, place, value)

    def push(self) -> None:
        for scope in [scope for scope in self.setups if not scope.alive]:
            for action in self.setups.pop(scope):
                action()
        tables = {path: table for _, path, table in self.tables()}
        for place, (kind, path, key, before, _) in self.agreed.items():
            ours = theirs = now.flow.narrow(now.heap.read(self.owner, place))
            if ours is before:
                continue
            if kind == "count" and isinstance(ours, (Scalar, Choice)):
                theirs = _as_count(ours)
            elif isinstance(ours, Record) or (kind == "value" and _has_records(ours)):
                theirs = Poison(*_UNKNOWN[kind])
                if kind == "value":  # Even whether it exists can be asked for.
                    raise theirs.refusal()
            self.agreed[place] = kind, path, key, ours, theirs
            if theirs is UNBOUND and kind != "count":
                tables[path].pop(key, None)
            else:
                tables[path][key] = _as_linen_has_it(theirs)


def _settled(kind: str, held: Any) -> Any:
    if kind == "count" and type(held) is int and held == 0:
        return UNBOUND
    return frozenset(held) if kind == "name" and type(held) is set else held


def _as_count(value: Any) -> Any:
    return now.flow.split(value, lambda count: 0 if count is UNBOUND else count)


def _as_linen_has_it(value: Any) -> Any:
    if value is UNBOUND:
        return 0
    return set(value) if type(value) is frozenset else value


def _is_same(a: Any, b: Any) -> bool:
    return a is b or (type(a) is type(b) and type(a) in (int, frozenset) and a == b)


def _has_records(value: Any) -> bool:
    return any(isinstance(leaf, Record) for leaf in anatomy.leaves(value))


def _nested(kind: str, path: str, table: dict[Any, Any]) -> Iterator[Any]:
    yield kind, path, table
    for key, inner in table.items():
        if isinstance(inner, dict):
            yield from _nested(kind, f"{path}/{key}", inner)


def _tables_of_root(root: Any) -> Iterator[Any]:
    yield from _nested("count", "", root.rng_counters)
    for name, table in root._variables.items():
        if root.is_mutable_collection(name):
            yield from _nested("value", name, table)


def _tables_of_module(module: Any) -> Iterator[Any]:
    yield "number", "numbers", module._state.autoname_cursor
    yield "name", "names", module.scope.reservations


_MIRRORS: weakref.WeakKeyDictionary[Any, list[Mirror]] = weakref.WeakKeyDictionary()


def _mirrors() -> list[Mirror]:
    return [x for x in _MIRRORS.get(now.heap, ()) if now.heap.is_alive(x.owner)]


def _mirror(subject: Any, tables: Callable[..., Any], owner: Any) -> Mirror:
    found = next((mirror for mirror in _mirrors() if mirror.subject is subject), None)
    if found is None:
        found = Mirror(subject, functools.partial(tables, owner))
        _MIRRORS.setdefault(now.heap, []).append(found)
    return found


def follow(handle: Any) -> Mirror | None:
    """Journal the state behind a handle, which converted code is about to get."""
    scope = handle if isinstance(handle, scopes.Scope) else handle.scope
    if scope is None:
        return None
    state = handle._state if isinstance(handle, linen.Module) else None
    if state and (state.in_compact_method or state.in_setup):
        _mirror(handle, _tables_of_module, handle)
    return _mirror(scope.root._variables, _tables_of_root, scope.root)


@contextlib.contextmanager
def library_code() -> Iterator[None]:
    """Around a call that may reach linen."""
    for mirror in _mirrors():
        mirror.push()
    is_on = _intercept in _global_interceptor_stack
    try:
        with contextlib.nullcontext() if is_on else linen.intercept_methods(_intercept):
            yield
    finally:
        for mirror in _mirrors():
            mirror.pull()


@contextlib.contextmanager
def converted_code() -> Iterator[None]:
    """Around a call back from a library."""
    for mirror in _mirrors():
        mirror.pull()
    count = len(mirrors := _MIRRORS.setdefault(now.heap, []))
    try:
        yield
        for mirror in _mirrors():
            mirror.push()
    finally:
        del mirrors[count:]


def _intercept(proceed: Any, args: Any, kwargs: Any, context: Any) -> Any:
    module, method = context.module, context.orig_method.func
    if not now.active:
        return proceed(*args, **kwargs)
    if libraries.package_of(method) == "flax" and passing.maker(method) == "named_call":
        method = method.__wrapped__  # It only adds a label.
    _require_no_interceptors()
    if module.scope is not None:
        module.scope.make_rng = functools.partial(linen_streams.make_rng, module.scope)
    if libraries.is_library(method) or libraries.is_ours(method) or _is_jitted():
        return proceed(*args, **kwargs)
    kind, guards = type(module), now.outside.guards
    if (published := getattr(kind, context.method_name, None)) is not None:
        code = f"getattr({guards.constant(kind)}, {context.method_name!r}, None)"
        guards.require_identity(code, published, f"{kind.__name__}.{context.method_name}")
    if context.method_name != "setup":
        return callbacks.stage_call(method, bridges.Bridge(), (module, *args), kwargs)
    return _set_up(module, method)


def _is_jitted() -> bool:
    """`nn.jit` keeps what it traces for later calls, so nothing of this staging may get into it."""
    codes = (frame.f_code for frame, _ in traceback.walk_stack(sys._getframe()))
    return any(code.co_name == "jitted" and code.co_filename == lift.__file__ for code in codes)


def _set_up(module: Any, setup: Any) -> None:
    """A `setup` runs when its module is first used, though that may be in a branch or a loop."""
    attributes, stage = dict(vars(module)), module._state.setup_called
    names = copy.deepcopy(module.scope.reservations)

    def undo() -> None:
        vars(module).clear()
        vars(module).update(attributes)
        module._state.setup_called, module.scope.reservations = stage, names

    def refuse() -> None:
        raise Refusal(*_UNKNOWN["value"])

    with converted_code():
        root, start = follow(module), now.heap.moment()
        _mirror(vars(module), _tables_of_setup, module)
        callbacks.stage_call(setup, bridges.Bridge(), (module,), {})
        assert root
        if any(place.owner is root.owner for place in now.heap.changed(start)):
            root.setups[now.trace.scope].append(refuse)
        elif any(map(is_tracer, jax.tree.leaves(list(vars(module).values())))):
            root.setups[now.trace.scope].append(undo)


def _tables_of_setup(module: Any) -> Iterator[Any]:
    yield "value", "", vars(module)


def _require_no_interceptors() -> None:
    if len(_global_interceptor_stack) > 1:
        raise Refusal(
            "a linen module beneath your own `intercept_methods`",
            "Call the plain function there, with `enable_to_static(False)`.",
        )
    guards = now.outside.guards
    guards.require(f"not {guards.constant(_global_interceptor_stack)}", "linen's interceptors")
