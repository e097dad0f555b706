"""A call into NumPy or SciPy: on constants by NumPy itself, otherwise through the tables."""

from __future__ import annotations

import contextlib
import dataclasses
import datetime
import inspect
import operator
import types
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from tostatic.base import numpy_internals
from tostatic.errors import Refusal
from tostatic.numpy import apply, linalg, nests, scipy_rules
from tostatic.numpy.operand import Operand, Outcome
from tostatic.sizes import padded, replay
from tostatic.sizes.meanings import Run
from tostatic.stage.arrays import layouts, ndarrays, overlays, reshaping, views, windows
from tostatic.stage.arrays.ndarrays import Buffer, NDArray
from tostatic.stage.containers import lists, mixed_sequences, stacking, text
from tostatic.stage.containers.rows import Rows
from tostatic.stage.core import (
    aliases,
    blame,
    bridges,
    callees,
    calls,
    choices,
    exceptions,
    flow,
    heap,
    operations,
    outside,
    protocol,
    provenance,
)
from tostatic.stage.core.callees import Args, Effects, Keywords
from tostatic.stage.core.lessons import Bet
from tostatic.stage.core.protocol import of, type_of
from tostatic.stage.core.records import VALUE
from tostatic.stage.core.trace import recording
from tostatic.stage.host import library_calls
from tostatic.stage.libraries.jax import jax_calls
from tostatic.stage.libraries.numpy import (
    keywords,
    numpy_prelude,
    routines,
    signal_prelude,
    stride_tricks,
)
from tostatic.stage.numbers import (
    error_modes,
    growth,
    indices,
    mixed_operators,
    signalling,
    symbols,
)
from tostatic.stage.numbers.long_ints import LongInt
from tostatic.stage.numbers.scalars import Scalar, is_jax, is_run_time
from tostatic.stage.objects import plain_objects
from tostatic.stage.python import functions

Function = Callable[..., object]
# Any other object could hide state that no guard watches.
VALUE_CLASSES = (
    int, float, complex, str, bytes, range, slice, type, np.ndarray, np.generic, np.dtype, np.ufunc,
    np.finfo, np.iinfo, numpy_internals.NoValue, types.NoneType, types.EllipsisType, datetime.date,
    datetime.timedelta,
)  # fmt: skip
_PURE_PACKAGES = (
    "numpy.linalg", "numpy.fft", "numpy.lib", "numpy.polynomial", numpy_internals.CORE_PACKAGE,
    "scipy.special", "scipy.linalg", "scipy.signal", "scipy.fft", "scipy.ndimage",
    "scipy.spatial.distance",
)  # fmt: skip
# Given a JAX array, these call its method of the same name, and so give a JAX array.
_TO_METHOD = """sum prod mean std var max min amax amin any all argmax argmin cumsum cumprod
    reshape transpose squeeze swapaxes moveaxis flip round around take repeat searchsorted real
    imag shape ndim size"""
# What joins a list of arrays of run-time sizes: if they have one axis, and if they have more.
_END_TO_END: dict[Function, tuple[Function, Function]] = {
    np.concatenate: (numpy_prelude.concatenate, numpy_prelude.concatenate),
    np.hstack: (numpy_prelude.concatenate, numpy_prelude.side_by_side),
    np.vstack: (numpy_prelude.stack, numpy_prelude.concatenate),
    np.stack: (numpy_prelude.stack, numpy_prelude.stack),
    **dict.fromkeys([np.array, np.asarray], (numpy_prelude.array_of, numpy_prelude.array_of)),
}
_WRITE_ALL = ("copyto", "fill", "partition", "sort")
_WRITE_FIRST = "copyto put place putmask put_along_axis fill_diagonal sort partition fill at"
_GIVE_C_ORDER = {np.ndarray.copy, np.ndarray.flatten, np.ascontiguousarray, np.dot, np.matmul}
_KEEP_ORDER = {np.array, np.asarray, np.ndarray.astype, np.astype, np.ascontiguousarray}
_MAY_BE_VIEWS = {np.reshape, np.ravel, np.ndarray.reshape, np.ndarray.ravel, np.ascontiguousarray}


