"""Whose a function or a class is: the user's, a library's or ours."""

from __future__ import annotations

import builtins
import io
import random
import sys
import types
import weakref
from types import FunctionType, MethodDescriptorType, ModuleType
from typing import Any, TypeVar

import jax
import numpy as np

from tostatic.base import equinox_internals, flax_internals, jax_internals, python_internals
from tostatic.base.packages import TRACED
from tostatic.base.spec import InputSpec
from tostatic.runtime.storage import Items, Marker, is_python_class, per_class
from tostatic.transpile.convert import is_nested

# Parts of `TRACED` that are plain Python around JAX's functions, and can be converted too.
HELPERS = ("optax", "flax.training", "jax.example_libraries.optimizers")
# Its compiled parts are a library's, like NumPy's. Its Python is converted, but needs no guards.
SCIPY = "scipy"
MASKED = "numpy.ma"  # So is this.
NUMPY = {"numpy", SCIPY}
# Called as they are, on constants only.
PURE = {
    "math", "cmath", "operator", "re", "string", "enum", "typing", "abc", "numbers", "struct",
    "decimal", "unicodedata", "keyword", "itertools", "binascii", "inspect", "textwrap",
    "posixpath",
}  # fmt: skip
PURE |= {native for name, native in python_internals.C_MODULES.items() if name != "io"}

T = TypeVar("T", bound=type)
OURS = __name__.partition(".")[0]
_LAYERS = flax_internals.LAYER_MODULES + equinox_internals.LAYER_MODULES

_SPARSE_SOLVERS = "scipy.sparse.linalg"
_HANDLE_MODULES = {"logging", "threading", "random"}
_opaque: set[type] = {Marker, Items, InputSpec, jax.core.Tracer}
_untouched: weakref.WeakSet[Any] = weakref.WeakSet()
_ignored_modules: set[str] = set()


def opaque(kind: T) -> T:
    """Mark a class whose instances staging must never look into or clone."""
    _opaque.add(kind)
    return kind


@opaque
class Compiled:
    """A base for what `to_static` gives. Staging goes on with the function inside."""

    __wrapped__: Any

    @property
    def _takes_jax_as_numpy(self) -> bool:
        raise NotImplementedError


def is_compiled(value: object) -> bool:
    return issubclass(type(value), Compiled)


def leave_untouched(function: object) -> None:
    _untouched.add(function)


def ignore(module: ModuleType) -> None:
    _ignored_modules.add(module.__name__)


def module_of(value: Any) -> str:
    """Where the code of `value` lives. `functools.wraps` copies `__module__`, so that may lie."""
    if isinstance(value, FunctionType):
        return value.__globals__.get("__name__") or ""
    owner = value if isinstance(value, type) else type(value)
    if is_factorisation(value.__objclass__ if owner is MethodDescriptorType else owner):
        return _SPARSE_SOLVERS
    if owner.__module__ in ("builtins", "uarray") or owner.__module__.startswith("_cython"):
        described = getattr(value, "__objclass__", value)
        return getattr(described, "__module__", None) or owner.__module__
    return owner.__module__ or ""


def is_factorisation(kind: type) -> bool:
    """Whether it is what `splu` gives, which knows no module, has no pickle and never changes."""
    return kind is getattr(sys.modules.get(_SPARSE_SOLVERS), "SuperLU", None)


def package_of(value: object) -> str:
    return module_of(value).partition(".")[0]


def is_untouched(function: object) -> bool:
    """Whether the user has promised that this is pure, and wants it left as it is."""
    is_marked = isinstance(function, FunctionType) and function in _untouched
    return is_marked or is_ignored(module_of(function))


def is_ignored(module: str) -> bool:
    return any(module == name or module.startswith(f"{name}.") for name in _ignored_modules)


def is_scipys_python(value: object) -> bool:
    """Whether it is a function or a class that SciPy has in Python, or an instance of one."""
    kind = value if isinstance(value, type) else type(value)
    return package_of(value) == SCIPY and (type(value) is FunctionType or is_python_class(kind))


def is_librarys_python(value: object) -> bool:
    """As `is_scipys_python`, for all that is converted and yet needs no guards."""
    kind = value if isinstance(value, type) else type(value)
    is_python = type(value) is FunctionType or is_python_class(kind)
    return is_python and f"{module_of(value)}.".startswith((f"{SCIPY}.", f"{MASKED}."))


