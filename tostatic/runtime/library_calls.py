"""The host's side of a call of a library's routine: its arguments, and what it does to them."""

from __future__ import annotations

import dataclasses
import gc
import sys
import types
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from tostatic.errors import RunError
from tostatic.runtime import changes, result_forms, steps
from tostatic.runtime.result_forms import Outcome

_LARGE = 2**16  # Bytes.
_DEPTH = 5  # An object, its dict, another object, its dict, and an array.
_CODE = (type, types.FunctionType, types.ModuleType)


@dataclasses.dataclass(frozen=True, slots=True)
class Hole:
    """Stands, among the arguments, for one of the values that the program gives."""

    position: int


class Passed(NamedTuple):
    """One of those that is an array. axes: how to transpose it, to give it its order in memory."""

    position: int
    axes: tuple[int, ...] | None
    is_writeable: bool


@dataclasses.dataclass(eq=False)
class LibraryCall:
    """Takes `count` values and then some sizes. Its outcome is the result, and in a dict the new
    contents of the arrays that it has written to.

    written: the arrays that are in that dict even if they have not changed.
    lends: the function is given the program's own arrays, read-only, and not copies.
    may_repeat: a second call with the same arguments would do no harm.
    """

    function: Callable[..., Any]
    name: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    count: int
    arrays: Sequence[Passed]
    written: frozenset[int] = frozenset()
    lends: bool = False
    may_repeat: bool = False

    def __post_init__(self) -> None:
        self.__name__ = self.name
        nests = (x for x in (*self.args, *self.kwargs.values()) if type(x) in (tuple, list, dict))
        self.has_nests = any(map(_needs_filling, nests))

    def __call__(self, *given: Any) -> Outcome:
        values, sizes = list(given[: self.count]), given[self.count :]
        if self.lends:
            for position, axes, _ in self.arrays:
                array = np.asarray(given[position], order="C")
                values[position] = array = array.transpose(axes) if axes else array.view()
                array.setflags(write=False)
            try:
                return self._outcome(values, sizes, None)
            except (ValueError, TypeError):  # Compiled code may ask for the right to write.
                pass
        for position, axes, is_writeable in self.arrays:
            array = np.array(given[position], order="C")
            values[position] = array = array.transpose(axes) if axes else array
            array.setflags(write=is_writeable)
        outcome = self._outcome(values, sizes, given)
        self.lends = False
        return outcome

    def _outcome(self, values: list[Any], sizes: Sequence[int], old: Any) -> Outcome:
        """old: the values as they came, if these are copies."""
        arrays = [values[x.position] for x in self.arrays]
        counts = _references(arrays)
        box: list[Any] = [self.on(values), {}]
        now = _references(arrays)
        for number, (position, axes, is_writeable) in enumerate(self.arrays if old else ()):
            before = old[position].transpose(axes) if axes else old[position]
            if is_writeable and (number in self.written or not is_same(before, arrays[number])):
                box[1][number] = np.array(arrays[number], order="C")
        outcome = result_forms.taken_apart(box, sizes, arrays, partial(is_shared, values))
        retained = [at for at, pair in enumerate(zip(counts, now)) if pair[0] < pair[1]]
        return outcome._replace(retained=retained) if retained else outcome

    def on(self, values: Sequence[Any]) -> Any:
        """The function's own result."""
        args, kwargs = self._arguments(values)
        result = self.function(*args, **kwargs)
        if self.has_nests and changes.differ((args, kwargs), self._arguments(values), set()):
            raise RunError(f"`{self.name}` changed a list or a dict, of which it was given a copy")
        return result

    def _arguments(self, values: Sequence[Any]) -> tuple[Any, Any]:
        if self.has_nests:
            return _filled((self.args, self.kwargs), values)
        args = [values[x.position] if type(x) is Hole else x for x in self.args]
        named = self.kwargs.items()
        return args, {name: values[x.position] if type(x) is Hole else x for name, x in named}


@dataclasses.dataclass(eq=False)
class Operands:
    """The `build` of such a call. It keeps its parts apart, for a kernel's shortcut."""

    routine: LibraryCall
    parts: steps.Builds

    def __call__(self, run: steps.Run) -> tuple[LibraryCall, list[Any], tuple[()]]:
        return self.routine, [part(run) for part in self.parts], ()


def is_shared(values: Sequence[object], part: Any) -> bool:
    """Whether a part of a result belongs to one of these arguments, or to a library's cache."""
    is_array = type(part) is np.ndarray
    if is_array and not part.flags.writeable:
        return True
    return any(
        x is part or (is_array and type(x) is np.ndarray and np.may_share_memory(x, part))
        for x in reachable(values)
    )


def reachable(values: Sequence[object]) -> Iterator[object]:
    """These, and what their attributes hold, even if their classes are compiled."""
    for _ in range(_DEPTH):
        yield from values
        values = gc.get_referents(*(x for x in values if not isinstance(x, _CODE)))


def _references(arrays: Sequence[np.ndarray]) -> list[int]:
    """A view refers to the owner of its memory, and not to the array that it was made of."""
    return [sys.getrefcount(x) + (0 if x.base is None else sys.getrefcount(x.base)) for x in arrays]


def is_same(a: np.ndarray, b: np.ndarray) -> bool:
    """To the bit. Copying out the bytes of a large array would cost as much as a routine."""
    if a.nbytes < _LARGE or a.dtype != b.dtype or a.itemsize > 8:
        return a.shape == b.shape and a.tobytes() == b.tobytes()
    return np.array_equal(a.view(words := f"u{a.itemsize}"), b.view(words))


def _needs_filling(nest: Any) -> bool:
    if type(nest) is tuple:
        return any(map(_needs_filling, nest))
    return type(nest) in (Hole, list, dict)


def _filled(nest: Any, values: Sequence[Any]) -> Any:
    if type(nest) is Hole:
        return values[nest.position]
    if type(nest) is dict:
        return {key: _filled(x, values) for key, x in nest.items()}
    return type(nest)([_filled(x, values) for x in nest]) if type(nest) in (tuple, list) else nest
