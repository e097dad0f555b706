"""Makes each operation round once, to one value, as it does when it runs alone.

XLA treats floats as real numbers: it merges constants across operations, fuses a multiply into an
add, and multiplies by a reciprocal. No option turns that off beneath the caller's `jit` or in a
saved program. So each result passes through an identity that XLA cannot see through.
"""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from tostatic.backends.xla import quotients
from tostatic.ir.division import Division
from tostatic.ir.ops import KEEP_VALUES
from tostatic.ir.program import Atom, Const, Op, Program
from tostatic.passes.rewriting import as_it_is, is_inexact, is_update, kind, number, size

# These do not end in a multiplication, so they need only be hidden from XLA's own algebra.
_NO_PRODUCT = frozenset(
    """add add_any ceil clamp convert_element_type floor max min round sign sub""".split()  # noqa: SIM905
)
# Readers that round nothing, and those that do not begin with an addition.
_ONLY_LOOK = frozenset("eq ge gt is_finite le lt ne".split())  # noqa: SIM905
_NO_SUM = frozenset("ceil div dot_general floor integer_pow mul sqrt square".split())  # noqa: SIM905
_DIVIDED = np.float32, np.float64  # Those whose `Division` is heeded.
_BASIC = ("add", "add_any", "mul", "sub")
_SPREADING = ("broadcast_in_dim", "convert_element_type", "reshape")


def _hidden(x: Array, *, is_product: bool) -> Array:
    if x.dtype.kind == "c":
        return lax.complex(*(_hidden(part, is_product=is_product) for part in (x.real, x.imag)))
    if is_product or x.dtype.itemsize < 4:
        # LLVM fuses only a multiply that feeds the add directly. This changes only a NaN's bits.
        return lax.select(lax.ne(x, x), lax.full_like(x, np.nan), x)
    info = jnp.finfo(x.dtype)
    return lax.reduce_precision(x, info.nexp, info.nmant)  # It becomes no code at all.


rounded_p = Primitive("rounded")
rounded_p.def_impl(lambda x, **_: x)
rounded_p.def_abstract_eval(lambda type, **_: type)
ad.deflinear2(rounded_p, lambda cotangent, _, **__: [rounded_p.bind(cotangent, is_product=True)])
batching.defvectorized(rounded_p)
mlir.register_lowering(rounded_p, mlir.lower_fun(_hidden, False))


def _is_reduction(op: Op) -> bool:
    """XLA leaves the result of one alone, and hiding it would take a pass over memory."""
    if kind(op) != "dot_general":
        return kind(op) in ("reduce_max", "reduce_min", "reduce_sum")
    (summed, _), _ = op.attrs["params"]["dimension_numbers"]
    return any(op.inputs[0].type.shape[axis] != 1 for axis in summed)


def _merges_with_nothing(op: Op) -> bool:
    """A true reduction, or a product of matrices. Of vectors, XLA makes plain arithmetic."""
    if not _is_reduction(op) or not all(size(x) < math.inf for x in op.inputs):
        return False
    if kind(op) != "dot_general":
        return size(op.inputs[0]) > size(op.outputs[0])
    sides = zip(op.inputs, *op.attrs["params"]["dimension_numbers"])
    return all(size(x) > math.prod(x.type.shape[i] for i in (*a, *b)) for x, a, b in sides)


@dataclasses.dataclass
class Survey:
    """readers: for each value, the kinds of the ops that read it. zeros: arrays made of 0.0.

    is_final: no transformation will change which elements share a divisor.
    bare: by the `id` of a hidden value, that value and what it hides, if `operands` may give that.
    """

    readers: dict[Atom, set[str]] = dataclasses.field(default_factory=dict)
    zeros: set[Atom] = dataclasses.field(default_factory=set)
    is_final: bool = False
    bare: dict[int, tuple[Array, Array]] = dataclasses.field(default_factory=dict)

    @classmethod
    def of(cls, program: Program, is_final: bool = False) -> Survey:
        survey = cls(is_final=is_final)
        for op in program.body.walk():
            for atom in op.inputs:
                survey.readers.setdefault(atom, set()).add(kind(op))
            if kind(op) in _SPREADING and survey.is_zero(op.inputs[0]):
                survey.zeros.add(op.outputs[0])
        return survey

    def is_zero(self, atom: Atom) -> bool:
        if isinstance(atom, Const) and isinstance(atom.value, np.ndarray) and atom.value.size:
            return not atom.value.flat[0] and not atom.value.tobytes().strip(b"\0")
        return atom in self.zeros or repr(number(atom)) in ("0", "0.0")


def _may_multiply(op: Op, survey: Survey) -> bool:
    """Hiding a product reads it twice, and XLA will not fuse a long chain of such reads."""
    if kind(op) != "div" or not survey.is_final or op.outputs[0].type.dtype not in _DIVIDED:
        return kind(op) not in _NO_PRODUCT
    how, (x, y) = op.attrs.get("rounds"), op.inputs
    if not isinstance(how, Division) or isinstance(x, Const) or isinstance(y, Const):
        return True
    return not quotients.is_exact(how.between(y.type.shape, op.outputs[0].type.shape))


