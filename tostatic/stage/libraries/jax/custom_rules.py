"""`custom_jvp` and `custom_vjp`, whose function and rules get NumPy's and Python's values as such.

The function closes over those values. The rules may run when staging is over, so they get the
constants among them, and the rest by way of one more operand.
"""

from __future__ import annotations

import inspect
import itertools
from collections.abc import Iterable
from typing import Any

import jax
from jax.custom_derivatives import CustomVJPPrimal

from tostatic.base import flax_internals, jax_internals
from tostatic.base.dtypes import PYTHON_DTYPES
from tostatic.errors import Refusal
from tostatic.stage.core import calls, choices, exceptions, heap, operations, outside, provenance
from tostatic.stage.core.attempts import caller
from tostatic.stage.core.callees import Args, Callee, Group, Keywords
from tostatic.stage.core.lessons import DATA
from tostatic.stage.core.trace import causes_of
from tostatic.stage.libraries.jax import callbacks, carried, foreign, jax_calls, passing
from tostatic.stage.libraries.jax.carried import Carried
from tostatic.stage.numbers.scalars import is_jax

_ByLeaf = dict[int, dict[int, object]]  # By the position of an argument, and then of a leaf.
# With one of these, the rules of a `custom_vjp` take or give more than the operands.
_OTHER_FORMS = "with_logs", "with_accums", "remat_rules"


@jax_calls.row(
    Group.INSTANCES(jax.custom_jvp),
    Group.INSTANCES(jax.custom_vjp),
    when=lambda custom: provenance.is_library(custom) and not provenance.is_fixed(custom),
)
def _call(custom: Callee, args: Args, kwargs: Keywords) -> object:
    """JAX calls the function with the operands as it took them, unless it is making a jaxpr."""
    if getattr(custom, "optimize_remat", False):  # That calls the function in a jaxpr.
        return jax_calls.call(custom, args, kwargs)
    function, gives_rule = _function_of(custom)
    if not inspect.isfunction(function) or provenance.is_library(function):
        return jax_calls.call(custom, args, kwargs)
    given = (None if kwargs else args) if gives_rule else _by_position(function, args, kwargs)
    if given is None:
        return foreign.call(custom, args, kwargs)
    static = operations.get_attribute(custom, "nondiff_argnums")
    leaves = list(map(passing.leaves, given))
    has_host = [any(map(passing.is_host, x)) and not any(map(is_jax, x)) for x in leaves]
    is_eager = not any(has_host) or passing.is_eager()
    if not is_eager and not passing.is_differentiating():
        # Only what is static stays out of the jaxpr.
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

    def primal(*all: object) -> object:
        result = calls.call(function, *(seen.get(i, x) for i, x in enumerate(all[: len(given)])))
        return result[0] if gives_rule else result

    if is_direct:
        return primal(*given)
    operands = _Operands(seen, is_eager)
    forward = _forward_rule(custom, function, gives_rule)
    _require_static(custom, (x for i, each in enumerate(leaves) if i in static for x in each))
    # The function closes over them, and JAX allows those no derivative.
    seen = {i: x for i, x in seen.items() if is_eager or i in static}
    seen = {i: calls.call(jax.tree.map, _stopped, x) for i, x in seen.items()}

    def run(custom: object, primal: object, forward: Callee | None, *given: object) -> object:
        return operands.call(custom, primal, forward, given)

    run.__name__ = function.__name__
    return foreign.call(run, (custom, primal, forward, *given), {})


def _function_of(custom: object) -> tuple[object, bool]:
    """The user's function, and whether it gives its rule as a second result."""
    function = operations.get_attribute(custom, "fun")
    if jax_internals.maker(function) == "custom_gradient" and provenance.is_library(function):
        return passing.held_by(function, "fun"), True
    return callbacks.origin(function), False


def _by_position(function: Callee, args: Args, kwargs: Keywords) -> Args | None:
    """All the arguments, or None if one of those that are given can go only by keyword."""
    bound = exceptions.natively(inspect.signature(function).bind, *args, **kwargs)
    bound.apply_defaults()
    return None if kwargs.keys() & bound.kwargs.keys() else bound.args


def _stopped(leaf: object) -> object:
    leaf = choices.single(leaf)
    return passing.through(jax.lax.stop_gradient, leaf) if passing.is_host(leaf) else leaf


def _forward_rule(custom: object, function: object, gives_rule: bool) -> Callee | None:
    """One of ours, if the forward rule of a `custom_vjp` could not take what is carried."""

    def staged(rule: object, *args: object) -> object:
        return calls.call(outside.held_by_library(rule, "the rule"), *args)

    def with_traced_rule(*args: object) -> object:
        """The rule of a `custom_gradient` is a closure, which cannot outlast its staging."""
        closed = (lambda: staged(function, *args),)
        return foreign.call(lambda closed: jax.custom_gradient(closed).fwd(), closed, {})

    def with_flags(flags: tuple[bool | None, ...], *args: object) -> object:
        """flags: whether each leaf is perturbed, or None for a static one."""
        primals = {
            at: heap.born(CustomVJPPrimal(leaf, flag))
            for at, (leaf, flag) in enumerate(zip(carried.leaves(args), flags))
            if flag is not None
        }
        return staged(rule, *carried.replaced(args, primals))

    if gives_rule:
        outside.require_tracing(caller.is_transformed)
        return with_traced_rule if caller.is_transformed else None
    if isinstance(custom, jax.custom_jvp) or not (rule := operations.get_attribute(custom, "fwd")):
        return None
    return with_flags if operations.get_attribute(custom, "symbolic_zeros") else None


