"""Calls JAX code on arrays of run-time size: trace with symbolic dimensions, then replay.

One trace does not hold for all sizes. JAX takes two symbols to differ from each other and from
every number, and may need a symbol to be at least 1 or 2. So the other cases (sizes that agree,
that broadcast, or are very short) are found by tracing fixed shapes, and each becomes a check or a
replay of its own that is selected at run time. The function is traced many times, and must be pure.

Sizes that follow from open ones by `formulas.py` are not 0 or 1, and are tied where they must be.
"""

from __future__ import annotations

import dataclasses
import functools
import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.interpreters.partial_eval import dce_jaxpr

from tostatic.base import jax_internals, limits, type_tests
from tostatic.base.checks import check
from tostatic.errors import Refusal
from tostatic.sizes import agreement, assumptions, formulas, stand_ins
from tostatic.sizes.agreement import Trial
from tostatic.sizes.dims import Dims, is_ours, symbol, unseen_symbols
from tostatic.sizes.formulas import Formulas
from tostatic.sizes.interpreter import ADVICE, INLINED, evaluate, walk
from tostatic.sizes.meanings import Run, meant
from tostatic.sizes.padded import (
    Extent,
    Padded,
    Size,
    broadcast_size,
    corner,
    pad_to,
    parts,
    same,
    sized,
    stretch,
    with_x64,
)
from tostatic.sizes.rules import POINTWISE

_FLOORS = (0, 1, 2, 3, 4, 8)
_UNSEEN_STEP = 24
_UNSEEN_SIZES = itertools.count(
    10_007 * _UNSEEN_STEP, _UNSEEN_STEP
)  # No cache has a trace for them.
_MAPS = POINTWISE | {*INLINED, "custom_jvp_call", "broadcast_in_dim", "squeeze", "transpose"}


