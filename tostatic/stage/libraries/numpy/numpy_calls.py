"""Calls into NumPy and SciPy: on constants by NumPy itself, otherwise through the tables."""

from __future__ import annotations

import contextlib
import dataclasses
import operator
import types
from collections.abc import Hashable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from tostatic.errors import Refusal
from tostatic.numpy import apply, linalg, nests, selections
from tostatic.numpy.operand import Operand, Outcome
from tostatic.sizes import padded
from tostatic.stage.arrays import layouts, ndarrays, views, windows
from tostatic.stage.arrays.ndarrays import NDArray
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
from tostatic.stage.core.callees import Args, Effects, Group, Keywords
from tostatic.stage.core.protocol import adapts, of
from tostatic.stage.core.records import VALUE
from tostatic.stage.core.terms import Mode, Rules
from tostatic.stage.core.trace import recording
from tostatic.stage.libraries.jax import foreign, jax_calls
from tostatic.stage.libraries.numpy import prelude_errors, prelude_numpy
from tostatic.stage.numbers import (
    error_modes,
    growth,
    indices,
    mixed_operators,
    signalling,
    symbols,
)
from tostatic.stage.numbers.scalars import Scalar, is_jax, is_number
from tostatic.stage.objects import plain_objects
from tostatic.stage.objects.plain_objects import PlainObject
from tostatic.stage.python import functions

# Given a JAX array, these call its method of the same name, and so give a JAX array.
_DISPATCHING = """sum prod mean std var max min amax amin any all argmax argmin cumsum cumprod
    reshape transpose squeeze swapaxes moveaxis flip round around take repeat searchsorted real
    imag shape ndim size"""
_TO_METHOD = {getattr(np, name) for name in _DISPATCHING.split()}
_PURE_MODULES = tuple(
    """numpy.linalg numpy.fft numpy.lib numpy.polynomial numpy._core scipy.special
    scipy.linalg scipy.signal scipy.fft scipy.ndimage scipy.spatial.distance""".split()  # noqa: SIM905
)
_VALUES = (
    int, float, complex, str, bytes, range, slice, type, np.ndarray, np.generic, np.dtype, np.ufunc,
    np.finfo, np.iinfo, type(np._NoValue),  # type: ignore[attr-defined]
)  # fmt: skip
_ORDERS = ("F", "K", "A")
_GIVE_C_ORDER = {np.ndarray.copy, np.ndarray.flatten, np.ascontiguousarray, np.dot, np.matmul}
# With the ranks at which they join along the first axis.
_END_TO_END = {np.concatenate: range(1, 65), np.hstack: range(1, 2), np.vstack: range(2, 65)}
_MAY_BE_VIEWS = {np.reshape, np.ravel, np.ndarray.reshape, np.ndarray.ravel, np.ascontiguousarray}


class Arguments:
    """Turns staged values into the tables' operands, and remembers the way back."""

    def __init__(self) -> None:
        self.arrays: dict[int, tuple[NDArray, Any]] = {}
        self.has_rows = False

    def export(self, value: object) -> Any:
        value = choices.single(value)
        if isinstance(value, NDArray):
            if id(value) not in self.arrays:
                self.arrays[id(value)] = value, value.as_operand(self.export)
            return self.arrays[id(value)][1]
        operand = of(value).as_operand(self.export)
        self.has_rows |= isinstance(operand, Operand) and isinstance(value, lists.SEQUENCES)
        return operand

    def original(self, exported: Any) -> NDArray | None:
        return next((array for array, x in self.arrays.values() if x is exported), None)


