"""The rows for Python's native functions and methods, and for its pure modules."""

from __future__ import annotations

import collections
import decimal
import enum
import functools
import inspect
import itertools
import operator
import sys
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from tostatic.errors import Refusal
from tostatic.runtime import storage
from tostatic.runtime.storage import UNBOUND
from tostatic.stage.arena import hashing
from tostatic.stage.arrays import array_kind
from tostatic.stage.containers import container_prelude, lists, stacking, text, words
from tostatic.stage.core import (
    anatomy,
    bridges,
    callees,
    calls,
    choices,
    exceptions,
    heap,
    locations,
    operations,
    outside,
    provenance,
)
from tostatic.stage.core.callees import Args, Effects, Group, Keywords, serves
from tostatic.stage.core.protocol import of, type_of
from tostatic.stage.core.terms import Mode, Rules
from tostatic.stage.libraries.stdlib import itertools_prelude, stdlib_prelude
from tostatic.stage.loops import iteration
from tostatic.stage.numbers import scalars
from tostatic.stage.objects import reflection
from tostatic.stage.python import classes, operators, prelude

_PURE_TYPES = (
    str, bytes, bool, int, float, complex, range, frozenset, slice, property, type, object,
    types.NoneType, types.UnionType,
)  # fmt: skip
_PURE_MODULES = (*provenance.PURE, "datetime")
# They look at the file system, the stack or a setting, though their modules are otherwise pure.
_IMPURE = """abspath realpath relpath islink lexists ismount expanduser expandvars currentframe
    stack getsource getcontext setcontext localcontext register""".split()  # noqa: SIM905
Method = types.MethodDescriptorType
MethodRule = Callable[[Method, Any, Args, Keywords], object]
_pure = functools.partial(callees.rule_for, effects=Effects.PURE)


# Functions


@_pure(*(Group.MODULE(name) for name in _PURE_MODULES if name != "inspect"), bytes)
@_pure(Group.BOUND_TO(type), when=lambda method: method.__self__ in _PURE_TYPES)
def _on_constants(function: object, args: Args, kwargs: Keywords) -> object:
    result = calls.unconverted(function, args, kwargs, Mode.CONSTANT)
    is_new_class = isinstance(function, enum.EnumMeta) and isinstance(result, type)
    return heap.born(result) if is_new_class else result


@_pure(hash)
def _hash(function: object, args: Args, kwargs: Keywords) -> object:
    if (own := hashing.for_builtin(args[0])) is not None:
        return own
    if type(args[0]).__hash__ is object.__hash__:  # That is its address.
        what = f"the `hash` of this `{type(args[0]).__name__}`, which is its address in memory"
        raise Refusal(what, "Hash a number or a string that names it.")
    return _on_constants(hash, args, kwargs)


@_pure(dir)
def _dir(function: object, args: Args, kwargs: Keywords) -> object:
    if args:
        reflection.require_same_names(choices.single(args[0]))
    return _on_constants(dir, args, kwargs)


@_pure(object)
def _object(kind: type, args: Args, kwargs: Keywords) -> object:
    return heap.born(exceptions.natively(kind, *args, **kwargs))


@serves(collections.namedtuple)
def _namedtuple(typename: object, field_names: object, **options: object) -> object:
    if (defaults := options.pop("defaults", None)) is not None:
        defaults = tuple(iteration.items_of(defaults))
    if choices.single(options.get("module")) is None:  # It would look at our frame for that.
        options["module"] = locations.calls_to_here()[0].f_globals.get("__name__", "__main__")
    if not issubclass(type_of(field_names), str):
        field_names = tuple(iteration.items_of(field_names))
    *given, named = bridges.constant((typename, field_names, tuple(options.items())))
    made = exceptions.natively(collections.namedtuple, *given, defaults=defaults, **dict(named))
    return heap.born(made)


if sys.version_info >= (3, 12):

    @_pure(itertools.batched)
    def _batched(function: type, args: Args, kwargs: Keywords) -> object:
        """It only moves items around, whatever those are."""
        items = tuple(iteration.items_of(args[0]))
        made = exceptions.natively(function, items, *bridges.constant(args[1:]), **kwargs)
        return iteration.iterator_of(tuple(made))


