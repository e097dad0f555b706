"""NumPy's calls on instances of subclasses.

The values come from the same call on plain arrays. A rehearsal on spies tells which results are
instances, and which hooks NumPy calls on the way. If it would use anything else that a class has
overridden, NumPy's own Python is converted instead.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np

from tostatic.base import numpy_internals
from tostatic.errors import ProgramError, Refusal
from tostatic.numpy import nests
from tostatic.runtime.storage import CONTENTS, UNBOUND, Items
from tostatic.stage.arrays import overlays
from tostatic.stage.arrays.ndarrays import NDArray
from tostatic.stage.core import (
    bridges,
    callees,
    calls,
    choices,
    exceptions,
    flow,
    heap,
    operations,
    outside,
)
from tostatic.stage.core.callees import Args, Effects, Group, Keywords, serves
from tostatic.stage.core.protocol import leaves, of, type_of
from tostatic.stage.core.records import Poison, Record, record
from tostatic.stage.libraries.numpy import (
    numpy_calls,
    numpy_prelude,
    rehearsals,
    subclass_prelude,
    subclasses,
)
from tostatic.stage.libraries.numpy.subclasses import Instance
from tostatic.stage.loops import iteration
from tostatic.stage.numbers.scalars import is_number
from tostatic.stage.objects import attributes
from tostatic.stage.python import classes, functions

Function = Callable[..., Any]
# NumPy's functions do not use these, or the spies have their own.
_HARMLESS = """__new__ __init__ __doc__ __repr__ __str__ __format__ __hash__ __reduce__
    __reduce_ex__ __setstate__ __setattr__ __delattr__ __init_subclass__ __class_getitem__
    __array_finalize__ __array_wrap__ __array_priority__""".split()  # noqa: SIM905
_SOURCES = {name: name for name in "all any clip mean prod std sum var".split()}  # noqa: SIM905
_SOURCES |= {"max": "amax", "min": "amin"}


def _call(function: Function, args: Args, kwargs: Keywords) -> object:
    found = [x for x in overlays.in_call(args, kwargs) if isinstance(x, Instance)]
    ufunc = np.power if function is operator.pow else getattr(function, "__self__", function)
    if isinstance(ufunc, np.ufunc) and (hooks := _hooks(found, "__array_ufunc__")):
        method = function.__name__ if hasattr(function, "__self__") else "__call__"
        method = "__call__" if function is operator.pow else method
        inputs, named = _for_override(ufunc, method, args, kwargs)
        return calls.call(subclass_prelude.first_taken, hooks, (ufunc, method, *inputs), **named)
    is_dispatched = numpy_internals.implementation(function) is not function
    if is_dispatched and (hooks := _hooks(found, "__array_function__")):
        kinds = tuple(dict.fromkeys(map(type_of, (*found, *_plain_arrays(args)))))
        given = function, kinds, args, heap.born(dict(kwargs))
        return calls.call(subclass_prelude.first_taken, hooks, given)
    return _without_override(function, args, kwargs)


overlays.RULES[Instance] = _call


def _plain_arrays(args: Args) -> list[NDArray]:
    return [x for x in map(choices.narrow, args) if isinstance(x, NDArray)]


def _hooks(found: Sequence[Instance], name: str) -> tuple[object, ...]:
    """One for each class that has it, subclasses first."""
    first: dict[type, Instance] = {}
    for instance in found:
        if attributes.find(instance.kind, name) is None:
            exceptions.throw(TypeError(f"{instance.kind.__name__!r} does not support ufuncs"))
        first.setdefault(instance.kind, instance)
    kinds = list[type]()
    for kind in first:
        kinds.insert(
            next((i for i, x in enumerate(kinds) if issubclass(kind, x)), len(kinds)), kind
        )
    return tuple(hook for kind in kinds if (hook := first[kind].own(name)) is not None)


def _for_override(
    ufunc: np.ufunc, method: str, args: Args, kwargs: Keywords
) -> tuple[Args, Keywords]:
    """Only the inputs go by position, and `out` is a tuple."""
    count = {"__call__": ufunc.nin, "reduce": 1, "accumulate": 1, "reduceat": 2}.get(method, 9)
    named = dict(kwargs)
    if method == "__call__" and args[count:]:
        named["out"] = args[count:]
    else:
        named |= zip(("axis", "dtype", "out", "keepdims", "initial", "where"), args[count:])
    named = {key: x for key, x in named.items() if not isinstance(x, numpy_internals.NoValue)}
    if (out := choices.single(named.pop("out", None))) is not None:
        named["out"] = out if isinstance(out, tuple) else (out,)
    return args[:count], named


def _without_override(function: Function, args: Args, kwargs: Keywords) -> object:
    if (
        function is np.ndarray.view
        and (made := _view(function, args, kwargs)) is not NotImplemented
    ):
        return made
    with flow.Trial() as trial:
        try:
            return _Rehearsal(function, args, kwargs).staged()
        except Refusal:
            if (source := _source_of(function)) is None:
                raise
            trial.abandon()
    return functions.call_converted(outside.held_by_library(source, source.__name__), args, kwargs)


def _source_of(function: Function) -> Any:
    if getattr(function, "__objclass__", None) is np.ndarray and function.__name__ in _SOURCES:
        return numpy_internals.source_of_method(_SOURCES[function.__name__])
    return None if function in numpy_prelude.SOURCES else numpy_calls.python_source(function)


class _Overridden(BaseException):
    """NumPy has asked a spy for something that its class has of its own."""


class _Tripwire(NamedTuple):
    name: str
    asked: list[str]

    def __get__(self, *_: object) -> NoReturn:
        self.asked.append(self.name)  # NumPy's compiled code may swallow the exception.
        raise _Overridden


class _Event(NamedTuple):
    """NumPy has made a spy from `parent`. wrapping: if by a hook, what that was given."""

    made: np.ndarray
    parent: object
    wrapping: tuple[Any, ...] = ()


@record
class _Unseen(Record):
    """An array that NumPy makes on the way to a result."""

    ndim: int
    static = ("ndim",)
    python_type = np.ndarray

    def attribute(self, name: str) -> object:
        """A hook may note its sizes, so long as nothing looks at them."""
        what = "an `__array_finalize__` that looks at an array which NumPy makes on its way"
        unknown = Poison(what, "Pass `np.asarray` of the array to this function.")
        size = unknown if self.ndim else 1
        answers = {"ndim": self.ndim, "shape": (unknown,) * self.ndim, "size": size}
        if name not in answers:
            raise unknown.refusal()
        return answers[name]


def _require_known(made: Instance) -> None:
    """Refuse if it has taken over a size that we do not know."""
    held = choices.narrow(heap.read(made.attributes, CONTENTS))
    for part in leaves(tuple(held.values)) if isinstance(held, Items) else ():
        choices.usable(part)


class _Rehearsal:
    """kinds: the class that each of the spies' stands for. known: by its id, what a spy does."""

    def __init__(self, function: Function, args: Args, kwargs: Keywords) -> None:
        self.function, self.args, self.kwargs = function, args, kwargs
        self.events: list[_Event] = []
        self.asked: list[str] = []
        self.kinds: dict[type, type] = {}
        self.known: dict[int, tuple[object, object]] = {}

    def _spy_class(self, instance: Instance) -> type:
        for spy, kind in self.kinds.items():
            if kind is instance.kind:
                return spy
        events, bases = self.events, [x for x in instance.kind.__mro__ if x not in np.ndarray.mro()]
        names = {name for base in bases for name in vars(base)} - {*_HARMLESS}
        names &= {*dir(np.ndarray), "__getattr__"}
        members: dict[str, object] = {name: _Tripwire(name, self.asked) for name in names}
        priority = operations.get_attribute(instance, "__array_priority__")
        members["__array_priority__"] = bridges.constant(priority)
        members["__array_finalize__"] = lambda made, parent: events.append(_Event(made, parent))

        def wrap(parent: Any, array: Any, context: object = None, is_scalar: bool = False) -> Any:
            made = np.ndarray.view(array, type(parent))
            events[-1] = _Event(made, parent, (array, context, is_scalar))
            return made

        if instance.own("__array_wrap__") is not None:
            members["__array_wrap__"] = wrap
        self.kinds[spy := type("Spy", (np.ndarray,), members)] = instance.kind
        return spy

    def _disguised(self, overlay: Any, dummy: Any) -> object:
        if not isinstance(overlay, Instance):
            return overlay.parts_for_numpy()[1](dummy)
        spy = dummy.view(self._spy_class(overlay))
        self.known[id(spy)] = spy, overlay
        self.events.clear()  # Also those of an earlier try.
        return spy

    def _plain_result(self) -> object:
        args, kwargs = overlays.with_replaced(self.args, self.kwargs, lambda x: x.as_plain())
        return numpy_calls.call(self.function, args, kwargs)

    def staged(self) -> object:
        name = self.function.__name__
        inner: Any = numpy_internals.implementation(self.function)
        if inner is not operator.pow and callees.row_of(self.function).effects is not Effects.PURE:
            raise callees.refusal(self.function)
        try:
            model = rehearsals.rehearse(inner, self.args, self.kwargs, self._disguised)
        except (_Overridden, ProgramError):
            if not self.asked:
                self._plain_result()  # It words the error for the real sizes.
                raise
        if self.asked:
            what = f"`{name}` of an array whose class has its own `{self.asked[0]}`"
            raise Refusal(what, "Pass `np.asarray` of it.")
        given = {key: x for key, (_, x) in self.known.items()}
        result = rehearsals.matched(model, self._plain_result(), functools.partial(self._as, given))
        wrapped = {}
        for event in self.events:
            if not event.wrapping:
                subclasses.finalised(self._staged(event.made), self._staged(event.parent))
            elif any(event.made is x for x in nests.leaves(model)):
                made = self._staged(event.made)
                wrapped[id(made)] = self._wrapped(made, event)
            else:
                what = f"`{name}`, which calls `__array_wrap__` on its way"
                raise Refusal(what, "Pass `np.asarray` of the array.")
        for made in overlays.among(result):
            if isinstance(made, Instance) and id(made) not in map(id, given.values()):
                _require_known(made)
        if not wrapped:
            return result
        return rehearsals.matched(model, result, lambda _, x: wrapped.get(id(x), x))

    def _as(self, given: dict[int, Any], model: object, plain: object) -> object:
        """A part of the result. given: the instances among the arguments, by their spies' ids."""
        if (instance := given.get(id(model))) is not None:
            if plain is instance.as_plain():
                return instance
            return subclasses.cast(plain, instance.kind, instance)  # Its layout is not the spy's.
        if any(plain is x.as_plain() for x in given.values()) and isinstance(plain, NDArray):
            plain = subclasses.view_of(plain)
        if type(model) not in self.kinds:
            return plain
        made = subclasses.blank(calls.apply(np.asarray, plain), self.kinds[type(model)])
        self.known[id(model)] = model, made
        return made

    def _staged(self, value: Any) -> Any:
        if value is None or id(value) in self.known:
            return value if value is None else self.known[id(value)][1]
        staged: object = _Unseen(value.ndim)
        if type(value) in self.kinds:
            staged = subclasses.blank(staged, self.kinds[type(value)])
        return self.known.setdefault(id(value), (value, staged))[1]

    def _wrapped(self, made: Instance, event: _Event) -> object:
        (array, context, is_scalar), parent = event.wrapping, self._staged(event.parent)
        if context is not None:
            out = choices.single(self.kwargs.get("out", ()))
            context = context[0], (*self.args, *(out if type(out) is tuple else [out])), context[2]
        given = self.known[id(array)][1] if id(array) in self.known else made.array
        return calls.call(parent.own("__array_wrap__"), given, context, is_scalar)