def call(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """`function(*args, **kwargs)`, where sizes that it cannot accept raise NumPy's ValueError."""
    return _call(function, args, kwargs, ValueError)


def call_jax(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """As `call`, but with the type of error that JAX raises for such sizes."""
    return _call(function, args, kwargs, None)


def _call(function: Any, args: Any, kwargs: Any, error: type[Exception] | None) -> Any:
    leaves, tree = jax.tree.flatten((args, kwargs))
    padded = {at: _as_array(x) for at, x in enumerate(leaves) if isinstance(x, Padded | Extent)}
    if not padded:
        return function(*args, **kwargs)

    def on_arrays(*arrays: Any) -> Any:
        given = {
            at: x.shape[0] if isinstance(leaves[at], Extent) else x for at, x in zip(padded, arrays)
        }
        args, kwargs = jax.tree.unflatten(tree, (dict(enumerate(leaves)) | given).values())
        return function(*args, **kwargs)

    shapes = [parts(x)[1] for x in leaves if isinstance(x, Padded | jax.Array | np.ndarray)]
    _require_apart(shapes)
    # Every size broadcasts with 1, so a function that accepts 1 need not demand it.
    fixed = sorted({n for shape in shapes for n in shape if isinstance(n, int)} - {1})
    name = getattr(function, "__name__", "")
    name = f"`{name}`" if name[:1].isalpha() else "this operation"
    count = sum(isinstance(leaf, Padded) for leaf in leaves)
    call = _Call(on_arrays, list(padded.values()), fixed, name, error, count)
    try:
        return call.by_formulas(formulas.current())
    except Refusal as refusal:
        refusal.culprit = tuple(call.sizes) if refusal.culprit is None else refusal.culprit
        raise


@with_x64
def _as_array(leaf: Padded | Extent) -> Padded:
    """Any array of its length will do for an extent."""
    if isinstance(leaf, Padded):
        return leaf
    return Padded(jax.lax.full((leaf.capacity,), False), (leaf.size,))


def _require_apart(shapes: Sequence[Sequence[Any]]) -> None:
    """The symbols of a replay around this one have the same names, and other meanings."""
    if any(is_ours(size) for shape in shapes for size in shape):
        what = "an array of run-time size from outside a function that JAX calls on another"
        raise Refusal(what, "Pass it as an argument.")


@dataclasses.dataclass
class _Trace:
    jaxpr: Any
    rebuild: Callable[[list[Any]], Any]

    @property
    def shapes(self) -> list[tuple[Any, ...]]:
        return [aval.shape for aval in self.jaxpr.out_avals]

    @functools.cached_property
    def inputs_read(self) -> int:
        return sum(dce_jaxpr(self.jaxpr.jaxpr, [True] * len(self.shapes))[1])

    def departs_from(self, usual: _Trace) -> bool:
        """Whether code such as `if x.size == 0: return nan` has taken another path."""
        if list(map(len, self.shapes)) != list(map(len, usual.shapes)):
            return True
        return any(0 not in shape for shape in self.shapes) and self.inputs_read < usual.inputs_read


@dataclasses.dataclass
class _Call:
    """A function of `arrays`, in one case of their sizes, which holds if `active` is true.

    operands: how many of the arrays are more than extents.
    """

    function: Callable[..., Any]
    arrays: list[Any]
    fixed: list[int]
    name: str
    error: type[Exception] | None
    operands: int
    active: Any = True
    # What this case puts in place of run-time sizes, by their ids.
    assumed: dict[int, Size] = dataclasses.field(default_factory=dict)

    def __post_init__(self) -> None:
        self.capacity: dict[int, int] = {}
        found: dict[int, Any] = {}
        for data, sizes in map(parts, self.arrays):
            for size, capacity in zip(sizes, data.shape):
                if not isinstance(size, int):
                    found[id(size)] = size
                    self.capacity[id(size)] = min(capacity, self.capacity.get(id(size), capacity))
        self.sizes = list(found.values())
        self.any_sizes = tuple(itertools.islice(agreement.stand_ins(self.fixed), len(found)))
        self.attempt = functools.cache(self._attempt)

    def by_formulas(self, known: Formulas) -> Any:
        """From one trace, if each size has a formula. Otherwise as `run`."""
        given = tuple(known.of(size) for size in self.sizes)
        if not all(map(known.has_items, self.sizes)):
            return self.run()
        if not isinstance(trace := self.attempt(given), _Trace):
            if not self._passes(known.at(given, known.samples)):  # The program is at fault.
                return self.run()
            raise self._refusal(trace)
        if not all(formulas.is_at_least(dim, 2) for dim in given):
            short = self.attempt(known.at(given, known.floors))
            if not isinstance(short, _Trace) or short.departs_from(trace):
                return self.run()
        if (given[1:] or self.fixed) and trace.inputs_read < self.operands:  # See `run`.
            return self.run()
        if assumptions.may_lose_items(trace.jaxpr):
            raise Refusal(f"{self.name}, whose new shape may have another number of items", ADVICE)
        return self._replay(trace, known.dims, known.named)

    def _refusal(self, failure: Exception) -> Refusal:
        """What JAX says is about our stand-ins, so only `set_verbosity` shows it."""
        refusal = Refusal(f"{self.name} on an array of run-time size, or a run-time axis", ADVICE)
        refusal.__context__ = failure
        return refusal

    def run(self) -> Any:
        # Fixed shapes come first, because JAX lets a symbolic `reshape` have any size.
        if not self._passes(self.any_sizes):
            return self._when_sizes_agree()
        floors = self._floors()
        trace = self.attempt(tuple(symbol(*pair) for pair in enumerate(floors)))
        cases = self._short_cases(trace, floors)
        # `array_equal` answers without a look at the items, because it takes the shapes to differ.
        if self.sizes and (read := trace.inputs_read) < self.operands:
            cases += self._tied_cases(
                lambda t: self._passes(t) and self.attempt(t).inputs_read > read
            )
        return self._choose(cases, lambda call: call._replay(trace, call._dims(floors)))

    def _trace(self, dims: Sequence[Any]) -> _Trace:
        dim_of = dict(zip(map(id, self.sizes), dims))
        types = [
            jax.typeof(data).update(shape=tuple(dim_of.get(id(size), size) for size in sizes))
            for data, sizes in map(parts, self.arrays)
        ]
        constants: list[Any] = []
        trees = []

        def flat(*arrays: Any) -> list[Any]:
            leaves, tree = jax.tree.flatten(self.function(*arrays))
            trees.append(tree)
            traced = [isinstance(x, jax.Array) or jax.export.is_symbolic_dim(x) for x in leaves]
            constants.extend(None if is_traced else x for x, is_traced in zip(leaves, traced))
            return [jnp.asarray(x) for x in itertools.compress(leaves, traced)]

        def rebuild(results: list[Any]) -> Any:
            rest = iter(results)
            return jax.tree.unflatten(trees[0], [next(rest) if x is None else x for x in constants])

        if self.error is not None:
            return _Trace(jax.make_jaxpr(flat)(*types), rebuild)
        with stand_ins.bounded(lambda dim: self._most(dims, dim)):
            # It is JAX code, which rounds by where its jitted calls end.
            return _Trace(jax_internals.jaxpr_of_calls(flat, *types), rebuild)

    def _most(self, dims: Sequence[Any], dim: Any) -> int | None:
        """The capacity for a dimension, in a trace with these for the sizes."""
        known = formulas.current()
        if all(known.has_items(size) and known.of(size) == x for size, x in zip(self.sizes, dims)):
            return known.dims.capacity(dim)
        for size, given in zip(self.sizes, dims):
            if jax.export.is_symbolic_dim(given) and given == dim:
                return self.capacity[id(size)]
        return None

    def _attempt(self, dims: tuple[Any, ...]) -> Any:
        """The trace, or the exception that tracing raises."""
        try:
            return self._trace(dims)
        except Exception as error:
            return getattr(error, "exception", error)

    def _passes(self, dims: tuple[Any, ...]) -> bool:
        return isinstance(self.attempt(dims), _Trace)

    def _floors(self) -> tuple[int, ...]:
        """The least sizes from which on one trace holds."""

        def passes(floors: tuple[int, ...]) -> bool:
            return self._passes(tuple(symbol(*pair) for pair in enumerate(floors)))

        uniform = [(floor,) * len(self.sizes) for floor in _FLOORS]
        floors = next(filter(passes, uniform), None)
        if floors is None:
            raise Refusal(f"{self.name} on an array of run-time size", ADVICE, self.sizes[0])
        for at in range(len(floors)):
            lower = (agreement.replaced(floors, [at], floor) for floor in _FLOORS)
            floors = next(filter(passes, lower))
        return floors

    def _dims(self, floors: tuple[int, ...]) -> Dims:
        capacities = [max(self.capacity[id(n)], floor, 1) for n, floor in zip(self.sizes, floors)]
        return Dims(self.sizes, floors, tuple(capacities))

    def _replay(
        self, trace: _Trace, dims: Dims, named: Callable[[Size, Any], Size] = lambda size, _: size
    ) -> Any:
        """named: gives the size that is to stand for one of a result's, and its dimension."""
        _require_apart(list(map(np.shape, trace.jaxpr.consts)))
        if formulas.current().sizes and assumptions.has_foreign_code(trace.jaxpr):
            raise Refusal(f"{self.name}, {assumptions.UNSEEN}", ADVICE)
        buffers = [
            pad_to(self._guarded(parts(array)[0]), tuple(map(dims.capacity, aval.shape)))
            for array, aval in zip(self.arrays, trace.jaxpr.in_avals)
        ]
        consts = list(map(self._guarded, trace.jaxpr.consts))
        try:
            results = evaluate(trace.jaxpr, buffers, dims, self.active, consts, self.error is None)
        except Refusal as refusal:
            raise Refusal(f"{self.name}, which needs {refusal.what}", refusal.advice) from None
        return trace.rebuild(
            [
                sized(jnp.asarray(x), [named(dims.size(dim), dim) for dim in shape])
                for x, shape in zip(results, trace.shapes)
            ]
        )

    @with_x64
    def _guarded(self, x: Any) -> Any:
        """Keep the NaN of a case that does not hold out of the gradient."""
        if self.active is True or not jnp.issubdtype(x.dtype, jnp.inexact):
            return x
        return meant(
            "resize", (x,), lambda: jax.lax.select(self.active, x, jax.lax.full_like(x, 0))
        )

    def _short_cases(self, trace: _Trace, floors: tuple[int, ...]) -> list[tuple[Any, _Call]]:
        """The sizes below the floors, and those that the function treats specially."""
        cases, named = [], self._named_sizes(trace, floors)
        for at, size in enumerate(self.sizes):
            for n in sorted({*range(max(floors[at], 2)), *(n for x, n in named if x == at)}):
                short = self.attempt(agreement.replaced(self.any_sizes, [at], n))
                if isinstance(short, Exception):
                    # With other run-time sizes, JAX's message would quote their stand-ins.
                    alone = len(self.sizes) == 1
                    message = str(short) if alone else f"{self.name} got an axis of size {n}"
                    self._require(~_equal(size, n), short, message)
                elif n < floors[at] or (at, n) in named or short.departs_from(trace):
                    cases.append((_equal(size, n), self._with({id(size): n})))
        return cases

    def _named_sizes(self, trace: _Trace, floors: tuple[int, ...]) -> set[tuple[int, int]]:
        """Those for which a test such as `x.shape[0] == 4` is true, each after its position."""
        named: set[tuple[int, int]] = set()
        if self.sizes and self.error is None and assumptions.may_hide_comparisons(trace.jaxpr):
            with type_tests.Follower().following() as follower:
                compared = assumptions.comparisons(lambda: self._attempt(unseen_symbols(floors)))
            for dim in compared:
                roots = None if dim is None else self._dims(floors).roots(dim)
                named.update(roots or ())
                if roots is None or len(named) > limits.BROADCAST_CASES:
                    raise Refusal(f"{self.name}, {assumptions.UNSEEN}", ADVICE)
            if follower.steps and not self._goes_alike(follower, compared, floors):
                raise Refusal(f"{self.name}, {assumptions.ASKS_FOR_TYPE}", ADVICE)
        return named

    def _goes_alike(
        self, follower: type_tests.Follower, compared: list[Any], floors: tuple[int, ...]
    ) -> bool:
        """Whether ints take the path that symbols took, if they are equal to nothing it names."""
        first = [next(_UNSEEN_SIZES) for _ in self.sizes]
        trials = (tuple(n + more for n in first) for more in range(_UNSEEN_STEP))
        usual = (x for x in trials if all(map(Dims(list(x), floors, x).value, compared)))
        return (sizes := next(usual, None)) is None or follower.agrees_with(
            lambda: self._trace(sizes)
        )

    def _when_sizes_agree(self) -> Any:
        failure = self.attempt(self.any_sizes)
        message = "operands could not be broadcast or aligned: their shapes differ"
        trial = agreement.loosest(self._passes, len(self.sizes), self.fixed)
        if trial is None or not agreement.groups(trial, self.fixed):
            raise self._refusal(failure)
        if self._only_broadcasts(trial):
            ok, broadcast = self._broadcast(trial)
            self._require(ok, failure, message)
            return broadcast.run()
        (agree, usual), *cases = self._tied_cases(self._passes)
        ok = functools.reduce(operator.or_, [holds for holds, _ in cases], agree)
        self._require(ok, failure, message)
        cases = [(holds & ~agree, call) for holds, call in cases]
        return usual._choose(cases, _Call.run)

    def _only_broadcasts(self, trial: Trial) -> bool:
        """Whether repeating an input of size 1 beforehand is as good as a case of its own."""
        trace = self.attempt(trial)
        members = itertools.chain(*agreement.groups(trial, self.fixed).values())
        return all(eqn.primitive.name in _MAPS for eqn in walk(trace.jaxpr.eqns)) and all(
            getattr(self.attempt(agreement.replaced(trial, [at], 1)), "shapes", None)
            == trace.shapes
            for at in members
        )

    @with_x64
    def _broadcast(self, trial: Trial) -> tuple[Any, _Call]:
        ok, arrays = True, list(self.arrays)
        for number, members in agreement.groups(trial, self.fixed).items():
            tied = [self.sizes[at] for at in members]
            common, agree = broadcast_size([*tied, number if number in self.fixed else 1])
            ok = ok & agree
            capacity = number if number in self.fixed else max(self.capacity[id(n)] for n in tied)
            for at, (data, sizes) in enumerate(map(parts, arrays)):
                axes = [axis for axis, size in enumerate(sizes) if id(size) in map(id, tied)]
                for axis in axes:
                    data = stretch(data, axis, sizes[axis], common, capacity)
                arrays[at] = sized(data, [common if a in axes else n for a, n in enumerate(sizes)])
        return ok, dataclasses.replace(self, arrays=arrays)

    def _tied_cases(self, passes: agreement.Passes) -> list[tuple[Any, _Call]]:
        """The cases in which sizes agree: first outright, then by broadcasting."""
        trial = agreement.loosest(passes, len(self.sizes), self.fixed)
        if trial is None:
            return []
        trials = [trial, *filter(passes, agreement.with_ones(trial, self.fixed))]
        if len(trials) > limits.BROADCAST_CASES:
            raise Refusal(f"{self.name} on so many run-time sizes that might broadcast", ADVICE)
        cases = []
        for each in trials:
            holds, new = True, {}
            for number, members in agreement.groups(each, [1, *self.fixed]).items():
                common = number if number in (1, *self.fixed) else self.sizes[members[0]]
                for size in (self.sizes[at] for at in members if self.sizes[at] is not common):
                    holds, new[id(size)] = holds & _equal(size, common), common
            cases.append((holds, self._with(new)))
        return cases

    def _with(self, new: dict[int, Size]) -> _Call:
        """This call with other sizes, given by the ids of the old ones."""
        arrays = [corner(x, [new.get(id(n), n) for n in old]) for x, old in map(parts, self.arrays)]
        return dataclasses.replace(self, arrays=arrays, assumed=new)

    def _choose(self, cases: list[tuple[Any, _Call]], otherwise: Callable[[_Call], Any]) -> Any:
        if not cases:
            return otherwise(self)
        special = functools.reduce(operator.or_, [holds for holds, _ in cases])
        result = otherwise(dataclasses.replace(self, active=self.active & ~special))
        tree: Any
        leaves, tree = jax.tree.flatten(result)
        for holds, call in cases:
            others, other_tree = jax.tree.flatten(
                dataclasses.replace(call, active=self.active & holds).run()
            )
            if other_tree != tree or list(map(_type, others)) != list(map(_type, leaves)):
                what = f"{self.name} on an array of run-time size"
                raise Refusal(f"{what}, which decides the type or rank of the result", ADVICE)
            leaves = [_select(holds, call.assumed, *pair) for pair in zip(others, leaves)]
        return jax.tree.unflatten(tree, leaves)

    @with_x64
    def _require(self, ok: Any, failure: Exception, message: str) -> None:
        error = type(failure) if type(failure).__module__ == "builtins" else ValueError
        error = self.error if self.error and error is TypeError else error
        check(ok if self.active is True else ok | ~self.active, error, message)


@with_x64
def _equal(a: Size, b: Size) -> Any:
    return a == b


def _type(leaf: Any) -> Any:
    return (leaf.dtype, leaf.ndim) if hasattr(leaf, "dtype") else leaf


@with_x64
def _select(holds: Any, assumed: dict[int, Size], special: Any, usual: Any) -> Any:
    if not hasattr(usual, "dtype"):
        return usual
    (a, a_sizes), (b, b_sizes) = parts(special), parts(usual)
    shape = tuple(map(max, a.shape, b.shape))
    sizes = [
        n if same(m, assumed.get(id(n), n)) else jnp.where(holds, m, n).astype(np.int64)
        for m, n in zip(a_sizes, b_sizes)
    ]
    run, chosen = Run(), jnp.where(holds, pad_to(a, shape), pad_to(b, shape))
    if shape:
        run.means("sized", (holds, Padded(a, a_sizes), Padded(b, b_sizes)), [chosen], rule="choose")
    return sized(chosen, sizes)
