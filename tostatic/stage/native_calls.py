"""Calls of functions and methods that are not converted. All but the listed ones are refused."""

from __future__ import annotations

import collections
import decimal
import enum
import inspect
import operator
import types
from typing import Any

import numpy as np

from tostatic.runtime import storage
from tostatic.scalars import python_numbers
from tostatic.stage import (
    anatomy,
    array_attributes,
    attributes,
    bridges,
    calls,
    class_hooks,
    classes,
    containers,
    foreign,
    iteration,
    jax_calls,
    libraries,
    numpy_calls,
    operators,
    prelude,
    prelude_library,
    reflection,
    text,
)
from tostatic.stage.state import now
from tostatic.stage.values import Record

_PURE_BUILTINS = {ord, hash, bytes, object, dir}
_PURE_BUILTINS |= {collections.namedtuple}
_PURE_TYPES = (
    str, bytes, bool, int, float, complex, range, frozenset, slice, property, type, object,
    types.NoneType, types.MappingProxyType,
)  # fmt: skip
# They look at the file system, the stack or a setting, though their packages are otherwise pure.
_IMPURE = """abspath realpath relpath islink lexists ismount expanduser expandvars currentframe
    stack getsource getcontext setcontext localcontext tee __subclasses__ register""".split()  # noqa: SIM905
# These only move items around, whatever those are.
_REARRANGING = ("combinations", "combinations_with_replacement", "permutations", "batched")


def is_listed(kind: Any) -> bool:
    if isinstance(kind, type) and issubclass(kind, BaseException):
        return False
    home = getattr(kind, "__module__", None)
    return kind in _PURE_BUILTINS or libraries.is_library(kind) or home == "datetime"