@_pure(Group.INSTANCES(operator.itemgetter), Group.INSTANCES(operator.attrgetter))
def _get(getter: object, args: Args, kwargs: Keywords) -> object:
    return calls.call(prelude.getter, getter.__reduce__(), *args)


# Bound methods

_OF_CLASSES = {
    "__new__": classes.blank,
    "fromkeys": container_prelude.from_keys,
    "from_number": stdlib_prelude.from_number,
    "from_iterable": itertools_prelude.chain_from,
}


def _unbound(method: types.BuiltinMethodType) -> object:
    owner, name = method.__self__, method.__name__
    if isinstance(owner, type):
        return _OF_CLASSES.get(name)
    is_native = type(method) in (types.BuiltinMethodType, types.MethodWrapperType)
    return getattr(type(owner), name, None) if is_native and not inspect.ismodule(owner) else None


@callees.rule_for(Group.BOUND_TO(type), Group.BOUND_TO(object), when=_unbound)
def _call_unbound(method: types.BuiltinMethodType, args: Args, kwargs: Keywords) -> object:
    return calls.call(_unbound(method), method.__self__, *args, **kwargs)


def _is_last_hook(method: Any) -> bool:
    """Whether a method that is bound to a class is `object.__init_subclass__`."""
    is_hook = type(method) is types.BuiltinMethodType and method.__name__ == "__init_subclass__"
    return is_hook and storage.is_python_class(method.__self__)


@_pure(Group.BOUND_TO(type), when=_is_last_hook)
def _last_hook(method: types.BuiltinMethodType, args: Args, kwargs: Keywords) -> object:
    return exceptions.natively(method, *args, **kwargs)


@_pure(Group.BOUND_TO(type), when=lambda method: method.__name__ == "__subclasses__")
@_pure(Group.NAMED("__subclasses__"))
def _subclasses(method: Any, args: Args, kwargs: Keywords) -> object:
    """The guards ask again. A class that is defined inside would stay among them for a while."""
    found = exceptions.natively(method, *bridges.constant(args), **kwargs)
    if heap.is_made(kind := args[0] if args else method.__self__) or any(map(heap.is_made, found)):
        raise Refusal(f"`__subclasses__` of `{kind.__name__}`", "Define its subclasses outside.")
    outside.require_answer(type.__subclasses__, kind)
    return heap.born([outside.adopt(x, x.__name__) for x in found])


# Filed last, so that it comes before the rows above.
callees.add(
    [*map(Group.MODULE, _PURE_MODULES), Group.BOUND_TO(type)],
    callees.REFUSED._replace(when=lambda callee: getattr(callee, "__name__", "") in _IMPURE),
)


# Methods


def _method(*keys: object, **fields: object) -> Callable[[MethodRule], MethodRule]:
    """Decorates a rule that takes the method, its owner, and the other arguments."""

    def enter(rule: MethodRule) -> MethodRule:
        @callees.rule_for(*keys, **fields)
        def with_owner(method: Method, args: Args, kwargs: Keywords) -> object:
            if not args:
                return exceptions.natively(method, **kwargs)
            return rule(method, choices.single(args[0]), args[1:], kwargs)

        return rule

    return enter


serves(collections.defaultdict.__init__)(container_prelude.fill_with_default)
serves(collections.defaultdict.__missing__)(container_prelude.default_item)


@_method(*map(vars(str).get, text.STRING_METHODS))
@_method(*map(Group.NAMED, ("__repr__", "__str__", "__format__")))
def _text(method: Method, owner: object, args: Args, kwargs: Keywords) -> object:
    return text.render(method, owner, *args, **kwargs)


@_method(*map(Group.METHODS, storage.CONTAINERS))
@_method(Group.METHODS(tuple), when=lambda method: method.__objclass__ is tuple)
def _of_container(method: Method, owner: object, args: Args, kwargs: Keywords) -> object:
    base = storage.container_base(method.__objclass__) or tuple
    return lists.method(base, method.__name__, owner, *args, **kwargs)