@callees.rule_for(Group.UNCONVERTED(Rules.NUMPY))
@callees.rule_for(
    *map(Group.MODULE, provenance.NUMPY),
    Group.INSTANCES(np.ufunc),
    effects=Effects.PURE,
    when=lambda callee: isinstance(callee, Hashable),
)
def call(function: Any, args: Args, kwargs: Keywords) -> Any:
    def with_arguments(args: Args) -> Any:
        with flow.Trial() as trial:
            try:
                return _call(function, args, kwargs)
            except Refusal as refusal:
                source, given = _python_source(function), (*args, *kwargs.values())
                if (
                    source is None
                    or blame.blamed(refusal)
                    or any(map(plain_objects.takes_over_numpy, given))
                ):
                    raise
                trial.abandon()
                by_name = refusal
        # NumPy's own Python often needs only what the tables have. If not, our reason is clearer.
        with contextlib.suppress(Refusal):
            return functions.call_converted(
                outside.held_by_library(source, function.__name__), args, kwargs
            )
        raise by_name

    start = heap.moment()
    result = lists.with_empty_apart(args, with_arguments, np.float64)
    held = lists.contents(result) if type(result) is list else None
    results = result if isinstance(result, tuple) else getattr(held, "values", (result,))
    for position, array in enumerate(results):
        if not isinstance(array, NDArray) or not heap.is_fresh(array.buffer, start):
            continue
        layouts.settle(array, function, args, kwargs, position)
        if not array.is_view and ndarrays.is_maybe_view(array.buffer):
            twins, narrow = aliases.of_object(array.buffer), choices.narrow
            given = tuple(map(narrow, args)), tuple((k, narrow(x)) for k, x in kwargs.items())
            found = (x for x in protocol.leaves(given, (NDArray,)) if isinstance(x, NDArray))
            live = {id(x): x for x in found if x.buffer in twins}
            array.buffer.made_by = function, *text.frozen(given, live), position
        if function is np.broadcast_arrays:
            array.buffer.overlaps = array.capacity != getattr(args[position], "capacity", None)
    return result


def _python_source(function: Any) -> types.FunctionType | None:
    if function in prelude_numpy.SOURCES:
        return prelude_numpy.SOURCES[function]
    source = getattr(function, "_implementation", function)
    is_python = isinstance(source, types.FunctionType) and _is_pure(function)
    return source if is_python and provenance.package_of(source) == "numpy" else None


def _call(function: Any, args: Args, kwargs: Keywords) -> Any:
    symbols.require_no_comparison(function)
    if isinstance(function, np.ufunc) and not kwargs:
        result = mixed_operators.apply(function, args, lambda *x: _call(function, x, {}), False)
        if result is not None:
            return result
    args = _without_mixed(function, args, kwargs)
    first: Any = choices.single(args[0]) if args else None
    if is_jax(first) and function in _TO_METHOD:
        return jax_calls.call(function, args, kwargs)
    if is_jax(first) and function in (np.asarray, np.asanyarray) and len(args) + len(kwargs) == 1:
        return ndarrays.seen_by_numpy(first)
    takes_symbols = outside.inputs.has_symbols and function in symbols.SHAPED
    if takes_symbols and (made := _with_symbols(function, args, kwargs)) is not None:
        return made
    if function is np.arange and len(args) + len(kwargs) == 1 and _is_run_time_index(first):
        # Unlike the tables, this keeps what is known of the length: its bound, and its identity.
        size = indices.maximum(Scalar(first.data, int), 0)
        items = jnp.arange(growth.reserve(indices.data(size)))
        return ndarrays.new_array(ndarrays.with_sizes(items, [size]))
    if function in _END_TO_END and _rank_if_ragged(first) in _END_TO_END[function]:
        return calls.call(prelude_numpy.concatenate, *args, **kwargs)
    if function in views.RULES and isinstance(first, NDArray):
        try:
            constants, named = bridges.constant((args[1:], tuple(kwargs.items())))
        except Refusal:
            pass  # The tables may know what to do with a run-time argument.
        else:
            view = views.RULES[function](function, first, *constants, **dict(named))
            if view is not NotImplemented:
                return view
    known = Arguments()
    nest = known.export(args), {name: known.export(value) for name, value in kwargs.items()}
    if not nests.operands(nest):
        is_large = any(x.size > ndarrays.SMALL for _, x in known.arrays.values())
        if not is_large or not isinstance(function, np.ufunc):
            return _on_constants(function, known, *nest)
        return call(function, tuple(map(_recorded, args)), kwargs)
    if not apply.supports(function):
        name = getattr(function, "__name__", function)
        what = f"`{name}` of run-time values: it is not among the NumPy functions that we know"
        advice = "Write it with other NumPy functions, or call it through `tostatic.host_call`."
        raise Refusal(what, advice, (args, tuple(kwargs.values())))
    if linalg.may_be_complex(function, *nest):
        return _real_if_possible(linalg.complex_eig(function, *nest[0]))
    if known.has_rows and isinstance(nest[0][0], Operand) and function in stacking.JOINS:
        return _join_rows(function, *nest[0], **nest[1])
    has_signalled = _signals_by_steps(function, args, kwargs)
    with error_modes.muted() if has_signalled else contextlib.nullcontext():
        return _by_tables(function, known, *nest)


