"""The ops of a Program.

An op with blocks is the target of the `exit`s inside it. An exit to a `block` or an `if` gives
its outputs; an exit to a loop gives the values for the next trip. So `break`, `continue`,
`return` and `raise` are all exits, to targets further out.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from jax.extend.core import Primitive

from tostatic.ir.division import Division
from tostatic.ir.failures import Located
from tostatic.ir.program import Block, Op, Type, Var
from tostatic.ir.schema import SCHEMAS, Schema, attr, declare, operand, region, result

BOOL, INT = Type((), np.dtype(bool)), Type((), np.dtype(np.int64))
LOOPS = ("while", "for")
# Primitives that give some of the values that they were given, or those with another sign.
KEEP_VALUES = frozenset(
    """abs bitcast_convert_type broadcast_in_dim complex concatenate conj copy device_put
    dynamic_slice dynamic_update_slice finished gather imag neg pad real reshape rev rounded scatter
    select_n sharding_constraint slice sort split squeeze stack stop_gradient top_k
    transpose""".split()  # noqa: SIM905
)


def same_type(a: Type, b: Type) -> bool:
    return a.shape == b.shape and a.dtype == b.dtype


def has_effect(op: Op) -> bool:
    """Whether the op itself must run even if nobody reads its outputs. A `while` may never end."""
    may_hang = op.name == "while" and can_fail(op)
    is_seen = op.attrs.get("effects") or op.attrs.get("outside") or op.attrs.get("may_raise")
    return SCHEMAS[op.name].has_effect or bool(is_seen) or may_hang


def can_fail(op: Op) -> bool:
    return op.name in ("host_call", "routine") or op.attrs.get("failure") is not None


def is_jaxs(op: Op) -> bool:
    """Whether it comes from the user's JAX code, and not from a rule for NumPy's or Python's."""
    return op.attrs.get("rounds", "each") != "each"


def is_polled(op: Op) -> bool:
    """Whether Ctrl-C can end it early."""
    return op.name in (*LOOPS, "primitive") and can_fail(op)


def carried(op: Op) -> list[Var]:
    """The variables that an exit to `op` gives values to."""
    return op.blocks[0].params[op.name == "for" :] if op.name in LOOPS else op.outputs


def _positive(value: int | None, _: Schema) -> str | None:
    return None if value is None or value > 0 else "must be positive"


def _is_within(size: Any, total: Any) -> bool:
    return not (isinstance(size, int) and isinstance(total, int)) or 0 <= size <= total


def _fits_array(sizes: tuple[int, ...], op: Get | Set) -> str | None:
    shape = op.array.shape
    fits = len(sizes) == len(shape) and all(map(_is_within, sizes, shape))
    return None if fits else f"does not fit in the shape {shape}"


@declare("primitive")
class Leaf(Schema):
    """One of JAX's primitives.

    rounds: "each" if every step of it rounds, as in NumPy. Plain JAX leaves the inside of a call to
    XLA, so a call that gives its "result" here may have ops before that need round only "later".
    A division of JAX's says instead what XLA would see of it. A sum is "unfolded" if
    plain JAX would not show XLA that its terms are constants.
    like: the array whose place on the devices a new one takes, as in `zeros_like`.
    source: an array that plain JAX would have as an operand, and whose place therefore counts.
    when: a bool, without which the result does not take the place of its operand.
    is_for_join: it shards a value only so that paths agree on its type.
    failure: with one, Ctrl-C may end the loops inside it. That counts as a failed `check`.
    """

    operands: list[Type] = operand(many=True)
    results: list[Type] = result(many=True)
    primitive: Primitive = attr(Primitive)
    params: dict[str, Any] = attr(dict)
    effects: bool = attr(bool, default=False)
    rounds: str | Division = attr(str | Division, default="each")
    like: Var | None = attr(Var | None, default=None)
    source: Var | None = attr(Var | None, default=None)
    when: Var | None = attr(Var | None, default=None)
    is_for_join: bool = attr(bool, default=False)
    failure: Located | None = attr(object, default=None)

    def infer(self) -> Sequence[Type]:
        if self.primitive.name == "dim_as_value":  # Its dtype depends on the x64 setting.
            return [var.type for var in self.op.outputs]
        try:
            types, _ = self.primitive.abstract_eval(*self.operands, **self.params)
        except NotImplementedError:  # A call of a jaxpr has that jaxpr's types.
            return [var.type for var in self.op.outputs]
        return types if self.primitive.multiple_results else [types]