# Making instances


def _is_array_class(value: object) -> bool:
    return isinstance(value, type) and issubclass(value, np.ndarray)


def _view(function: Function, args: Args, kwargs: Keywords) -> object:
    if function not in (np.ndarray.view, np.generic.view) or not args:
        return NotImplemented
    given = {**dict(zip(("dtype", "type"), args[1:])), **kwargs}
    dtype, kind = (choices.single(given.get(name)) for name in ("dtype", "type"))
    dtype, kind = (None, dtype) if _is_array_class(dtype) else (dtype, kind)
    parent = choices.single(args[0])
    if _is_array_class(kind) and is_number(parent) and dtype is None:  # It is a scalar again.
        _view(np.ndarray.view, (calls.apply(np.asarray, parent), kind), {})
        return parent
    if not _is_array_class(kind) or not isinstance(of(parent).as_plain(), NDArray):
        return NotImplemented
    view = calls.apply(np.ndarray.view, of(parent).as_plain(), *[dtype] * (dtype is not None))
    return view if kind is np.ndarray else subclasses.cast(view, kind, parent)


overlays.MAKERS.append(_view)


@serves(np.ndarray.__new__)
def _new(kind: type, /, *args: object, **kwargs: object) -> object:
    array = calls.call(subclass_prelude.new, *args, **kwargs)
    return array if kind is np.ndarray else subclasses.cast(array, kind, None)


