"""What each elementwise primitive makes of single values. Each rounds once, as XLA defines it."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from tostatic.backends.kernel.code import BOOL, TYPES, Unsupported, Value

Rule = Callable[..., Value]


def _same(x: Value, **_: object) -> Value:
    return x


def _by_kind(**rules: Rule) -> Rule:
    """Each keyword spells the dtype kinds that its rule serves."""
    table = {kind: rule for kinds, rule in rules.items() for kind in kinds}

    def rule(x: Value, *others: Value, **params: Any) -> Value:
        if x.dtype.kind not in table:
            raise Unsupported(f"an operation on {x.dtype}")
        return table[x.dtype.kind](x, *others, **params)

    return rule


def _instruction(name: str) -> Rule:
    return lambda x, y: x.code.instruction(name, x, y)


def _intrinsic(name: str, *flags: bool) -> Rule:
    return lambda x, *more: x.code.intrinsic(
        name, x, *more, *(x.code.typed(flag, BOOL) for flag in flags)
    )


def _from_c(name: str) -> Rule:
    """A function of the C library's, which Python's `math` calls too."""

    def rule(x: Value, *others: Value) -> Value:
        given = (convert(other, x.dtype) for other in others)
        return x.code.call(name + "f" * (x.dtype.itemsize == 4), x.dtype, x, *given, is_pure=True)

    return _by_kind(f=rule)


# Complex numbers


def part(z: Value, which: int) -> Value:
    return z.code.pure(np.finfo(z.dtype).dtype, f"extractvalue {z}, {which}")


def parts(z: Value) -> tuple[Value, Value]:
    return part(z, 0), part(z, 1)


def pair(real: Value, imag: Value) -> Value:
    code, dtype = real.code, np.result_type(real.dtype, np.complex64)
    half = code.pure(dtype, f"insertvalue {TYPES[dtype]} poison, {real}, 0")
    return code.pure(dtype, f"insertvalue {half}, {imag}, 1")


def _each_part(rule: Rule) -> Rule:
    return lambda *zs: pair(*map(rule, *map(parts, zs)))


def _complex_product(x: Value, y: Value) -> Value:
    (a, b), (c, d) = parts(x), parts(y)
    return pair(a * c - b * d, a * d + b * c)


def _complex_quotient(x: Value, y: Value) -> Value:
    """By Smith's steps, as in NumPy."""
    (a, b), (c, d), select = parts(x), parts(y), x.code.select
    is_wide = _absolute(c) >= _absolute(d)
    large, small, p, q = (select(is_wide, *xs) for xs in ((c, d), (d, c), (a, b), (b, a)))
    ratio = small / large
    scale = 1 / (large + small * ratio)
    usual = pair((p + q * ratio) * scale, select(is_wide, q - p * ratio, p * ratio - q) * scale)
    return select(c.equals(0) & d.equals(0), pair(a / _absolute(c), b / _absolute(c)), usual)


# Conversions


def convert(x: Value, dtype: np.dtype) -> Value:
    code, kinds = x.code, x.dtype.kind + dtype.kind
    if x.dtype == dtype:
        return x
    if dtype == BOOL:
        return _differs(x, code.typed(0, x.dtype))
    if dtype.kind == "c":
        real = np.finfo(dtype).dtype
        both = parts(x) if x.dtype.kind == "c" else (x, code.typed(0, real))
        return pair(*(convert(each, real) for each in both))
    if x.dtype.kind == "c":
        return convert(part(x, 0), dtype)
    if "f" not in kinds:
        return code.resize(x, dtype)
    if kinds in ("fi", "fu"):
        return _truncated(x, dtype)
    resized = "fpext" if dtype.itemsize > x.dtype.itemsize else "fptrunc"
    how = {"f": resized, "i": "sitofp"}.get(x.dtype.kind, "uitofp")
    return code.pure(dtype, f"{how} {x} to {TYPES[dtype]}")


def _truncated(x: Value, dtype: np.dtype) -> Value:
    """The nearest integer if it is out of range, and zero for NaN. LLVM's own is not vectorised."""
    code, limits = x.code, np.iinfo(dtype)
    is_low, is_high = x <= float(limits.min), x >= float(limits.max + 1)
    whole = code.pure(dtype, f"fpto{'s' if dtype.kind == 'i' else 'u'}i {x} to {TYPES[dtype]}")
    beyond = code.select(is_low, limits.min, code.select(is_high, limits.max, 0, dtype), dtype)
    return code.select((x >= float(limits.min)) & (x < float(limits.max + 1)), whole, beyond)


