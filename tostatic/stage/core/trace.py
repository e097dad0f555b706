"""The Program while it is recorded: its variables, and the regions that hold its ops."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, TypeGuard, TypeVar

import jax
import numpy as np
from jax.extend.core import set_current_trace, take_current_trace

from tostatic.base import dtypes, jax_internals, limits
from tostatic.base.dtypes import is_tracer
from tostatic.errors import Refusal
from tostatic.ir.ops import carried
from tostatic.ir.program import Atom, Block, Const, Location, Op, Type, Var
from tostatic.ir.schema import build
from tostatic.sizes.meanings import Recorder
from tostatic.stage.core import folding, locations
from tostatic.stage.core.attempts import PerAttempt, attempt, caller
from tostatic.stage.core.lessons import ANY_SIZE, DATA, Causes, Guess

V = TypeVar("V")
Data = jax.Array | np.ndarray | np.number | np.bool_  # An array's or a number's, traced or not.
Flag = bool | np.bool_ | jax.Array  # A truth: a constant, or a tracer with no axes.

_MOST_IF_OPEN = 2**20
Bounds = tuple[int, int]


class Region:
    """Ops being recorded. Their results can be used while it is open, or once it is spliced.

    header: for the body of a loop, the region of the variables that it carries.
    narrowed: older variables whose bounds a check in here has narrowed, each with the other bounds:
        those outside while it is open, and its own once it is closed.
    """

    __slots__ = ("block", "header", "into", "is_open", "narrowed", "parent")

    def __init__(self, parent: Region | None, block: Block | None = None) -> None:
        self.parent, self.block = parent, block or Block()
        self.is_open = True
        self.into: Region | None = None
        self.header: Region | None = None
        self.narrowed: dict[int, tuple[Traced, Bounds | None]] = {}

    def narrow(self, tracer: Traced, bounds: Bounds | None) -> None:
        """Give it bounds that hold from here on, but not on a path that goes around."""
        home = tracer.region
        while home.into:
            home = home.into
        if home is not self and tracer.bounds != bounds:
            self.narrowed.setdefault(id(tracer), (tracer, tracer.bounds))
        tracer.bounds = bounds

    def end(self) -> None:
        for key, (tracer, outside) in self.narrowed.items() if self.is_open else ():
            self.narrowed[key], tracer.bounds = (tracer, tracer.bounds), outside
        self.is_open = False

    @property
    def alive(self) -> bool:
        region = self
        while region.into:
            region = region.into
        if region is not self:
            self.into = region
        return region.is_open


class Traced(jax.core.Tracer):
    """A variable of the Program, with what staging knows about it.

    ssa: the variable itself. JAX's arrays have a method `var` already.
    causes: why it is no constant.
    bounds: for an integer, its least and greatest value.
    dimension: for an integer, the symbolic size that it is.
    linear: for an integer, `(base, factor, offset)` where it equals `base * factor + offset`.
    extreme: for an integer, `(min, a, b)` or `(max, a, b)` if it was made so.
    implies: for a bool, what else is known once it is known to be true, or false.
    """

    __slots__ = (
        "bounds", "causes", "constant", "dimension", "extreme", "implies", "linear", "op", "origin",
        "region", "ssa",
    )  # fmt: skip

    def __init__(self, trace: Builder, var: Var, region: Region, causes: Causes) -> None:
        super().__init__(trace, var.type)
        self.ssa, self.region, self.causes = var, region, causes
        self.op: tuple[Op, Sequence[object]] | None = None
        self.constant: Any = None
        self.dimension: Any = None
        self.origin: Location | None = None
        self.bounds: tuple[int, int] | None = None
        self.linear: tuple[Traced, int, int] | None = None
        self.extreme: tuple[Any, Any, Any] | None = None
        self.implies: dict[bool, list[tuple[Traced, bool]]] = {}

    def to_concrete_value(self) -> Any:
        # Inside `shard_map`, even a constant has a sharding that only the run can give it.
        if self.causes or self.op is None or jax.sharding.get_abstract_mesh().manual_axes:
            return self.constant
        (op, inputs), self.op = self.op, None
        may_be_padding = ANY_SIZE in attempt.guesses or attempt.lessons.capacities
        most = _MOST_IF_OPEN if may_be_padding else limits.GROWTH_BYTES // 8
        if max(getattr(x, "size", 1) for x in (self, *inputs)) > most:  # A capacity, and no size.
            return None
        values = [_concrete(x) for x in inputs]
        if any(value is None for value in values):
            return None
        self.constant = folding.results_of(op, values)[op.outputs.index(self.ssa)]
        return self.constant


class Builder(jax.core.Trace, Recorder):
    """Records ops into the current region.

    is_jax: whether the ops come from the user's JAX code, and not from our rules for NumPy's.
    is_eager: whether plain JAX would run them one by one. is_whole: or compile them as one.
    is_differentiating: whether the transformation nearest around is a derivative.
    captured: tracers of other traces that were used here, with the inputs that stand for them.
    heeding: for each `try` around, whether and how it would act on Ctrl-C.
    work, trips: the most that each loop does, and how often.
    hides_long_loop: one was staged beneath a transformation.
    """

    def __init__(self, most_ops: int = limits.OPS) -> None:
        super().__init__()
        self.most_ops = most_ops
        self.requires_low = False
        self.is_eager = jax_internals.is_eager()
        self.is_differentiating = jax_internals.is_differentiating()
        if self.is_eager:
            jax_internals.count_as_eager(self)
        self.root = self.region = Region(None)
        self.inputs: list[Traced] = []
        self.captured: dict[int, tuple[jax.Array, Traced]] = {}
        self.patching = self.is_jax = self.is_whole = self.hides_long_loop = False
        self.recorded = 0
        self.heeding: list[Guess | None] = []
        self.work: dict[Op, float] = {}
        self.trips: dict[Op, int | None] = {}
        self.computed: dict[Hashable, tuple[object, object]] = {}

    # Variables

    def variable(self, type: Type, causes: Causes, region: Region | None = None) -> Traced:
        return Traced(self, Var(type), region or self.region, causes)

    def input(self, type: Type, name: str | None, causes: Causes = DATA) -> Traced:
        tracer = self.variable(type, causes, self.root)
        tracer.ssa.name = name
        self.inputs.append(tracer)
        return tracer

    def owns(self, value: object) -> TypeGuard[Traced]:
        return isinstance(value, Traced) and jax_internals.trace_of(value) is self

    def atom(self, value: Any) -> Atom:
        if self.owns(value):
            if not (self.patching or value.region.alive):
                raise Refusal(
                    "a value that left its run-time branch or loop inside an opaque object",
                    "Keep it in a variable, a list, a dict or an attribute instead.",
                )
            return value.ssa
        if is_tracer(value):
            if id(value) not in self.captured:
                self.captured[id(value)] = value, self.input(jax.typeof(value), None)
            return self.captured[id(value)][1].ssa
        return Const(jax.typeof(value), value)

    def variable_of(self, value: object) -> Var | None:
        return value.ssa if self.owns(value) and (self.patching or value.region.alive) else None

    def once(self, key: Hashable, operands: object, compute: Callable[[], V]) -> V:
        """Reuse a result, so that equal sizes are one object. The key may hold operands' ids."""
        result: Any = self.computed.get(key, (None,))[0]
        if self.patching or not self.is_current():
            return compute()
        if result is None or not result.region.alive:
            result, _ = self.computed[key] = compute(), operands
        return result

    # Regions

    def open(self, block: Block | None = None) -> Region:
        self.region = Region(self.region, block)
        return self.region

    def close(self, region: Region) -> None:
        """And those inside it that an abandoned step has left open."""
        assert region.parent
        left, inner = [], self.region
        while inner is not region and inner.parent:
            left.append(inner)
            inner = inner.parent
        for each in left if inner is region else ():
            each.end()
        region.end()
        self.region = region.parent

    def splice(self, region: Region) -> None:
        """Move the ops of a closed region to the end of the current one."""
        self.region.block.ops += region.block.ops
        region.block.ops, region.into = [], self.region
        for tracer, bounds in region.narrowed.values():
            self.region.narrow(tracer, bounds)

    @contextlib.contextmanager
    def patch(self, block: Block) -> Iterator[None]:
        """Add ops to a block that is finished already, before its exit."""
        saved, last = (self.region, self.patching), block.ops.pop()
        self.region, self.patching = Region(None, block), True
        try:
            yield
        finally:
            self.region.is_open = False
            self.region, self.patching = saved
            block.ops.append(last)

    @contextlib.contextmanager
    def at_start(self) -> Iterator[None]:
        """Record ops that come before all others."""
        saved, first = self.region, Region(None)
        self.region = first
        try:
            yield
        finally:
            self.region, first.into = saved, self.root
            self.root.block.ops[:0] = first.block.ops

    @contextlib.contextmanager
    def reopened(self, region: Region) -> Iterator[None]:
        """As `patch`, with all that was alive there alive again."""
        around, closed = region, list[Region]()
        while around and not around.is_open:
            closed += [x for x in (around, around.header) if x and not (x.is_open or x.into)]
            around = around.parent  # type: ignore[assignment]
        for each in closed:
            each.is_open = True
        try:
            with self.patch(region.block):
                yield
        finally:
            for each in closed:
                each.is_open = False

    # Ops

    def ops_so_far(self) -> list[Op] | None:
        return None if self.is_jax else self.region.block.ops

    def append(self, op: Op) -> Op:
        self.recorded += 1
        if self.recorded > self.most_ops:
            raise limits.exceeded("OPS")
        op.location = op.location or locations.here()
        self.region.block.ops.append(op)
        return op

    def emit(self, name: str, inputs: Sequence[Any] = (), **attrs: Any) -> list[Traced]:
        """Record one of our own ops."""
        op = self.append(build(name, list(map(self.atom, inputs)), **attrs))
        return self.results_of(op, inputs, frozenset() if name in ("get", "set") else DATA)

    def results_of(self, op: Op, inputs: Sequence[object], causes: Causes) -> list[Traced]:
        origin = None
        for value in inputs:
            if is_tracer(value):
                more = value.causes if self.owns(value) else DATA
                causes = causes | more if causes and more is not causes else more
                origin = origin or getattr(value, "origin", None)
        results = [Traced(self, var, self.region, causes) for var in op.outputs]
        for result in results:
            result.origin = origin or op.location
        return results

    @contextlib.contextmanager
    def installed(self) -> Iterator[None]:
        with set_current_trace(self), jax.enable_x64(True):
            yield

    @contextlib.contextmanager
    def running_jax(self, is_jax: bool = True) -> Iterator[None]:
        before, self.is_jax = self.is_jax, is_jax
        try:
            yield
        finally:
            self.is_jax = before

    def is_current(self) -> bool:
        with take_current_trace() as trace:
            return trace is self


