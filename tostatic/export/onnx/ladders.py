"""One graph of several programs, each with more room than the one before, to be tried in turn."""

from __future__ import annotations

import math
import types
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx
from jax.extend.core import ClosedJaxpr

from tostatic.export.onnx.graph import Builder, Names, described
from tostatic.export.onnx.nodes import Type

_LARGE = 4096  # In items.


class Rung(NamedTuple):
    """is_due: from the status so far and the inputs, whether `program` is to run."""

    is_due: ClosedJaxpr
    program: ClosedJaxpr


class LadderBuilder(Builder):
    """A runtime works out what depends on no input while it loads a model, even in a branch that
    is never taken. So a large array of that kind is made to depend on `_zero`.
    """

    _zero = ""

    def __init__(self) -> None:
        super().__init__()
        self._foldable: dict[str, tuple[int, ...]] = {}  # With their shapes.

    def ladder(
        self, name: str, rungs: Sequence[Rung], status: int, inputs: Names, outputs: Names
    ) -> onnx.GraphProto:
        """status: the last output, until a rung has run."""
        takes = rungs[0].program.in_avals
        self._note_symbols(inputs, takes)
        gives = list(map(_common, zip(*(x.program.out_avals for x in rungs))))
        empty = [np.zeros([n or 0 for n in x.shape], x.dtype) for x in gives[:-1]]
        results = [self._constant(x, x) for x in (*empty, np.int32(status))]
        for is_due, program in rungs:
            flag = self._call(is_due, [results[-1], *inputs])
            [self._zero] = self._add("Sub", [as_int := self._as_int(flag), as_int])
            arms = {
                "then_branch": self._body(lambda: self._apart(program, inputs), [], gives),  # noqa: B023
                "else_branch": self._body(lambda: results, [], gives),  # noqa: B023
            }
            results = self._add("If", flag, len(gives), **arms)
        return self._finished(name, results, described(inputs, takes), described(outputs, gives))

    def _as_int(self, flag: Names) -> str:
        return self._add("Cast", flag, to=onnx.TensorProto.INT64)[0]

    def _apart(self, program: ClosedJaxpr, inputs: Names) -> Names:
        """The sizes that it computes are its own, and cannot be seen outside its branch."""
        before = self._outermost, self._symbols, self._sizes
        self._outermost, self._symbols, self._sizes = self._nodes, dict(self._symbols), {}
        results = self._call(program, inputs)
        self._outermost, self._symbols, self._sizes = before
        return results

    def _constant(self, value: Any, type: Type) -> str:
        self._foldable[name := super()._constant(value, type)] = np.shape(value)
        return name

    def _node(self, operator: str, inputs: Names, types: Sequence[Type], settings: Any) -> Names:
        shapes = [self._foldable.get(name) for name in inputs]
        is_foldable = None not in shapes and all(type(n) is int for x in types for n in x.shape)
        most = max([_LARGE, *(math.prod(shape or ()) for shape in shapes)])
        if is_foldable and inputs and any(math.prod(x.shape) > most for x in types):
            shape = self._add("Add", [self._vector(shapes[0] or ()), self._zero])
            inputs = [*self._add("Reshape", [inputs[0], *shape], allowzero=1), *inputs[1:]]
            is_foldable = False
        outputs = super()._node(operator, inputs, types, settings)
        self._foldable.update(zip(outputs, (x.shape for x in types if is_foldable)))
        return outputs


def _common(options: Sequence[Type]) -> Type:
    """None stands for a size that is not fixed, or not the same in all."""
    sizes = zip(*(x.shape for x in options))
    shape = [
        n if all(type(m) is int and m == n for m in (n, *rest)) else None for n, *rest in sizes
    ]
    return types.SimpleNamespace(shape=shape, dtype=options[0].dtype)