def only_computes(callee: Function) -> bool:
    if isinstance(callee, type):
        return issubclass(callee, VALUE_CLASSES)
    home = getattr(callee, "__module__", None) or ""
    return provenance.is_fixed(callee) and (home == "numpy" or home.startswith(_PURE_PACKAGES))


def call_on_constants(function: Function, args: Args, kwargs: Keywords) -> object:
    """Run a function that only computes. Refuses any argument that is not a plain constant."""
    return _Exported(function, args, kwargs).on_constants(is_pure=True)


def call(function: Function, args: Args, kwargs: Keywords) -> Any:
    """Stage the call, and give each new array the layout that NumPy would."""
    args, kwargs = keywords.usual(function, args, kwargs)
    if isinstance(mode := kwargs.get("copy"), numpy_internals.CopyMode):
        kwargs = {**kwargs, "copy": None if mode.name == "IF_NEEDED" else bool(mode)}
    result = overlays.take_over(function, args, kwargs)
    return plainly(function, args, kwargs) if result is NotImplemented else result


def plainly(function: Function, args: Args, kwargs: Keywords) -> Any:
    """As `call`, with no overlay to take it over."""
    is_plain = (
        function in (np.array, np.asarray)
        and args
        and takes(numpy_prelude.array_of_rows, args, kwargs)
    )
    if is_plain and lists.holds_long_lists(args[0]):
        return calls.call(numpy_prelude.array_of_rows, *args, **kwargs)
    start, args = heap.moment(), tuple(map(lists.taken_out, args))
    result = lists.with_empty_apart(args, lambda x: _or_source(function, x, kwargs), np.float64)
    held = lists.contents(result) if type(result) is list else None
    results = result if isinstance(result, tuple) else getattr(held, "values", (result,))
    for position, array in _arrays_among(results).items():
        if not heap.is_fresh(array.buffer, start):
            continue
        layouts.give_order(array, function, args, kwargs, position)
        if not array.is_view and ndarrays.is_maybe_view(array.buffer):
            shared, narrow = aliases.of_object(array.buffer), choices.narrow
            given = tuple(map(narrow, args)), tuple((k, narrow(x)) for k, x in kwargs.items())
            found = _arrays_among(protocol.leaves(given, (NDArray,))).values()
            live = {id(x): x for x in found if x.buffer in shared}
            array.buffer.made_by = function, *text.snapshot(given, live), position
        if function is np.broadcast_arrays:
            array.buffer.overlaps = array.capacity != getattr(args[position], "capacity", None)
    return result


def _arrays_among(values: Iterable[object]) -> dict[int, NDArray]:
    return {position: x for position, x in enumerate(values) if isinstance(x, NDArray)}


def _or_source(function: Function, args: Args, kwargs: Keywords) -> object:
    """Stage the call, or if that is refused, its Python source, or else a call of the host."""
    with flow.Trial() as trial:
        try:
            return _call(function, args, kwargs)
        except Refusal as refusal:
            source = python_source(function)
            taking_over = map(plain_objects.takes_over_numpy, (*args, *kwargs.values()))
            # An open size is worth keeping, and any other guess is better dropped.
            may_be_fixed = any(x.bet is not Bet.SIZE for x in blame.blamed(refusal))
            if may_be_fixed or any(taking_over):
                raise
            trial.abandon()
            by_name = refusal
    # NumPy's own Python often needs only what the tables have. If not, our reason is clearer.
    if source:
        with flow.Trial() as trial:
            with contextlib.suppress(Refusal), library_calls.held_back():
                return _call_in_place_of(function, source, args, kwargs)
            trial.abandon()
    if may_go_to_host(function):
        with contextlib.suppress(Refusal):
            return library_calls.call(function, args, kwargs, apply.name_of(function))
    raise by_name


def may_go_to_host(function: Function) -> bool:
    """Whether its result depends only on the values of its arguments."""
    is_pure = callees.row_of(function).effects is Effects.PURE
    return is_pure and function not in (*apply.BY_MEMORY, *views.RULES, *stride_tricks.RULES)


def _call_in_place_of(function: Function, source: Function, args: Args, kwargs: Keywords) -> object:
    held = outside.held_by_library(source, function.__name__)
    return functions.call_converted(held, args, kwargs)