# What a subclass inherits


@serves(np.ndarray.__getitem__)
def _get_item(array: object, key: object, /) -> object:
    found = operations.get_item(of(array := choices.single(array)).as_plain(), key)
    if not isinstance(array, Instance):
        return found
    kind = array.kind
    return choices.split(
        found, lambda x: subclasses.cast(x, kind, array) if isinstance(x, NDArray) else x
    )


@serves(np.ndarray.__setitem__)
def _set_item(array: object, key: object, item: object, /) -> None:
    operations.set_item(of(choices.single(array)).as_plain(), key, item)


serves(vars(np.ndarray)["__delitem__"])(lambda array, key: _set_item(array, key, UNBOUND))
serves(np.ndarray.__array_finalize__)(lambda array, parent: None)


@serves(np.ndarray.__iter__)
def _iterate(array: object, /) -> object:
    return calls.call(subclass_prelude.items, array, calls.call(np.ndarray.__len__, array))


@serves(np.ndarray.__array_wrap__)
def _wrap(
    owner: object, array: object, context: object = None, is_scalar: object = False, /
) -> Any:
    owner, array = choices.single(owner), choices.single(array)
    if not isinstance(plain := of(array).as_plain(), NDArray):
        exceptions.throw(TypeError("__array_wrap__() argument 1 must be numpy.ndarray"))
    if not plain.ndim and bridges.constant(is_scalar) and _GIVES_SCALARS[type(owner) is Instance]:
        return plain.get_item(())
    if type_of(owner) is type_of(array):
        return array
    view = subclasses.view_of(plain)
    return subclasses.cast(view, owner.kind, owner) if isinstance(owner, Instance) else view


