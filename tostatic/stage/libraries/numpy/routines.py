"""Offers a kernel the very call of NumPy's that a run of ops stands for."""

from __future__ import annotations

import dataclasses
import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tostatic.base import numpy_internals
from tostatic.base.checks import Failure
from tostatic.base.dtypes import is_tracer
from tostatic.numpy import nests
from tostatic.numpy.operand import Operand, Outcome
from tostatic.sizes import padded
from tostatic.sizes.meanings import Run
from tostatic.sizes.padded import Padded
from tostatic.stage.core import exceptions
from tostatic.stage.core.callees import Args, Keywords
from tostatic.stage.core.trace import Flag
from tostatic.stage.numbers import error_modes

_LAPACKS = "cholesky eig eigh eigvals eigvalsh inv lstsq qr solve svd svdvals"
_QUIET = {getattr(np.linalg, name) for name in _LAPACKS.split()}  # They set their own error modes.
_AS_GIVEN: dict[str, Callable[[Any], object]] = {
    "array": np.asarray,
    "scalar": operator.itemgetter(()),
    "python": operator.methodcaller("item"),
}


@dataclasses.dataclass(frozen=True)
class _Given:
    position: int
    convert: Callable[[Any], object]

    def fill(self, given: Sequence[object]) -> object:
        return self.convert(given[self.position])


@dataclasses.dataclass(eq=False)
class Routine:
    """Makes the call, with the arrays that a kernel gives in the place of its operands.

    picks: for each output, a leaf of the result, and the axis whose size it is, if it is one.
    open_axes: for each output, whether the size of each axis is known only at run time.
    caught: exceptions that may be handled. For each, one more output says that it has not come.
    """

    function: Callable[..., Any]
    args: Args
    kwargs: Keywords
    picks: Sequence[tuple[int, int | None]]
    open_axes: Sequence[tuple[bool, ...]]
    caught: tuple[type[BaseException], ...]

    def __repr__(self) -> str:
        return self.function.__name__

    @functools.cached_property
    def takes_only_operands(self) -> bool:
        given = [x.position for x in self.args if type(x) is _Given]
        return given == list(range(len(self.args))) and not self.kwargs

    @functools.cached_property
    def _places(self) -> list[tuple[int, _Given]] | None:
        """The positional arguments that are operands, if all operands are such."""
        places = [(at, x) for at, x in enumerate(self.args) if type(x) is _Given]
        count = sum(type(x) is _Given for x in nests.leaves((self.args, self.kwargs)))
        return places if count == len(places) else None

    def __call__(self, given: Sequence[object]) -> list[object]:
        args, kwargs = list(self.args), self.kwargs
        if self._places is None:
            args, kwargs = nests.map_leaves(
                lambda x: x.fill(given) if type(x) is _Given else x, (args, kwargs)
            )
        for at, place in self._places or ():
            args[at] = place.convert(given[place.position])
        result = numpy_internals.call_quietly(self.function, args, kwargs)
        if type(result) is np.ndarray and len(self.picks) == 1:
            return [result]
        leaves: list[Any] = list(nests.leaves(result))
        return [leaves[at] if axis is None else leaves[at].shape[axis] for at, axis in self.picks]


def offer(
    run: Run,
    function: Any,
    args: Args,
    kwargs: Keywords,
    outcome: Outcome,
    checks: Sequence[tuple[Flag, Failure]],
) -> None:
    """run: the ops by which the tables have made the call, for this outcome.

    checks: those of its checks that are yet to branch to a handler.
    """
    operands = nests.operands((args, kwargs))
    if not run.may_matter or not _is_self_contained(run, function, args, kwargs, outcome):
        return
    outputs: dict[int, tuple[object, tuple[int, int | None], tuple[bool, ...]]] = {}
    for at, leaf in enumerate(nests.leaves(outcome.result)):
        if isinstance(leaf, Operand):
            data, sizes = padded.parts(leaf.data)
            outputs[id(data)] = data, (at, None), tuple(map(is_tracer, sizes))
            new = {axis: size for axis, size in enumerate(sizes) if run.has_made(size)}
            outputs |= {id(size): (size, (at, axis), ()) for axis, size in new.items()}
    if not outputs:
        return
    holes = {id(x): _Given(position, _AS_GIVEN[x.kind]) for position, x in enumerate(operands)}
    args, kwargs = nests.map_leaves(lambda x: holes.get(id(x)) or _lent(x), (args, kwargs))
    results, picks, open_axes = zip(*outputs.values())
    caught = tuple(failure.error for _, failure in checks)
    arguments = [Padded(*padded.parts(x.data)) for x in operands]
    run.means(
        "routine",
        arguments,
        [*results, *(ok for ok, _ in checks)],
        function=Routine(function, args, kwargs, picks, open_axes, caught),
    )


def _is_self_contained(
    run: Run, function: Any, args: Args, kwargs: Keywords, outcome: Outcome
) -> bool:
    """Whether it needs only its arguments' values, and only gives new ones or ends the call."""
    is_method = getattr(function, "__objclass__", None) is np.ndarray
    if (
        outcome.writes
        or outcome.shares
        or (is_method and getattr(args[0], "kind", "array") != "array")
    ):
        return False
    if any(type(x) is str and x in ("A", "K") for x in (*args, *kwargs.values())):
        return False  # An order in memory, which is not NumPy's in a kernel.
    has_filters = function not in _QUIET and (error_modes.is_catching() or error_modes.are_strict())
    return not has_filters and not (exceptions.is_handled() and run.has_branched)


def _lent(value: object) -> object:
    """So that a constant that the call gives back does not pass for a new array."""
    if type(value) is np.ndarray:
        (value := value.view()).flags.writeable = False
    return value
