"""Every use of what is private to Flax. It imports Flax only when it is asked about a part."""

from __future__ import annotations

import copy
import hashlib
import sys
import traceback
from collections.abc import Callable, Hashable, Iterator
from typing import Any

import jax

from tostatic.base.jax_internals import maker

# NNX. Its objects note the trace that they were made under, and allow writes only there.

LAYER_MODULES = "flax.nnx.nn.", "flax.nnx.helpers"
STATE_FIELD = "_pytree__state"  # Where a module keeps that note.
TRANSFORMING = frozenset(["UpdateContextManager"])  # The `maker` of what its transformations make.
# The `maker` of what `nnx.remat` gives to `jax.checkpoint`, and its variable for the function.
REMAT_INNER, REMAT_FUNCTION = "merge_inputs", "f"
_AROUND_REMAT = "resolve_kwargs", "UpdateContextManager", "UpdateContextManager", "split_inputs"


def trace_state_class() -> type:
    from flax.nnx import tracers

    return tracers.TraceState


def jitted_classes() -> list[type]:
    """Those of what `nnx.jit` gives."""
    from flax.nnx.transforms import compilation

    kinds = [x for x in vars(compilation).values() if isinstance(x, type)]
    return [x for x in kinds if x.__module__ == compilation.__name__ and "__call__" in vars(x)]


def inside_remat(wrapper: object) -> object:
    """What `jax.checkpoint` has made for `nnx.remat`, or None if that has not made `wrapper`."""
    for name in _AROUND_REMAT:
        wrapper = getattr(wrapper, "__wrapped__", None) if maker(wrapper) == name else None
    return wrapper


def is_gradient(function: object) -> bool:
    """Whether `nnx.grad` or `nnx.value_and_grad` has made it."""
    inner = getattr(function, "__wrapped__", None) if maker(function) in TRANSFORMING else None
    return maker(inner) == "_grad_general"


def has_trace(value: object) -> bool:
    """Whether it is a module or a variable, which only the trace that made it may change."""
    homes = "flax.nnx.pytreelib", "flax.nnx.variablelib"
    return any(base.__module__ in homes for base in type(value).__mro__)


def variables_in(tree: object) -> list[Any]:
    """NNX's, each as often as it is reached."""
    kind = getattr(sys.modules.get("flax.nnx"), "Variable", ())
    return [x for x in jax.tree.leaves(tree, lambda x: isinstance(x, kind)) if isinstance(x, kind)]


def is_carried(owner: object) -> bool:
    """Whether the transformation in progress carries this object's state, as NNX's do."""
    holder = getattr(owner, STATE_FIELD, None)
    state: Any = getattr(owner, "_trace_state", None) or getattr(holder, "trace_state", None)
    return type(state).__module__ == "flax.nnx.tracers" and state.is_valid()


def is_static(module: object, name: Hashable) -> bool:
    """Whether NNX takes this attribute for part of a module's structure, and not for an array."""
    return not vars(module).get("_pytree__nodes", {}).get(name)


def other_than_parameters(value: Any) -> list[Any]:
    """What it holds, if it is a variable of NNX's that no optimizer trains."""
    nnx = sys.modules.get("flax.nnx")
    is_other = nnx and isinstance(value, nnx.Variable) and not isinstance(value, nnx.Param)
    return jax.tree.leaves(value) if is_other else []


def counts_keys(value: object) -> bool:
    nnx = sys.modules.get("flax.nnx")
    return nnx is not None and isinstance(value, nnx.RngCount)


def is_graph_node(value: object) -> bool:
    graphs = sys.modules.get("flax.nnx.graphlib")
    return graphs is not None and type(value) in graphs.GRAPH_REGISTRY


