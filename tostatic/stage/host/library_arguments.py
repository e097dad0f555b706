"""The arguments of a library's routine: which may be given to one, and stand-ins for them."""

from __future__ import annotations

import io
import pickle
import types
from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import numpy as np

from tostatic.base import numpy_internals
from tostatic.errors import Refusal
from tostatic.runtime.library_calls import Hole, LibraryCall, Passed, reachable
from tostatic.runtime.storage import CONTENTS, Items
from tostatic.stage.arrays import layouts, ndarrays
from tostatic.stage.arrays.ndarrays import NDArray
from tostatic.stage.arrays.overlays import Overlay
from tostatic.stage.core import calls, choices, guesses, heap, outside, provenance, recipes
from tostatic.stage.core.attempts import PerAttempt, attempt
from tostatic.stage.core.callees import Args, Keywords
from tostatic.stage.core.lessons import Guess
from tostatic.stage.core.protocol import of, type_of
from tostatic.stage.core.records import Choice, Record
from tostatic.stage.host import kept_objects, results
from tostatic.stage.host.effects import Function
from tostatic.stage.numbers import indices, scalars
from tostatic.stage.numbers.scalars import Scalar

_CONSTANTS = (
    int, float, complex, str, bytes, range, np.generic, np.dtype, np.ufunc, types.NoneType,
    types.EllipsisType, numpy_internals.NoValue,
)  # fmt: skip


class _Followed(PerAttempt):
    """SciPy's objects that staging follows, though the host could have made and kept them.

    A method may give one of a related class, so the guesses are noted by subpackage.
    """

    def __init__(self) -> None:
        self._guesses: dict[tuple[str, ...], set[Guess]] = {}

    def note(self, value: object, guess: Guess) -> None:
        if provenance.is_scipys_python(type(value)):
            self._guesses.setdefault(self._home(value), set()).add(guess)

    def guesses_for(self, values: Iterable[object]) -> set[Guess]:
        """Those without which the host would have them."""
        made = filter(heap.is_made, map(choices.narrow, values))
        found = (guess for x in made for guess in self._guesses.get(self._home(x), ()))
        return set(found) - attempt.lessons.dropped

    def _home(self, value: object) -> tuple[str, ...]:
        return tuple(type(value).__module__.split(".")[:2])


followed = _Followed()


def is_fortran(function: object) -> bool:
    return type(function).__name__ == "fortran"


def name_of(function: Any) -> str:
    name = getattr(function, "__qualname__", None) or getattr(function, "__name__", "routine")
    return name.removeprefix("function ").rpartition("<locals>.")[2]


def may_be_plain(args: Args, kwargs: Keywords) -> bool:
    """Whether a routine can be given them, at a glance. It splits no path."""
    return all(map(_is_plain, (*args, *kwargs.values())))


def _is_plain(value: Any) -> bool:
    value = choices.narrow(value)
    if isinstance(value, Choice):
        return all(_is_plain(option) for _, option in value.options)
    if isinstance(value, (NDArray, kept_objects.KeptObject)) or scalars.is_jax(value):
        return not isinstance(value, kept_objects.KeptObject) or kept_objects.is_known(value.kind)
    if isinstance(value, Overlay):
        return False
    kind = type_of(value)
    if issubclass(kind, _CONSTANTS) or _is_stream(kind) or kind is slice:
        return not provenance.is_users(kind) and not _is_vectorized(value)
    if type(value) is tuple:
        return all(map(_is_plain, value))
    if type(value) is dict and isinstance(held := heap.read(value, CONTENTS), Items):
        return all(map(_is_plain, (*held.data, *held.values)))
    if kind in (list, tuple):
        items = of(value).sample_items()
        return items is not None and all(map(_is_plain, items))
    return _is_fixed(value) or _is_older(value) or _is_method_of_older(value)


def _is_stream(kind: type) -> bool:
    return issubclass(kind, (np.random.Generator, np.random.RandomState))


def _is_vectorized(value: object) -> bool:
    return isinstance(value, np.ufunc) and value.__name__.endswith("(vectorized)")


def _is_fixed(value: object) -> bool:
    """Whether it is a function or a class that only a library's own code can lead to."""
    if isinstance(value, Record) or not callable(value) or _is_older(value):
        return False
    is_numpys = provenance.package_of(value) in provenance.NUMPY and provenance.is_fixed(value)
    return is_numpys or value in (bool, int, float, complex, abs, min, max, sum, len)


