"""Operators on Python ints whose operands or results may not fit an int64.

Ints are computed as int64s, with a check wherever one may overflow. Such a result remembers its
*term*. If `%`, `&`, `//` or `>>` then reduces it, or it meets a long int, the term is computed
again on limbs, and its checks count only if the int64 has some other use.
"""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from jax import lax

from tostatic.base import dtypes
from tostatic.base.checks import Failure
from tostatic.base.dtypes import HIGHEST, LOWEST
from tostatic.errors import RunError
from tostatic.ir.program import Op
from tostatic.scalars import arithmetic, limbs, python_numbers
from tostatic.scalars.limbs import Long
from tostatic.stage.core import calls, exceptions, flow, guesses, lazy_checks, operations, trace
from tostatic.stage.core.attempts import PerAttempt
from tostatic.stage.core.lessons import Bet, Guess
from tostatic.stage.core.protocol import type_of
from tostatic.stage.numbers import indices, long_ints, mixed, scalars
from tostatic.stage.numbers.long_ints import LongInt
from tostatic.stage.numbers.scalars import Scalar

Operands = tuple[Any, ...]
_OVERFLOW = Failure(RunError, arithmetic.TOO_BIG)
REDUCE = Guess(Bet.LIMBS)
_MOST_STEPS = 24  # In a term. Past that, an operand is taken as the int64 that it is.
_FARTHEST = 128  # The most that a long int is shifted left by, if that is not known.
_TOO_FAR = Failure(RunError, f"a Python int is shifted left by over {_FARTHEST} bits at run time")
_FLOAT, _EXACT = np.dtype(float), 2**53  # A float holds every int up to this.
_QUOTIENT_BITS = 256  # Of a constant. The odds that more could change any quotient are 2**-74.
_COMPARING = ("lt", "le", "eq", "ne", "gt", "ge")
_BY_COUNT = ("lshift", "rshift", "pow")
_DIVIDING = ("mod", "floordiv", "truediv")
_ON_LIMBS: dict[str, Callable[..., Long]] = {
    "add": limbs.add, "sub": limbs.subtract, "mul": limbs.multiply, "neg": limbs.negate,
    "and": limbs.and_, "or": limbs.or_, "xor": limbs.xor, "invert": limbs.invert,
    "lshift": limbs.shift_left, "rshift": limbs.shift_right, "abs": limbs.absolute,
    "floordiv": lambda a, b: limbs.divide(a, b)[0], "mod": lambda a, b: limbs.divide(a, b)[1],
    "pow": lambda a, b: limbs.power(a, b.low), "pos": lambda a: a,
}  # fmt: skip


class _Term(NamedTuple):
    """How `result` was computed. operands: terms or ints. steps: the operators in it."""

    name: str
    operands: Operands
    result: Any = None
    checks: Sequence[Op] = ()
    steps: int = 1

    def walk(self) -> Iterator[_Term]:
        for operand in self.operands:
            yield from operand.walk() if isinstance(operand, _Term) else ()
        yield self


class _Terms(PerAttempt):
    """by_result: by the id of a scalar."""

    def __init__(self) -> None:
        self.by_result: dict[int, _Term] = {}


_terms = _Terms()


def takes(operands: Operands) -> bool:
    """Whether these are Python's ints or bools, and not all constants."""
    are_ints = all(type_of(x) in (int, bool) for x in operands)
    return are_ints and any(isinstance(x, (Scalar, LongInt)) for x in operands)


def apply(name: str, operands: Operands, narrowly: Callable[[str, Operands], object]) -> object:
    """narrowly: stages an operator on int64s."""
    if name == "divmod":
        if not _plan(_term_of("floordiv", operands)):
            return narrowly(name, operands)
        return tuple(apply(part, operands, narrowly) for part in ("floordiv", "mod"))
    if name == "truediv" and any(type(x) is int and _excess(x) for x in operands):
        return _quotient_of_shortened(operands, narrowly)
    if plan := _plan(term := _term_of(name, operands)):
        return _noted(term, plan) if plan.is_narrow and name != "mod" else plan()
    if LongInt in map(type, operands):
        operands = tuple(x.narrowed(_OVERFLOW) if isinstance(x, LongInt) else x for x in operands)
        term = _term_of(name, operands)
    if name == "truediv":
        return _quotient(*operands)
    result = _noted(term, lambda: narrowly(name, operands))
    if indices.are_fixed([result]):
        _rely_on_bounds(operands)
    return result


def _quotient(a: Any, b: Any) -> object:
    """On floats, unless one would round an operand: in most code none ever does."""
    dividend, divisor = (arithmetic.as_int(scalars.data_of(x)) for x in (a, b))
    arithmetic.require(arithmetic.ne(divisor, 0), operator.truediv, 1, 0)
    usual = lax.div(arithmetic.as_float(dividend), arithmetic.as_float(divisor))
    if divides_as_floats(a, b):
        _rely_on_bounds((a, b))
        return indices.scalar(usual, float)
    unsure = [scalars.data_of(x) for x in (a, b) if not mixed.holds(_FLOAT, x)]
    tests = [test for x in unsure for test in (arithmetic.le(-_EXACT, x), arithmetic.le(x, _EXACT))]
    result = flow.branch(
        arithmetic.all_of(*tests),
        lambda: Scalar(usual, float),
        lambda: Scalar(arithmetic.divide_ints(dividend, divisor), float),
    )
    result.data.causes = trace.causes_of(usual)  # The branch is ours, and no cause.
    return result