def register_wrapper(
    kind: type, parts: Callable[[Any], tuple[Any, Any]], around: Callable[[Any, Any], Any]
) -> None:
    """Have NNX take a wrapper for the node inside it.

    parts: gives that node, and something static. around: makes a wrapper of the two.
    """
    from flax.nnx import graphlib

    rules: dict[type, Any] = graphlib.GRAPH_REGISTRY

    def flatten(wrapper: object) -> tuple[Any, Any]:
        node, static = parts(wrapper)
        children, metadata = rules[type(node)].flatten(node)
        return children, (type(node), metadata, static)

    def create_empty(given: Any) -> object:
        node_type, metadata, static = given
        return around(rules[node_type].create_empty(metadata), static)

    def passing_on(name: str) -> Callable[..., Any]:
        def rule(wrapper: object, *args: object) -> Any:
            node, _ = parts(wrapper)
            return getattr(rules[type(node)], name)(node, *args)

        return rule

    others = {name: passing_on(name) for name in ("set_key", "pop_key", "clear", "init")}
    graphlib.register_graph_node_type(kind, flatten, create_empty=create_empty, **others)


# Linen

# A dict that holds some of linen's state, after the kind of that state and the path to the dict.
Table = tuple[str, str, dict[Any, Any]]


def interceptors() -> Any:
    """The stack of this thread's `intercept_methods`. It has a length, and can be iterated."""
    from flax.linen.module import _global_interceptor_stack

    return _global_interceptor_stack


def is_linen_method(function: object) -> bool:
    """Whether it is what linen puts around a module's method, which calls the interceptors."""
    return hasattr(function, "method_handler_wrapped")


def is_beneath_linen_jit() -> bool:
    from flax.core import lift

    codes = (frame.f_code for frame, _ in traceback.walk_stack(sys._getframe()))
    return any(code.co_name == "jitted" and code.co_filename == lift.__file__ for code in codes)


def is_bound(module: object) -> bool:
    return any(vars(module).get(name) is not None for name in ("scope", "_parent_ref"))


def gives_names(handle: object) -> bool:
    """Whether it is a module that may make submodules and variables now."""
    state = getattr(handle, "_state", None)
    return state is not None and (state.in_compact_method or state.in_setup)


def variables_of(scope: Any) -> dict[str, Any]:
    """The very dict that holds its collections, of which `variables()` may give a copy."""
    return scope._variables


def tables_of_root(root: Any) -> Iterator[Table]:
    """The counts of random draws and the variables that can change, in a scope and beneath it."""
    yield from _nested("count", "", root.rng_counters)
    for name, table in variables_of(root).items():
        if root.is_mutable_collection(name):
            yield from _nested("value", name, table)


def _nested(kind: str, path: str, table: dict[Any, Any]) -> Iterator[Table]:
    yield kind, path, table
    for key, inner in table.items():
        if isinstance(inner, dict):
            yield from _nested(kind, f"{path}/{key}", inner)


def tables_of_module(module: Any) -> Iterator[Table]:
    """The numbers for automatic names, and the names that are taken."""
    yield "number", "numbers", module._state.autoname_cursor
    yield "name", "names", module.scope.reservations


def setup_undoer(module: Any) -> Callable[[], None]:
    """What puts a module back as it is now, so that its `setup` will run again."""
    attributes, stage = dict(vars(module)), module._state.setup_called
    names = copy.deepcopy(module.scope.reservations)

    def undo() -> None:
        vars(module).clear()
        vars(module).update(attributes)
        module._state.setup_called, module.scope.reservations = stage, names

    return undo


def hash_of_draw(parts: tuple[int | str, ...]) -> int:
    """What linen folds into a key, for a module's path and then the number of a draw."""
    import flax

    separator = b"\0" if flax.config.flax_fix_rng_separator else b""
    pieces = [
        part.encode() if isinstance(part, str) else part.to_bytes((part.bit_length() + 7) // 8)
        for part in parts
    ]
    return int.from_bytes(hashlib.sha1(separator + separator.join(pieces)).digest()[:4])