def python_source(function: Function) -> Function | None:
    if function in numpy_prelude.SOURCES:
        return numpy_prelude.SOURCES[function]
    source = numpy_internals.implementation(function)
    if isinstance(source, types.FunctionType) and provenance.package_of(source) == "numpy":
        return source if callees.row_of(function).effects is Effects.PURE else None
    return None


def _call(function: Function, args: Args, kwargs: Keywords) -> object:
    symbols.require_no_comparison(function)
    ufunc = function if isinstance(function, np.ufunc) else None
    if ufunc and not kwargs:
        result = mixed_operators.apply(ufunc, args, lambda *x: _call(function, x, {}), False)
        if result is not None:
            return result
    args = _without_mixed(function, args, kwargs)
    first = choices.single(args[0]) if args else None
    for served, rule in _SPECIAL_CASES:
        result = rule(function, first, args, kwargs) if function in served else NotImplemented
        if result is not NotImplemented:
            return result
    known = _Exported(function, args, kwargs)
    if not (operands := nests.operands((known.args, known.kwargs))):
        if not ufunc or all(data.size <= ndarrays.SMALL for _, data in known.arrays.values()):
            return known.on_constants()
        # A large array of constants is cheaper to compute on when the program runs.
        for array, data in known.arrays.values():
            if data.size:
                heap.write(array.buffer, VALUE, recording.builder.stage_value(array.buffer.data))
        return call(function, args, kwargs)
    if not apply.supports(function):
        name = getattr(function, "__name__", function)
        what = f"`{name}` of run-time values: it is not among the NumPy functions that we know"
        advice = "Write it with other NumPy functions, or call it through `tostatic.host_call`."
        raise Refusal(what, advice, (args, tuple(kwargs.values())))
    if scipy_rules.is_restricted(function) and outside.expects_kernel():
        outside.require_tracing(False)
        return library_calls.call(function, args, kwargs, apply.name_of(function))
    if linalg.may_be_complex(function, known.args, known.kwargs):
        return _real_if_possible(_complex_eig(function, operands[0]))
    is_joined = function in stacking.JOINS and issubclass(type_of(first), (tuple, *lists.SEQUENCES))
    if is_joined and known.args[0] is operands[0]:  # The sequence has become one array.
        return _join_rows(function, *known.args, **known.kwargs)
    has_signalled = _signals_by_steps(function, args, kwargs)
    with error_modes.muted() if has_signalled else contextlib.nullcontext():
        return known.by_tables(known.args[ufunc.nin :] if ufunc else ())


def _without_mixed(function: Function, args: Args, kwargs: Keywords) -> Args:
    """The arguments, with each sequence made of numbers of one dtype."""
    dtype = kwargs.get("dtype", args[1] if args[1:] else None)
    is_cast = function in (np.array, np.asarray) and dtype is not None
    if function in keywords.SCALAR_TYPES and args and isinstance(choices.narrow(args[0]), LongInt):
        return operations.as_stored(args[0], np.dtype(function)), *args[1:]
    if is_cast and args and mixed_sequences.needs_cast(args[0]):
        dtype = exceptions.natively(np.dtype, bridges.constant(dtype))
        return operations.as_stored(args[0], dtype), *args[1:]
    return tuple(mixed_sequences.unified(x, mixed_sequences.by_numpy) for x in args)


def _complex_eig(function: Function, matrix: Operand) -> object:
    with exceptions.deferred() as checks:
        run, result = Run(), linalg.complex_eig(function, matrix)
        outcome = Outcome([Operand(x, "array") for x in jax.tree.leaves(result)])
        routines.offer(run, linalg.always_complex(function), (matrix,), {}, outcome, checks)
    return result


def _real_if_possible(result: object) -> object:
    def as_arrays(convert: Callable[..., jax.Array]) -> object:
        return jax.tree.map(lambda x: ndarrays.new_array(convert(x), False), result)

    is_real = jnp.all(jax.tree.leaves(result)[0].imag == 0)
    return flow.branch(is_real, lambda: as_arrays(jnp.real), lambda: as_arrays(jnp.asarray))