def _excess(constant: int) -> int:
    """The bits that it can lose in a quotient. One that no float can hold is refused later."""
    bits = (abs(constant) - 1).bit_length()
    return bits - _QUOTIENT_BITS if _QUOTIENT_BITS < bits <= 1024 else 0


def _quotient_of_shortened(operands: Operands, narrowly: Callable[..., object]) -> object:
    """The lowest bit of the constant stands for all that it loses."""
    constant: int = next(x for x in operands if type(x) is int)
    lost = _excess(constant)
    short = constant >> lost | bool(constant % 2**lost)
    near = apply("truediv", tuple(short if x is constant else x for x in operands), narrowly)
    return calls.call(operator.mul, near, 2.0 ** (lost if operands[0] is constant else -lost))


def divides_as_floats(a: Any, b: Any) -> bool:
    """Whether the quotient of these ints is surely that of their floats."""
    is_zero = mixed.is_constant(a) and a == 0
    is_scaled = mixed.is_constant(b) and int(b).bit_count() == 1
    return is_zero or is_scaled or (mixed.holds(_FLOAT, a) and mixed.holds(_FLOAT, b))


def _rely_on_bounds(operands: Operands) -> None:
    """Those of an int64 hold only if the checks that led to it stay."""
    for operand in operands if _terms.by_result else ():
        if isinstance(operand, Scalar):
            lazy_checks.need(operand.data)


def _term_of(name: str, operands: Operands) -> _Term:
    """A divisor or a count has checks of its own, so the int64 is used anyway."""
    opened = 1 if name in (*_BY_COUNT, *_DIVIDING) else 2
    parts, steps = list(operands), 1
    for i, operand in enumerate(operands[:opened]):
        if (inner := _terms.by_result.get(id(operand))) and steps + inner.steps <= _MOST_STEPS:
            parts[i], steps = inner, steps + inner.steps
    return _Term(name, tuple(parts), steps=steps)


def _noted(term: _Term, compute: Callable[[], object]) -> object:
    result, checks = lazy_checks.recorded(_OVERFLOW, compute)
    is_unsure = checks or (term.steps > 1 and term.name != "mod")
    if is_unsure and isinstance(result, Scalar) and result.kind is int and _has_limbs(term):
        _terms.by_result[id(result)] = term._replace(result=result, checks=checks)
    return result


def _has_limbs(term: _Term) -> bool:
    """Whether its last step can be taken on limbs."""
    last = term.operands[-1]
    if term.name in _BY_COUNT and (type(last) is not int or last < 0):
        return term.name != "pow" and type(last) is not int
    return term.name in (*_ON_LIMBS, *_COMPARING, "truediv")


def _plan(term: _Term) -> _Exactly | None:
    """How to compute it on limbs, if that is called for."""
    name, has_long = term.name, any(map(long_ints.is_long, term.operands))
    is_reducing = term.steps > 1 and name in ("mod", "and", "floordiv", "rshift")
    if not (has_long or is_reducing) or not _has_limbs(term):
        return None
    with contextlib.suppress(limbs.TooLong):
        plan = _Exactly(term, is_narrow=not has_long)
        return plan if has_long or (plan.is_worthwhile() and guesses.make(REDUCE)) else None
    return None