def _signals_by_steps(function: Any, args: Args, kwargs: Keywords) -> bool:
    """Stage the steps that NumPy takes, for what they raise alone. The tables give the values."""
    name = apply.name_of(function)
    if name not in prelude_errors.STEPS or not error_modes.are_strict():
        return False
    if (steps := prelude_errors.STEPS[name] or _python_source(function)) is None:
        return False
    with flow.Trial() as trial:
        try:
            functions.call_converted(
                outside.held_by_library(steps, function.__name__), args, kwargs
            )
        except (FloatingPointError, Warning):
            raise
        except (Refusal, Exception):  # If the call itself is at fault, the tables will say so.
            trial.abandon()
    return trial.is_kept


def _without_mixed(function: Any, args: Args, kwargs: Keywords) -> tuple[Any, ...]:
    """The arguments, with each sequence made of numbers of one dtype."""
    dtype = kwargs.get("dtype", args[1] if args[1:] else None)
    is_cast = function in (np.array, np.asarray) and dtype is not None
    if is_cast and args and mixed_sequences.holds_mixed(args[0]):
        dtype = exceptions.natively(np.dtype, bridges.constant(dtype))
        return operations.as_stored(args[0], dtype), *args[1:]
    return tuple(mixed_sequences.unified(x, mixed_sequences.by_numpy) for x in args)


def _rank_if_ragged(items: Any) -> int:
    """Of the arrays in a list of run-time length, if their sizes are known only at run time."""
    held = lists.contents(items) if type(items) is list else None
    item = held.sample() if isinstance(held, Rows) else None
    return item.ndim if isinstance(item, NDArray) and not item.is_fixed else 0


def _is_run_time_index(value: Any) -> bool:
    is_index = isinstance(value, Scalar) and value.data.dtype == np.int64
    return is_index and indices.bounds(value)[1] > 0


def _real_if_possible(result: Any) -> Any:
    def as_arrays(convert: Any) -> Any:
        return jax.tree.map(lambda x: ndarrays.new_array(convert(x), False), result)

    is_real = jnp.all(jax.tree.leaves(result)[0].imag == 0)
    return flow.branch(is_real, lambda: as_arrays(jnp.real), lambda: as_arrays(jnp.asarray))


def _with_symbols(function: Any, args: Any, kwargs: Keywords) -> NDArray | None:
    known = Arguments()
    nest = known.export(symbols.as_dimension((args, tuple(kwargs.values()))))
    sizes = [n for x in nests.leaves(nest) for n in getattr(getattr(x, "data", 0), "shape", [x])]
    if not symbols.any_in(sizes):
        return None
    args, values = nests.map_leaves(lambda x: x.data if isinstance(x, Operand) else x, nest)
    made = ndarrays.new_array(symbols.SHAPED[function](*args, **dict(zip(kwargs, values))))
    shared = [array for array, _ in known.arrays.values() if function in views.RULES]
    return ndarrays.maybe_sharing(made, shared, f"`{function.__name__}`") if shared else made


def _recorded(value: Any) -> Any:
    """A large array of constants is cheaper to compute on when the program runs."""
    if isinstance(value, NDArray) and isinstance(value.buffer.data, np.ndarray):
        heap.write(value.buffer, VALUE, recording.builder.stage_value(value.buffer.data))
    return value


def _is_pure(function: Any) -> bool:
    if callees.row_of(function) is callees.REFUSED:
        return False
    is_method = hasattr(function, "__objclass__")
    if isinstance(function, np.ufunc) and function.__name__.endswith("(vectorized)"):
        return False  # It calls a Python function.
    if is_method or isinstance(function, np.ufunc) or apply.supports(function):
        return True
    home = getattr(function, "__module__", None) or ""
    is_value_class = isinstance(function, type) and issubclass(function, _VALUES)
    is_value_class &= function not in (np.matrix, np.memmap)
    is_function = not isinstance(function, type) and provenance.is_fixed(function)
    return is_value_class or (is_function and (home == "numpy" or home.startswith(_PURE_MODULES)))


