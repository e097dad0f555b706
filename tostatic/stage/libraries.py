"""Which code is converted, which is traced as it is, and which is pure on constants."""

from __future__ import annotations

import sys
import weakref
from collections.abc import Callable
from types import FunctionType, ModuleType
from typing import Any, TypeVar

import jax

from tostatic.interop import flax_nnx
from tostatic.runtime.storage import per_class
from tostatic.transpile.convert import is_nested

# Traced as they are: they work on JAX's tracers, and are pure apart from their arguments.
TRACED = {"jax", "jaxlib", "flax", "equinox", "optax", "chex", "jaxtyping", "einops", "ml_dtypes"}
TRACED.add("jax2onnx")  # Once imported, it stands in for some of JAX's functions.
NUMPY = {"numpy", "scipy"}
# Called as they are, on constants only.
PURE = {
    "math", "cmath", "operator", "_operator", "re", "_sre", "string", "_string", "enum", "typing",
    "abc", "_abc", "numbers", "struct", "_struct", "decimal", "_decimal", "unicodedata", "keyword",
    "itertools", "_bisect", "binascii", "_statistics", "inspect", "textwrap", "posixpath",
}  # fmt: skip

_LAYERS = ("flax.nnx.nn.", "flax.nnx.helpers", "equinox.nn.")
_SCOPING = (
    "annotate_function", "ExtendNameStackContextManager.__call__", "StateContextManager.__call__",
)  # fmt: skip
_HANDLES = {
    "logging", "threading", "random", "tostatic.api.function", "tostatic.stage.iteration",
    "tostatic.stage.values", "tostatic.base.spec", "tostatic.runtime.storage",
}  # fmt: skip

F = TypeVar("F")
RULES: dict[int, Any] = {}  # by the id of the function that each stands in for
_kept: list[Any] = []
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
    is_marked = isinstance(function, FunctionType) and function in _untouched
    return is_marked or is_ignored(module_of(function))


def is_ignored(module: str) -> bool:
    return any(module == name or module.startswith(f"{name}.") for name in _ignored_modules)


def is_library(value: Any) -> bool:
    if isinstance(value, FunctionType) and is_nested(value.__code__):
        return False  # Made by a converted layer, and so converted too.
    package = package_of(value)
    if package == "jax" and _only_calls(value):
        return False
    return package in TRACED or package in NUMPY or package in PURE


def _only_calls(value: Any) -> bool:
    """Whether it is one of JAX's decorators that only enter a scope, or what one has made."""
    if not isinstance(value, FunctionType) or not value.__code__.co_qualname.startswith(_SCOPING):
        return False
    return not is_library(getattr(value, "__wrapped__", None))


def is_ours(value: Any) -> bool:
    return package_of(value) == "tostatic"


def is_fixed(value: Any) -> bool:
    """Whether it is a library's own module, class or function, which needs no guard."""
    if isinstance(value, ModuleType):
        return value.__name__.partition(".")[0] in TRACED | NUMPY | {"math", "operator", "tostatic"}
    if not is_library(value) and not is_ours(value):
        return False
    if isinstance(value, FunctionType) and value.__closure__ and not is_ours(value):
        return _is_published(value)
    return isinstance(value, (type, FunctionType)) or _is_published(value)


def _is_published(value: Any) -> bool:
    home = getattr(value, "__module__", None) or ""
    owner: Any = sys.modules.get(home) if home.partition(".")[0] in TRACED | NUMPY | PURE else None
    for name in getattr(value, "__qualname__", getattr(value, "__name__", "")).split("."):
        owner = getattr(owner, name, None)
    return owner is value


@per_class
def has_library_base(kind: type) -> bool:
    return any(package_of(base) in TRACED for base in kind.__mro__)


def is_sentinel(value: Any) -> bool:
    """A library's object with no state means only its identity."""
    kind = type(value)
    is_empty = kind.__base__ is object and not getattr(value, "__dict__", None)
    is_listed = package_of(kind) in (*TRACED, "dataclasses")
    return is_listed and is_empty and not getattr(kind, "__slots__", ())


def is_scope_of_jax(manager: Any) -> bool:
    """Whether it is a context manager that only changes how JAX traces."""
    inner = getattr(manager, "func", None) if type(manager).__module__ == "contextlib" else manager
    return package_of(inner) in ("jax", "jaxlib")


def is_renewed(kind: type) -> bool:
    """Whether instances note the current trace, and so are made anew wherever they are needed."""
    return flax_nnx.is_trace_state(kind)


def is_layer(function: Any) -> bool:
    """Whether it is a method of a library's layer, which may hold the user's own layers."""
    return isinstance(function, FunctionType) and module_of(function).startswith(_LAYERS)


def is_opaque_class(kind: type) -> bool:
    """Whether instances are only ever handed back to their library."""
    if issubclass(kind, BaseException) or kind in (jax.custom_vjp, jax.custom_jvp):
        return False
    if any(base.__module__ in _HANDLES for base in kind.__mro__):
        return True
    package = package_of(kind)
    return flax_nnx.is_jitted(kind) or package in NUMPY | PURE or package in ("jax", "jaxlib")


def serves(*functions: Any) -> Callable[[F], F]:
    """Have calls of `functions` staged by the decorated one."""

    def enter(rule: F) -> F:
        RULES.update({id(function): rule for function in functions})
        _kept.extend(functions)
        return rule

    return enter