_GIVES_SCALARS = [
    isinstance(x.__array_wrap__(np.zeros(()), None, True), np.generic)
    for x in (np.zeros(1), np.zeros(1).view(type("Any", (np.ndarray,), {})))
]


@serves(np.ndarray.__array_ufunc__)
def _by_ufunc(_: object, ufunc: object, method: object, /, *inputs: object, **named: Any) -> object:
    found = [x for x in overlays.in_call(inputs, named) if isinstance(x, Instance)]
    if _hooks(found, "__array_ufunc__"):
        return NotImplemented
    function = ufunc if (name := bridges.constant(method)) == "__call__" else getattr(ufunc, name)
    return calls.call(function, *inputs, **named)


@serves(np.ndarray.__array_function__)
def _by_function(_: object, func: Function, types: object, args: object, kwargs: object) -> object:
    given, named = tuple(iteration.items_of(args)), dict(operations.fixed_items(kwargs).data)
    return _without_override(choices.single(func), given, named)


# The classes of NumPy's that are written in Python

for _kind in subclasses.CONVERTED:
    callees.rule_for(_kind)(classes.instantiate)
    callees.rule_for(
        Group.MODULE(_kind.__new__.__globals__["__name__"]),
        when=lambda callee: hasattr(callee, "__code__"),
        is_step=False,
    )(functions.call_converted)