def call(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if type(function).__hash__ is None and not libraries.has_library_base(type(function)):
        raise calls.refusal(function)
    if class_hooks.is_last_hook(function):
        return now.flow.attempt(function, *args, **kwargs)
    is_bound = type(function) in (types.BuiltinMethodType, types.MethodWrapperType)
    if is_bound and (unbound := _unbound(function)):
        return calls.call(unbound, function.__self__, *args, **kwargs)
    if hasattr(function, "__objclass__") and args:
        return _call_method(function, args, kwargs)
    package, name = libraries.package_of(function), getattr(function, "__name__", "")
    if package in libraries.TRACED or libraries.is_ours(function):
        return jax_calls.call(function, args, kwargs)
    if isinstance(function, np.vectorize):
        inner, otypes, core = (
            attributes.load(function, x) for x in ("pyfunc", "otypes", "signature")
        )
        return calls.call(calls.call(np.vectorize, inner, otypes, signature=core), *args, **kwargs)
    if package in libraries.NUMPY or isinstance(function, np.ufunc):
        return numpy_calls.call(function, args, kwargs)
    if package == "itertools" and name in (*_REARRANGING, "zip_longest"):
        count = 1 if name in _REARRANGING else len(args)
        pools = [tuple(iteration.items_of(pool)) for pool in args[:count]]
        rest = bridges.Bridge("constant").export(args[count:])
        return iteration.cursor_of(tuple(now.flow.attempt(function, *pools, *rest, **kwargs)))
    if isinstance(function, (operator.itemgetter, operator.attrgetter)):
        return calls.call(prelude.getter, function.__reduce__(), *args)
    if type(function) is types.BuiltinFunctionType and function in python_numbers.RULES:
        return operators.on_python_numbers(function, *args, **kwargs)
    is_pure = package in libraries.PURE or getattr(function, "__self__", None) in _PURE_TYPES
    is_address = function is hash and type(args[0]).__hash__ is object.__hash__
    if name in _IMPURE or is_address or not (is_pure or is_listed(function)):
        raise calls.refusal(function)
    for given in args if package == "inspect" else ():
        if given in now.outside:
            now.outside.require_identity(given)
            reflection.require_same_defaults(given)
    if function is object:
        return now.heap.born(now.flow.attempt(object, *args, **kwargs))
    if function is dir and args:
        reflection.require_same_names(now.flow.single(args[0]))
    result = foreign.call(function, args, kwargs, "keep" if package == "inspect" else "constant")
    is_new_class = isinstance(function, enum.EnumMeta) and isinstance(result, type)
    return now.heap.born(result) if is_new_class else result


def _unbound(method: Any) -> Any:
    owner, name = method.__self__, method.__name__
    if isinstance(owner, type):
        return {
            "__new__": classes.blank,
            "fromkeys": prelude.from_keys,
            "from_number": prelude_library.from_number,
            "from_iterable": prelude_library.chain_from,
        }.get(name)
    is_free = owner is None or inspect.ismodule(owner)
    return None if is_free else getattr(type(owner), name, None)


def _call_method(method: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    base, name, owner = method.__objclass__, method.__name__, now.flow.single(args[0])
    is_open = anatomy.is_object(owner) or isinstance(owner, type)
    if method is object.__init__ and not is_open:
        return None
    if base is collections.defaultdict and name in ("__init__", "__missing__"):
        rule: Any = prelude.default_item if name == "__missing__" else prelude.fill_with_default
        return calls.call(rule, *args, **kwargs)
    is_text = base is str and name in text.STRING_METHODS
    if is_text or name in ("__repr__", "__str__", "__format__"):
        return text.render(method, *args, **kwargs)
    if container := (tuple if base is tuple else storage.container_base(base)):
        return containers.method(container, name, owner, *args[1:], **kwargs)
    if base is anatomy.FROZEN_DICT:
        return _call_frozen_dict(name, owner, args[1:])
    if base is np.ufunc:
        return numpy_calls.call(getattr(owner, name), args[1:], kwargs)
    if base is np.ndarray or issubclass(base, np.generic):
        if name in ("item", "tolist") and isinstance(owner, Record):
            return getattr(array_attributes, name)(*args)
        return numpy_calls.call(method, args, kwargs)
    if is_open and name in classes.NATIVE_METHODS:
        return classes.NATIVE_METHODS[name](owner, *args[1:], **kwargs)
    if method in python_numbers.RULES:
        return operators.on_python_numbers(method, *args, **kwargs)
    package = libraries.package_of(base)
    is_pure = base in _PURE_TYPES or is_listed(base)
    is_numpys = package in libraries.NUMPY and not isinstance(owner, np.dtype)
    # `__next__` would change an object that the journal cannot restore.
    is_live_view = base is types.MappingProxyType and owner in now.outside
    if not is_pure or is_numpys or is_live_view or name in ("__next__", *_IMPURE):
        raise calls.refusal(method)
    if base is decimal.Decimal:
        now.outside.require_answer(_rounding, None)
    return foreign.call(method, args, kwargs, "jax" if package in libraries.TRACED else "constant")


def _call_frozen_dict(name: str, owner: Any, args: tuple[Any, ...]) -> Any:
    """A dict of the same items answers for it."""

    def thawed(value: Any) -> Any:
        return now.heap.born(dict(value)) if isinstance(value, anatomy.FROZEN_DICT) else value

    if name == "copy":
        return owner
    if name == "__hash__":
        return foreign.call(hash, (owner,), {}, "constant")
    others = tuple(map(now.flow.single, args))
    if name in ("__eq__", "__ne__"):
        return operators.apply(getattr(operator, name), thawed(owner), thawed(*others))
    if name in ("__or__", "__ror__"):
        pair = [thawed(x) for x in (owner, *others)][:: 1 if name == "__or__" else -1]
        union = operators.apply(operator.or_, *pair)
        return _frozen_dict(union) if name == "__or__" else union
    return calls.call(getattr(dict, name), thawed(owner), *args)


@libraries.serves(anatomy.FROZEN_DICT)
def _frozen_dict(*args: Any, **kwargs: Any) -> Any:
    return anatomy.FROZEN_DICT(containers.as_items(calls.call(dict, *args, **kwargs)).data)


def _rounding(_: None) -> tuple[int, str]:
    return decimal.getcontext().prec, decimal.getcontext().rounding
