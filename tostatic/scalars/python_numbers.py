"""Python's own meaning for a bool, int, float or complex that is known only at run time."""

from __future__ import annotations

import functools
import inspect
import math
import operator
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from tostatic.base import listener
from tostatic.errors import ProgramError, Refusal
from tostatic.numpy.operand import Operand
from tostatic.scalars import arithmetic as py
from tostatic.scalars import math_functions
from tostatic.scalars.arithmetic import Number, Rule, as_float, as_int, by_type, dividing
from tostatic.sizes.padded import Padded


def apply(
    function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Operand | tuple[Operand, ...]:
    """Stage `function(*args, **kwargs)`, for a key of `RULES` and at least one `Operand`."""
    sample = _on_samples(function, args, kwargs)
    numbers = [_number(function, value) for value in args]
    named = {name: _number(function, value) for name, value in kwargs.items()}
    if function is round and isinstance(sample, np.generic):
        return Operand(math_functions.round_numpy_scalar(*numbers, **named), "scalar")
    if named and not named.keys() <= inspect.signature(RULES[function]).parameters.keys():
        what = f"`{function.__name__}` with the keywords {', '.join(named)}"
        raise Refusal(what, "Leave them out, or call it through `host_call`.")
    try:
        result = RULES[function](*numbers, **named)
    except OverflowError as error:  # A constant int is too large for a float.
        raise ProgramError(error) from None
    return tuple(map(_operand, result)) if isinstance(result, tuple) else _operand(result)


def _on_samples(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Let Python itself say which types it accepts, and word the error."""
    try:
        with listener.quiet():
            return function(*map(_sample, args), **{k: _sample(v) for k, v in kwargs.items()})
    except ArithmeticError:
        return None  # It depends on the values, so the rule checks it.
    except (TypeError, ValueError) as error:
        arrays: list[Any] = [value.data for value in args if isinstance(value, Operand)]
        if isinstance(error, TypeError) or any(math.prod(x.shape) != 1 for x in arrays):
            raise ProgramError(error) from None
        return None


def _sample(value: Any) -> Any:
    if not isinstance(value, Operand):
        return value
    data: Any = value.data
    shape = (1,) * data.ndim if isinstance(data, Padded) else data.shape
    one = np.broadcast_to(np.ones((), data.dtype), shape)
    if value.kind == "array":
        return one
    return one[()] if value.kind == "scalar" else one.item()


def _number(function: Any, value: Any) -> Number:
    if isinstance(value, Operand):
        data: Any = value.data
        if isinstance(data, Padded):
            what = f"`{function.__name__}` of an array whose size is known only at run time"
            raise Refusal(what, "Take its element with `.item()`.")
        return data.reshape(()) if data.ndim else data
    if isinstance(value, (np.generic, np.ndarray)):
        value = value.item()
    kind: Any
    for kind in (bool, int, float, complex):
        if isinstance(value, kind):
            return kind(value)
    if value is None:
        return None
    what = f"`{function.__name__}` of a run-time number and a {type(value).__name__}"
    raise Refusal(what, "Use a bool, int, float or complex, or make the number a constant.")


def _operand(result: Number) -> Operand:
    return Operand(jnp.asarray(np.array(result)) if py.is_constant(result) else result, "python")


def _pow(base: Number, exp: Number, mod: Number = None) -> Number:
    if mod is not None:
        return math_functions.modular_power(base, exp, mod)
    return by_type(py.power_ints, py.power_floats, py.power_complexes)(base, exp)


def _complex(real: Number = 0.0, imag: Number = None) -> Number:
    if imag is None:
        return py.as_complex(real)
    x, y = as_float(py.real(real)), as_float(py.real(imag))
    if py.kind_of(imag) is complex:
        x = x - py.imag(imag)
    return lax.complex(x, y + py.imag(real) if py.kind_of(real) is complex else y)


def _abs_int(x: Number) -> Number:
    py.require_fit(lax.ne(x, py.MIN))
    return lax.abs(x)


def _abs_complex(z: Number) -> Number:
    length = math_functions.hypot(z.real, z.imag)
    py.require(lax.is_finite(length) | ~jnp.isfinite(z), abs, complex(1.7e308, 1.7e308))
    return length


def _truth(x: Number) -> Number:
    return x if py.kind_of(x) is bool else lax.ne(x, np.zeros((), x.dtype))


def _same(x: Number) -> Number:
    return x


def _part_by_part(function: Rule, otherwise: Rule) -> Rule:
    """From Python 3.14 on, a real operand is not made complex: its 0j would meet an infinity."""

    def rule(a: Number, b: Number) -> Number:
        is_left = py.kind_of(a) is complex
        if is_left == (py.kind_of(b) is complex) or (function is lax.div and not is_left):
            return otherwise(a, b)
        x, imag = as_float(b if is_left else a), py.imag(a if is_left else b)
        real = function(as_float(py.real(a)), as_float(py.real(b)))
        if function in (lax.mul, lax.div):
            return lax.complex(real, function(imag, x))
        return lax.complex(real, -imag if function is lax.sub and not is_left else imag)

    return rule if sys.version_info >= (3, 14) else otherwise


_floor_divide = by_type(py.floor_divide_ints, py.floor_divide_floats)
_modulo = by_type(py.modulo_ints, py.modulo_floats)
_abs = by_type(_abs_int, lax.abs, _abs_complex)

RULES: dict[Any, Rule] = {
    operator.add: _part_by_part(lax.add, by_type(py.add_ints, lax.add, lax.add)),
    operator.sub: _part_by_part(lax.sub, by_type(py.subtract_ints, lax.sub, lax.sub)),
    operator.mul: _part_by_part(lax.mul, by_type(py.multiply_ints, lax.mul, lax.mul)),
    operator.truediv: dividing(operator.truediv, _part_by_part(lax.div, py.divide)),
    operator.floordiv: dividing(operator.floordiv, _floor_divide),
    operator.mod: dividing(operator.mod, _modulo),
    divmod: dividing(divmod, lambda a, b: (_floor_divide(a, b), _modulo(a, b))),
    operator.pow: _pow,
    pow: _pow,
    operator.lshift: by_type(py.shift_left),
    operator.rshift: by_type(py.shift_right),
    operator.and_: py.bitwise(lax.bitwise_and, hides_high_bits=(0, py.MAX)),
    operator.or_: py.bitwise(lax.bitwise_or, hides_high_bits=(py.MIN, -1)),
    operator.xor: py.bitwise(lax.bitwise_xor, hides_high_bits=(1, 0)),
    operator.neg: by_type(lambda x: py.subtract_ints(0, x), lax.neg, lax.neg),
    operator.pos: by_type(_same, _same, _same),
    operator.invert: by_type(lax.bitwise_not),
    operator.abs: _abs,
    abs: _abs,
    **{
        getattr(operator, name): functools.partial(py.compare, name)
        for name in ("lt", "le", "eq", "ne", "gt", "ge")
    },
    operator.index: as_int,
    operator.truth: _truth,
    operator.not_: lambda x: lax.bitwise_not(_truth(x)),
    bool: _truth,
    int: math_functions.to_int,
    float: as_float,
    complex: _complex,
    round: math_functions.round_,
    float.is_integer: lambda x: lax.eq(lax.rem(x, 1.0), 0.0),
    int.bit_length: lambda x: 64 - lax.clz(lax.abs(as_int(x))),
    int.bit_count: lambda x: lax.population_count(lax.abs(as_int(x))),
    int.conjugate: as_int,
    float.conjugate: _same,
    complex.conjugate: lax.conj,
    **math_functions.RULES,
}
_ON_INTS = {
    math.floor, math.ceil, math.trunc, math.gcd, math.lcm, math.isqrt, math.factorial, math.comb,
    math.perm, math.ldexp,
}  # fmt: skip
# These convert an int to a float before all else.
TAKING_FLOATS = {float, *math_functions.RULES} - _ON_INTS
if sys.version_info >= (3, 12):
    RULES[int.is_integer] = lambda x: True