class _Recording(PerAttempt):
    """builder: the one in use. Beneath a transformation that is not the `root`."""

    builder: Builder
    root: Builder


recording = _Recording()


def constant_of(data: object) -> np.ndarray | None:
    """The value of an array that depends on no input, as NumPy's; otherwise None."""
    data = _concrete(data)
    return None if data is None or is_tracer(data) else np.asarray(data)


def _concrete(data: object) -> object:
    return data.to_concrete_value() if isinstance(data, Traced) else data


def suggest_name(data: object, name: str | None) -> None:
    """So that a printed Program reads like the function. The first name stays."""
    if isinstance(data, Traced):
        data.ssa.name = data.ssa.name or name


def causes_of(data: object) -> Causes:
    return data.causes if isinstance(data, Traced) else DATA


def converted(value: Any, dtype: Any, weak: bool = False) -> Any:
    """A constant or a tracer, as a tracer or a NumPy value of this dtype."""
    if not is_tracer(value) and not weak:
        return np.asarray(value).astype(dtype)
    type = jax.typeof(value := value if is_tracer(value) else np.asarray(value).astype(dtype))
    if type.dtype == dtype and type.weak_type == weak:
        return value
    with jax.enable_x64(True):
        key = ("convert", id(value), dtype, weak)
        return recording.builder.once(key, value, lambda: dtypes.cast(value, dtype, weak))


