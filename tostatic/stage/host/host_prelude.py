"""Draws that loop, and the blocks that set error modes and filters: all converted like any code."""

from __future__ import annotations

import functools
import random
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from tostatic.stage.containers import backlogs, lists
from tostatic.stage.core import callees, exceptions
from tostatic.stage.core.callees import serves
from tostatic.stage.host import draws, effects
from tostatic.stage.numbers import error_modes

callees.prelude(__name__)


def shuffle(stream: object, x: Any, axis: int = 0) -> None:
    items = np.swapaxes(x, 0, axis) if axis else x
    order = draws.shuffled_order(stream, len(items))
    if isinstance(items, np.ndarray):
        items[:] = items[order]
    else:
        lists.replace_contents(items, [items[i] for i in order])


def choose(method: Any, stream: Any, /, population: Any, *args: object, **kwargs: object) -> Any:
    if method is random.Random.choice and not (args or kwargs) and len(population):
        return population[random.Random.randrange(stream, len(population))]  # It needs no range.
    if backlogs.is_held_in(population) and draws.is_batch(method, args, kwargs):
        count = args[0] if args else kwargs["k"]
        return backlogs.picked(population, draws.positions(method, stream, len(population), count))
    chosen = method(stream, range(len(population)), *args, **kwargs)
    return [population[i] for i in chosen] if isinstance(chosen, list) else population[chosen]


@serves(np.errstate)
class ErrorState:
    """A `with` statement takes a shorter way than `__enter__` and `__exit__`: see `run_inside`."""

    def __init__(
        self,
        *,
        call: object = None,
        all: object = None,
        divide: object = None,
        over: object = None,
        under: object = None,
        invalid: object = None,
    ) -> None:
        self.modes = all, divide, over, under, invalid

    def __enter__(self) -> None:
        self.before = seterr(*self.modes)

    def __exit__(self, *_: object) -> None:
        seterr(**self.before)

    def __call__(self, function: Callable[..., object]) -> Callable[..., object]:
        @functools.wraps(function)
        def inner(*args: object, **kwargs: object) -> object:
            with self:
                return function(*args, **kwargs)

        return inner


@serves(np.seterr)
def seterr(
    all: Any = None, divide: Any = None, over: Any = None, under: Any = None, invalid: Any = None
) -> dict[str, object]:
    return error_modes.set_modes(all, divide, over, under, invalid)


@serves(np.geterr)
def geterr() -> dict[str, object]:
    return error_modes.get_modes()


@serves(warnings.catch_warnings)
class CaughtWarnings:
    def __init__(
        self,
        *,
        record: bool = False,
        module: object = None,
        action: str | None = None,
        category: type[Warning] = Warning,
        lineno: int = 0,
        append: bool = False,
    ) -> None:
        if module is not None:
            exceptions.refuse("`catch_warnings` for another module", "Leave `module` out.")
        self.filter, self.records = (action, category, lineno, append), bool(record)

    def __enter__(self) -> object:
        self.before, self.on_host = error_modes.added(), effects.catch_warnings(self.records)
        add_filter(*self.filter)
        return effects.recorded_warnings(self.records)

    def __exit__(self, *_: object) -> None:
        effects.release_warnings(self.on_host)
        error_modes.restore_filters(self.before)


def add_filter(action: Any, *rest: Any) -> None:
    if action is not None:
        warnings.simplefilter(action, *rest)