def _is_plain_value(value: Any) -> bool:
    """Any other object could hide state that no guard watches."""
    return value is None or value is Ellipsis or isinstance(value, _VALUES)


def _on_constants(function: Any, known: Arguments, args: Any, kwargs: Any) -> Any:
    if not _is_pure(function) or not all(map(_is_plain_value, nests.leaves((args, kwargs)))):
        raise callees.refusal(function)
    # NumPy gets real views of copies of the buffers, since it may look at their strides.
    buffers = {x.buffer: x.buffer.data.copy("K") for x, data in known.arrays.values() if data.size}
    seen = {id(data): _real_view(array, data, buffers) for array, data in known.arrays.values()}
    args, kwargs = nests.map_leaves(lambda x: seen.get(id(x), x), (args, kwargs))
    with signalling.hearing() as heard, jax.core.eval_context():
        result = exceptions.natively(function, *args, **kwargs)
    bridge = bridges.Bridge()
    with signalling.around_writes(heard):
        for array, data in known.arrays.values():
            bridge.stands_for(view := seen[id(data)], array)
            if view.tobytes() != data.tobytes():
                ndarrays.store(array, view.copy())
    staged = bridge.absorb(result)
    for made, array in bridge.seen.new_arrays:
        given = [x for x, data in known.arrays.values() if data.size]
        if shared := [x for x in given if np.may_share_memory(made, buffers[x.buffer])]:
            ndarrays.maybe_sharing(array, shared, f"`{function.__name__}`")
    return staged


def _real_view(array: NDArray, data: Any, buffers: dict[Any, Any]) -> Any:
    """An empty view is a constant even if its buffer is none."""
    view = windows.read(array.windows, buffers[array.buffer]) if data.size else data.copy()
    if not array.writeable:
        view = view.view()
        view.flags.writeable = False
    return view


def _by_tables(function: Any, known: Arguments, args: Any, kwargs: Any) -> Any:
    args, kwargs = _with_targets(function, known, args, kwargs)
    outcome = apply.apply(function, args, kwargs)
    with signalling.around_call(function, args, kwargs, outcome):
        return _carried_out(function, known, args, kwargs, outcome)


def _carried_out(function: Any, known: Arguments, args: Any, kwargs: Any, outcome: Outcome) -> Any:
    for operand, data in outcome.writes:
        target = known.original(operand)
        if target is None and function is not np.ndarray.fill:  # A scalar's fills a copy.
            exceptions.throw(TypeError("return arrays must be of ArrayType"))
        if target is not None and function.__name__ == "dot" and views.has_gaps(target):
            exceptions.throw(ValueError("output array is not acceptable (must be a C-Array)"))
        if target is not None:
            ndarrays.replace(target, padded.pad_to(padded.parts(data)[0], target.capacity))
    given = [array for array, _ in known.arrays.values()]
    orders = {x for x in (*args[1:], kwargs.get("order")) if type(x) is str and x in _ORDERS}
    is_c_ordered = function in _GIVE_C_ORDER and not orders
    is_c_ordered |= all(map(views.is_c_ordered, given))
    is_c_ordered &= "F" not in orders and function not in selections.SELECTIONS
    is_c_ordered &= function in _KEEP_ORDER or function not in views.RULES
    shared = [array for array, x in known.arrays.values() if any(x is y for y in outcome.shares)]
    is_read_only = function is np.broadcast_to or views.is_read_only(function, *given[:1])
    shared = given[:1] if function in _MAY_BE_VIEWS or is_read_only else shared

    def absorb(value: Any) -> Any:
        if isinstance(value, (list, tuple)):
            kind: Any = type(value)
            items = list(map(absorb, value))
            return heap.born(items) if type(value) is list else tuple.__new__(kind, items)
        if (original := known.original(value)) is not None:
            return original
        if not isinstance(value, Operand):
            return bridges.absorbed(value)
        result = ndarrays.from_operand(value, is_c_ordered)
        if is_read_only and isinstance(result, NDArray):
            result = dataclasses.replace(result, writeable=False)
        if shared and isinstance(result, NDArray):
            ndarrays.maybe_sharing(result, shared, f"`{function.__name__}`")
        return result

    return absorb(outcome.result)