@declare("get")
class Get(Schema):
    """A box of `array`, without the axes in `drop`. The box is known to lie inside it.

    has_room: it is one element of one axis, and a `set` without this has reached it or a later one.
    """

    array: Type = operand()
    starts: list[Type] = operand(many=True)
    box: Type = result()
    sizes: tuple[int, ...] = attr(tuple, _fits_array)
    drop: tuple[int, ...] = attr(tuple, default=())
    has_room: bool = attr(bool, default=False)

    def infer(self) -> Sequence[Type]:
        self.require(len(self.starts) == self.array.ndim, "needs one start for each axis")
        shape = tuple(size for axis, size in enumerate(self.sizes) if axis not in self.drop)
        return [Type(shape, self.array.dtype)]


@declare("set")
class Set(Schema):
    """`array` with `value` in the box that `get` would read."""

    array: Type = operand()
    value: Type = operand()
    starts: list[Type] = operand(many=True)
    updated: Type = result()
    sizes: tuple[int, ...] = attr(tuple, _fits_array)
    drop: tuple[int, ...] = attr(tuple, default=())
    has_room: bool = attr(bool, default=False)

    def infer(self) -> Sequence[Type]:
        self.require(len(self.starts) == self.array.ndim, "needs one start for each axis")
        shape = tuple(size for axis, size in enumerate(self.sizes) if axis not in self.drop)
        self.require(same_type(self.value, Type(shape, self.array.dtype)), "value does not fit")
        return [self.array]


class Meant(Schema):
    """An op that a `Meaning` offers. `ir/meanings.py` describes its arguments.

    An array that it gives is zero beyond its true sizes, up to the capacity that its type has.
    """

    operands: list[Type] = operand(many=True)
    results: list[Type] = result(many=True)
    arguments: object = attr(object)

    def infer(self) -> Sequence[Type]:
        return [var.type for var in self.op.outputs]


@declare("sized")
class Sized(Meant):
    """A primitive, a view, a store or an index, on arrays of their true sizes.

    outside: for a store, the input whose memory it writes to.
    is_partial: a store gives some elements the values that they had, and must not write those.
    update: what changes the stored window where it lies, in place of a value to store.
    """

    rule: str = attr(str)
    outside: Var | None = attr(Var | None, default=None)
    is_partial: bool = attr(bool, default=False)
    update: Op | None = attr(Op | None, default=None)


@declare("routine")
class Routine(Meant):
    """One of NumPy's own functions, on real arrays. If it raises, that is a failed `check`.

    may_raise: it stands for checks, so it must run even if nobody reads its results.
    """

    function: Callable[..., Any] = attr(Callable)
    may_raise: bool = attr(bool, default=False)
    follows_writes: bool = attr(bool, default=False)


@declare("check")
class Check(Schema):
    """Unless `ok`, the program fails with `failure`. Only the first failure counts.

    It does not jump: later ops run on, but loops end and host calls are skipped.
    """

    ok: Type = operand()
    detail: Type = operand()
    failure: Located = attr(object)
    has_effect = True

    def infer(self) -> Sequence[Type]:
        self.require(same_type(self.ok, BOOL), "the condition must be a scalar bool")
        return []


@declare("sound")
class Sound(Schema):
    """Whether every `check` so far has passed."""

    answer: Type = result()

    def infer(self) -> Sequence[Type]:
        return [BOOL]


@declare("interrupted")
class Interrupted(Schema):
    """Whether a loop has ended with the failure `of`. is_handled: if so, it is taken back."""

    answer: Type = result()
    of: Located = attr(object)
    is_handled: bool = attr(bool)
    has_effect = True

    def infer(self) -> Sequence[Type]:
        return [BOOL]