def hide(op: Op, results: list[Array], survey: Survey) -> list[Array]:
    """The op's results, as what follows may not look into."""
    is_left = kind(op) in KEEP_VALUES or is_update(op) or op.attrs.get("rounds") == "later"
    if is_left or _is_reduction(op):
        return results

    def hidden(var: Atom, value: Array) -> Array:
        kinds = survey.readers.get(var, {"anything"})
        if not is_inexact(var) or kinds <= _ONLY_LOOK:
            return value
        is_product = _may_multiply(op, survey) and not kinds <= _ONLY_LOOK | _NO_SUM
        result = rounded_p.bind(value, is_product=is_product)
        if survey.is_final and not is_product and kind(op) in _BASIC and var.type.dtype in _DIVIDED:
            survey.bare[id(result)] = result, value
        return result

    return list(map(hidden, op.outputs, results))


def operands(op: Op, inputs: Sequence[Array], survey: Survey) -> Sequence[Array]:
    """Without the identities that this op does not need.

    XLA computes an array once if such an op reads it. With an identity in between, it computes the
    array again for each reader, even element by element inside a transposition.
    """
    if not _merges_with_nothing(op):
        return inputs
    return [survey.bare.get(id(x), (x, x))[1] for x in inputs]


def _divide(op: Op, x: Array, y: Array) -> list[Array]:
    dtype, divisor, how = op.outputs[0].type.dtype, number(op.inputs[1]), op.attrs.get("rounds")
    if dtype.kind == "c" or (divisor and abs(math.frexp(divisor)[0]) == 0.5):
        return as_it_is(op, x, y)
    if isinstance(how, Division) and dtype in _DIVIDED:
        return [quotients.divide(how, x, y)]
    is_shared = isinstance(how, Division) and how.is_shared
    return as_it_is(op, x, y) if is_shared else [quotients.exactly(x, y)]


def _multiply(op: Op, x: Array, y: Array) -> list[Array]:
    """A complex product is four real ones, each of which rounds."""
    dtype = op.outputs[0].type.dtype
    if any(atom.type.dtype != dtype for atom in op.inputs) or dtype.kind != "c":
        return as_it_is(op, x, y)
    parts = [[lax.real(z), lax.imag(z)] for z in (x, y)]
    ac, ad, bc, bd = (rounded_p.bind(p * q, is_product=True) for p in parts[0] for q in parts[1])
    return [lax.complex(ac - bd, ad + bc)]


def _add_zero(op: Op, x: Array, y: Array) -> list[Array]:
    """XLA drops `+ 0.0`, which turns -0.0 into 0.0."""
    (total,) = as_it_is(op, x, y)
    is_zero = lax.eq(total, lax.full_like(total, 0))
    return [lax.select(is_zero, _without_sign(total), total)]


@jax.custom_jvp
def _without_sign(zero: Array) -> Array:
    return lax.abs(zero)


_without_sign.defjvps(lambda tangent, *_: tangent)


def _accumulate(step: Callable[[Array, Array], Array], op: Op, x: Array) -> list[Array]:
    """XLA makes each running total from its own tree, so one can be less than the one before."""
    axis, is_reverse = op.attrs["params"]["axis"], op.attrs["params"]["reverse"]
    if is_reverse or op.outputs[0].type.shape[axis] in (0, 1):
        return as_it_is(op, x)

    def by_tree(x: Array) -> Array:
        return as_it_is(op, x)[0]

    def in_order(x: Array) -> Array:
        rows = jnp.moveaxis(x, axis, 0)
        start = lax.full_like(rows[0], -0.0 if step is lax.add else 1)
        return jnp.moveaxis(lax.scan(lambda t, row: (step(t, row),) * 2, start, rows)[1], 0, axis)

    @jax.custom_jvp
    def totals(x: Array) -> Array:
        is_sum = step is lax.add and x.dtype.kind != "c"
        elsewhere = (lambda x: _monotonic(x, by_tree(x), axis)) if is_sum else by_tree
        return lax.platform_dependent(x, cpu=in_order, default=elsewhere)

    totals.defjvps(lambda tangent, _, x: jax.jvp(by_tree, (x,), (tangent,))[1])
    return [totals(x)]


def _monotonic(terms: Array, totals: Array, axis: int) -> Array:
    """For where order is too slow: terms of one sign never turn back, and zeros stand still."""
    for sign in (1, -1):
        mended = sign * lax.cummax(jnp.where(terms == 0, 0, sign * totals), axis)
        totals = jnp.where((sign * terms >= 0).all(axis, keepdims=True), mended, totals)
    return totals


def _sum_unfolded(op: Op, x: Array) -> list[Array]:
    """XLA would add up constants while it compiles, with more digits than at run time."""
    return as_it_is(op, lax.optimization_barrier(x))


# By the primitive, and by what its op says must round.
_RULES: dict[tuple[str, str], Callable[..., list[Array]]] = {
    ("cumprod", "each"): functools.partial(_accumulate, lax.mul),
    ("cumsum", "each"): functools.partial(_accumulate, lax.add),
    ("div", "each"): _divide,
    ("mul", "each"): _multiply,
    ("reduce_sum", "unfolded"): _sum_unfolded,
}


def rule(op: Op, survey: Survey, is_portable: bool) -> Callable[..., list[Array]] | None:
    """How to compute a primitive that XLA would round otherwise even on its own, if it is one."""
    if is_portable and kind(op) in ("cumprod", "cumsum", "reduce_sum"):
        return None  # Other runtimes go in order anyway.
    if kind(op) == "add" and op.attrs.get("rounds") != "later":
        is_real = jnp.issubdtype(op.outputs[0].type.dtype, jnp.floating)
        return _add_zero if is_real and any(map(survey.is_zero, op.inputs)) else None
    rounds = op.attrs.get("rounds", "each")
    found = _RULES.get((kind(op), "each" if isinstance(rounds, Division) else rounds))
    return found if found and is_inexact(op.outputs[0]) else None
