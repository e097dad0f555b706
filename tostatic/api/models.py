"""Lets a compiled model go wherever the model did.

To JAX's trees and NNX's graphs, the wrapper has the model's own children under the same keys. So
their states and gradients are the same, and a copy that they make is compiled too.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable
from typing import Any, Self

import jax

from tostatic.api.cache import Cache
from tostatic.base import flax_internals
from tostatic.stage.core import provenance
from tostatic.stage.libraries.jax.compiled_models import CompiledModel


@provenance.opaque
class SharedCache(Cache):
    """The programs of a model and of its copies. Their guards look only at its parts."""

    __slots__ = ("function",)  # All else is in a dict that they share.

    def of(self, model: Any) -> SharedCache:
        other = object.__new__(SharedCache)
        other.__dict__, other.function = self.__dict__, model
        return other

    def __eq__(self, other: object) -> bool:
        """The trees of two models that were compiled alike have one structure."""
        return isinstance(other, SharedCache) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    @property
    def _key(self) -> tuple[object, ...]:
        return tuple(id(x) if name == "input_spec" else x for name, x in self.options.items())


class Transparent(CompiledModel):
    """_static_programs: a cache that holds no model, for the structure of a tree."""

    _static: Cache

    @classmethod
    def _static_around(cls, model: object, programs: SharedCache) -> Self:
        wrapper = object.__new__(cls)
        vars(wrapper).update(
            __wrapped__=model, _static_programs=programs, _static=programs.of(model)
        )
        return wrapper

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """`isinstance` asks, as in NNX's `eval` of a module that has this one in it."""
        return type(self.__wrapped__)


def is_tree(model: object) -> bool:
    is_function = isinstance(model, functools.partial) or hasattr(type(model), "__get__")
    return not is_function and jax.tree_util.default_registry.is_node(type(model))


@functools.cache
def register(kind: type[Transparent], is_graph: bool) -> None:
    """is_graph: whether the models of this kind of wrapper are NNX's."""

    def flatten(wrapper: Transparent) -> tuple[list[tuple[Any, Any]], Any]:
        model = wrapper.__wrapped__
        children, tree = jax.tree.flatten_with_path(model, lambda x: x is not model)
        leaf = jax.tree_util.GetAttrKey("__wrapped__")  # An NNX module need not be a tree.
        return [(path[0] if path else leaf, x) for path, x in children], (
            tree,
            wrapper._static_programs,
        )

    def unflatten(structure: Any, children: Iterable[Any]) -> Transparent:
        tree, programs = structure
        return kind._static_around(tree.unflatten(children), programs)

    jax.tree_util.register_pytree_with_keys(kind, flatten, unflatten)
    if is_graph:
        flax_internals.register_wrapper(
            kind, lambda x: (x.__wrapped__, x._static_programs), kind._static_around
        )
