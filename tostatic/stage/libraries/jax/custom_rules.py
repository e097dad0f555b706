"""`custom_jvp` and `custom_vjp`, whose function and rules get NumPy's and Python's values as such.

The function closes over those values. The rules may run when staging is over, so they get the
constants among them, and the rest by way of one more operand.
"""

from __future__ import annotations

import inspect
import itertools
from typing import Any

import jax
import numpy as np

from tostatic.base import flax_internals, jax_internals
from tostatic.stage.core import calls, exceptions, operations, outside, provenance
from tostatic.stage.core.attempts import caller, guards
from tostatic.stage.core.trace import recording
from tostatic.stage.libraries.jax import callbacks, carried, foreign, passing
from tostatic.stage.libraries.jax.carried import Carried
from tostatic.stage.numbers.scalars import is_jax, is_number

# With one of these, the rules of a `custom_vjp` take or give more than the operands.
_OTHER_FORMS = "symbolic_zeros", "with_logs", "with_accums", "remat_rules"


def is_served(custom: Any) -> bool:
    if not isinstance(custom, (jax.custom_jvp, jax.custom_vjp)) or provenance.is_fixed(custom):
        return False
    is_late = getattr(custom, "optimize_remat", False)  # That calls the function in a jaxpr.
    return not is_late and _is_users(_function_of(custom)[0])


def _is_users(function: Any) -> bool:
    return inspect.isfunction(function) and not provenance.is_library(function)


def _function_of(custom: Any) -> tuple[Any, bool]:
    """The user's function, and whether it gives its rule as a second result."""
    function = operations.get_attribute(custom, "fun")
    if passing.maker(function) == "custom_gradient" and provenance.is_library(function):
        return passing.held_by(function, "fun"), True
    return callbacks.origin(function), False


def call(custom: Any, *args: Any, **kwargs: Any) -> Any:
    """JAX calls the function with the operands as it took them, unless it is making a jaxpr."""
    function, gives_rule = _function_of(custom)
    if gives_rule and kwargs:
        return foreign.call(custom, args, kwargs)
    if not gives_rule:
        bound = exceptions.natively(inspect.signature(function).bind, *args, **kwargs)
        bound.apply_defaults()
        if kwargs.keys() & bound.kwargs.keys():
            return foreign.call(custom, args, kwargs)
    given = args if gives_rule else bound.args
    static, leaves = (
        operations.get_attribute(custom, "nondiff_argnums"),
        list(map(passing.leaves, given)),
    )
    has_host = [any(map(passing.is_host, x)) and not any(map(is_jax, x)) for x in leaves]
    is_eager = not any(has_host) or passing.is_eager()
    if not is_eager and not _is_differentiating():  # Only what is static stays out of the jaxpr.
        varies = [bool(carried.kinds_of(dict(enumerate(x)))) for x in leaves]
        has_host = [has_host[i] and varies[i] and i in static for i in range(len(given))]
    if not any(has_host):
        return foreign.call(custom, args, kwargs)
    is_direct = not any(map(is_jax, itertools.chain(*leaves))) and passing.is_untransformed()
    if not is_direct and any(map(passing.is_padded, itertools.chain(*leaves))):
        return foreign.call(custom, args, kwargs)
    seen = {
        i: x if i in static else calls.call(jax.tree.map, passing.narrowed, x)
        for i, x in enumerate(given)
        if has_host[i]
    }
    if not is_direct:
        # The rule of a `custom_gradient` is a closure, which cannot outlast its staging.
        if gives_rule:
            outside.require_tracing(caller.is_transformed)
        operands = _Operands(seen, is_eager, not (gives_rule and caller.is_transformed))
        # The function closes over them, and JAX allows those no derivative.
        seen = {i: x for i, x in seen.items() if is_eager or i in static}
        seen = {i: calls.call(jax.tree.map, passing.stopped, x) for i, x in seen.items()}

    def primal(*all: Any) -> Any:
        result = calls.call(function, *(seen.get(i, x) for i, x in enumerate(all[: len(given)])))
        return result[0] if gives_rule else result

    def run(custom: Any, primal: Any, *given: Any) -> Any:
        return operands.call(custom, primal, given)

    run.__name__ = function.__name__
    return primal(*given) if is_direct else foreign.call(run, (custom, primal, *given), {})