@declare("host_call")
class HostCall(Schema):
    """Calls Python, in order with other host calls. If that raises, it is a failed `check`.

    widened: the positions of the float32 arguments that the function is to get as float64.
    transient: the positions of the results that only other host calls take.
    """

    arguments: list[Type] = operand(many=True)
    results: list[Type] = result(many=True)
    function: Callable[..., Any] = attr(Callable)
    transient: tuple[int, ...] = attr(tuple, default=())
    types: tuple[Type, ...] = attr(tuple, default=())
    widened: tuple[int, ...] = attr(tuple, default=())
    has_effect = True

    def infer(self) -> Sequence[Type]:
        return self.types


@declare("exit")
class Exit(Schema):
    """Leaves every block up to and including that of `target`. raises: the call then fails."""

    values: list[Type] = operand(many=True)
    target: Op = attr(Op)
    raises: bool = attr(bool, default=False)

    def infer(self) -> Sequence[Type]:
        wanted = [var.type for var in carried(self.target)]
        fits = len(wanted) == len(self.values) and all(map(same_type, wanted, self.values))
        self.require(fits, f"gives {self.values}, where its target takes {wanted}")
        return []


@declare("call")
class Call(Schema):
    """Runs the loop `target` anew from inside itself, at a depth that is `frames` greater.

    It lasts only until staging is over: `passes/frames.py` then gives the loop a stack.
    """

    depth: Type = operand()
    values: list[Type] = operand(many=True)
    results: list[Type] = result(many=True)
    target: Op = attr(Op)
    frames: int = attr(int, _positive)
    has_effect = True

    def infer(self) -> Sequence[Type]:
        return [var.type for var in self.op.outputs]


@declare("unreachable")
class Unreachable(Schema):
    """Ends a block that has surely been left already."""


class Joining(Schema):
    """An op whose outputs are given by exits, which check them."""

    results: list[Type] = result(many=True)

    def infer(self) -> Sequence[Type]:
        return [var.type for var in self.op.outputs]


@declare("block")
class Once(Joining):
    """Runs its body once, as something to exit from."""

    body: Block = region()


@declare("if")
class If(Joining):
    """Runs one of its two blocks."""

    condition: Type = operand()
    then: Block = region()
    otherwise: Block = region()

    def infer(self) -> Sequence[Type]:
        self.require(same_type(self.condition, BOOL), "the condition must be a scalar bool")
        return super().infer()


class Repeating(Schema):
    """Runs its body while the first carried value is true, and gives the last carried values.

    failure: with one, Ctrl-C may end it between two trips. That counts as a failed `check`.
    quick_trips: so many trips are over before anybody could wait for that.
    is_brief: all its trips are, so a transformation's loop around it may poll in its place.
    only_raises: it has a count, and ends before that only if the call fails.
    heeds_failures: without this, its trips go on after a `check` has failed.
    on_host: a program for an accelerator has the CPU run it.
    """

    initial: list[Type]
    results: list[Type] = result(many=True)
    body: Block = region()
    unroll: int | None = attr(int | None, _positive, default=None)
    failure: Located | None = attr(object, default=None)
    quick_trips: int = attr(int, default=0)
    is_brief: bool = attr(bool, default=False)
    only_raises: bool = attr(bool, default=False)
    heeds_failures: bool = attr(bool, default=True)
    on_host: bool = attr(bool, default=False)

    def infer(self) -> Sequence[Type]:
        types = [var.type for var in carried(self.op)]
        fits = len(types) == len(self.initial) and all(map(same_type, types, self.initial))
        self.require(fits, f"starts with {self.initial}, but carries {types}")
        self.require(bool(types) and same_type(types[0], BOOL), "must carry its condition first")
        return types


@declare("while")
class While(Repeating):
    """A loop with no count."""

    initial: list[Type] = operand(many=True)


@declare("for")
class For(Repeating):
    """A loop of at most `count` trips. Its body's first parameter counts them from zero."""

    count: Type = operand()
    initial: list[Type] = operand(many=True)