def bitcast(x: Value, dtype: np.dtype) -> Value:
    if x.dtype.itemsize != dtype.itemsize or {"b", "c"} & {x.dtype.kind, dtype.kind}:
        raise Unsupported(f"{x.dtype} seen as {dtype}")
    return x.code.pure(dtype, f"bitcast {x} to {TYPES[dtype]}")


def _in_total_order(x: Value) -> Value:
    """An integer that sorts as the float does, with its zeros and NaNs told apart."""
    if x.dtype.kind != "f":
        return x
    bits = bitcast(x, np.dtype(f"i{x.dtype.itemsize}"))
    return x.code.select(bits < 0, bits ^ np.iinfo(bits.dtype).max, bits)


# Arithmetic


def _dividing(name: str) -> Rule:
    """The processor would trap on zero, and on the lowest integer over -1."""

    def rule(x: Value, y: Value) -> Value:
        code, is_signed = x.code, x.dtype.kind == "i"
        is_zero, is_turn = y.equals(0), is_signed and y.equals(-1)
        safe = code.select(is_zero | is_turn, 1, y)
        result = code.instruction(("s" if is_signed else "u") + name, x, safe)
        if name == "rem":
            return code.select(is_zero, x, result)
        return code.select(is_zero, -1, code.select(is_turn, _negative(x), result))

    return rule


def _shifting(name: str) -> Rule:
    """LLVM leaves a shift by the whole width or more undefined."""

    def rule(x: Value, y: Value) -> Value:
        code, width = x.code, 8 * x.dtype.itemsize
        fits = code.instruction("icmp ult", y, width, BOOL)
        shifted = code.instruction(name, x, code.select(fits, y, width - 1))
        return shifted if name == "ashr" else code.select(fits, shifted, 0)

    return rule


def _extreme(name: str) -> Rule:
    """NaN wins. Which of two zeros does is left open, and that makes it shorter than LLVM's."""

    def rule(x: Value, y: Value) -> Value:
        chosen = x.code.select(x.code.compare(name, x, y), x, y)
        return x.code.select(x.differs(x), x, chosen) if x.dtype.kind == "f" else chosen

    return _by_kind(biuf=rule)


def _integer_power(x: Value, y: int) -> Value:
    """By squaring, in JAX's order."""
    if y < 0:
        return _divide(x.code.typed(1, x.dtype), _integer_power(x, -y))
    product = None
    while y:
        if y & 1:
            product = x if product is None else multiply(product, x)
        x, y = multiply(x, x), y >> 1
    return x.code.typed(1, x.dtype) if product is None else product


def _product(x: Value, y: Value, out_dtype: np.dtype | None = None) -> Value:
    return multiply(*(convert(each, np.dtype(out_dtype or x.dtype)) for each in (x, y)))


def _sign(x: Value) -> Value:
    return x.code.select(x > 0, 1, x.code.select(x < 0, -1, x))


def _round(x: Value, rounding_method: Any) -> Value:
    return x.code.intrinsic("round" if rounding_method.name == "AWAY_FROM_ZERO" else "roundeven", x)


def _select(which: Value, *cases: Value) -> Value:
    if which.dtype == BOOL:
        return which.code.select(which, cases[-1], cases[0])
    chosen = cases[0]
    for position, case in enumerate(cases[1:], 1):
        chosen = which.code.select(which >= position, case, chosen)
    return chosen


def _comparison(name: str) -> Rule:
    return lambda x, y: x.code.compare(name, x, y)


def _ordering(name: str) -> Rule:
    return _by_kind(biuf=lambda x, y: x.code.compare(name, _in_total_order(x), _in_total_order(y)))


def _equals(x: Value, y: Value) -> Value:
    if x.dtype.kind != "c":
        return x.equals(y)
    return part(x, 0).equals(part(y, 0)) & part(x, 1).equals(part(y, 1))


def _differs(x: Value, y: Value) -> Value:
    return ~_equals(x, y) if x.dtype.kind == "c" else x.differs(y)


