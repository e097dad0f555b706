"""A call into NumPy or SciPy: on constants by NumPy itself, otherwise through the tables."""

from __future__ import annotations

import contextlib
import types
from collections.abc import Callable, Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from tostatic.base import numpy_internals
from tostatic.errors import Refusal
from tostatic.numpy import apply, linalg, nests, scipy_rules
from tostatic.numpy.operand import Operand, Outcome
from tostatic.sizes.meanings import Run
from tostatic.stage.arrays import layouts, ndarrays, overlays, views
from tostatic.stage.arrays.ndarrays import NDArray
from tostatic.stage.containers import lists, mixed_sequences, stacking, text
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
from tostatic.stage.core.protocol import type_of
from tostatic.stage.core.records import VALUE
from tostatic.stage.core.trace import recording
from tostatic.stage.host import library_calls
from tostatic.stage.libraries.numpy import (
    keywords,
    numpy_prelude,
    routines,
    signal_prelude,
    special_cases,
    stride_tricks,
)
from tostatic.stage.libraries.numpy.exported import VALUE_CLASSES, Exported
from tostatic.stage.numbers import error_modes, mixed_operators, symbols
from tostatic.stage.numbers.long_ints import LongInt
from tostatic.stage.objects import plain_objects
from tostatic.stage.python import functions

Function = Callable[..., object]
_PURE_PACKAGES = (
    "numpy.linalg", "numpy.fft", "numpy.lib", "numpy.polynomial", numpy_internals.CORE_PACKAGE,
    "scipy.special", "scipy.linalg", "scipy.signal", "scipy.fft", "scipy.ndimage",
    "scipy.spatial.distance",
)  # fmt: skip


def only_computes(callee: Function) -> bool:
    if isinstance(callee, type):
        return issubclass(callee, VALUE_CLASSES)
    home = getattr(callee, "__module__", None) or ""
    return provenance.is_fixed(callee) and (home == "numpy" or home.startswith(_PURE_PACKAGES))


def call_on_constants(function: Function, args: Args, kwargs: Keywords) -> object:
    """Run a function that only computes. Refuses any argument that is not a plain constant."""
    return Exported(function, args, kwargs).on_constants(is_pure=True)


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
        and keywords.takes(numpy_prelude.array_of_rows, args, kwargs)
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
    if (result := special_cases.call(function, first, args, kwargs)) is not NotImplemented:
        return result
    known = Exported(function, args, kwargs)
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
