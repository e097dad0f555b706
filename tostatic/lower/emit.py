"""Runs a Program with no jumps under the current JAX trace.

One sticky status goes along: zero, or the number of the first check that failed, with its detail
in the higher bits. Once it is set, loops end and the host is not called.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from tostatic.ir.ops import LOOPS
from tostatic.ir.program import Atom, Block, Const, Op, Program
from tostatic.lower import host, reversible

CODE_BITS = 20
_STATUS_OPS = ("check", "host_call")


def failures_of(program: Program) -> list[Op]:
    """The ops that can fail. An op's number is its position, counted from one."""
    return [op for op in program.body.walk() if op.name in _STATUS_OPS]


def has_64_bits(program: Program) -> bool:
    ops = list(program.body.walk())
    types = [atom.type for op in ops for atom in (*op.inputs, *op.outputs)]
    wide = any(str(type.dtype) in ("int64", "uint64", "float64", "complex128") for type in types)
    return (
        wide
        or any(op.name in (*_STATUS_OPS, *LOOPS) for op in ops)
        or any(
            x.type.dtype.itemsize >= 8 for x in program.inputs if isinstance(x.type.dtype, np.dtype)
        )
    )


def evaluate(
    program: Program, inputs: Sequence[Any], is_final: bool, call: Any = None
) -> tuple[Any, list[Any]]:
    """The status, or None if nothing can fail, and the results.

    is_final: whether nothing will differentiate or batch this. call: the host's number for the run.
    """
    codes = {op: code for code, op in enumerate(failures_of(program), 1)}
    emitter = _Emitter(dict(zip(program.inputs, inputs)), codes, is_final, call)
    return emitter.block(program.body, _State(np.int64(0) if codes else None, True))


@dataclasses.dataclass
class _State:
    """active: under `vmap` both arms of a branch run, and a loop must not start in the wrong one."""

    status: Any
    active: Any

    @property
    def sound(self) -> Any:
        return np.True_ if self.status is None else self.status == 0


@dataclasses.dataclass
class _Emitter:
    values: dict[Any, Any]
    codes: dict[Op, int]
    is_final: bool
    call: Any

    def read(self, atom: Atom) -> Any:
        if not isinstance(atom, Const):
            return self.values[atom]
        type, value = atom.type, atom.value
        if value is None:
            return jnp.zeros(type.shape, type.dtype)
        if (
            isinstance(value, np.ndarray)
            and value.size > 1
            and value.tobytes() == value.flat[0].tobytes() * value.size
        ):
            return lax.full(type.shape, value.flat[0], type.dtype)
        return value

    def exact(self, atoms: Sequence[Atom], like: Sequence[Any]) -> list[Any]:
        """JAX wants both arms, and every trip, to agree on which values are weakly typed."""
        return [_as_type(self.read(atom), var.type) for atom, var in zip(atoms, like)]

    def block(self, block: Block, state: _State) -> tuple[Any, list[Any]]:
        *ops, exit = block.ops
        for op in ops:
            results = getattr(self, f"_{op.name}")(op, state)
            self.values.update(zip(op.outputs, results or ()))
        return state.status, self.exact(exit.inputs, exit.attrs["target"].outputs)

    def _can_fail(self, op: Op) -> bool:
        return any(inner in self.codes for block in op.blocks for inner in block.walk())

    def _primitive(self, op: Op, state: _State) -> list[Any]:
        primitive = op.attrs["primitive"]
        results = primitive.bind(
            *map(self.read, op.inputs), **primitive.get_bind_params(op.attrs["params"])
        )
        return results if primitive.multiple_results else [results]

    def _get(self, op: Op, state: _State) -> list[Any]:
        array, *starts = map(self.read, op.inputs)
        box = lax.dynamic_slice(array, starts, op.attrs["sizes"], allow_negative_indices=False)
        return [lax.reshape(box, op.outputs[0].type.shape)]

    def _set(self, op: Op, state: _State) -> list[Any]:
        array, value, *starts = map(self.read, op.inputs)
        box = lax.reshape(value, op.attrs["sizes"])
        return [lax.dynamic_update_slice(array, box, starts, allow_negative_indices=False)]

    def _sound(self, op: Op, state: _State) -> list[Any]:
        return [state.sound]

    def _check(self, op: Op, state: _State) -> None:
        ok, detail = map(self.read, op.inputs)
        failed = jnp.asarray((detail << CODE_BITS) | self.codes[op], np.int64)
        state.status = lax.select(state.sound & ~jnp.asarray(ok), failed, state.status)

    def _host_call(self, op: Op, state: _State) -> list[Any]:
        enabled = state.sound & state.active
        ok, results = host.call(
            op.attrs["function"],
            self.call,
            enabled,
            list(map(self.read, op.inputs)),
            op.attrs["types"],
        )
        state.status = lax.select(enabled & ~ok, np.int64(self.codes[op]), state.status)
        return results

    def _if(self, op: Op, state: _State) -> list[Any]:
        condition, can_fail = self.read(op.inputs[0]), self._can_fail(op)

        def arm(block: Block, taken: Any) -> Any:
            active = True if self.is_final else taken & state.active
            status, results = self.block(block, _State(state.status, active))
            return status if can_fail else None, results

        then = functools.partial(arm, op.blocks[0], condition)
        otherwise = functools.partial(arm, op.blocks[1], self.is_final or ~jnp.asarray(condition))
        status, results = lax.cond(condition, lambda: then(), lambda: otherwise())
        state.status = status if can_fail else state.status
        return results

    def _while(self, op: Op, state: _State) -> list[Any]:
        body, counted, can_fail = op.blocks[0], op.name == "for", self._can_fail(op)
        count = self.read(op.inputs[0]) if counted else None
        always = counted and all(
            isinstance(x, Const) and x.value for x in (op.inputs[1], body.ops[-1].inputs[0])
        )

        def trip(carry: Any) -> Any:
            i, status, values = carry
            self.values.update(zip(body.params, [i] * counted + values))
            status, values = self.block(
                body, _State(status if can_fail else state.status, state.active)
            )
            return i + 1 if counted else None, status if can_fail else None, values

        def goes_on(carry: Any) -> Any:
            i, status, values = carry
            going = (i < count) & (always or values[0]) if counted else values[0]
            return going & _State(status if can_fail else state.status, True).sound & state.active

        carry = (
            np.int64(0) if counted else None,
            state.status if can_fail else None,
            self.exact(op.inputs[counted:], op.outputs),
        )
        if always and isinstance(op.inputs[0], Const):
            carry, _ = lax.scan(
                lambda carry, _: (trip(carry), None),
                carry,
                length=int(count),
                unroll=op.attrs.get("unroll") or 1,
            )
        else:
            carry = (lax.while_loop if self.is_final else reversible.while_loop)(
                goes_on, trip, carry
            )
        state.status = carry[1] if can_fail else state.status
        return carry[2]

    _for = _while


def _as_type(value: Any, type: Any) -> Any:
    if not isinstance(type.dtype, np.dtype) or jax.typeof(value).weak_type == type.weak_type:
        return value
    return lax.convert_element_type_p.bind(
        value, new_dtype=type.dtype, weak_type=type.weak_type, sharding=None
    )
