"""`to_static(input_spec=...)`: one Program for every size that the specs leave open."""

from __future__ import annotations

import functools
import itertools
import logging
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np

from tostatic.api.executable import Executable
from tostatic.backends.kernel import lowering
from tostatic.backends.kernel.code import Unsupported
from tostatic.base import jax_internals
from tostatic.base.spec import ANY_SIZE, InputSpec
from tostatic.errors import Refusal
from tostatic.stage.arrays.array_inputs import Placeholder

log = logging.getLogger("tostatic")


def as_spec(leaf: Any) -> Any:
    is_array = type(leaf) in (np.ndarray, np.memmap) and leaf.dtype.kind in "biufc"
    return InputSpec.from_tensor(leaf) if is_array or isinstance(leaf, jax.Array) else leaf


def placeholders(
    has_one_batch: bool, sample: int | None = None, by_name: bool = False
) -> Callable[..., Placeholder]:
    """has_one_batch: whether the open first axes are all equal. sample: fixes every open size.

    by_name: the open sizes are to be inputs.
    """
    scope, unnamed = jax.export.SymbolicScope(), itertools.count(1)

    def dimension(axis: int, size: int | str | None) -> Any:
        if isinstance(size, int):
            return size
        name = size or ("batch" if has_one_batch and not axis else f"{ANY_SIZE}{next(unnamed)}")
        return name if by_name else sample or jax.export.symbolic_shape(name, scope=scope)[0]

    def make(spec: InputSpec, library: str | None = None) -> Placeholder:
        shape = tuple(itertools.starmap(dimension, enumerate(spec.shape)))
        return Placeholder(shape, spec.dtype, library or spec.library)

    return make


def _paired(spec: Any, value: Any, path: str, use: Callable[[InputSpec, Any, str], Any]) -> Any:
    """`value`, with `use(spec, array, path)` in place of each array that has a spec."""
    if isinstance(spec := as_spec(spec), InputSpec):
        return use(spec, value, path)
    if not isinstance(spec, (list, tuple, dict)):
        return value
    keys = list(spec) if isinstance(spec, dict) else range(len(spec))
    is_alike = isinstance(value, dict if isinstance(spec, dict) else (list, tuple))
    if (
        not is_alike
        or len(value) != len(spec)
        or (isinstance(spec, dict) and set(keys) - set(value))
    ):
        wanted = f"the keys {keys}" if isinstance(spec, dict) else f"{len(spec)} items"
        raise TypeError(f"`{path}` must have {wanted}, as its spec does, but is {value!r:.60}")
    parts = {key: _paired(spec[key], value[key], f"{path}[{key!r}]", use) for key in keys}
    if isinstance(value, dict):
        return {key: parts[key] for key in value}
    return getattr(value, "_make", type(value))(parts.values())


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


def compile_for(
    function: Any,
    input_spec: Sequence[object],
    args: tuple[object, ...],
    kwargs: dict[str, object],
    build: Callable[[Sequence[object], dict[str, object]], Executable],
) -> Executable:
    """What needs a fixed size (a host call, an empty array) is staged for that size alone."""
    given: dict[Any, Any] = {**dict(enumerate(args)), **kwargs}
    listed = [(s, n, key) for s, (n, key) in zip(input_spec, _arguments(function, args))]
    listed = [entry for entry in listed if entry[2] in given]
    require_fit([x[0] for x in listed], [given[x[2]] for x in listed], [x[1] for x in listed])

    def replace(make: Callable[..., Placeholder], spec: InputSpec, value: Any, _: str) -> Any:
        is_numpy = isinstance(value, np.ndarray)
        if spec.shape == value.shape or not value.size or (is_numpy and not value.flags.carray):
            return value
        made.append(make(spec, "numpy" if is_numpy else "jax"))
        return made[-1]

    # A kernel takes the sizes as inputs. XLA needs symbols, and most often the first axes that are
    # left open are one batch, which the code takes for granted.
    ways = [(False, True), (False, False), (True, False)][bool(lowering.obstacle()) :]
    for has_one_batch, by_name in () if jax_internals.is_tracing() else ways:
        make = placeholders(has_one_batch, by_name=by_name)
        made, use = list[Placeholder](), functools.partial(replace, make)
        new = given | {key: _paired(spec, given[key], name, use) for spec, name, key in listed}
        if len(made) <= has_one_batch or (by_name and any(x.library != "numpy" for x in made)):
            continue
        try:
            executable = build([new[i] for i in range(len(args))], {k: new[k] for k in kwargs})
            if type(executable.match(function, args, kwargs)) is tuple:
                return executable if by_name else _for_any_size(executable)
        except (Refusal, Unsupported) as obstacle:
            log.info("not staging for any size in this way, because of %s", obstacle)
    return build(args, kwargs)


def _for_any_size(executable: Executable) -> Executable:
    """XLA still compiles once for each size, from the one exported module."""
    if executable.plan.host_functions:
        raise Refusal("a call to the host", "")
    runner = executable.by_xla
    types = [jax.ShapeDtypeStruct(x.type.shape, x.type.dtype) for x in executable.program.inputs]
    platforms = [runner.device.platform.replace("gpu", "cuda")] if runner.device else None
    with jax.enable_x64(True):
        exported = jax.export.export(runner.jitted, platforms=platforms)(
            *types, *runner.extra_inputs
        )
    runner.jitted, runner.is_wide = jax.jit(exported.call), True
    return executable
