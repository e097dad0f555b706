"""Notes what a run of ops on padded buffers means, for a back end that needs no padding."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import numpy as np
from jax.extend.core import take_current_trace

from tostatic.ir.meanings import Cut, Hole
from tostatic.ir.program import Atom, Const, Meaning, Op, Var

T = TypeVar("T")


class Sized:
    """An array that is a corner of its buffer."""

    data: Any
    sizes: tuple[Any, ...]


class Recorder:
    """A trace that records a Program."""

    def ops_so_far(self) -> list[Op] | None:
        """Those of the block that is being recorded, if meanings are of any use there."""
        raise NotImplementedError

    def variable_of(self, value: object) -> Var | None:
        """The variable that a tracer is, if it can be used here."""
        raise NotImplementedError


class Run:
    """The ops that are recorded from now on."""

    def __init__(self) -> None:
        with take_current_trace() as trace:
            self.recorder = trace if isinstance(trace, Recorder) else None
        self.ops = self.recorder.ops_so_far() if self.recorder else None
        self.start = len(self.ops or ())

    @property
    def may_matter(self) -> bool:
        """Whether it has ops, and they are all in the block that is being recorded."""
        is_open = self.recorder is not None and self.ops is self.recorder.ops_so_far()
        return is_open and len(self.ops or ()) > self.start

    @property
    def has_branched(self) -> bool:
        return any(op.blocks for op in self._own())

    def has_made(self, value: object) -> bool:
        var = self.recorder and self.recorder.variable_of(value)
        return any(var in op.outputs for op in self._own())

    def _own(self) -> list[Op]:
        return (self.ops or [])[self.start :]

    def means(self, name: str, arguments: object, results: list[Any], **attrs: Any) -> None:
        """The same `results` come from one op. Its arguments must be older than the run."""
        if not self.recorder or not self.may_matter:
            return
        ops, inputs, variable_of = self._own(), list[Any](), self.recorder.variable_of

        def as_hole(value: Any) -> Any:
            if isinstance(value, Sized):
                data = value.data if isinstance(value.data, jax.Array) else np.asarray(value.data)
                return Cut(as_hole(data), tuple(map(as_hole, value.sizes)))
            if not isinstance(value, (jax.Array, np.ndarray)):
                return int(value) if isinstance(value, np.integer) else value
            is_traced = isinstance(value, jax.core.Tracer)
            inputs.append(variable_of(value) if is_traced else Const(jax.typeof(value), value))
            return Hole(len(inputs) - 1)

        attrs["arguments"], outputs = (
            jax.tree.map(as_hole, arguments),
            list(map(variable_of, results)),
        )
        made: set[Atom | None] = {var for op in ops if not op.blocks for var in op.outputs}
        is_whole = None not in inputs and len(made.intersection(outputs)) == len(outputs)
        if is_whole and made.isdisjoint(inputs):
            op = Op(name, inputs, [x for x in outputs if x], attrs, location=ops[0].location)
            ops[0].meaning = Meaning(op, ops, ops[0].meaning)


def meant(rule: str, arguments: object, compute: Callable[[], T]) -> T:
    """`compute()`, which gives the buffer or buffers of what `rule` makes of these arguments."""
    run, results = Run(), compute()
    run.means("sized", arguments, jax.tree.leaves(results), rule=rule)
    return results
