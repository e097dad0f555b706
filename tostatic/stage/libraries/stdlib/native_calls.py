"""The rows for Python's native functions and methods, and for its pure modules."""

from __future__ import annotations

import abc
import collections
import decimal
import enum
import inspect
import itertools
import operator
import posixpath
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from tostatic.runtime import storage
from tostatic.scalars import python_numbers
from tostatic.stage.arrays import elements
from tostatic.stage.containers import container_prelude, lists, stacking, text
from tostatic.stage.core import (
    anatomy,
    bridges,
    callees,
    calls,
    choices,
    exceptions,
    heap,
    operations,
    outside,
    provenance,
)
from tostatic.stage.core.callees import Args, Effects, Group, Keywords, Rule, serves
from tostatic.stage.core.terms import Mode, Rules
from tostatic.stage.libraries.stdlib import prelude_library
from tostatic.stage.loops import iteration
from tostatic.stage.numbers import scalars
from tostatic.stage.objects import class_hooks, reflection
from tostatic.stage.python import classes, operators, prelude

_PURE_TYPES = (
    str, bytes, bool, int, float, complex, range, frozenset, slice, property, type, object,
    types.NoneType, types.MappingProxyType,
)  # fmt: skip
_PURE_MODULES = (*provenance.PURE, "datetime")
MethodRule = Callable[[Any, Any, Args, Keywords], Any]


def _row(*keys: object, when: Callable[[Any], object] | None = None) -> Callable[[Rule], Rule]:
    return callees.rule_for(*keys, effects=Effects.PURE, when=when)


# Functions


@_row(*map(Group.MODULE, _PURE_MODULES), ord, bytes)
@_row(Group.BOUND_TO(type), when=lambda method: method.__self__ in _PURE_TYPES)
def _on_constants(function: object, args: Args, kwargs: Keywords) -> Any:
    result = calls.unconverted(function, args, kwargs, Mode.CONSTANT)
    is_new_class = isinstance(function, enum.EnumMeta) and isinstance(result, type)
    return heap.born(result) if is_new_class else result


@_row(Group.MODULE("inspect"))
def _inspect(function: object, args: Args, kwargs: Keywords) -> Any:
    for given in filter(outside.has, args):
        outside.require_identity(given)
        reflection.require_same_defaults(given)
    return calls.unconverted(function, args, kwargs, Mode.KEEP)


@_row(hash)
def _hash(function: object, args: Args, kwargs: Keywords) -> Any:
    if type(args[0]).__hash__ is object.__hash__:  # That is its address.
        raise callees.refusal(hash)
    return _on_constants(hash, args, kwargs)


@_row(dir)
def _dir(function: object, args: Args, kwargs: Keywords) -> Any:
    if args:
        reflection.require_same_names(choices.single(args[0]))
    return _on_constants(dir, args, kwargs)


@_row(object)
def _object(kind: type, args: Args, kwargs: Keywords) -> Any:
    return heap.born(exceptions.natively(kind, *args, **kwargs))


_REARRANGING = "combinations", "combinations_with_replacement", "permutations", "batched"


@_row(*filter(None, map(vars(itertools).get, (*_REARRANGING, "zip_longest"))))
def _rearrange(function: Any, args: Args, kwargs: Keywords) -> Any:
    """These only move items around, whatever those are."""
    count = len(args) if function is itertools.zip_longest else 1
    pools = [tuple(iteration.items_of(pool)) for pool in args[:count]]
    made = exceptions.natively(function, *pools, *bridges.constant(args[count:]), **kwargs)
    return iteration.iterator_of(tuple(made))


@_row(Group.INSTANCES(operator.itemgetter), Group.INSTANCES(operator.attrgetter))
def _get(getter: object, args: Args, kwargs: Keywords) -> Any:
    return calls.call(prelude.getter, getter.__reduce__(), *args)


@_row(*python_numbers.RULES, when=lambda function: not callees.has_stand_in(function))
def _on_numbers(function: object, args: Args, kwargs: Keywords) -> Any:
    return operators.on_python_numbers(function, *args, **kwargs)


# They look at the file system, the stack or a setting, though their modules are otherwise pure.
for _owner, _names in [
    (posixpath, "abspath realpath relpath islink lexists ismount expanduser expandvars"),
    (inspect, "currentframe stack getsource"),
    (decimal, "getcontext setcontext localcontext"),
    (itertools, "tee"),
    (abc.ABCMeta, "register"),
]:
    callees.add((getattr(_owner, name) for name in _names.split()), callees.REFUSED)


# Bound methods

_OF_CLASSES = {
    "__new__": classes.blank,
    "fromkeys": container_prelude.from_keys,
    "from_number": prelude_library.from_number,
    "from_iterable": prelude_library.chain_from,
}


def _unbound(method: Any) -> Any:
    owner, name = method.__self__, method.__name__
    if isinstance(owner, type):
        return _OF_CLASSES.get(name)
    is_native = type(method) in (types.BuiltinMethodType, types.MethodWrapperType)
    return getattr(type(owner), name, None) if is_native and not inspect.ismodule(owner) else None


@callees.rule_for(Group.BOUND_TO(type), Group.BOUND_TO(object), when=_unbound)
def _call_unbound(method: Any, args: Args, kwargs: Keywords) -> Any:
    return calls.call(_unbound(method), method.__self__, *args, **kwargs)


