"""`input_spec`: whether a call fits it, and what stands for its arrays in `save`."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from tostatic.base import dtypes
from tostatic.base.spec import ANY_SIZE, InputSpec
from tostatic.stage.arrays.array_inputs import Placeholder, Room


def as_spec(leaf: Any) -> Any:
    is_array = type(leaf) in (np.ndarray, np.memmap) and leaf.dtype.kind in "biufc"
    return InputSpec.from_tensor(leaf) if is_array or isinstance(leaf, jax.Array) else leaf


class Sizes(NamedTuple):
    """What stands for the open sizes in `save`. By default, each is a symbolic dimension.

    has_one_batch: the open first axes are all equal. sample: fixes every one.
    empty: the names of those that are 0. room: a capacity, with which each is a run-time size.
    least: the smallest that such a size may be.
    """

    has_one_batch: bool = False
    sample: int | None = None
    empty: frozenset[str] = frozenset()
    room: int = 0
    least: int = 0

    def namer(self) -> Callable[[InputSpec], list[int | str]]:
        """It gives the shape of each spec in turn, with a name for every open size."""
        unnamed = itertools.count(1)

        def name(axis: int) -> str:
            return "batch" if self.has_one_batch and not axis else f"{ANY_SIZE}{next(unnamed)}"

        return lambda spec: [name(axis) if n is None else n for axis, n in enumerate(spec.shape)]

    def placeholders(self) -> Callable[[InputSpec], Placeholder]:
        scope, named = jax.export.SymbolicScope(), self.namer()

        def dimension(size: int | str) -> Any:
            if isinstance(size, int) or size in self.empty:
                return size if isinstance(size, int) else 0
            if self.room:
                return Room(size, self.least, self.room)
            return self.sample or jax.export.symbolic_shape(size, scope=scope)[0]

        return lambda spec: Placeholder(
            tuple(map(dimension, named(spec))), spec.dtype, spec.library
        )

    def probes(self) -> Callable[[InputSpec], np.ndarray | jax.Array]:
        """It gives a real array for each spec in turn."""
        named = self.namer()

        def probe(spec: InputSpec) -> np.ndarray | jax.Array:
            sizes = (0 if n in self.empty else n for n in named(spec))
            with jax.enable_x64(True):
                library: Any = np if spec.library == "numpy" else jax.numpy
                return library.zeros(dtypes.sample_shape(sizes), spec.dtype)

        return probe


def _paired(spec: Any, value: Any, path: str, use: Callable[[InputSpec, Any, str], None]) -> None:
    """Call `use(spec, array, path)` for each array in `value` that has a spec."""
    if isinstance(spec := as_spec(spec), InputSpec):
        return use(spec, value, path)
    if not isinstance(spec, (list, tuple, dict)):
        return
    keys = list(spec) if isinstance(spec, dict) else range(len(spec))
    is_alike = isinstance(value, dict if isinstance(spec, dict) else (list, tuple))
    if (
        not is_alike
        or len(value) != len(spec)
        or (isinstance(spec, dict) and set(keys) - set(value))
    ):
        wanted = f"the keys {keys}" if isinstance(spec, dict) else f"{len(spec)} items"
        raise TypeError(f"`{path}` must have {wanted}, as its spec does, but is {value!r:.60}")
    for key in keys:
        _paired(spec[key], value[key], f"{path}[{key!r}]", use)


def require_fit(specs: Sequence[object], args: Sequence[object], names: Sequence[str]) -> None:
    """Raise an error that names the argument, what was expected and what came."""
    sizes: dict[str, tuple[int, str]] = {}

    def check(spec: InputSpec, value: object, path: str) -> None:
        wanted = f"`{path}` must be {spec.dtype}{list(spec.shape)}"
        if not isinstance(value, (np.ndarray, np.generic, jax.Array)):
            raise TypeError(f"{wanted}, but is a {type(value).__name__}")
        came = f"{wanted}, but is {value.dtype}{list(value.shape)}"
        if value.dtype != spec.dtype:
            raise TypeError(came)
        pairs = list(zip(spec.shape, value.shape))
        if value.ndim != len(spec.shape) or any(isinstance(a, int) and a != b for a, b in pairs):
            raise ValueError(came)
        for name, size in pairs:
            if isinstance(name, str) and sizes.setdefault(name, (size, path))[0] != size:
                raise ValueError(f"{came}, and `{sizes[name][1]}` has {name}={sizes[name][0]}")

    for spec, value, name in zip(specs, args, names):
        _paired(spec, value, name, check)


def _arguments(function: object, args: Sequence[object]) -> Iterator[tuple[str, int | str]]:
    """Each parameter's name, and its position or keyword in this call. `self` has no spec."""
    code = getattr(function, "__code__", None) or type(function).__call__.__code__
    names = list(code.co_varnames[: code.co_argcount])
    is_bound = not hasattr(function, "__code__") or hasattr(function, "__self__")
    names = names[is_bound:] + [f"args[{i}]" for i in range(len(names) - is_bound, len(args))]
    for position, name in enumerate(names):
        if position or is_bound or name not in ("self", "cls"):
            yield name, position if position < len(args) else name


def open_axes(
    function: Any, input_spec: Sequence[object], args: Sequence[object], kwargs: dict[str, object]
) -> dict[int, set[int]]:
    """By the id of each array of a call that fits the specs, the axes that they leave open."""
    given: dict[Any, Any] = {**dict(enumerate(args)), **kwargs}
    listed = [(s, n, key) for s, (n, key) in zip(input_spec, _arguments(function, args))]
    listed = [entry for entry in listed if entry[2] in given]
    require_fit([x[0] for x in listed], [given[x[2]] for x in listed], [x[1] for x in listed])
    found: dict[int, set[int]] = {}

    def note(spec: InputSpec, value: object, _: str) -> None:
        found[id(value)] = {axis for axis, n in enumerate(spec.shape) if not isinstance(n, int)}

    for spec, name, key in listed:
        _paired(spec, given[key], name, note)
    return found
