"""One call that a running program asks the host to make."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, cast

import jax
import numpy as np

from tostatic.base import dtypes
from tostatic.errors import Interference, RunError
from tostatic.ir.program import Location, Type
from tostatic.runtime import changes, steps, tracebacks
from tostatic.runtime.feeds import Feed
from tostatic.runtime.flat_recipes import flattened
from tostatic.runtime.result_forms import NOTHING, Form, Mark, Outcome, taken_apart

Flatten = Callable[[Any, steps.Run], list[np.ndarray]]  # Turns a real result into arrays.
Answer = list[np.ndarray] | Outcome  # What a retry can be given, in place of the call.
_OFTEN = 16  # After so many calls, a quicker recipe is worth making.
_AS_IT_IS = contextlib.nullcontext()


@dataclasses.dataclass(eq=False)
class Draw:
    """The `build` of a random draw. It keeps its parts apart, so that a kernel can call for itself.

    parts: the generator, and then the arguments. names: those of the last ones.
    """

    function: Callable[..., Any]
    parts: steps.Builds
    names: tuple[str, ...]

    def __call__(self, run: steps.Run) -> tuple[Callable[..., Any], list[Any], Any]:
        values = [part(run) for part in self.parts]
        count = len(values) - len(self.names)
        return self.function, values[:count], zip(self.names, values[count:])


@dataclasses.dataclass(eq=False)
class HostFunction:
    """Makes one call, given a `Run`, and gives its result as arrays of `types`.

    flatten: if it is a `Form`, the call gives an `Outcome`.
    follows_writes: outside objects were changed before it.
    is_handled: it is inside a `try` or `with`.
    catches: the last result numbers the exception that it has raised, or is -1.
    jax_arrays: by their positions, the arrays that it must get as JAX's, and whether each is weak.
    open_axes: for the first results, the axes along which each may be smaller than its type.
    modes: those of NumPy's error modes that the function has set.
    is_pure: it changes nothing, so a retry makes it again.
    is_alone: it is pure and needs only its arrays, so a kernel needs no server for it.
    feed: it takes the next item of one of the caller's iterators.
    """

    name: str
    build: steps.Build
    flatten: Flatten | Form
    types: Sequence[Type]
    jax_arrays: dict[int, bool]
    location: Location | None
    follows_writes: bool
    is_handled: bool
    catches: bool
    open_axes: Sequence[tuple[bool, ...]]
    is_users: bool
    is_draw: bool
    x64: bool
    modes: dict[str, Any]
    is_pure: bool = False
    is_alone: bool = False
    feed: Feed | None = None

    def __post_init__(self) -> None:
        where = self.location or Location("<compiled>", 1, "")
        self.caller = tracebacks.caller_at(where, where.function + tracebacks.COMPILED)
        self._count = 0
        self._flat: steps.Build | None = None

    def __str__(self) -> str:
        return self.name

    @functools.cached_property
    def mark(self) -> Mark:
        return self.location, self.feed.path if self.feed else ""

    @property
    def is_padded(self) -> bool:
        return any(map(any, self.open_axes))

    @property
    def kept_positions(self) -> list[int]:
        """Of the results that number something on the host."""
        is_learnt = isinstance(form := self.flatten, Form)
        return [*cast(Form, form).kept_positions()] if is_learnt else [0] * (form is keep)

    def __call__(self, run: steps.Run) -> list[np.ndarray]:
        return self.results(self.answer(run), run)

    def results(self, answer: Answer, run: steps.Run) -> list[np.ndarray]:
        if not isinstance(answer, Outcome):
            return answer
        form = cast(Form, self.flatten)
        if answer.error:
            return [*form.blanks(), *keep(answer.error, run)]
        return form.results(answer, run.streams) + [np.asarray(-1)] * self.catches

    def answer(self, run: steps.Run) -> Answer:
        if self.jax_arrays:
            run = dataclasses.replace(run, values=self._with_jax_arrays(run.values))
        self._count += 1
        if self._count == _OFTEN:
            self._flat = flattened(self.build)
        function, args, named = given = (build := self._flat or self.build)(run)
        try:
            if self.modes or jax.enable_x64.value != self.x64:
                with jax.enable_x64(self.x64), np.errstate(**self.modes):
                    result = self.caller(function, args, dict(named))
            else:
                result = self.caller(function, args, dict(named))
        except BaseException as error:
            return self._failed(error, run)
        again = self.is_users and build(steps.Run(run.values, run.kept, run.streams))
        if again and changes.differ(given, again, set()):
            raise RunError(
                f"`{self.name}` changed an argument, of which `host_call` gives it a copy. "
                "Have it return the new value."
            )
        if isinstance(self.flatten, Form):
            return result
        results = self.flatten(result, run)
        if self.catches:
            results = [*results, np.asarray(-1)]
        return results if self.flatten is keep or not self.types else self.fitted(results)

    def next_item(self, step: Callable[[], list[object]], feed: Feed, run: steps.Run) -> Answer:
        """As `answer`, less the work that an iterator does not need. step: gives the box."""
        try:
            with np.errstate(**self.modes) if self.modes else _AS_IT_IS:
                box = self.caller(step, (), {})
        except BaseException as error:
            return self._failed(error, run)
        outcome = taken_apart(box)
        if len(box) == 1:
            run.streams.items_taken[feed.key] = box[0]
        return outcome

    def _failed(self, error: BaseException, run: steps.Run) -> Answer:
        if isinstance(error, Interference):
            raise error
        if self.catches and isinstance(self.flatten, Form):
            return Outcome(NOTHING, (), error)
        if self.catches:
            return [*(np.zeros(x.shape, x.dtype) for x in self.types[:-1]), *keep(error, run)]
        if not self.is_handled or not isinstance(error, Exception):
            raise error
        problem = f"`{self.name}` raised {error!r} on the host"
        raise RunError(f"{problem}, where no compiled `try` or `with` can see it") from error

    def _with_jax_arrays(self, values: Sequence[Any]) -> list[Any]:
        values = list(values)
        with jax.enable_x64(True):
            for position, is_weak in self.jax_arrays.items():
                values[position] = array = jax.device_put(values[position])
                if is_weak:
                    values[position] = dtypes.cast(array, array.dtype, weak=True)
        return values

    def fitted(self, results: list[np.ndarray]) -> list[np.ndarray]:
        """A retry with more capacity fits the results of the first try again."""
        for position, (result, type) in enumerate(zip(results, self.types, strict=True)):
            is_shaped = result.shape == type.shape or position < len(self.open_axes)
            if is_shaped and result.dtype == type.dtype:
                continue
            if not is_shaped or not np.can_cast(result.dtype, type.dtype, "same_kind"):
                came, wanted = f"{result.dtype}{list(result.shape)}", type.str_short()
                raise RunError(f"`{self.name}` gave {came}, where {wanted} was expected")
            if type.dtype.kind in "iu" and (result.astype(type.dtype) != result).any():
                raise RunError(f"`{self.name}` gave an integer that does not fit {type.dtype}")
        return [result.astype(type.dtype) for result, type in zip(results, self.types)]

    def padded(self, results: list[np.ndarray]) -> list[np.ndarray]:
        """With the shapes of their types, for a back end that has no true sizes."""
        results = results.copy()
        for position, open_axes in enumerate(self.open_axes):
            if True in open_axes and (array := results[position]).ndim == len(open_axes):
                results[position] = room = np.zeros(self.types[position].shape, array.dtype)
                room[tuple(map(slice, array.shape))] = array
        return results


def keep(value: object, run: Any) -> list[np.ndarray]:
    """Leave a result on the host, and give the number by which the program knows it."""
    return [np.asarray(run.streams.add(value))]
