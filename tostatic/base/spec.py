"""What users write in and around a compiled function to describe it."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

ANY_SIZE = "any_size_"  # How the name of a size that no other array shares begins.


@dataclasses.dataclass(frozen=True, init=False)
class InputSpec:
    """The shape and dtype of an array.

    In `shape`, None or -1 is any size, and a string names a size that several arrays share.
    `library` is "numpy" or "jax": whose array it is. A key of `jax.random` has the dtype
    "key<fry>".
    """

    shape: tuple[int | str | None, ...]
    dtype: Any
    name: str | None
    stop_gradient: bool
    library: str

    def __init__(
        self,
        shape: Any,
        dtype: Any = "float32",
        name: str | None = None,
        stop_gradient: bool = False,
        library: str = "numpy",
    ) -> None:
        if not isinstance(shape, (list, tuple)):
            raise TypeError(f"shape must be a list or a tuple, not {shape!r}")
        if library not in ("numpy", "jax"):
            raise ValueError(f"library must be 'numpy' or 'jax', not {library!r}")
        if str(dtype).startswith("key<"):
            dtype, library = _key_dtype(str(dtype)), "jax"
        else:
            dtype = np.dtype(dtype)
        values = tuple(map(_size, shape)), dtype, name, bool(stop_gradient), library
        for field, value in zip(dataclasses.fields(self), values):
            object.__setattr__(self, field.name, value)

    @classmethod
    def from_tensor(cls, array: Any, name: str | None = None) -> InputSpec:
        """The spec of a JAX array, or of a NumPy one."""
        library = "jax" if isinstance(array, jax.Array) else "numpy"
        return cls(array.shape, array.dtype, name, library=library)

    from_numpy = from_tensor

    def batch(self, size: int | str | None) -> InputSpec:
        """With one more axis in front."""
        return dataclasses.replace(self, shape=(size, *self.shape))

    def unbatch(self) -> InputSpec:
        """Without the first axis."""
        if not self.shape:
            raise ValueError("a spec with no axes has no batch to remove")
        return dataclasses.replace(self, shape=self.shape[1:])


def _key_dtype(name: str) -> Any:
    kinds = {"key<fry>": "threefry2x32", "key<rbg>": "rbg", "key<urbg>": "unsafe_rbg"}
    if name not in kinds:
        raise TypeError(f"the dtype of a key must be one of {list(kinds)}, not {name!r}")
    return jax.eval_shape(lambda: jax.random.key(0, impl=kinds[name])).dtype


def _size(size: Any) -> int | str | None:
    if size is None or (isinstance(size, str) and size.isidentifier()):
        return size
    if isinstance(size, bool) or not isinstance(size, (int, np.integer)) or size < -1:
        raise ValueError(f"a size must be an int from -1 up, None or a name, not {size!r}")
    return None if size == -1 else int(size)


def host_call(
    function: Callable[..., Any], /, *args: Any, result: Any = None, **kwargs: Any
) -> Any:
    """Call any Python function at run time, in order, with real values.

    result: the `InputSpec`, or nest of them, of what it returns. It may be left out if that is
    None, or is not used.
    """
    return function(*args, **kwargs)


def loop_options(max_steps: int | None = None, unroll: int | None = None) -> None:
    """As the first statement of a loop's body, give that loop a bound or an unrolling."""
    checked_options(max_steps, unroll)


def checked_options(max_steps: int | None = None, unroll: int | None = None) -> dict[str, Any]:
    options = {"max_steps": max_steps, "unroll": unroll}
    for name, value in options.items():
        if value is not None and (not isinstance(value, (int, np.integer)) or value < 1):
            raise ValueError(f"{name} must be a positive int, not {value!r}")
    return {name: value and int(value) for name, value in options.items()}