@_row(Group.BOUND_TO(type), when=class_hooks.is_last_hook)
def _last_hook(method: Any, args: Args, kwargs: Keywords) -> Any:
    return exceptions.natively(method, *args, **kwargs)


def _lists_subclasses(method: Any) -> bool:
    return method.__name__ == "__subclasses__"


callees.add([Group.BOUND_TO(type)], callees.REFUSED._replace(when=_lists_subclasses))


# Methods


def _method(*keys: object, **fields: Effects) -> Callable[[MethodRule], MethodRule]:
    """Decorates a rule that takes the method, its owner, and the other arguments."""

    def enter(rule: MethodRule) -> MethodRule:
        @callees.rule_for(*keys, **fields)
        def with_owner(method: Any, args: Args, kwargs: Keywords) -> Any:
            if not args:
                return exceptions.natively(method, **kwargs)
            return rule(method, choices.single(args[0]), args[1:], kwargs)

        return rule

    return enter


serves(collections.defaultdict.__init__)(container_prelude.fill_with_default)
serves(collections.defaultdict.__missing__)(container_prelude.default_item)


@_method(*map(vars(str).get, text.STRING_METHODS))
@_method(*map(Group.NAMED, ("__repr__", "__str__", "__format__")))
def _text(method: Any, owner: object, args: Args, kwargs: Keywords) -> Any:
    return text.render(method, owner, *args, **kwargs)


@_method(*map(Group.METHODS, (tuple, *storage.CONTAINERS)))
def _of_container(method: Any, owner: object, args: Args, kwargs: Keywords) -> Any:
    base = storage.container_base(method.__objclass__) or tuple
    return lists.method(base, method.__name__, owner, *args, **kwargs)


@_method(Group.METHODS(anatomy.FROZEN_DICT))
def _of_frozen_dict(method: Any, owner: object, args: Args, kwargs: Keywords) -> Any:
    return _call_frozen_dict(method.__name__, owner, args)


@_method(Group.METHODS(np.ufunc))
def _of_ufunc(method: Any, owner: object, args: Args, kwargs: Keywords) -> Any:
    return calls.unconverted(getattr(owner, method.__name__), args, kwargs, Rules.NUMPY)


@_method(Group.METHODS(np.ndarray), Group.METHODS(np.generic), effects=Effects.PURE)
def _of_array(method: Any, owner: object, args: Args, kwargs: Keywords) -> Any:
    rule = {"item": elements.item, "tolist": stacking.tolist}.get(method.__name__)
    if rule and scalars.is_run_time(owner):
        return rule(owner, *args)  # type: ignore[operator]
    return calls.unconverted(method, (owner, *args), kwargs, Rules.NUMPY)


@_method(Group.METHODS(object))
def _of_any_other(method: Any, owner: object, args: Args, kwargs: Keywords) -> Any:
    base, name = method.__objclass__, method.__name__
    if anatomy.is_object(owner) or isinstance(owner, type):
        if name in classes.NATIVE_METHODS:
            return classes.NATIVE_METHODS[name](owner, *args, **kwargs)
    elif method is object.__init__:
        return None
    package = provenance.package_of(base)
    is_listed = provenance.is_library(base) or base.__module__ == "datetime"
    is_pure = base in _PURE_TYPES or (is_listed and not issubclass(base, BaseException))
    is_numpys = package in provenance.NUMPY and not isinstance(owner, np.dtype)
    is_live_view = base is types.MappingProxyType and outside.has(owner)
    # `__next__` would change an object that the journal cannot restore.
    if not is_pure or is_numpys or is_live_view or name in ("__next__", "__subclasses__"):
        raise callees.refusal(method)
    if base is decimal.Decimal:
        outside.require_answer(_rounding, None)
    mode = Mode.JAX if package in provenance.TRACED else Mode.CONSTANT
    return calls.unconverted(method, (owner, *args), kwargs, mode)


def _call_frozen_dict(name: str, owner: Any, args: Args) -> Any:
    """A dict of the same items answers for it."""

    def thawed(value: Any) -> Any:
        return heap.born(dict(value)) if isinstance(value, anatomy.FROZEN_DICT) else value

    if name == "copy":
        return owner
    if name == "__hash__":
        return calls.unconverted(hash, (owner,), {}, Mode.CONSTANT)
    others = tuple(map(choices.single, args))
    if name in ("__eq__", "__ne__"):
        return operators.apply(getattr(operator, name), thawed(owner), thawed(*others))
    if name in ("__or__", "__ror__"):
        pair = [thawed(x) for x in (owner, *others)][:: 1 if name == "__or__" else -1]
        union = operators.apply(operator.or_, *pair)
        return _frozen_dict(union) if name == "__or__" else union
    return calls.call(getattr(dict, name), thawed(owner), *args)


@serves(anatomy.FROZEN_DICT)
def _frozen_dict(*args: Any, **kwargs: Any) -> Any:
    return anatomy.FROZEN_DICT(operations.fixed_items(calls.call(dict, *args, **kwargs)).data)


def _rounding(_: None) -> tuple[int, str]:
    return decimal.getcontext().prec, decimal.getcontext().rounding
