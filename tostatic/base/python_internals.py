"""Every use of what is private to CPython and its standard library."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import collections
import contextlib
import ctypes
import dataclasses
import dis
import functools
import gc
import inspect
import linecache
import random
import struct
import sys
import sysconfig
import threading
import warnings
from collections.abc import Callable
from types import CodeType, FrameType, FunctionType, MappingProxyType, TracebackType
from typing import Any

# Bits of a class's `__flags__`. The first three say how a pattern matches its instances.
SEQUENCE, MAPPING, MATCHES_ITSELF = 1 << 5, 1 << 6, 1 << 22
_IMMUTABLE, _ON_THE_HEAP = 1 << 8, 1 << 9
_POINTER, _BYTES = struct.calcsize("P"), ctypes.POINTER(ctypes.c_char)
_HAS_NO_GIL = bool(sysconfig.get_config_var("Py_GIL_DISABLED"))

ABC_CACHE = "_abc_impl"  # The attribute in which an abstract class remembers its subclasses.
# The modules that hold the C code of these ones, and that its `__module__` may name.
C_MODULES = {
    "abc": "_abc", "bisect": "_bisect", "decimal": "_decimal", "io": "_io", "operator": "_operator",
    "re": "_sre", "statistics": "_statistics", "string": "_string", "struct": "_struct",
}  # fmt: skip

Memoised: type = functools._lru_cache_wrapper  # What `functools.cache` makes.
GeneratorManager: type = contextlib._GeneratorContextManager  # What `contextmanager` makes.
TupleField: type = collections._tuplegetter  # type: ignore[attr-defined]  # Of a named tuple.
DataclassParams: type = dataclasses._DataclassParams  # type: ignore[attr-defined]
count_elements: Callable[..., None] = collections._count_elements  # type: ignore[attr-defined]
raw_signal: Any = _signal  # `signal` wraps it in enums, at 20 µs a call.
# From Python 3.14 on, each context may have a list of its own.
warning_filters: Callable[[], Any] = getattr(warnings, "_get_filters", lambda: warnings.filters)


def is_mutable_class(kind: type) -> bool:
    """Whether it was made at run time and takes new attributes, as by a `class` statement."""
    return kind.__flags__ & (_ON_THE_HEAP | _IMMUTABLE) == _ON_THE_HEAP


def item_addresses(items: list[Any] | tuple[Any, ...]) -> bytes:
    """Bytes that are equal for sequences of the very same objects. It touches none of those."""
    if _HAS_NO_GIL:
        return struct.pack(f"{len(items)}P", *map(id, items))
    if isinstance(items, tuple):
        return ctypes.string_at(id(items) + tuple.__basicsize__, _POINTER * len(items))
    # A list ends with the address of its items, and its capacity. All this is one call of C's, so
    # no other thread can resize it in between.
    start = _BYTES.from_address(id(items) + list.__basicsize__ - 2 * _POINTER)
    spans = map(slice, map(_POINTER.__mul__, map(len, [items])))
    return next(map(start.__getitem__, spans))  # type: ignore[return-value]


def cached_arguments(function: Any) -> list[tuple[object, ...]]:
    """Those of each call that a `Memoised` remembers, if they were numbers given by position."""
    dicts = [x for x in gc.get_referents(function) if type(x) is dict and x is not vars(function)]
    # Results that are dicts come before the cache itself.
    keys = (key if isinstance(key, tuple) else (key,) for key in list(dicts[-1]))
    calls = (key[: len(key) // 2] if function.cache_parameters()["typed"] else key for key in keys)
    return [args for args in calls if all(isinstance(x, (int, float, complex)) for x in args)]


def is_generated_method(function: FunctionType) -> bool:
    """Whether `dataclass` or `namedtuple` has made it."""
    if not function.__name__.startswith("__") or "." not in function.__qualname__:
        return False
    inner = getattr(inspect.unwrap(function), "__code__", function.__code__)
    code = inner if function.__name__ == "__repr__" else function.__code__
    is_method = "_tuple_new" in function.__globals__ or "__create_fn__" in inner.co_qualname
    return is_method and code.co_filename.startswith(("<string>", "<dataclass"))


def mapping_behind(proxy: MappingProxyType[Any, Any]) -> Any:
    """The only object that it refers to."""
    return gc.get_referents(proxy)[0]


def is_at_raise(entry: TracebackType) -> bool:
    """Whether this entry of a traceback is at a `raise` statement."""
    return entry.tb_frame.f_code.co_code[entry.tb_lasti] == dis.opmap["RAISE_VARARGS"]


def is_about_none(error: BaseException) -> bool:
    """Whether Python has raised it for a use of None. A `TypeError` says so only in its text."""
    return isinstance(error, (AttributeError, TypeError)) and "'NoneType'" in str(error)


def interactive_source(code: CodeType) -> str:
    """The text that newer Pythons keep for the REPL and `python -c`, or an empty one."""
    return "".join(getattr(linecache, "_getlines_from_code", lambda _: ())(code))


@functools.cache
def twister_offset() -> int | None:
    """Where a `random.Random` holds the position of its next word, and then its 624 words.

    None if that is not so, or if the GIL does not guard them.
    """
    *words, position = (generator := random.Random(0)).getstate()[1]
    fields = ctypes.string_at(id(generator), random.Random.__basicsize__)
    offset = fields.find(struct.pack("i624I", position, *words))
    return None if offset < 0 or sysconfig.get_config_var("Py_GIL_DISABLED") else offset


SPARE_GAUSS = "gauss_next"  # The attribute in which `Random.gauss` keeps its second number.
# Of any object: where its class is, and where a float has its value or a list its length.
TYPE_AT, VALUE_AT = object.__basicsize__ - 8, object.__basicsize__
DISPATCH_CODE = functools.singledispatch(id).__code__  # type: ignore[attr-defined]


def _words_of(frame: FrameType) -> list[int]:
    """The start of the interpreter's record of a call, without the tags in the lowest bits."""
    word = ctypes.sizeof(ctypes.c_size_t)
    record = ctypes.c_size_t.from_address(id(frame) + object.__basicsize__ + word).value
    return [x & -word for x in (ctypes.c_size_t * 4).from_address(record)]