def _join_rows(function: Function, rows: Operand, *args: object, **kwargs: object) -> NDArray:
    if function is np.concatenate and rows.data.ndim < 2:
        exceptions.throw(ValueError("zero-dimensional arrays cannot be concatenated"))
    joined = stacking.join_rows(stacking.JOINS[function], rows.data, *args, **kwargs)
    return ndarrays.new_array(joined, False)


def _signals_by_steps(function: Function, args: Args, kwargs: Keywords) -> bool:
    """Stage the steps that NumPy takes, for what they raise alone. The tables give the values."""
    name = apply.name_of(function)
    if name not in signal_prelude.STEPS or not error_modes.are_strict():
        return False
    if (steps := signal_prelude.STEPS[name] or python_source(function)) is None:
        return False
    with flow.Trial() as trial:
        try:
            _call_in_place_of(function, steps, args, kwargs)
        except (FloatingPointError, Warning):
            raise
        except (Refusal, Exception):  # If the call itself is at fault, the tables will say so.
            trial.abandon()
    return trial.is_kept


class _Exported:
    """A call, with its arguments as the tables take them.

    arrays: each NumPy array among them, by id, with the constant or the operand made of it.
    """

    def __init__(self, function: Function, args: Args, kwargs: Keywords) -> None:
        self.function = function
        self.arrays: dict[int, tuple[NDArray, Any]] = {}
        self.args: Args = self._export(args)
        self.kwargs = {name: self._export(value) for name, value in kwargs.items()}

    def _export(self, value: object) -> Any:
        if not isinstance(value := choices.single(value), NDArray):
            return of(value).as_operand(self._export)
        if id(value) not in self.arrays:
            self.arrays[id(value)] = value, value.as_operand(self._export)
        return self.arrays[id(value)][1]

    def _replace(self, new: Mapping[int, object]) -> None:
        self.args, self.kwargs = nests.replaced((self.args, self.kwargs), new)

    def note_sharing(self, result: NDArray, sources: Sequence[NDArray]) -> None:
        if sources:
            ndarrays.maybe_sharing(result, sources, f"`{self.function.__name__}`")

    def on_constants(self, is_pure: bool = False) -> object:
        # `**` of arrays is `np.power`, but for some shortcuts.
        row = callees.row_of(np.power if self.function is operator.pow else self.function)
        if not (is_pure or row.effects is Effects.PURE):
            raise callees.refusal(self.function)
        for value in nests.leaves((self.args, self.kwargs)):
            if not _is_value(value):
                what = f"`{self.function.__name__}` of a `{type(value).__name__}`"
                raise Refusal(what, "Pass it numbers, or call it through `tostatic.host_call`.")
        # NumPy gets real views of copies of the buffers, since it may look at their strides.
        filled = [array for array, data in self.arrays.values() if data.size]
        buffers = {array.buffer: array.buffer.data.copy("K") for array in filled}
        seen = {id(data): _real_view(array, data, buffers) for array, data in self.arrays.values()}
        self._replace(seen)
        with signalling.hearing() as heard, jax.core.eval_context():
            result = exceptions.natively(self.function, *self.args, **self.kwargs)
        bridge = bridges.Bridge()
        with signalling.around_writes(heard):
            for array, data in self.arrays.values():
                bridge.stands_for(view := seen[id(data)], array)
                if view.tobytes() != data.tobytes():
                    ndarrays.store(array, view.copy())
        staged = bridge.absorb(result)
        for made, array in bridge.seen.new_arrays:
            shared = [x for x in filled if np.may_share_memory(made, buffers[x.buffer])]
            self.note_sharing(array, shared)
        return staged

    def by_tables(self, outputs: Args) -> object:
        """outputs: the arguments of a ufunc that follow its inputs."""
        # An array of constants that may be written to must become an operand.
        targets = [*outputs, *nests.leaves(self.kwargs.get("out"))]
        if "out" in (names := list(getattr(apply.row_of(self.function), "table", ()))):
            targets += self.args[names.index("out") :][:1]
        targets += self.args[:1] if self.function.__name__ in _WRITE_FIRST.split() else []
        for key, (array, data) in self.arrays.items():
            if id(data) in map(id, targets) and not nests.operands(data):
                self.arrays[key] = array, Operand(jnp.asarray(data), "array")
                self._replace({id(data): self.arrays[key][1]})
        with exceptions.deferred() as checks:
            run, outcome = Run(), apply.apply(self.function, self.args, self.kwargs)
            routines.offer(run, self.function, self.args, self.kwargs, outcome, checks)
        with signalling.around_call(self.function, self.args, self.kwargs, outcome):
            originals = {id(data): array for array, data in self.arrays.values()}
            for operand, data in outcome.writes:
                self._write(originals.get(id(operand)), data)
            return self._absorbed(outcome)

    def _write(self, target: NDArray | None, data: padded.Array) -> None:
        if target is not None:
            if self.function.__name__ == "dot" and views.is_not_contiguous(target):
                exceptions.throw(ValueError("output array is not acceptable (must be a C-Array)"))
            name = self.function.__name__
            is_partial = "where" in self.kwargs or (
                name in _WRITE_FIRST.split() and name not in _WRITE_ALL
            )
            ndarrays.replace(
                target, padded.pad_to(padded.parts(data)[0], target.capacity), is_partial
            )
        elif self.function is not np.ndarray.fill:  # A scalar's fills a copy.
            exceptions.throw(TypeError("return arrays must be of ArrayType"))

    def _absorbed(self, outcome: Outcome) -> object:
        function, given = self.function, [array for array, _ in self.arrays.values()]
        options = (*self.args[1:], self.kwargs.get("order"))
        orders = {x for x in options if type(x) is str} & {"F", "K", "A"}
        is_c_ordered = function in _GIVE_C_ORDER and not orders
        is_c_ordered |= all(map(views.is_c_ordered, given))
        is_c_ordered &= "F" not in orders and function not in apply.SELECTIONS
        is_c_ordered &= function in _KEEP_ORDER or function not in views.RULES
        is_read_only = function is np.broadcast_to or views.is_read_only(function, *given[:1])
        shared = [array for array, x in self.arrays.values() if id(x) in map(id, outcome.shares)]
        shared = given[:1] if function in _MAY_BE_VIEWS or is_read_only else shared
        bridge = bridges.Bridge()
        for array, data in self.arrays.values():
            bridge.stands_for(data, array)
        for operand in (x for x in nests.operands(outcome.result) if id(x) not in bridge.ours):
            made = ndarrays.from_operand(operand, is_c_ordered)
            if operand.kind == "array":
                made = dataclasses.replace(made, writeable=not is_read_only)
                self.note_sharing(made, shared)
            bridge.stands_for(operand, made)
        return bridge.absorb(outcome.result)


