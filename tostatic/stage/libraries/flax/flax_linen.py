"""Linen: the user's methods are converted, and what `apply` keeps in its dicts is journalled.

Bound modules and scopes are handles: linen works on the real ones. Their variables, random
counters and names are copied to places after each stretch of linen's code, and back before the
next. So a branch, a loop or an abandoned trial restores and merges them like any other state.
"""

from __future__ import annotations

import collections
import contextlib
import functools
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any

import jax
from flax import ids, linen
from flax.core import scope as scopes

from tostatic.base import flax_internals, jax_internals
from tostatic.base.dtypes import is_tracer
from tostatic.errors import Refusal
from tostatic.runtime.guards import Aspect
from tostatic.runtime.steps import Build
from tostatic.runtime.storage import UNBOUND
from tostatic.stage.core import choices, heap, outside, provenance
from tostatic.stage.core.attempts import PerAttempt, attempt, guards
from tostatic.stage.core.bridges import Bridge
from tostatic.stage.core.callees import Args, Callee, Keywords
from tostatic.stage.core.outside import Found
from tostatic.stage.core.protocol import adapts
from tostatic.stage.core.recipes import Recipe
from tostatic.stage.core.records import Choice, Poison, Record
from tostatic.stage.core.trace import Region, recording
from tostatic.stage.libraries.flax import linen_streams
from tostatic.stage.libraries.jax import callbacks
from tostatic.stage.numbers.scalars import Scalar
from tostatic.stage.objects.plain_objects import PlainObject

Tables = Callable[[], Iterable[flax_internals.Table]]
_INTERCEPTORS = flax_internals.interceptors()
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


def _is_handle(value: object) -> bool:
    if issubclass(type(value), linen.Module):
        return flax_internals.is_bound(value)
    return issubclass(type(value), (scopes.Scope, scopes.Variable))


class Mirror:
    """Keeps the entries of some of linen's dicts as places.

    agreed: by place, its kind, path and key, and what the place and the dict last held.
    setups: by the region in which a `setup` has run, what to do once its results are gone.
    """

    def __init__(self, subject: object, tables: Tables) -> None:
        self.subject, self.tables = subject, tables
        self.owner = heap.born(heap.Places())
        self.agreed: dict[str, tuple[str, str, Hashable, object, object]] = {}
        self.setups: dict[Region, list[Callable[[], None]]] = collections.defaultdict(list)
        self.pull()

    def pull(self) -> None:
        for kind, path, table in self.tables():
            for key, held in table.items():
                place, value = f"{path}/{key}", _settled(kind, held)
                before = self.agreed[place][4] if place in self.agreed else UNBOUND
                if not isinstance(value, dict) and not _is_same(value, before):
                    self.agreed[place] = kind, path, key, value, value
                    heap.write(self.owner, place, value)

    def push(self) -> None:
        for region in [region for region in self.setups if not region.alive]:
            for action in self.setups.pop(region):
                action()
        tables = {path: table for _, path, table in self.tables()}
        for place, (kind, path, key, before, _) in self.agreed.items():
            ours = theirs = choices.narrow(heap.read(self.owner, place))
            if ours is before:
                continue
            if kind == "count" and isinstance(ours, (Scalar, Choice)):
                theirs = choices.split(ours, lambda count: 0 if count is UNBOUND else count)
            elif isinstance(ours, Record):
                theirs = Poison(*_UNKNOWN[kind])
                if kind == "value":  # Even whether it exists can be asked for.
                    raise theirs.refusal()
            self.agreed[place] = kind, path, key, ours, theirs
            if theirs is UNBOUND and kind != "count":
                tables[path].pop(key, None)
            else:
                tables[path][key] = _as_linen_has_it(theirs)


def _settled(kind: str, held: object) -> object:
    if kind == "count" and type(held) is int and held == 0:
        return UNBOUND
    return frozenset(held) if kind == "name" and type(held) is set else held


def _as_linen_has_it(value: object) -> object:
    if value is UNBOUND:
        return 0
    return set(value) if type(value) is frozenset else value


def _is_same(a: object, b: object) -> bool:
    return a is b or (type(a) is type(b) and type(a) in (int, frozenset) and a == b)


class _Mirrors(PerAttempt):
    def __init__(self) -> None:
        self.all: list[Mirror] = []


_MIRRORS = _Mirrors()


def _mirrors() -> list[Mirror]:
    return [x for x in _MIRRORS.all if heap.is_alive(x.owner)]


def _mirror(subject: object, tables: Tables) -> Mirror:
    found = next((mirror for mirror in _mirrors() if mirror.subject is subject), None)
    if found is None:
        found = Mirror(subject, tables)
        _MIRRORS.all.append(found)
    return found