@functools.cache
def _place_of_function() -> int:
    def probe() -> list[int]:
        return _words_of(sys._getframe())

    return probe().index(id(probe))


def function_of(frame: FrameType) -> FunctionType:
    """The one that a live frame runs. `gc.get_referrers` would miss it after `gc.freeze()`."""
    return ctypes.cast(_words_of(frame)[_place_of_function()], ctypes.py_object).value


# What `map(sys.getrefcount, items)` gives for an item that only that list holds. A direct call
# would not do: whether it counts its own argument depends on the version, and on the bytecode.
IN_ONE_LIST = next(map(sys.getrefcount, [object()]))


def module_of_thread(thread: threading.Thread) -> str:
    """The name of the module whose code it was started on."""
    target = getattr(thread, "_target", None) or type(thread)
    return getattr(target, "__module__", None) or ""


def release_for_owner(lock: Any) -> bool:
    """Release a `Lock` or an `RLock` from any thread, unless its owner has taken it twice."""
    if not hasattr(lock, "_release_save"):
        lock.release()
    elif " count=1 " in repr(lock):
        lock._release_save()
    else:
        return False
    return True


_ARRANGING = ("RESUME", "LOAD_FAST", "LOAD_CONST", "LOAD_SMALL_INT", "BUILD_TUPLE", "RETURN_")


def only_arranges(code: CodeType) -> bool:
    """Whether it has come from `exec`, and only returns its arguments and constants, in tuples."""
    is_variadic = code.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS)
    if code.co_filename != "<string>" or is_variadic:
        return False
    return all(x.opname.startswith(_ARRANGING) for x in dis.get_instructions(code))