def _is_differentiating() -> bool:
    answer = guards.answer(jax_internals.is_differentiating)
    guards.identical(answer, recording.root.is_differentiating, "the trace")
    return jax_internals.is_differentiating()


def _takes_carried(rule: Any) -> bool:
    """Whether only the user's functions will look at its arguments."""
    name = getattr(getattr(rule, "__code__", None), "co_qualname", "")
    is_relay = name.startswith(("custom_jvp.defjvps.", "custom_gradient."))
    return is_relay or callbacks.is_callback(jax_internals.unwrapped(rule))


def _with_leaves(tree: Any, values: dict[int, Any]) -> Any:
    layout: Any
    leaves, layout = jax.tree.flatten(tree, flax_internals.has_trace)
    return layout.unflatten(itertools.starmap(values.get, enumerate(leaves)))


class _Operands:
    """By the position of an argument, and then of a leaf: its constant, or its run-time data."""

    def __init__(self, seen: dict[int, Any], is_eager: bool, may_carry: bool) -> None:
        self.is_eager, self.may_carry = is_eager, may_carry
        self.kinds: dict[int, carried.Kinds] = {}
        self.constants: dict[int, dict[int, Any]] = {}
        self.data: dict[int, dict[int, Any]] = {}
        for i, tree in seen.items():
            leaves = dict(enumerate(carried.leaves(tree)))
            self.kinds[i] = carried.kinds_of(leaves)
            self.data[i] = {at: carried.data_of(leaves.pop(at)) for at, _, _ in self.kinds[i]}
            found = {at: x if is_number(x) else carried.data_of(x) for at, x in leaves.items()}
            self.constants[i] = {
                at: x.copy() if isinstance(x, np.ndarray) else x
                for at, x in found.items()
                if isinstance(x, np.ndarray) or (is_number(x) and carried.data_of(x) is None)
            }

    def call(self, custom: Any, primal: Any, given: tuple[Any, ...]) -> Any:
        """Call a copy of `custom` that is made for these operands."""
        new, static = object.__new__(type(custom)), sorted(custom.nondiff_argnums)
        vars(new).update(vars(custom), fun=primal)
        is_jvp, kinds, constants = isinstance(custom, jax.custom_jvp), self.kinds, self.constants
        rules = [custom.jvp] if is_jvp else [custom.fwd, custom.bwd]
        if not all(rules) or (not is_jvp and any(getattr(custom, x, None) for x in _OTHER_FORMS)):
            return new(*given)
        is_carried = self.may_carry and all(map(_takes_carried, rules))
        if not is_carried:
            kinds = dict.fromkeys(kinds, ())
        data = {i: x for i, x in self.data.items() if kinds[i]}
        moving = [i for i in range(len(given)) if i not in static]

        def restored(data: Any, places: Any, args: Any) -> tuple[Any, ...]:
            def one(i: int, tree: Any) -> Any:
                if i not in kinds:
                    return tree
                tree = _with_leaves(tree, constants[i] | data.get(i, {}))
                has_numpy = any(hasattr(x, "dtype") for x in constants[i].values())
                return Carried(tree, kinds[i]) if i in data or (is_carried and has_numpy) else tree

            return tuple(map(one, places, args))

        is_eager = self.is_eager

        def jvp(*args: Any) -> Any:
            if is_eager:
                jax_internals.count_as_eager()
            *fixed, (*primals, data), tangents = args
            fixed = restored(data, static, fixed)  # type: ignore[assignment]
            return custom.jvp(*fixed, restored(data, moving, primals), tuple(tangents[:-1]))

        def fwd(*args: Any) -> Any:
            if is_eager:
                jax_internals.count_as_eager()
            *first, data = args
            result, residuals = callbacks.forward(
                custom.fwd, restored(data, itertools.count(), first)
            )
            return result, (residuals, {i: x for i, x in data.items() if i in static})

        def bwd(*args: Any) -> Any:
            *fixed, (residuals, data), cotangent = args
            found = custom.bwd(*restored(data, static, fixed), residuals, cotangent)
            return (*found, None) if isinstance(found, (tuple, list)) else found

        vars(new).update({"jvp": jvp} if is_jvp else {"fwd": fwd, "bwd": bwd})
        given = tuple(
            _with_leaves(x, dict.fromkeys(data[i], 0)) if i in static and i in data else x
            for i, x in enumerate(given)
        )
        return new(*given, data)
