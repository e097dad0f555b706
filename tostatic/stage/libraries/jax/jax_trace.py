"""What JAX calls on a builder, so that any JAX code is recorded for free."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.extend.core import JaxprEqn, Primitive, set_current_trace, take_current_trace

from tostatic.base import checks, jax_internals, jaxprs
from tostatic.base.dtypes import is_tracer
from tostatic.ir import sharding
from tostatic.ir.division import Division
from tostatic.ir.program import Op, Var
from tostatic.runtime import placement
from tostatic.sizes import windows
from tostatic.stage.core import bridges, exceptions, outside
from tostatic.stage.core.attempts import caller
from tostatic.stage.core.callees import Args, Callee, Keywords
from tostatic.stage.core.lessons import DATA
from tostatic.stage.core.trace import Builder, Traced, recording
from tostatic.stage.libraries.jax import inlining, surfacing
from tostatic.stage.libraries.jax.surfacing import Arrays

_CALLBACKS = ("debug_callback", "io_callback", "pure_callback")
_AT_COMPILE_TIME = jax_internals.setting("eager_constant_folding")
_FILLING = ("broadcast_in_dim", "convert_element_type")


class JaxBuilder(Builder):
    def _leaf(
        self, primitive: Primitive, inputs: Arrays, params: Keywords, types: Args, effects: object
    ) -> list[Traced]:
        if self.is_jax:
            outside.note_jax()
            params = _with_callers_x64(primitive.name, params, caller.x64)
        attrs = {"primitive": primitive, "params": params, "effects": bool(effects)}
        is_lone_division = self.is_jax and inlining.is_div(primitive) and not self.is_whole
        if is_lone_division or hasattr(primitive, "how"):
            how = getattr(primitive, "how", Division()).between(np.shape(inputs[1]), types[0].shape)
            attrs |= {"primitive": jax.lax.div_p, "rounds": how}
        elif self.is_jax:
            attrs["rounds"] = "later" if self.is_whole else "result"
        op = Op("primitive", list(map(self.atom, inputs)), list(map(Var, types)), attrs)
        sizes = [size for type in types for size in getattr(type, "shape", ())]
        varies = effects or any(map(jax.export.is_symbolic_dim, [params.get("dim", 0), *sizes]))
        results = self.results_of(self.append(op), inputs, DATA if varies else frozenset())
        for result in results:
            result.op = None if result.causes else (op, inputs)
        return results

    def stage_value(self, value: Any) -> jax.Array:
        if is_tracer(value):
            return value
        if _AT_COMPILE_TIME.value:
            with jax.core.eval_context():
                return jax.numpy.asarray(value)
        type = jax.typeof(value)
        params = {"new_dtype": type.dtype, "weak_type": type.weak_type, "sharding": None}
        (result,) = self._leaf(jax.lax.convert_element_type_p, [value], params, (type,), ())
        return self._placed(result)

    def process_primitive(
        self, primitive: Primitive, inputs: Arrays, params: Keywords, /
    ) -> object:
        if primitive is checks.check_p:
            with self.installed():
                exceptions.check(inputs[0], params["failure"], inputs[1])
            return []
        if primitive.name == "rounded":  # From a nested Program. Lowering will see to it again.
            return inputs[0]
        if _AT_COMPILE_TIME.value and (found := _evaluated(primitive, inputs, params)) is not None:
            return found
        is_call = primitive.name == "jit"
        if is_call and (found := self._opened(primitive, inputs, params)) is not None:
            return found
        if primitive is jax.lax.conv_general_dilated_p and windows.is_ragged(inputs, params):
            with set_current_trace(self):
                inputs, params = windows.made_even(inputs, params)
        types, effects = primitive.abstract_eval(*map(jax.typeof, inputs), **params)
        if primitive.name == "device_put":
            results = self._leaf(primitive, inputs, params, types, effects)
            with set_current_trace(self):
                return _constrained(results, params["devices"])
        if primitive.multiple_results:
            return self._record(primitive, inputs, params, types, effects)
        result = self._leaf(primitive, inputs, params, (types,), effects)[0]
        return self._placed(result) if primitive.name in _FILLING else result

    def _placed(self, result: Traced) -> jax.Array:
        """A new array, where it would lie in plain JAX."""
        if not self.is_jax or not placement.matters():
            return result
        place = jax_internals.place_of_new_array(result.shape)
        is_model = self.owns(place) and not place.weak_type
        if is_model:
            self.region.block.ops[-1].attrs["like"] = place.ssa
        has_axes = result.ndim >= len(getattr(place, "spec", ()))
        with set_current_trace(self), self.running_jax(False):
            if isinstance(place, jax.sharding.Sharding) and has_axes:
                return jax.device_put(result, place)
            if self is not recording.root and _commits(place, result) and self._is_real(place):
                # A transformation keeps no attribute of an op, but it does keep an operand.
                result, _ = jax.lax.optimization_barrier((result, jax.lax.stop_gradient(place)))
            return _sharded_like(result, place) if is_model else result

    def _is_real(self, value: Any) -> bool:
        """Whether plain JAX would surely have an array here, and no tracer of a transformation."""
        if not self.owns(value):
            return self.is_eager and recording.root.owns(value)
        real = {own.ssa for given, own in self.captured.values() if self._is_real(given)}
        regions = [self.region]
        while regions[0].parent:
            regions.insert(0, regions[0].parent)
        for op in (op for region in regions for op in region.block.ops if not op.blocks):
            if all(x in real for x in op.inputs if isinstance(x, Var)):
                real.update(op.outputs)
        return self.is_eager and value.ssa in real

    def _opened(self, jit: Primitive, inputs: Arrays, params: Keywords) -> Arrays | None:
        """The results of a jitted call, or None if it is to stay one op."""
        is_alone = self.is_jax and self.is_eager and not self.is_whole
        if is_alone and inlining.may_merge_steps(params["jaxpr"]):
            if (constants := inlining.on_constants(jit, inputs, params)) is not None:
                return list(map(self.stage_value, constants))
            if self is not recording.root and jaxprs.is_foreign(params["jaxpr"]):
                return None  # A transformation keeps it whole, and the outer builder inlines that.
        return self._inline(params, inputs) if inlining.is_worthwhile(params) else None

    def _inline(self, params: Keywords, inputs: Arrays) -> Arrays:
        ops, body = self.region.block.ops, params["jaxpr"]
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
            varies = [x.causes if self.owns(x) else is_tracer(x) for x in inputs]
            passed = inlining.passed_constants(ops[before:], body.jaxpr, varies) if is_alone else {}
            inlining.round_results_only(ops[before:], [x.ssa for x in results if self.owns(x)])
            for op, rounds in passed.items():
                if rounds != "unfolded" or self is recording.root:
                    op.attrs["rounds"] = rounds
        return results

    def _record(
        self, primitive: Primitive, inputs: Arrays, params: Keywords, types: Args, effects: object
    ) -> Arrays:
        if primitive.name == "scan" and self.is_jax:  # It puts on the device what it goes through.
            for value in inputs[sum(jax_internals.scan_counts(params)) :]:
                bridges.handed_out.by_id.pop(id(value), None)
        found = surfacing.restage(self, primitive, inputs, params) if effects else None
        if found is None:
            found = self._leaf(primitive, inputs, params, types, effects)
            surfacing.heed_interrupts(self)
        return found

    def _process_call(
        self, method: str, primitive: Primitive, *args: Any, **options: object
    ) -> object:
        """Let JAX turn a call that holds Python functions into equations, and record those."""
        at = next(i for i, arg in enumerate(args) if isinstance(arg, (list, tuple)))
        given: list[Any] = []

        def bind(*inputs: object) -> list[object]:
            with take_current_trace() as trace:
                rule = getattr(trace, method)
                given.append(rule(primitive, *args[:at], list(inputs), *args[at + 1 :], **options))
                return list(given[0])

        def record(eqn: JaxprEqn, inputs: Arrays) -> Arrays:
            types = tuple(var.aval for var in eqn.outvars)
            return self._record(eqn.primitive, inputs, eqn.params, types, eqn.effects)

        results = jaxprs.evaluate(jax.make_jaxpr(bind)(*args[at]), args[at], record)
        return given[0].update(results) if method == "process_shard_map" else results

    process_call = functools.partialmethod(_process_call, "process_call")
    process_shard_map = functools.partialmethod(_process_call, "process_shard_map")
    process_custom_jvp_call = functools.partialmethod(_process_call, "process_custom_jvp_call")  # type: ignore[assignment]
    process_custom_vjp_call = functools.partialmethod(_process_call, "process_custom_vjp_call")  # type: ignore[assignment]


def _evaluated(primitive: Primitive, inputs: Arrays, params: Keywords) -> object:
    """For `ensure_compile_time_eval`, whose results a library may keep. None if it cannot be."""
    values = [x.to_concrete_value() if isinstance(x, Traced) else x for x in inputs]
    if any(x is None or is_tracer(x) for x in values) or primitive.name == "dim_as_value":
        return None
    with jax.core.eval_context():
        return primitive.bind(*values, **params)


def apart_from(inputs: Sequence[object], result: jax.Array) -> jax.Array:
    """A result that is one of the inputs could pass for a NumPy value that JAX has not touched."""
    is_input = bridges.handed_out.by_id and any(result is x for x in inputs)
    return jax.lax.copy_p.bind(result) if is_input else result


# Where what JAX gives a trace differs from what it does eagerly


@dataclasses.dataclass(frozen=True)
class _WithX64:
    """A callback may run on the thread that has turned x64 on for our program."""

    callback: Callee
    x64: bool

    def __call__(self, *args: object) -> object:
        with jax.enable_x64(self.x64):
            return jax.tree.map(_canonical, self.callback(*args))


def _canonical(value: object) -> np.ndarray:
    array = np.asarray(value)
    return array.astype(jax.dtypes.canonicalize_dtype(array.dtype), copy=False)


def _with_callers_x64(name: str, params: Keywords, x64: bool) -> Keywords:
    """The parameters of a primitive, with the callbacks in them under the caller's setting."""
    if name in _CALLBACKS and not isinstance(params["callback"], _WithX64):
        return params | {"callback": _WithX64(params["callback"], x64)}
    if not jaxprs.contains(tuple(params.values()), *_CALLBACKS):
        return params
    return {
        key: jaxprs.with_params(value, functools.partial(_with_callers_x64, x64=x64))
        for key, value in params.items()
    }


def _constrained(values: Sequence[jax.Array], targets: Sequence[object]) -> list[jax.Array]:
    """The results of a `device_put`, which `jit` would shard as it liked along automatic axes."""
    return [
        jax.lax.with_sharding_constraint(value, target) if _is_automatic(target) else value
        for value, target in zip(values, targets)
    ]


def _sharded_like(value: jax.Array, model: jax.Array) -> jax.Array:
    """The result of `zeros_like(model)`. XLA shards the operands of a select alike."""
    if value.shape != model.shape:
        return value
    if not _is_automatic(jax.typeof(model).sharding):
        return sharding.like(value, jax.typeof(model))
    unused = jax.lax.convert_element_type(jax.lax.stop_gradient(model), value.dtype)
    return jax.lax.select(jax.lax.optimization_barrier(np.True_), value, unused)


def _commits(model: Any, value: jax.Array) -> bool:
    """Whether `zeros_like(model)` lies on the model's devices, where there are others too."""
    if not is_tracer(model) or model.weak_type or jax.device_count() == 1:
        return False
    return value.shape == model.shape or jax.typeof(model).sharding.mesh.empty


def _is_automatic(place: object) -> bool:
    return isinstance(place, jax.NamedSharding) and place.mesh.are_all_axes_auto