class _Exactly:
    """A term on limbs. Making one emits next to nothing: calling it does.

    is_narrow: all its leaves are int64s, so the result is one too.
    """

    def __init__(self, term: _Term, is_narrow: bool) -> None:
        self.term, self.is_narrow = term, is_narrow
        self.far_shifts: list[tuple[Long, indices.Index]] = []
        self.operands = self._operands(term)
        if term.name in _ON_LIMBS:
            self.result = _ON_LIMBS[term.name](*self.operands)

    def _long(self, value: Any) -> Long:
        if isinstance(value, _Term):
            return _ON_LIMBS[value.name](*self._operands(value))
        return long_ints.long_of(value if isinstance(value, LongInt) else operations.index(value))

    def _operands(self, term: _Term) -> list[Long]:
        if term.name not in _BY_COUNT:
            return list(map(self._long, term.operands))
        number, count = self._long(term.operands[0]), operations.index(term.operands[1])
        low, high = (min(max(end, 0), HIGHEST) for end in indices.bounds(count))
        if term.name == "lshift" and high > max(low, _FARTHEST):
            self.far_shifts.append((number, count))
            low, high = min(low, _FARTHEST), _FARTHEST
        return [number, long_ints.long_of(count).within(low, high)]

    def is_worthwhile(self) -> bool:
        """Not for `(i + j) % n` or `a * b // 2`, which overflow only if they end near the limit."""
        name, (a, b) = self.term.name, sorted(self.operands, key=lambda x: -x.most)
        if name in ("floordiv", "rshift"):
            a, b = self.operands
            if b.most <= (8 if name == "floordiv" else 3):
                return False
        is_reduced = name != "and" or (b.low >= 0 and b.high <= HIGHEST)
        is_near_limit = b.low == b.high and b.most >= 2**61 - 1
        return is_reduced and a.most > (HIGHEST if is_near_limit else 2**65)

    def __call__(self) -> object:
        for term in self.term.walk():
            if term.checks:
                lazy_checks.defer(list(term.checks), term.result.data)
            if not self.is_narrow:
                _rely_on_bounds(term.operands)
        name, divisor = self.term.name, self.operands[-1]
        is_mask = name == "and" or (name == "mod" and limbs.is_power_of_two(divisor))
        return self._if_needed() if self.is_narrow and not is_mask else self._on_limbs()

    def _on_limbs(self) -> object:
        name, (a, *_, b) = self.term.name, [*self.operands, *self.operands[-1:]]
        if name in _DIVIDING:
            arithmetic.require(limbs.differs(b, limbs.constant(0)), getattr(operator, name), 1, 0)
        if name in _BY_COUNT:
            count = operations.index(self.term.operands[1])
            arithmetic.require(indices.compare("ge", count, 0), operator.lshift, 1, -1)
        self._check_shifts()
        if name == "truediv":
            return indices.scalar(limbs.true_divide(a, b), float)
        if name in ("eq", "ne"):
            flag = limbs.differs(a, b)
        elif name in _COMPARING:
            flag = limbs.is_less(a, b) if name in ("lt", "ge") else limbs.is_less(b, a)
        else:
            return long_ints.int_of(self.result)
        return scalars.boolean(flag if name in ("ne", "lt", "gt") else flow.negate(flag))

    def _check_shifts(self) -> None:
        for number, count in self.far_shifts:
            is_far = indices.compare("gt", count, _FARTHEST)
            is_lost = indices.both(is_far, limbs.differs(number, limbs.constant(0)))
            exceptions.check(flow.negate(is_lost), _TOO_FAR)

    def _if_needed(self) -> object:
        """On int64s, unless one overflows: most code that might never does."""
        with arithmetic.noting_overflows() as flags:
            usual = _on_int64(self.term)
        low, high = max(self.result.low, LOWEST), min(self.result.high, HIGHEST)

        def exactly() -> tuple[object, object]:
            self._check_shifts()
            data = indices.converted(limbs.as_array(self.result[0]), np.int64)
            fits = flow.negate(limbs.is_outside(self.result, LOWEST, HIGHEST))
            # The clamp changes nothing, and tells the passes of the bounds.
            return Scalar(lax.clamp(low, data, high), int), scalars.boolean(fits)

        result, fits = flow.branch(
            arithmetic.all_of(*flags), lambda: (Scalar(usual, int), True), exactly
        )
        result.data.causes = trace.causes_of(usual)  # The branch is ours, and no cause.
        exceptions.check(scalars.truth(fits), _OVERFLOW)
        return indices.bounded(result, low, high)


def _on_int64(value: Any) -> Any:
    if not isinstance(value, _Term):
        return scalars.data_of(value)
    rule = python_numbers.RULES[getattr(operator, f"__{value.name}__")]
    return rule(*map(_on_int64, value.operands))


# With other numbers


def alike(name: str, operands: Operands) -> tuple[object, ...]:
    """A long int and a number or an array of another type, as their library would convert them."""
    number, other = sorted(operands, key=lambda x: not isinstance(x, LongInt))
    converted = _converted(name, number, other)
    return tuple(converted if x is number else x for x in operands)


def _converted(name: str, number: LongInt, other: Any) -> object:
    if scalars.is_jax(other):
        return number.narrowed()
    if type_of(other) is float and name in _COMPARING:
        return _for_comparison(number, other)
    dtype = other.dtype if type_of(other) is np.ndarray else dtypes.dtype_of(type_of(other))
    if dtype.kind in "fc" or name == "truediv":
        return long_ints.to_float(number)
    is_unsigned = dtype == np.uint64 and (name not in _COMPARING or len(number.limbs) == 1)
    return number.stored_as(dtype) if is_unsigned else number.narrowed()


def _for_comparison(number: LongInt, other: object) -> object:
    """Python compares exactly. Rounding keeps the order, unless it makes the two equal."""
    near = long_ints.to_float(number)
    is_tie = scalars.truth(calls.call(operator.eq, near, other))
    is_rounded = limbs.is_outside(long_ints.long_of(number), -(2**53), 2**53)
    problem = "a long int is too near to a float to be compared with it. Compare it with an int."
    exceptions.check(flow.negate(indices.both(is_tie, is_rounded)), Failure(RunError, problem))
    return near
