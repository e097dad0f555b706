"""The file format: all that a file can name, and its fields. See docs/file_format.md.

Every name of the file's is spelled out here, beside what stands for it in this version, so that
renaming something of ours cannot change a file. Tests pin each name and its operands. To add one is
to make a new version of the format.
"""

from __future__ import annotations

import builtins
import collections
import operator
import types
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from tostatic.base.checks import Failure
from tostatic.errors import RunError
from tostatic.export import patterns
from tostatic.export.container import DTYPES
from tostatic.export.saved import STATE, SavedEntry
from tostatic.ir.failures import Overflow
from tostatic.ir.program import Location
from tostatic.runtime import arena, steps
from tostatic.runtime.plan import Ending, Plan, Standing, Stop, Write
from tostatic.runtime.storage import CONTENTS, UNBOUND, UNREAD


class Step(NamedTuple):
    """A recipe or a pattern. `function` takes these operands first, in this order."""

    function: Callable[..., object]
    operands: str
    since: int = 1


class Field(NamedTuple):
    """A field of an entry point. of: gives its value. default: what a file from before it means."""

    of: Callable[[SavedEntry], object]
    since: int = 1
    default: object = None


STEPS = {
    "constant": Step(steps.constant, "value"),
    "output": Step(steps.output, "position"),
    "kept": Step(steps.kept, "position"),
    "given": Step(patterns.given, "code"),
    "apply": Step(steps.apply, "function parts"),
    "choice": Step(steps.choice, "options"),
    "once": Step(steps.once, "key twins make"),
    "number": Step(steps.number, "is_python data"),
    "numpy_array": Step(steps.numpy_array, "data"),
    "ragged": Step(steps.ragged, "data sizes"),
    "box": Step(steps.box, "data axes order is_view"),
    "read_only": Step(steps.read_only, "data"),
    "view_or_copy": Step(steps.view_or_copy, "copy call", since=3),
    "tuple_of": Step(steps.tuple_of, "kind parts"),
    "items": Step(steps.items, "like parts"),
    "rows": Step(steps.rows, "columns start length item"),
    "instance": Step(steps.instance, "key kind maxlen fields"),
    "exception": Step(steps.exception, "key kind args fields"),
    "traceback": Step(steps.traceback, "location"),
    "arena": Step(arena.reader, "key arrays sorts", since=4),
    "resident": Step(arena.resident, "arena sort address", since=4),
    "held_cell": Step(arena.held, "value", since=4),
    "number_cell": Step(arena.number, "kind", since=4),
    "jax_number_cell": Step(arena.jax_number, "dtype is_weak", since=4),
    "word_cell": Step(arena.word, "words", since=4),
    "compound_cell": Step(arena.compound, "build", since=4),
    "instance_cell": Step(arena.instance, "kind maxlen names", since=4),
    "array_cell": Step(arena.array, "pool shape form", since=4),
    "fit_array": Step(patterns.fit_array, "path dtype shape library input keep"),
    "fit_number": Step(patterns.fit_number, "path kind input"),
    "fit_long_int": Step(patterns.fit_long_int, "path low high inputs", since=3),
    "fit_constant": Step(patterns.fit_constant, "path wanted keep"),
    "fit_rows": Step(patterns.fit_rows, "path kind keep maxlen length item", since=6),
    "fit_object": Step(patterns.fit_object, "path kind keep layout names items fields"),
}
# What `apply` may call of ours. These get their operands when the recipe runs.
FUNCTIONS = {
    "concatenate": Step(steps.concatenate, "parts"),
    "fill": Step(steps.fill, "message detail"),
    "long_int": Step(steps.long_int, "high limb", since=3),
    "looked_up": Step(steps.looked_up, "column tags values"),
    "table": Step(steps.table, "keys values"),
    "contents_of": Step(arena.contents_of, "container", since=4),
    "view_by": Step(steps.view_by, "array function args kwargs"),
}
# In the order in which they are written.
FIELDS = {
    "input_spec": Field(lambda x: x.input_spec),
    "positional": Field(lambda x: x.positional),
    "defaults": Field(lambda x: x.defaults),
    "arguments": Field(lambda x: x.arguments),
    "weights": Field(lambda x: x.weights),
    "distinct": Field(lambda x: x.all_distinct),
    "c_order": Field(lambda x: x.in_c_order),
    "uses_jax": Field(lambda x: x.plan.uses_jax),
    "program": Field(lambda x: x.module),
    "checks": Field(lambda x: list(map(_check, x.plan.stops))),
    "endings": Field(lambda x: [(e.flag, e.build, _raised(e.failure)) for e in x.plan.endings]),
    "writes": Field(lambda x: list(map(_write, x.plan.writes))),
    "polls": Field(lambda x: None if x.runs_unpolled else x.plan.polls, since=2),
    "has_handlers": Field(lambda x: x.plan.has_handlers, since=3, default=False),
    "questions": Field(lambda x: x.questions, since=3, default=()),
    "answers": Field(lambda x: x.answers, since=3),
    "strict": Field(lambda x: x.strict, since=3),
    "weak": Field(lambda x: x.weak_outputs, since=3, default=()),
    "rooms": Field(lambda x: x.rooms, since=5, default=()),
    "capacities": Field(lambda x: _capacities(x.plan.stops), since=5, default=()),
    "others": Field(lambda x: x.others, since=5, default=()),
    "least": Field(lambda x: x.least, since=6, default=0),
    "replaced": Field(lambda x: x.replaced, since=6, default=()),
    "subnormals": Field(lambda x: x.has_subnormals, since=6, default=False),
    "later": Field(lambda x: x.later, since=6),
}
_STANDING = {None: Standing.NONE, False: Standing.ARRAYS, True: Standing.ALL}