def is_alive(data: object) -> bool:
    """Whether it can be used here, as a constant always can."""
    return not isinstance(data, Traced) or data.region.alive


def can_be_reused(data: object) -> bool:
    """Whether a result from earlier can stand for one that is computed here."""
    builder = recording.builder
    if not isinstance(data, Traced) or not builder.is_current():
        return False
    return builder.owns(data) and data.region.alive and not builder.patching


def finish_block(block: Block, renamed: dict[Var, Var]) -> None:
    """Make a recorded block a proper one.

    While staging, a loop's parameters stand for its outputs too once it has ended, and the ops
    that give it its first values are kept apart in `before`, so that they can be added to.
    """
    ops = []
    for op in block.ops:
        if before := op.attrs.pop("before", None):
            op.inputs += before.ops.pop().inputs
            finish_block(before, renamed)
            ops += before.ops
        for each in (op, *(meaning.op for meaning in op.meanings())):
            each.inputs = [renamed.get(atom, atom) for atom in each.inputs]  # type: ignore[arg-type]
        for inner in op.blocks:
            finish_block(inner, renamed)
        if recursion := op.attrs.pop("recursion", None):
            caller.later.remove_calls(op, recursion)
        if before and op.blocks:
            op.outputs = [Var(var.type, var.name, var.home) for var in carried(op)]
            renamed.update(zip(carried(op), op.outputs))
        ops.append(op)
    block.ops = ops