@_method(Group.METHODS(anatomy.FROZEN_DICT))
def _of_frozen_dict(method: Method, owner: object, args: Args, kwargs: Keywords) -> object:
    """A dict of the same items answers for it."""

    def thawed(value: Any) -> object:
        return heap.born(dict(value)) if isinstance(value, anatomy.FROZEN_DICT) else value

    if (name := method.__name__) == "copy":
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
def _frozen_dict(*args: object, **kwargs: object) -> object:
    return anatomy.FROZEN_DICT(operations.fixed_items(calls.call(dict, *args, **kwargs)).data)


@_method(types.BuiltinFunctionType.__eq__, types.BuiltinFunctionType.__ne__, effects=Effects.PURE)
def _same_function(method: Method, owner: object, args: Args, kwargs: Keywords) -> object:
    return exceptions.natively(method, owner, *map(choices.single, args), **kwargs)


serves(types.BuiltinFunctionType.__call__)(
    lambda f, /, *args, **kwargs: calls.call(f, *args, **kwargs)
)


@_method(types.MethodType.__eq__, types.MethodType.__ne__)
def _compare_methods(method: Method, owner: Any, args: Args, kwargs: Keywords) -> object:
    if type(other := choices.single(args[0])) is not types.MethodType:
        return NotImplemented
    is_same = calls.call(operator.is_, owner.__self__, other.__self__)
    is_equal = calls.call(
        operator.and_, is_same, operators.apply(operator.eq, owner.__func__, other.__func__)
    )
    return is_equal if method.__name__ == "__eq__" else operators.not_(is_equal)


@_method(Group.METHODS(np.ufunc))
def _of_ufunc(method: Method, owner: object, args: Args, kwargs: Keywords) -> object:
    if method.__name__ == "__call__":
        return calls.call(owner, *args, **kwargs)
    return calls.unconverted(getattr(owner, method.__name__), args, kwargs, Rules.NUMPY)


@_method(Group.METHODS(np.ndarray), Group.METHODS(np.generic), effects=Effects.PURE)
def _of_array(method: Method, owner: object, args: Args, kwargs: Keywords) -> object:
    rule = {"item": array_kind.item, "tolist": stacking.tolist}.get(method.__name__)
    if rule and scalars.is_run_time(owner):
        return rule(of(owner).as_plain(), *args)  # type: ignore[operator]
    return calls.unconverted(method, (owner, *args), kwargs, Rules.NUMPY)


@_method(Group.METHODS(object))
def _of_any_other(method: Method, owner: object, args: Args, kwargs: Keywords) -> object:
    base, name = method.__objclass__, method.__name__
    has_fields = anatomy.is_object(owner) or of(owner).as_plain() is not owner
    if name in classes.NATIVE_METHODS and (has_fields or isinstance(owner, type)):
        return classes.NATIVE_METHODS[name](owner, *args, **kwargs)
    if method is object.__init__:
        return None
    if (
        base is str
        and not kwargs
        and (found := words.tabulated(method, owner, *args)) is not UNBOUND
    ):
        return found
    package = provenance.package_of(base)
    is_listed = provenance.is_library(base) or base.__module__ == "datetime"
    is_pure = base in _PURE_TYPES or (is_listed and not issubclass(base, BaseException))
    is_numpys = package in provenance.NUMPY and not issubclass(base, np.dtype)
    # `__next__` would change an object that the journal cannot restore.
    if not is_pure or is_numpys or name in ("__next__", *_IMPURE):
        raise callees.refusal(method)
    if base is decimal.Decimal:
        outside.require_answer(_rounding, None)
    mode = Mode.JAX if package in provenance.TRACED else Mode.CONSTANT
    return calls.unconverted(method, (owner, *args), kwargs, mode)


def _rounding(_: None) -> tuple[int, str]:
    return decimal.getcontext().prec, decimal.getcontext().rounding