def _is_method_of_older(value: object) -> bool:
    """Such as `stats.norm.cdf`."""
    if not isinstance(value, types.MethodType):
        return False
    return _is_older(value.__self__) and provenance.is_scipys_python(value.__func__)


def _is_older(value: object) -> bool:
    """Whether it is an instance of a library's class, made before the call."""
    if isinstance(value, (Record, type)) or heap.is_made(value):
        return False
    return provenance.package_of(type(value)) == provenance.SCIPY


class _Pickled(pickle.Pickler):
    """An object as bytes, which serve to copy it and to tell whether it has changed.

    parts: all that it leads to.
    """

    def __init__(self, value: object) -> None:
        super().__init__(file := io.BytesIO())
        self.value, self.parts = value, list(reachable([value]))
        if not provenance.is_factorisation(type(value)):
            self.dump(value)
        self.data = file.getvalue()

    @classmethod
    def of(cls, value: object) -> _Pickled | None:
        """None if it holds code of the user's, or what we cannot look into."""
        try:
            return cls(value)
        except Exception:
            return None

    def persistent_id(self, value: object) -> None:
        if isinstance(value, (type, types.FunctionType)) and provenance.is_users(value):
            raise pickle.PicklingError
        self.parts.append(value)

    def copy(self) -> _Pickled:
        return _Pickled(pickle.loads(self.data)) if self.data else self

    @property
    def has_changed(self) -> bool:
        return getattr(_Pickled.of(self.value), "data", None) != self.data

    def require_unwritten(self, name: str) -> None:
        """The host would see it without the writes that the program has yet to store."""
        ids, arrays = set(map(id, self.parts)), [x for x in self.parts if type(x) is np.ndarray]

        def check(_: recipes.Recipe) -> None:
            is_written = any(id(place.owner) in ids for place in outside.writes.places)
            for buffer, data in outside.inputs.buffers:
                if (found := ndarrays.outside_array(buffer)) and buffer.value is not data:
                    is_written |= any(np.may_share_memory(found.value, x) for x in arrays)
            if is_written:
                what = f"`{name}` of an object whose attributes or arrays the function changes"
                raise Refusal(what, "Make the object inside the function, after the changes.")

        recipes.at_the_end.checks.append(check)


def _not_plain(name: str) -> Refusal:
    return Refusal(
        f"`{name}`, which is compiled code, with a function or an object of your own",
        "Pass arrays and numbers, or make the call through `tostatic.host_call`.",
    )