def _from(library: object, names: str, prefix: str = "") -> dict[str, object]:
    return {prefix + name: getattr(library, name) for name in names.split()}


# Those of Python 3.11, so that it reads what a later Python has written.
_EXCEPTIONS = """ArithmeticError AssertionError AttributeError BaseException BaseExceptionGroup
    BlockingIOError BrokenPipeError BufferError BytesWarning ChildProcessError
    ConnectionAbortedError ConnectionError ConnectionRefusedError ConnectionResetError
    DeprecationWarning EOFError EncodingWarning Exception ExceptionGroup FileExistsError
    FileNotFoundError FloatingPointError FutureWarning GeneratorExit ImportError ImportWarning
    IndentationError IndexError InterruptedError IsADirectoryError KeyError KeyboardInterrupt
    LookupError MemoryError ModuleNotFoundError NameError NotADirectoryError NotImplementedError
    OSError OverflowError PendingDeprecationWarning PermissionError ProcessLookupError
    RecursionError ReferenceError ResourceWarning RuntimeError RuntimeWarning StopAsyncIteration
    StopIteration SyntaxError SyntaxWarning SystemError SystemExit TabError TimeoutError TypeError
    UnboundLocalError UnicodeDecodeError UnicodeEncodeError UnicodeError UnicodeTranslateError
    UnicodeWarning UserWarning ValueError Warning ZeroDivisionError"""
# The classes that a stand-in may derive from.
BASES = (
    *(types.SimpleNamespace, tuple, list, dict, set),
    *(collections.defaultdict, collections.OrderedDict, collections.deque),
)
NAMES: dict[str, object] = {
    **{name: step.function for name, step in FUNCTIONS.items()},
    # Text.
    **_from(builtins, "str repr ascii format chr bin oct hex"),
    **_from(operator, "add mod mul getitem"),
    **_from(str, "format join strip lstrip rstrip ljust rjust center zfill upper lower", "str."),
    **_from(str, "title capitalize replace __add__ __mod__ __str__ __repr__ __format__", "str."),
    # Views.
    **_from(np, "reshape real imag diag diagonal broadcast_to", "numpy."),
    **_from(np, "ravel squeeze expand_dims split array_split hsplit vsplit dsplit", "numpy."),
    **_from(np, "asarray ascontiguousarray transpose swapaxes moveaxis flip rot90", "numpy."),
    **_from(np.ndarray, "diagonal reshape ravel squeeze transpose swapaxes view", "numpy.ndarray."),
    **_from(np, "array asanyarray asfortranarray require astype real_if_close", "numpy."),
    **_from(np, "atleast_1d atleast_2d atleast_3d fliplr flipud rollaxis unstack einsum", "numpy."),
    **_from(np, "matrix_transpose broadcast_arrays meshgrid diff nan_to_num trim_zeros", "numpy."),
    **_from(np.ndarray, "astype conj conjugate", "numpy.ndarray."),
    **_from(np.linalg, "diagonal matrix_transpose", "numpy.linalg."),
    "numpy.sliding_window_view": np.lib.stride_tricks.sliding_window_view,
    # Classes.
    **_from(builtins, "bool int float complex slice range"),
    **{kind.__name__: kind for kind in BASES},
    **{f"numpy.{name}": dtype.type for name, dtype in DTYPES.items()},
    **_from(builtins, _EXCEPTIONS),
    "RunError": RunError,
    "Location": Location,
    "numpy.ndarray": np.ndarray,
    "numpy.LinAlgError": np.linalg.LinAlgError,
    "method": types.MethodType,
    "jax.Array": jax.Array,
    # Markers.
    "contents": CONTENTS,
    "unbound": UNBOUND,
    "unchanged": UNREAD,
    "ellipsis": ...,
}
NAME_OF = {id(value): name for name, value in NAMES.items()}


