"""Every use of what is private to NumPy."""

from __future__ import annotations

import contextvars
import ctypes
import functools
import math
import struct
from collections.abc import Callable, Mapping, Sequence
from types import FunctionType
from typing import Any, TypeVar

import numpy as np
from numpy._core import _methods, _multiarray_umath  # type: ignore[attr-defined]
from numpy.linalg import _umath_linalg

T = TypeVar("T")
NoValue: type = type(np._NoValue)  # type: ignore[attr-defined]  # Of a default that is left out.
CopyMode: Any = np._CopyMode  # What code that also serves NumPy 1 passes for `copy`.
CORE_PACKAGE = "numpy._core"
NAN_FUNCTIONS_MODULE = "numpy.lib._nanfunctions_impl"  # A filter sees their warnings as from here.
USUAL_FLAGS = 0x501  # In `ndarray.flags.num`: in C order, aligned and writeable.
# Their places in the table of NumPy's C interface.
_C_FUNCTIONS = {
    "PyArray_Type": 2,
    "PyArray_Size": 59,
    "PyArray_Scalar": 60,
    "PyArray_Resize": 80,
    "PyArray_NewCopy": 85,
    "PyArray_NewFromDescr": 94,
    "PyArray_Zeros": 183,
    "PyArray_Empty": 184,
}


def implementation(function: object) -> object:
    """What a function calls once it has looked for `__array_function__`, or else itself."""
    return getattr(function, "_implementation", function)


def source_of_method(name: str) -> Callable[..., object]:
    """The Python function behind a method of arrays such as `mean`."""
    return getattr(_methods, f"_{name}")


def modes_around(function: FunctionType) -> list[str | None]:
    """What the `np.errstate` that has decorated `function` was given, in the order of `names`."""
    cells = (cell.cell_contents for cell in function.__closure__ or ())
    names = "all", "divide", "over", "under", "invalid"
    return [getattr(x, f"_{name}") for x in cells if isinstance(x, np.errstate) for name in names]


_GET_FUNCTIONS = 365  # The position of `_PyDataType_GetArrFuncs` in the same table.
_pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _words_of(capsule: object, name: bytes | None, count: int) -> list[int]:
    return list((ctypes.c_size_t * count).from_address(_pointer_of(capsule, name)))


def c_functions() -> dict[str, int]:
    """The addresses of those that kernels call."""
    table = _words_of(_multiarray_umath._ARRAY_API, None, max(_C_FUNCTIONS.values()) + 1)
    return {name: table[position] for name, position in _C_FUNCTIONS.items()}


@functools.cache
def search_function(name: str, dtype: np.dtype) -> int:
    """The address of a dtype's `argmax` or `argmin`, among its `PyArray_ArrFuncs`."""
    address = _words_of(_multiarray_umath._ARRAY_API, None, _GET_FUNCTIONS + 1)[-1]
    functions = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object)(address)(dtype)
    return (ctypes.c_size_t * 47).from_address(functions)[{"argmax": 26, "argmin": 46}[name]]


def linalg_loop(name: str) -> np.ufunc:
    """One of the ufuncs beneath `np.linalg`."""
    return getattr(_umath_linalg, name)


@functools.cache
def strided_loop(ufunc: np.ufunc, dtypes: tuple[np.dtype, ...]) -> tuple[object, list[int]]:
    """What keeps a ufunc's inner loop alive; and the addresses of it, its context and its data."""
    _, capsule = ufunc._resolve_dtypes_and_context(dtypes)  # type: ignore[attr-defined]
    ufunc._get_strided_loop(capsule)  # type: ignore[attr-defined]
    return capsule, _words_of(capsule, b"numpy_1.24_ufunc_call_info", 3)


@functools.cache
def sampler(name: str) -> int | None:
    """The address of a function of `numpy/random/distributions.h`, if NumPy exports it."""
    library = ctypes.CDLL(np.random._generator.__file__)  # type: ignore[attr-defined]
    return ctypes.cast(library[name], ctypes.c_void_p).value if hasattr(library, name) else None


def bit_generator_of(generator: np.random.Generator | np.random.RandomState) -> Any:
    return generator._bit_generator  # type: ignore[union-attr]


def bitgen_address(bit_generator: np.random.BitGenerator) -> int:
    """That of its `bitgen_t`."""
    return _pointer_of(bit_generator.capsule, b"BitGenerator")


@functools.cache
def legacy_state_offset() -> int | None:
    """Where a `RandomState` holds its `aug_bitgen_t`: a `bitgen_t *`, `has_gauss` and `gauss`.

    None if that is not so, or if its arithmetic rounds otherwise than Python's, as FMA would.
    """
    state, twin = np.random.RandomState(0), np.random.RandomState(0)
    for _ in range(32):
        square = 1.0
        while square >= 1:
            x, y = 2 * twin.random() - 1, 2 * twin.random() - 1
            square = x * x + y * y
        factor = math.sqrt(-2 * math.log(square) / square)
        if [state.normal(0.3, 1.7) for _ in "xy"] != [0.3 + 1.7 * (factor * z) for z in (y, x)]:
            return None
    state.set_state({**state.get_state(legacy=False), "has_gauss": 1, "gauss": math.pi})
    fields = ctypes.string_at(id(state), type(state).__basicsize__)
    if (offset := fields.find(struct.pack("d", math.pi)) - 16) < 0:
        return None
    address, has_gauss = struct.unpack_from("Pi", fields, offset)
    own = ctypes.string_at(bitgen_address(bit_generator_of(state)), 40)
    return offset if has_gauss == 1 and fields.find(own) == address - id(state) else None


def _variable_of_modes() -> tuple[contextvars.ContextVar[object], object]:
    np.seterr(all="ignore")
    return next(iter(contextvars.copy_context().items()))


_MODES, _ALL_IGNORED = contextvars.Context().run(_variable_of_modes)
# Gives another object whenever the error modes have changed.
token_of_modes: Callable[[], object] = _MODES.get


def call_quietly(
    function: Callable[..., T], args: Sequence[object], kwargs: Mapping[str, object]
) -> T:
    """As under `np.errstate(all="ignore")`, which takes as long as a small function of NumPy's."""
    token = _MODES.set(_ALL_IGNORED)
    try:
        return function(*args, **kwargs)
    finally:
        _MODES.reset(token)