def _flip(x: Value) -> Value:
    return x.code.pure(x.dtype, f"fneg {x}")


_fadd, _fsub, _exp = _instruction("fadd"), _instruction("fsub"), _from_c("exp")
add = _by_kind(b=_instruction("or"), iu=_instruction("add"), f=_fadd, c=_each_part(_fadd))
multiply = _by_kind(biu=_instruction("mul"), f=_instruction("fmul"), c=_complex_product)
maximum, minimum = _extreme("gt"), _extreme("lt")
_divide = _by_kind(iu=_dividing("div"), f=_instruction("fdiv"), c=_complex_quotient)
_negative = _by_kind(iu=lambda x: x.code.instruction("sub", 0, x), f=_flip, c=_each_part(_flip))
_absolute = _by_kind(
    i=_intrinsic("abs", False), f=_intrinsic("fabs"), c=lambda z: _from_c("hypot")(*parts(z))
)
# On arrays these are NumPy's own loops.
UFUNCS: dict[str, np.ufunc] = {
    name: getattr(np, name)
    for name in """acos acosh asin asinh atan atan2 atanh cbrt cos cosh exp exp2 expm1 log log1p
        log2 pow sin sinh tan tanh""".split()  # noqa: SIM905
}
COSTLY = frozenset([*UFUNCS, "erf", "erfc", "lgamma", "logistic", "nextafter", "rem"])
# What a primitive's parameters say that no rule needs.
IDLE_PARAMS = frozenset(["accuracy", "sharding", "weak_type"])

RULES: dict[str, Rule] = {
    **{name: _from_c(name) for name in [*UFUNCS, "erf", "erfc", "lgamma", "nextafter"]},
    **{name: _by_kind(f=_intrinsic(name)) for name in ("ceil", "floor", "sqrt")},
    **{name: _by_kind(biuf=_comparison(name)) for name in ("ge", "gt", "le", "lt")},
    **{f"{name}_to": _ordering(name) for name in ("eq", "le", "lt")},
    **{name: _instruction(name) for name in ("and", "or", "xor")},
    **dict.fromkeys(["add", "add_any"], add),
    **dict.fromkeys(["copy", "stop_gradient"], _same),
    "abs": _absolute,
    "bitcast_convert_type": lambda x, new_dtype: bitcast(x, np.dtype(new_dtype)),
    "clamp": lambda low, x, high: minimum(maximum(low, x), high),
    "clz": _intrinsic("ctlz", False),
    "complex": pair,
    "conj": lambda z, input_dtype: (
        pair(part(z, 0), _flip(part(z, 1)))
        if z.dtype.kind == "c"
        else convert(z, np.result_type(z.dtype, np.complex64))
    ),
    "convert_element_type": lambda x, new_dtype: convert(x, np.dtype(new_dtype)),
    "div": _divide,
    "eq": _equals,
    "imag": functools.partial(part, which=1),
    "integer_pow": _integer_power,
    "is_finite": lambda x: _absolute(x) < np.inf,
    "logistic": _by_kind(f=lambda x: 1 / (1 + _exp(_flip(x)))),
    "max": maximum,
    "min": minimum,
    "mul": _product,
    "ne": _differs,
    "neg": _negative,
    "not": Value.__invert__,
    "population_count": _intrinsic("ctpop"),
    "real": functools.partial(part, which=0),
    "rem": _by_kind(iu=_dividing("rem"), f=_from_c("fmod")),
    "round": _round,
    "rsqrt": _by_kind(f=lambda x: 1 / x.code.intrinsic("sqrt", x)),
    "select_n": _select,
    "shift_left": _shifting("shl"),
    "shift_right_arithmetic": _shifting("ashr"),
    "shift_right_logical": _shifting("lshr"),
    "sign": _by_kind(iuf=_sign),
    "square": lambda x: multiply(x, x),
    "sub": _by_kind(iu=_instruction("sub"), f=_fsub, c=_each_part(_fsub)),
}
# Those that take complex numbers. XLA, or a routine, has the others.
ON_COMPLEX = frozenset(
    """abs add add_any conj convert_element_type copy div eq imag integer_pow mul ne neg real
    select_n square stop_gradient sub""".split()  # noqa: SIM905
)
