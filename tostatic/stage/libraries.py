"""Which code is converted, which is traced as it is, and which is pure on constants."""

from __future__ import annotations

import weakref
from types import FunctionType, ModuleType
from typing import Any

# Traced as they are: they work on JAX's tracers, and are pure apart from their arguments.
TRACED = {"jax", "jaxlib", "flax", "equinox", "optax", "chex", "jaxtyping", "einops", "ml_dtypes"}
NUMPY = {"numpy", "scipy"}
# Called as they are, on constants only.
PURE = {
    "math", "cmath", "operator", "_operator", "re", "_sre", "string", "_string", "enum", "typing",
    "abc", "_abc", "numbers", "struct", "_struct", "decimal", "_decimal", "unicodedata", "keyword",
    "itertools", "_bisect", "binascii", "_statistics", "inspect", "textwrap", "posixpath",
}  # fmt: skip

_untouched: weakref.WeakSet[Any] = weakref.WeakSet()
_ignored_modules: set[str] = set()


def leave_untouched(function: Any) -> None:
    _untouched.add(function)


def ignore(module: ModuleType) -> None:
    _ignored_modules.add(module.__name__)


def module_of(value: Any) -> str:
    """Where the code of `value` lives. `functools.wraps` copies `__module__`, so that may lie."""
    if isinstance(value, FunctionType):
        return value.__globals__.get("__name__") or ""
    owner = value if isinstance(value, type) else type(value)
    if owner.__module__ in ("builtins", "_cython") or owner.__module__.startswith("_cython"):
        described = getattr(value, "__objclass__", value)
        return getattr(described, "__module__", None) or owner.__module__
    return owner.__module__ or ""


def package_of(value: Any) -> str:
    return module_of(value).partition(".")[0]


def is_untouched(function: Any) -> bool:
    """Whether the user has promised that this is pure, and wants it left as it is."""
    module = module_of(function)
    return (isinstance(function, FunctionType) and function in _untouched) or any(
        module == name or module.startswith(f"{name}.") for name in _ignored_modules
    )


def is_library(value: Any) -> bool:
    package = package_of(value)
    return package in TRACED or package in NUMPY or package in PURE


def is_opaque_class(kind: type) -> bool:
    """Whether instances are only ever handed back to their library."""
    package = package_of(kind)
    is_handle = package in ("jax", "jaxlib", "logging", "threading") or package in NUMPY | PURE
    return is_handle and not issubclass(kind, BaseException)