_KEEP_ORDER = {np.array, np.asarray, np.ndarray.astype, np.astype, np.ascontiguousarray}
_WRITE_FIRST = """copyto put place putmask put_along_axis fill_diagonal sort partition fill at"""


def _with_targets(function: Any, known: Arguments, args: Any, kwargs: Any) -> Any:
    """An array of constants that may be written to must become an operand."""
    targets = list(nests.leaves(kwargs.get("out")))
    targets += args[function.nin :] if isinstance(function, np.ufunc) else []
    if "out" in (names := list(getattr(apply.row_of(function), "table", ()))):
        targets += args[names.index("out") :][:1]
    targets += args[:1] if function.__name__ in _WRITE_FIRST.split() else []
    lifted = {}
    for key, (array, data) in known.arrays.items():
        if isinstance(data, np.ndarray) and any(data is target for target in targets):
            lifted[id(data)] = Operand(jnp.asarray(data), "array")
            known.arrays[key] = array, lifted[id(data)]
    return nests.map_leaves(lambda x: lifted.get(id(x), x), (args, kwargs))


def _join_rows(function: Any, rows: Operand, *args: Any, **kwargs: Any) -> NDArray:
    if function is np.concatenate and rows.data.ndim < 2:
        exceptions.throw(ValueError("zero-dimensional arrays cannot be concatenated"))
    return ndarrays.new_array(
        stacking.join_rows(stacking.JOINS[function], rows.data, *args, **kwargs), False
    )


def concatenated_by(maker: Any, key: Any) -> Any:
    """`np.r_[key]` or `np.c_[key]`."""
    parts = list(map(choices.single, key if isinstance(key, tuple) else (key,)))
    if not nests.operands(operations.as_operand(tuple(parts))) or any(
        type(x) is str for x in parts
    ):
        return foreign.call(maker.__getitem__, (key,), {}, Mode.CONSTANT)
    parts = [concatenated_by(np.r_, x) if isinstance(x, slice) else x for x in parts]
    typed = tuple(x if is_number(x) else call(np.asarray, (x,), {}) for x in parts)
    dtype = call(np.result_type, typed, {})
    parts = [call(np.asarray, (part, dtype), {}) for part in parts]
    if maker is np.c_:
        parts = [x if x.ndim > 1 else call(np.column_stack, ((x,),), {}) for x in parts]
        return call(np.concatenate, (tuple(parts), -1), {})
    return call(np.concatenate, (tuple(call(np.atleast_1d, (x,), {}) for x in parts),), {})


@adapts(type(np.r_), type(np.c_))
class Concatenator(PlainObject[Any]):
    def get_item(self, key: object) -> Any:
        return concatenated_by(self.value, choices.single_or_mixed(key))


def _modes_around(function: types.FunctionType) -> list[Any]:
    """Those of the `np.errstate` that has decorated this function."""
    cells = (cell.cell_contents for cell in function.__closure__ or ())
    states = [x for x in cells if isinstance(x, np.errstate)]
    names = "all", "divide", "over", "under", "invalid"
    return [getattr(state, f"_{name}") for state in states for name in names]


@callees.rule_for(Group.CODE(np.errstate()(id).__code__))
def _call_with_modes(function: Any, args: Args, kwargs: Keywords) -> Any:
    with error_modes.scope(**error_modes.checked(*outside.require_answer(_modes_around, function))):
        return calls.call(operations.get_attribute(function, "__wrapped__"), *args, **kwargs)


@callees.rule_for(Group.INSTANCES(np.vectorize), when=provenance.is_library)
def _call_vectorized(function: object, args: Args, kwargs: Keywords) -> Any:
    names = "pyfunc", "otypes", "signature"
    inner, otypes, core = (operations.get_attribute(function, name) for name in names)
    return calls.call(calls.call(np.vectorize, inner, otypes, signature=core), *args, **kwargs)


# These touch the world outside or change an array's form, so not even constants will do.
_UNKNOWN = """save savez savez_compressed savetxt load loadtxt genfromtxt fromfile fromregex
    get_printoptions set_printoptions printoptions seterrcall geterrcall setbufsize info show_config
    datetime64 nested_iters lib.format.open_memmap ndarray.dump ndarray.tofile ndarray.resize
    ndarray.setflags"""
callees.add(operator.attrgetter(*_UNKNOWN.split())(np), callees.REFUSED)
