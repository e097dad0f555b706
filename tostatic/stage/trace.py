"""A JAX trace that writes straight into a Program, so that any JAX code is recorded for free."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend.core import Primitive, set_current_trace, take_current_trace

from tostatic.base import jax_internals, jaxprs, limits
from tostatic.base.checks import check_p
from tostatic.errors import Refusal
from tostatic.ir.division import Division
from tostatic.ir.ops import carried
from tostatic.ir.program import Atom, Block, Const, Location, Op, Type, Var
from tostatic.ir.schema import build
from tostatic.runtime import placement
from tostatic.stage import inlining, jax_params, state, surfacing

DATA: frozenset[Any] = frozenset(["data"])
_FILLING = ("broadcast_in_dim", "convert_element_type")


class Scope:
    """Ops being recorded. Their results can be used while it is open, or once it is spliced."""

    __slots__ = ("block", "into", "is_open", "parent")

    def __init__(self, parent: Scope | None, block: Block | None = None) -> None:
        self.parent, self.block = parent, block or Block()
        self.is_open = True
        self.into: Scope | None = None

    @property
    def alive(self) -> bool:
        scope = self
        while scope.into:
            scope = scope.into
        if scope is not self:
            self.into = scope
        return scope.is_open


class Traced(jax.core.Tracer):
    """A variable of the Program, with what staging knows about it.

    ssa: the variable itself. JAX's arrays have a method `var` already.
    needs: why it is no constant: `DATA`, or guesses that could be dropped.
    bounds: for an integer, its least and greatest value.
    dimension: for an integer, the symbolic size that it is.
    linear: for an integer, `(base, factor, offset)` where it equals `base * factor + offset`.
    extreme: for an integer, `(min, a, b)` or `(max, a, b)` if it was made so.
    implies: for a bool, what else is known once it is known to be true, or false.
    """

    __slots__ = "ssa scope needs op constant dimension origin bounds linear extreme implies".split()  # noqa: SIM905

    def __init__(self, trace: Builder, var: Var, scope: Scope, needs: frozenset[Any]) -> None:
        super().__init__(trace, var.type)
        self.ssa, self.scope, self.needs = var, scope, needs
        self.op: tuple[Op, Sequence[Any]] | None = None
        self.constant: Any = None
        self.dimension: Any = None
        self.origin: Location | None = None
        self.bounds: tuple[int, int] | None = None
        self.linear: tuple[Traced, int, int] | None = None
        self.extreme: tuple[Any, Any, Any] | None = None
        self.implies: dict[bool, list[tuple[Traced, bool]]] = {}

    def to_concrete_value(self) -> Any:
        # Inside `shard_map`, even a constant has a sharding that only the run can give it.
        if self.needs or self.op is None or jax.sharding.get_abstract_mesh().manual_axes:
            return self.constant
        (op, inputs), self.op = self.op, None
        values = [x.to_concrete_value() if isinstance(x, Traced) else x for x in inputs]
        if any(value is None for value in values):
            return None
        primitive = op.attrs["primitive"]
        with jax.core.eval_context(), jax.enable_x64(True):
            results = primitive.bind(*values, **primitive.get_bind_params(op.attrs["params"]))
        results = results if primitive.multiple_results else [results]
        self.constant = results[op.outputs.index(self.ssa)]
        return self.constant


class Builder(jax.core.Trace):
    """Records ops into the current scope.

    is_jax: whether the ops come from the user's JAX code, and not from our rules for NumPy's.
    is_eager: whether plain JAX would run them one by one. is_whole: or compile them as one.
    is_differentiating: whether the transformation nearest around is a derivative.
    captured: tracers of other traces that were used here, with the inputs that stand for them.
    heeding: for each `try` around, whether and how it would act on Ctrl-C.
    work: the most that each loop does. hides_long_loop: one was staged beneath a transformation.
    """

    def __init__(self, most_ops: int = limits.OPS) -> None:
        super().__init__()
        self.most_ops = most_ops
        self.requires_low = False
        self.is_eager = jax_internals.is_eager()
        self.is_differentiating = jax_internals.is_differentiating()
        if self.is_eager:
            jax_internals.count_as_eager(self)
        self.root = self.scope = Scope(None)
        self.inputs: list[Traced] = []
        self.captured: dict[int, tuple[Any, Traced]] = {}
        self.patching = self.is_jax = self.is_whole = self.hides_long_loop = False
        self.unsettled: list[tuple[Any, Any]] = []  # pairs of objects that may be one
        self.recorded = 0
        self.heeding: list[state.Guess | None] = []
        self.work: dict[Op, float] = {}
        self.computed: dict[Hashable, tuple[Any, Any]] = {}

    # Variables

    def variable(self, type: Type, needs: frozenset[Any], scope: Scope | None = None) -> Traced:
        return Traced(self, Var(type), scope or self.scope, needs)

    def input(self, type: Type, name: str | None, needs: frozenset[Any] = DATA) -> Traced:
        tracer = self.variable(type, needs, self.root)
        tracer.ssa.name = name
        self.inputs.append(tracer)
        return tracer

    def owns(self, value: Any) -> bool:
        return isinstance(value, Traced) and value._trace is self

    def atom(self, value: Any) -> Atom:
        if self.owns(value):
            if not (self.patching or value.scope.alive):
                raise Refusal(
                    "a value that left its run-time branch or loop inside an opaque object",
                    "Keep it in a variable, a list, a dict or an attribute instead.",
                )
            return value.ssa
        if isinstance(value, jax.core.Tracer):
            if id(value) not in self.captured:
                self.captured[id(value)] = value, self.input(jax.typeof(value), None)
            return self.captured[id(value)][1].ssa
        return Const(jax.typeof(value), value)

    def once(self, key: Hashable, operands: Any, compute: Callable[[], Any]) -> Any:
        """Reuse a result, so that equal sizes are one object. The key may hold operands' ids."""
        result = self.computed.get(key, (None,))[0]
        if self.patching or not self.is_current():
            return compute()
        if result is None or not result.scope.alive:
            result, _ = self.computed[key] = compute(), operands
        return result

    # Scopes

    def open(self, block: Block | None = None) -> Scope:
        self.scope = Scope(self.scope, block)
        return self.scope

    def close(self, scope: Scope) -> None:
        assert scope.parent
        scope.is_open, self.scope = False, scope.parent

    def splice(self, scope: Scope) -> None:
        """Move the ops of a closed scope to the end of the current one."""
        self.scope.block.ops += scope.block.ops
        scope.block.ops, scope.into = [], self.scope

    @contextlib.contextmanager
    def patch(self, block: Block) -> Iterator[None]:
        """Add ops to a block that is finished already, before its exit."""
        saved, last = (self.scope, self.patching), block.ops.pop()
        self.scope, self.patching = Scope(None, block), True
        try:
            yield
        finally:
            self.scope.is_open = False
            self.scope, self.patching = saved
            block.ops.append(last)

    # Ops

    def append(self, op: Op) -> Op:
        self.recorded += 1
        if self.recorded > self.most_ops:
            raise limits.exceeded("OPS")
        op.location = op.location or state.here()
        self.scope.block.ops.append(op)
        return op

    def emit(self, name: str, inputs: Sequence[Any] = (), **attrs: Any) -> list[Traced]:
        """Record one of our own ops."""
        op = self.append(build(name, list(map(self.atom, inputs)), **attrs))
        return self._results(op, inputs, frozenset() if name in ("get", "set") else DATA)

    def _results(self, op: Op, inputs: Sequence[Any], needs: frozenset[Any]) -> list[Traced]:
        origin = None
        for value in inputs:
            if isinstance(value, jax.core.Tracer):
                more = value.needs if self.owns(value) else DATA  # type: ignore[attr-defined]
                needs = needs | more if needs and more is not needs else more
                origin = origin or getattr(value, "origin", None)
        results = [Traced(self, var, self.scope, needs) for var in op.outputs]
        for result in results:
            result.origin = origin or op.location
        return results

    def _leaf(
        self, primitive: Primitive, inputs: Sequence[Any], params: Any, types: Any, effects: Any
    ) -> list[Traced]:
        if self.is_jax:
            state.now.outside.note_jax()
            params = jax_params.with_callers_x64(primitive.name, params, state.now.x64)
        attrs = {"primitive": primitive, "params": params, "effects": bool(effects)}
        if hasattr(primitive, "how") or (
            self.is_jax and inlining.is_div(primitive) and not self.is_whole
        ):
            how = getattr(primitive, "how", Division()).between(np.shape(inputs[1]), types[0].shape)
            attrs |= {"primitive": jax.lax.div_p, "rounds": how}
        elif self.is_jax:
            attrs["rounds"] = "result"
        op = Op("primitive", list(map(self.atom, inputs)), list(map(Var, types)), attrs)
        sizes = [size for type in types for size in getattr(type, "shape", ())]
        varies = effects or any(map(jax.export.is_symbolic_dim, [params.get("dim"), *sizes]))
        results = self._results(self.append(op), inputs, DATA if varies else frozenset())
        for result in results:
            result.op = None if result.needs else (op, inputs)
        return results

    # What JAX calls

    def stage_value(self, value: Any) -> Any:
        if isinstance(value, jax.core.Tracer):
            return value
        type = jax.typeof(value)
        params = {"new_dtype": type.dtype, "weak_type": type.weak_type, "sharding": None}
        return self._placed(
            *self._leaf(jax.lax.convert_element_type_p, [value], params, [type], ())
        )

    def process_primitive(self, primitive: Primitive, inputs: Any, params: Any, /) -> Any:
        if primitive is check_p:
            with self.current():
                state.now.flow.check(inputs[0], params["failure"], inputs[1])
            return []
        if primitive.name == "rounded":  # From a nested Program. Lowering will see to it again.
            return inputs[0]
        if primitive.name == "jit" and inlining.is_worthwhile(params):
            return self._inline(params, inputs)
        types, effects = primitive.abstract_eval(*map(jax.typeof, inputs), **params)
        if primitive.name == "device_put":
            results = self._leaf(primitive, inputs, params, types, effects)
            with set_current_trace(self):
                return jax_params.constrained(results, params["devices"])
        if primitive.multiple_results:
            return self._record(primitive, inputs, params, types, effects)
        result = self._leaf(primitive, inputs, params, [types], effects)[0]
        return self._placed(result) if primitive.name in _FILLING else result

    def _placed(self, result: Traced) -> Any:
        """A new array, where it would lie in plain JAX."""
        if not self.is_jax or not placement.matters():
            return result
        place = jax_internals.place_of_new_array(result.shape)
        is_model = self.owns(place) and not place.weak_type
        if is_model:
            self.scope.block.ops[-1].attrs["like"] = place.ssa
        with set_current_trace(self), self.running_jax(False):
            if isinstance(place, jax.sharding.Sharding) and result.ndim >= len(
                getattr(place, "spec", ())
            ):
                return jax.device_put(result, place)
            return jax_params.sharded_like(result, place) if is_model else result

    def _inline(self, params: Any, inputs: Sequence[Any]) -> list[Any]:
        ops, body = self.scope.block.ops, params["jaxpr"]
        before = len(ops)
        with set_current_trace(self):
            results = jax.core.eval_jaxpr(body.jaxpr, body.consts, *inputs)
        # A literal would pass for a Python number.
        results = list(map(self.stage_value, results))
        if self.is_jax and self.is_eager:
            inlining.place_divisions(ops[before:], params)
            with set_current_trace(self):
                results = [apart_from(inputs, x) for x in results]
        if self.is_jax and not body.effects and not jaxprs.contains(body, "rounded"):
            is_alone = self.is_eager and not self.is_whole
            varies = [x.needs if self.owns(x) else isinstance(x, jax.core.Tracer) for x in inputs]
            passed = inlining.passed_constants(ops[before:], body.jaxpr, varies) if is_alone else {}
            inlining.round_results_only(ops[before:], [x.ssa for x in results if self.owns(x)])
            for op, rounds in passed.items():
                if rounds != "unfolded" or self is state.now.outside.root:
                    op.attrs["rounds"] = rounds
        return results

    def _record(self, primitive: Any, inputs: Any, params: Any, types: Any, effects: Any) -> Any:
        if primitive.name == "scan" and self.is_jax:  # It puts on the device what it goes through.
            for value in inputs[sum(jax_internals.scan_counts(params)) :]:
                state.now.flow.marked.pop(id(value), None)
        found = surfacing.restage(self, primitive, inputs, params) if effects else None
        if found is None:
            found = self._leaf(primitive, inputs, params, types, effects)
            surfacing.heed_interrupts(self)
        return found

    def _process_call(self, method: str, primitive: Any, *args: Any, **options: Any) -> Any:
        """Let JAX turn a call that holds Python functions into equations, and record those."""
        at = next(i for i, arg in enumerate(args) if isinstance(arg, (list, tuple)))

        given: list[Any] = []

        def bind(*inputs: Any) -> Any:
            with take_current_trace() as trace:
                rule = getattr(trace, method)
                given.append(rule(primitive, *args[:at], list(inputs), *args[at + 1 :], **options))
                return list(given[0])

        def record(eqn: Any, inputs: Sequence[Any]) -> Any:
            types = [var.aval for var in eqn.outvars]
            return self._record(eqn.primitive, inputs, eqn.params, types, eqn.effects)

        results = jaxprs.evaluate(jax.make_jaxpr(bind)(*args[at]), args[at], record)
        return given[0].update(results) if method == "process_shard_map" else results

    process_call = functools.partialmethod(_process_call, "process_call")
    process_shard_map = functools.partialmethod(_process_call, "process_shard_map")
    process_custom_jvp_call = functools.partialmethod(_process_call, "process_custom_jvp_call")  # type: ignore[assignment]
    process_custom_vjp_call = functools.partialmethod(_process_call, "process_custom_vjp_call")  # type: ignore[assignment]

    @contextlib.contextmanager
    def current(self) -> Iterator[None]:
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


def apart_from(inputs: Sequence[Any], result: Any) -> Any:
    """A result that is one of the inputs could pass for a NumPy value that JAX has not touched."""
    is_input = state.now.flow.marked and any(result is x for x in inputs)
    return jax.lax.copy_p.bind(result) if is_input else result


def constant_of(data: Any) -> Any:
    """The value of an array that depends on no input, as NumPy's; otherwise None."""
    if isinstance(data, jax.core.Tracer):
        data = data.to_concrete_value() if isinstance(data, Traced) else None
    return None if data is None else np.asarray(data)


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
        op.inputs = [renamed.get(atom, atom) for atom in op.inputs]  # type: ignore[arg-type]
        for inner in op.blocks:
            finish_block(inner, renamed)
        if before:
            op.outputs = [Var(var.type, var.name, var.home) for var in carried(op)]
            renamed.update(zip(carried(op), op.outputs))
        ops.append(op)
    block.ops = ops