def nearest(kind: type) -> type:
    """The first of its bases that a file can name."""
    return next((x for x in kind.__mro__ if id(x) in NAME_OF), types.SimpleNamespace)


def outgrew(overflow: Overflow) -> str:
    return f"a list or array outgrew the {overflow.capacity} items it was saved with"


def _capacities(stops: Sequence[Stop]) -> list[tuple[int, int]]:
    failures = enumerate(stop.failure for stop in stops)
    return [(at, x.capacity) for at, x in failures if isinstance(x, Overflow)]


def _raised(failure: Failure | Overflow | None) -> tuple[object, ...] | None:
    if isinstance(failure, Overflow):
        return RunError, outgrew(failure)
    return (nearest(failure.error), failure.message) if failure else None


def _check(stop: Stop) -> tuple[object, ...]:
    [stands] = (value for value, standing in _STANDING.items() if standing is stop.standing)
    return *(_raised(stop.failure) or ()), stop.location, stands


def _write(write: Write) -> tuple[object, ...]:
    return None if write.owner == STATE else write.owner, write.key, write.build


def entry_of(given: Mapping[str, Any], version: int) -> SavedEntry:
    """From the fields of a file of this version. Those that the first lacked may be left out."""
    if unknown := [x for x in given if x not in FIELDS or FIELDS[x].since > version]:
        raise ValueError(f"version {version} has no field {unknown[0]!r}")
    fields: dict[str, Any] = {name: x.default for name, x in FIELDS.items() if x.since > 1}
    fields.update(given)
    capacities = dict(fields["capacities"])
    plan = Plan(
        endings=[Ending(flag, build, x and Failure(*x)) for flag, build, x in fields["endings"]],
        writes=[Write(STATE if x is None else x, key, build) for x, key, build in fields["writes"]],
        uses_jax=fields["uses_jax"],
        stops=[
            Stop(
                Overflow(None, capacities[at]) if at in capacities else Failure(error, message),
                where,
                _STANDING[stands],
                error is KeyboardInterrupt,
            )
            for at, (error, message, where, stands) in enumerate(fields["checks"])
        ],
        polls=bool(fields["polls"]),
        has_handlers=fields["has_handlers"],
    )
    return SavedEntry(
        input_spec=fields["input_spec"],
        positional=fields["positional"],
        defaults=fields["defaults"],
        arguments=[(name, pattern) for name, pattern in fields["arguments"]],
        weights=fields["weights"],
        all_distinct=fields["distinct"],
        in_c_order=fields["c_order"],
        module=fields["program"],
        plan=plan,
        runs_unpolled=fields["polls"] is None,
        weak_outputs=fields["weak"],
        questions=fields["questions"],
        answers=fields["answers"],
        rooms=[(str(name), int(at), int(capacity)) for name, at, capacity in fields["rooms"]],
        least=int(fields["least"]),
        replaced=[(int(old), int(new)) for old, new in fields["replaced"]],
        has_subnormals=bool(fields["subnormals"]),
        strict=fields["strict"],
        later=fields["later"],
        others=list(fields["others"]),
    )