def _follow(handle: Any) -> Mirror | None:
    """Journal the state behind a handle, which converted code is about to get."""
    scope = handle if isinstance(handle, scopes.Scope) else handle.scope
    if scope is None:
        return None
    if flax_internals.gives_names(handle):
        _mirror(handle, lambda: flax_internals.tables_of_module(handle))
    root = scope.root
    return _mirror(flax_internals.variables_of(root), lambda: flax_internals.tables_of_root(root))


@contextlib.contextmanager
def _library_code() -> Iterator[None]:
    """Around a call that may reach linen."""
    for mirror in _mirrors():
        mirror.push()
    is_on = _intercept in _INTERCEPTORS
    try:
        with contextlib.nullcontext() if is_on else linen.intercept_methods(_intercept):
            yield
    finally:
        for mirror in _mirrors():
            mirror.pull()


@contextlib.contextmanager
def _converted_code() -> Iterator[None]:
    """Around a call back from a library."""
    for mirror in _mirrors():
        mirror.pull()
    count = len(mirrors := _MIRRORS.all)
    try:
        yield
        for mirror in _mirrors():
            mirror.push()
    finally:
        del mirrors[count:]


def _intercept(proceed: Callee, args: Args, kwargs: Keywords, context: Any) -> object:
    module, method = context.module, context.orig_method.func
    if not attempt.is_active:
        return proceed(*args, **kwargs)
    if provenance.package_of(method) == "flax" and jax_internals.maker(method) == "named_call":
        method = method.__wrapped__  # It only adds a label.
    _require_no_interceptors()
    if module.scope is not None:
        module.scope.make_rng = functools.partial(linen_streams.make_rng, module.scope)
    # `nn.jit` keeps what it traces for later calls, so nothing of this staging may get into it.
    is_users = not (provenance.is_library(method) or provenance.is_ours(method))
    if not is_users or flax_internals.is_beneath_linen_jit():
        return proceed(*args, **kwargs)
    kind = type(module)
    if (published := getattr(kind, context.method_name, None)) is not None:
        source = guards.constant(kind).through(getattr, context.method_name, None)
        guards.identical_while_alive(source, published, f"{kind.__name__}.{context.method_name}")
    if context.method_name != "setup":
        return callbacks.stage_call(method, Bridge(), (module, *args), kwargs)
    _set_up(module, method)
    return None


def _set_up(module: linen.Module, setup: Callee) -> None:
    """A `setup` runs when its module is first used, though that may be in a branch or a loop."""
    undo = flax_internals.setup_undoer(module)

    def refuse() -> None:
        raise Refusal(*_UNKNOWN["value"])

    with _converted_code():
        root, start = _follow(module), heap.moment()
        _mirror(vars(module), lambda: [("value", "", vars(module))])
        callbacks.stage_call(setup, Bridge(), (module,), {})
        assert root
        if any(place.owner is root.owner for place in heap.changed(start)):
            root.setups[recording.builder.region].append(refuse)
        elif any(map(is_tracer, jax.tree.leaves(list(vars(module).values())))):
            root.setups[recording.builder.region].append(undo)


def _require_no_interceptors() -> None:
    if len(_INTERCEPTORS) > 1:
        raise Refusal(
            "a linen module beneath your own `intercept_methods`",
            "Call the plain function there, with `enable_to_static(False)`.",
        )
    guards.fails(guards.constant(_INTERCEPTORS), Aspect("linen's interceptors"))


@adapts(linen.Module, scopes.Scope, scopes.Variable)
class Handle(PlainObject[object]):
    """Once it is bound, it is part of a call of linen's in progress, and so is never cloned."""

    def built(self, recipe: Recipe) -> Build:
        if _is_handle(self.value):
            what = "a bound linen module that outlives the compiled function"
            raise Refusal(what, "Return its `variables`.")
        return super().built(recipe)

    def to_library(self, bridge: Bridge) -> object:
        if not _is_handle(handle := self.value):
            return super().to_library(bridge)
        if outside.has(handle):
            path = outside.objects.found[id(handle)].path
            what = f"`{path}`, a linen module that is bound already"
            raise Refusal(what, "Compile the function that calls its `apply` or `bind`.")
        self.note_class(bridge)
        bridge.seen.has_callbacks = True
        return handle

    def from_library(self, bridge: Bridge) -> object:
        if not _is_handle(self.value):
            return super().from_library(bridge)
        _follow(self.value)
        return self.value


@adapts(ids.FlaxId)
class SerialNumber(PlainObject[object]):
    """It only tells one module from another."""

    def entered(self, found: Found) -> object:
        outside.objects.identity_matters = True
        return self.value


callbacks.AROUND_LIBRARY_CODE.append(_library_code)
callbacks.AROUND_CONVERTED_CODE.append(_converted_code)