def is_library(value: object) -> bool:
    if isinstance(value, FunctionType) and is_nested(value.__code__):
        return False  # Made by a converted layer, and so converted too.
    package = package_of(value)
    if (package == "jax" and _only_calls(value)) or is_librarys_python(value):
        return False
    return package in TRACED or package in NUMPY or package in PURE


def _only_calls(value: object) -> bool:
    """Whether it is one of JAX's decorators that only enter a scope, or what one has made."""
    return jax_internals.only_enters_scope(value) and not is_library(
        getattr(value, "__wrapped__", None)
    )


def is_ours(value: object) -> bool:
    return is_our_module(module_of(value))


def is_fixed(value: object) -> bool:
    """Whether it is a library's own module, class or function, which needs no guard."""
    if isinstance(value, ModuleType):
        is_listed = value.__name__.partition(".")[0] in TRACED | NUMPY | {"math", "operator"}
        return is_listed or is_our_module(value.__name__)
    if is_librarys_python(value):
        return _is_published(value) or (type(value) is FunctionType and _is_global(value))
    if not is_library(value) and not is_ours(value):
        return False
    if isinstance(value, FunctionType):
        return not value.__closure__ or is_ours(value) or _is_published(value)
    return isinstance(value, type) or _is_published(value)


def _is_global(function: FunctionType) -> bool:
    return not (function.__closure__ or "<locals>" in function.__code__.co_qualname)


def _is_published(value: object) -> bool:
    home = getattr(value, "__module__", None) or ""
    owner: Any = sys.modules.get(home) if home.partition(".")[0] in TRACED | NUMPY | PURE else None
    for name in getattr(value, "__qualname__", getattr(value, "__name__", "")).split("."):
        owner = getattr(owner, name, None)
    return owner is value


@per_class
def has_library_base(kind: type) -> bool:
    return any(package_of(base) in TRACED for base in kind.__mro__)


def is_sentinel(value: object) -> bool:
    """A library's object with no state means only its identity."""
    kind = type(value)
    is_empty = kind.__base__ is object and not getattr(value, "__dict__", None)
    is_listed = package_of(kind) in (*TRACED, "dataclasses")
    return is_listed and is_empty and not getattr(kind, "__slots__", ())


def is_scope_of_jax(manager: object) -> bool:
    """Whether it is a context manager that only changes how JAX traces."""
    inner = getattr(manager, "func", None) if type(manager).__module__ == "contextlib" else manager
    return package_of(inner) in ("jax", "jaxlib")


def is_layer(function: object) -> bool:
    """Whether it is a method of a library's layer, which may hold the user's own layers."""
    return isinstance(function, FunctionType) and module_of(function).startswith(_LAYERS)


def is_helper(function: object) -> bool:
    """Whether it is a function of the `HELPERS`, as they have made it."""
    if not isinstance(function, FunctionType) or is_nested(function.__code__):
        return False
    return _is_of_helpers(function)


@per_class
def has_helper_base(kind: type) -> bool:
    return any(map(_is_of_helpers, kind.__mro__))


def _is_of_helpers(value: object) -> bool:
    return f"{module_of(value)}.".startswith(tuple(f"{name}." for name in HELPERS))


def is_opaque_class(kind: type) -> bool:
    """Whether instances are only ever handed back to their library."""
    if issubclass(kind, BaseException) or kind in (jax.custom_vjp, jax.custom_jvp):
        return False
    if any(base in _opaque or base.__module__ in _HANDLE_MODULES for base in kind.__mro__):
        return True
    package = package_of(kind)
    return package in (*NUMPY, *PURE, "jax", "jaxlib") and not is_librarys_python(kind)


def is_users(value: object) -> bool:
    module = module_of(value)
    is_known = is_library(value) or is_ours(value) or is_librarys_python(value)
    is_standard = module.partition(".")[0] in sys.stdlib_module_names
    return not (is_known or is_standard or is_ignored(module))


def is_pythons_own(kind: type) -> bool:
    """An extension's class may claim the module `builtins` too, as those of f2py do."""
    return any(kind is x for module in (builtins, types) for x in vars(module).values())


def is_stream(value: object) -> bool:
    """Whether it is a file or a source of random numbers, which each run uses on the host."""
    return isinstance(value, (np.random.Generator, np.random.RandomState, random.Random, io.IOBase))


def is_our_module(name: str) -> bool:
    return name.partition(".")[0] == OURS