class Arguments:
    """values: the staged ones, which fill the holes of `routine`. arrays: NumPy's among them.

    sizes: their run-time sizes, each once. witnesses: those of the objects on the host.
    are_pure: none is a generator of random numbers, or an object that a retry would not make again.
    """

    def __init__(self, function: Function, name: str, args: Args, kwargs: Keywords) -> None:
        if not may_be_plain(args, kwargs):
            if made := followed.guesses_for((*args, *kwargs.values())):
                guesses.drop(*made)
            raise _not_plain(name)
        self.name, self.are_pure = name, True
        self.values: list[Any] = []
        self.arrays: list[NDArray] = []
        self.witnesses: list[NDArray] = []
        self.sizes: list[results.Size] = []
        self._passed: list[Passed] = []
        self._older: dict[int, _Pickled] = {}
        self._copies: list[_Pickled] = []
        self._samples: list[_Pickled | None] = []
        args, named = self._template(args), {key: self._template(x) for key, x in kwargs.items()}
        self.routine = LibraryCall(function, name, args, named, len(self.values), self._passed)

    def _template(self, value: Any) -> Any:
        value = choices.single(value)
        if type(value) is tuple:
            return tuple(map(self._template, value))
        held = choices.single(heap.read(value, CONTENTS)) if type(value) in (list, dict) else None
        if isinstance(held, Items):
            return held.with_values(list(map(self._template, held.values))).data
        if scalars.is_jax(value):
            value = ndarrays.seen_by_numpy(value)
        if isinstance(value, NDArray):
            return self._array(value)
        if isinstance(value, _CONSTANTS) or _is_fixed(value):
            return value
        if _is_stream(type_of(value)):
            self.are_pure = False
        elif isinstance(value, kept_objects.KeptObject):
            self.are_pure &= value.sample.is_remade
            self.witnesses += [] if value.witness is None else [value.witness]
        elif _is_older(value) or _is_method_of_older(value):
            if (pickled := _Pickled.of(value)) is None:
                raise _not_plain(self.name)
            self._older[len(self.values)] = pickled
            pickled.require_unwritten(self.name)
        self.values.append(value)
        return Hole(len(self.values) - 1)

    def _array(self, array: NDArray) -> Hole:
        for other, passed in zip(self.arrays, self._passed):
            if other is array:
                return Hole(passed.position)
        for size, capacity in zip(array.shape, array.capacity):
            if not indices.is_fixed(size) and self._number_of(size) < 0:
                self.sizes.append(results.Size(size, capacity))
        order = layouts.only_order(array)
        axes = order and tuple(map(order.index, range(array.ndim))) or None
        self._passed.append(Passed(len(self.values), axes, array.writeable))
        self.arrays.append(array)
        self.values.append(calls.call(np.transpose, array, tuple(order)) if order else array)
        return Hole(len(self.values) - 1)

    def _number_of(self, size: indices.Index) -> int:
        return next((at for at, x in enumerate(self.sizes) if indices.same(x.value, size)), -1)

    @property
    def has_older_objects(self) -> bool:
        return bool(self._older)

    @property
    def are_constant(self) -> bool:
        return all(isinstance(x, NDArray) and _is_constant(x) for x in self.values)

    @property
    def are_harmless(self) -> bool:
        """Whether no stand-in could be taken for a size or an index."""

        def is_harmless(x: object) -> bool:
            if isinstance(x, NDArray):
                return x.is_fixed and (x.dtype.kind in "fc" or _is_constant(x))
            return isinstance(x, Scalar) and x.data.dtype.kind in "fc"

        return all(map(is_harmless, self.values))

    @property
    def own_arrays(self) -> frozenset[int]:
        """Those that the function has made, and that may be written to."""
        buffers = [x.buffer for x in self.arrays]
        return frozenset(
            number
            for number, x in enumerate(self.arrays)
            if x.writeable and not x.buffer.origin and buffers.count(x.buffer) == 1
        )

    @property
    def signature(self) -> Hashable:
        return tuple(
            (x.dtype, x.fixed_sizes) if isinstance(x, NDArray) else type_of(x) for x in self.values
        ), len(self.sizes)

    def stand_ins(self, fill: int, turn: int) -> list[Any]:
        """What `routine` takes. fill: which kind of values. turn: how many trials have worked."""
        rng = np.random.default_rng(fill)
        sizes = [
            min(18 + 5 * turn + 2 * at * (fill < 2), size.capacity)
            for at, size in enumerate(self.sizes)
        ]

        def stand_in(position: int, value: Any) -> object:
            if position in self._older:
                self._copies.append(self._older[position].copy())
                return self._copies[-1].value
            if isinstance(value, kept_objects.KeptObject) and value.sample.value is not None:
                self._samples.append(_Pickled.of(value.sample.value))
                return value.sample.value
            if isinstance(value, Scalar):
                return value.kind(_filled((), value.data.dtype, fill, rng) + turn)
            if not isinstance(value, NDArray):
                raise LookupError
            if _is_constant(value):
                return value.contents()
            shape = [n if indices.is_fixed(n) else sizes[self._number_of(n)] for n in value.shape]
            return _filled(shape, value.dtype, fill, rng)

        return [*map(stand_in, range(len(self.values)), self.values), *sizes]

    def have_changed(self) -> bool:
        """Whether a trial has changed its copy of an older object."""
        return any(copy.has_changed for copy in self._copies)

    def may_have_changed_kept(self) -> bool:
        """Whether the call may change an object that the host has made, as far as trials show."""
        is_untried = not self._samples and any(map(_is_kept, self.values))
        return is_untried or any(not sample or sample.has_changed for sample in self._samples)


def _is_kept(value: object) -> bool:
    return isinstance(value, kept_objects.KeptObject)


def _is_constant(array: NDArray) -> bool:
    return array.buffer.is_constant and all(window.is_constant for window in array.windows)


def _filled(shape: Sequence[int], dtype: np.dtype, fill: int, rng: np.random.Generator) -> Any:
    """Values at random, then rising as on a grid, then a matrix that is positive definite."""
    items: Any = rng.uniform(0.1, 0.9, shape)
    if fill % 2 and shape:
        items = np.sort(items, axis=None).reshape(shape)
    if fill >= 2 and len(shape) > 1 and shape[-1] == shape[-2]:
        items = items + items.swapaxes(-1, -2) + 2 * shape[-1] * np.eye(shape[-1])
    if dtype.kind in "biu":
        # Some routines trust an array of indices, as `lu_solve` does, and only 0 is sure to be one.
        whole = np.zeros(shape) if shape else items * 3 + 2
        items = items > 0.5 if dtype.kind == "b" else whole
    return np.asarray(items).astype(dtype)