def _is_value(leaf: object) -> bool:
    """NumPy would run the code of a subclass that it is asked to make."""
    is_subclass = isinstance(leaf, type) and issubclass(leaf, np.ndarray) and leaf is not np.ndarray
    return isinstance(leaf, VALUE_CLASSES) and not is_subclass


def _real_view(array: NDArray, data: np.ndarray, buffers: dict[Buffer, np.ndarray]) -> np.ndarray:
    """An empty view is a constant even if its buffer is none."""
    view = windows.read(array.windows, buffers[array.buffer]) if data.size else data.copy()
    if not array.writeable:
        view = view.view()
        view.flags.writeable = False
    return view


# Special cases. Each also takes the first argument, decided, and may give NotImplemented.


def _by_jax_method(function: Function, first: object, args: Args, kwargs: Keywords) -> object:
    return jax_calls.call(function, args, kwargs) if is_jax(first) else NotImplemented


def _view_of_jax(function: Function, first: object, args: Args, kwargs: Keywords) -> object:
    is_alone = is_jax(first) and len(args) + len(kwargs) == 1
    return ndarrays.seen_by_numpy(first) if is_alone else NotImplemented


def _with_symbols(function: Function, first: object, args: Args, kwargs: Keywords) -> object:
    if not outside.inputs.has_symbols:
        return NotImplemented
    known = _Exported(function, symbols.as_dimension((args, tuple(kwargs.values()))), {})
    leaves = nests.leaves(known.args)
    sizes = [n for x in leaves for n in getattr(getattr(x, "data", 0), "shape", [x])]
    if not symbols.any_in(sizes):
        return NotImplemented
    args, values = nests.replaced(known.args, {id(x): x.data for x in nests.operands(known.args)})
    made = ndarrays.new_array(symbols.SHAPED[function](*args, **dict(zip(kwargs, values))))
    known.note_sharing(made, [x for x, _ in known.arrays.values() if function in views.RULES])
    return made