def _require_static(custom: object, numbers: Iterable[object]) -> None:
    """A jitted rule may need their values, and be called when it is too late to drop a guess."""
    rules = (heap.read(custom, name) for name in ("jvp", "fwd", "bwd"))
    if any(isinstance(rule, jax_calls.JITTED) for rule in rules):
        outside.require_tracing(caller.is_transformed)
        for number in numbers if caller.is_transformed else ():
            if passing.is_varying(number, *PYTHON_DTYPES) and not causes_of(number.data) >= DATA:
                raise Refusal("a static argument of a jitted rule", "Pass a constant.", (number,))


def _takes_carried(rule: object) -> bool:
    """Whether only the user's functions will look at its arguments."""
    return jax_internals.is_relay(rule) or callbacks.is_callback(jax_internals.unwrapped(rule))


def _without_flags(args: Args) -> tuple[Args, Any]:
    """What `symbolic_zeros` gives a forward rule, as one argument for the flags, and the values."""
    leaves, layout = jax.tree.flatten(args, flax_internals.has_trace)
    flags = tuple(x.perturbed if isinstance(x, CustomVJPPrimal) else None for x in leaves)
    values = [x if flag is None else x.value for x, flag in zip(leaves, flags)]
    return (flags,), jax.tree.unflatten(layout, values)


def _with_leaves(tree: object, values: dict[int, object]) -> object:
    leaves, layout = jax.tree.flatten(tree, flax_internals.has_trace)
    return jax.tree.unflatten(layout, itertools.starmap(values.get, enumerate(leaves)))


class _Operands:
    """NumPy's and Python's values among the arguments: a constant, or run-time data, for each."""

    def __init__(self, seen: dict[int, object], is_eager: bool) -> None:
        self.is_eager = is_eager
        self.kinds: dict[int, carried.Kinds] = {}
        self.constants: _ByLeaf = {}
        self.data: _ByLeaf = {}
        for i, tree in seen.items():
            leaves = dict(enumerate(carried.leaves(tree)))
            self.kinds[i] = carried.kinds_of(leaves)
            self.data[i] = {at: carried.data_of(leaves.pop(at)) for at, _, _ in self.kinds[i]}
            self.constants[i] = {
                at: x if (data := carried.data_of(x)) is None else data.copy()
                for at, x in leaves.items()
                if passing.is_host(x)
            }

    def call(self, custom: Any, primal: object, forward: Callee | None, given: Args) -> object:
        """Call a copy of `custom` that is made for these operands."""
        new, static = object.__new__(type(custom)), sorted(custom.nondiff_argnums)
        vars(new).update(vars(custom), fun=primal)
        is_jvp, kinds, constants = isinstance(custom, jax.custom_jvp), self.kinds, self.constants
        rules = [custom.jvp] if is_jvp else [forward or custom.fwd, custom.bwd]
        if not all(rules) or (not is_jvp and any(getattr(custom, x, None) for x in _OTHER_FORMS)):
            return new(*given)
        is_carried = all(map(_takes_carried, rules))
        if not is_carried:
            kinds = dict.fromkeys(kinds, ())
        data = {i: x for i, x in self.data.items() if kinds[i]}
        moving = [i for i in range(len(given)) if i not in static]

        def restored(data: _ByLeaf, places: Iterable[int], args: Iterable[object]) -> Args:
            def one(i: int, tree: object) -> object:
                if i not in kinds:
                    return tree
                tree = _with_leaves(tree, constants[i] | data.get(i, {}))
                has_numpy = any(hasattr(x, "dtype") for x in constants[i].values())
                return Carried(tree, kinds[i]) if i in data or (is_carried and has_numpy) else tree

            return tuple(map(one, places, args))

        is_eager = self.is_eager  # The rules outlive staging, so they must not hold `self`.

        def jvp(*args: Any) -> object:
            if is_eager:
                jax_internals.count_as_eager()
            *fixed, (*primals, data), tangents = args
            given = *restored(data, static, fixed), restored(data, moving, primals)
            return custom.jvp(*given, tuple(tangents[:-1]))

        def fwd(*args: Any) -> object:
            if is_eager:
                jax_internals.count_as_eager()
            flags, (*first, data) = _without_flags(args) if custom.symbolic_zeros else ((), args)
            given = *flags, *restored(data, itertools.count(), first)
            rule: Any = forward or custom.fwd
            is_bare = jax_internals.is_relay(custom.bwd)  # It could not take carried residuals.
            result, residuals = rule(*given) if is_bare else callbacks.forward(rule, given)
            return result, (residuals, {i: x for i, x in data.items() if i in static})

        def bwd(*args: Any) -> object:
            *fixed, (residuals, data), cotangent = args
            found = custom.bwd(*restored(data, static, fixed), residuals, cotangent)
            return (*found, None) if isinstance(found, (tuple, list)) else found

        vars(new).update({"jvp": jvp} if is_jvp else {"fwd": fwd, "bwd": bwd})
        given = tuple(
            _with_leaves(x, dict.fromkeys(data[i], 0)) if i in static and i in data else x
            for i, x in enumerate(given)
        )
        return new(*given, data)