def _reshape(function: Function, array: object, args: Args, kwargs: Keywords) -> object:
    if kwargs or len(args) < 2 or (args[2:] and function is np.reshape):
        return NotImplemented
    if (shape := reshaping.run_time_shape(array, args[1:] if args[2:] else args[1])) is None:
        return NotImplemented
    array = calls.apply(np.asarray, array)
    made = ndarrays.new_array(reshaping.reshaped(array, shape, ValueError), False, array.writeable)
    return ndarrays.maybe_sharing(made, [array], "`reshape`")


def _with_extents(function: Function, array: object, args: Args, kwargs: Keywords) -> object:
    """The tables take only a constant for these sizes."""
    sizes = choices.single(args[1]) if len(args) == 2 and not kwargs else ()
    sizes = tuple(map(choices.single, sizes if type(sizes) is tuple else [sizes]))
    varying = [size for size in sizes if type(size) is not int]
    is_apt = varying and all(map(growth.is_run_time_size, varying))
    if not isinstance(array, NDArray) or not is_apt:
        return NotImplemented
    extents = [growth.extent(operations.index(size)) for size in sizes]
    made = replay.call(symbols.SHAPED[function], array.contents(), extents)
    if function is np.tile:
        return ndarrays.new_array(made, False)
    return ndarrays.maybe_sharing(ndarrays.new_array(made, False, False), [array], "`broadcast_to`")


def _range_up_to(function: Function, stop: Any, args: Args, kwargs: Keywords) -> object:
    """Unlike the tables, this keeps what is known of the length: its bound, and its identity."""
    is_index = is_run_time(stop) and type_of(stop) in (int, np.int64, np.longlong)
    if not is_index or len(args) + len(kwargs) > 1 or indices.bounds(stop)[1] <= 0:
        return NotImplemented
    size = indices.maximum(Scalar(stop.data, int), 0)
    items = jnp.arange(growth.reserve(indices.data(size)))
    return ndarrays.new_array(ndarrays.with_sizes(items, [size]))


def _end_to_end(function: Function, parts: object, args: Args, kwargs: Keywords) -> object:
    """Joins a list of run-time length, of arrays whose sizes are known only at run time."""
    held = lists.contents(parts) if type(parts) is list else None
    for part in _arrays_among([held.sample()] if isinstance(held, Rows) else []).values():
        join = None if part.is_fixed else _END_TO_END[function][part.ndim > 1]
        if join and takes(join, args, kwargs):
            return calls.call(join, *args, **kwargs)
    return NotImplemented


def takes(function: Function, args: Args, kwargs: Keywords) -> bool:
    try:
        return bool(inspect.signature(function).bind(*args, **kwargs))
    except TypeError:
        return False


def _as_view(function: Function, array: object, args: Args, kwargs: Keywords) -> object:
    if not isinstance(array, NDArray):
        return NotImplemented
    try:
        constants, named = bridges.constant((args[1:], tuple(kwargs.items())))
    except Refusal:
        return NotImplemented  # The tables may know what to do with a run-time argument.
    return views.RULES[function](function, array, *constants, **dict(named))


def _by_strides(function: Function, array: object, args: Args, kwargs: Keywords) -> object:
    rule = stride_tricks.RULES[function]
    if not takes(rule, args, kwargs):
        exceptions.throw(TypeError(f"{function.__name__}() got arguments that it does not take"))
    return rule(*args, **kwargs)


# Tried in this order, before the tables.
_SPECIAL_CASES: list[tuple[Container[object], Function]] = [
    ({getattr(np, name) for name in _TO_METHOD.split()}, _by_jax_method),
    ((np.asarray, np.asanyarray), _view_of_jax),
    (symbols.SHAPED, _with_symbols),
    ((np.reshape, np.ndarray.reshape), _reshape),
    ((np.tile, np.broadcast_to), _with_extents),
    ((np.arange,), _range_up_to),
    (_END_TO_END, _end_to_end),
    (views.RULES, _as_view),
    (stride_tricks.RULES, _by_strides),
]
