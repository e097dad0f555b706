"""What a saved program demands of an argument or a weight, and what it takes from it.

These stand in for the guards of a compiled function. Like a recipe, a pattern is a partial of one
of these steps, which `schema.py` lists. `input` is a position among the program's inputs, `keep`
one among the objects that recipes and writes refer to, and either may be None.
"""

from __future__ import annotations

import ast
import dataclasses
import enum
import hashlib
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np

from tostatic.base.dtypes import PYTHON_DTYPES, is_tracer
from tostatic.base.spec import ANY_SIZE
from tostatic.errors import Refusal, RunError
from tostatic.ir.program import Type
from tostatic.runtime import launching, number_types, storage
from tostatic.runtime.number_types import Variant
from tostatic.runtime.steps import Run
from tostatic.runtime.storage import UNBOUND

_OR = " | "
_CONSTANTS = (np.dtype, types.NoneType, types.EllipsisType, types.ModuleType, type(UNBOUND))
Sizes = dict[str, tuple[int, str]]  # Each named size, and the argument that had it first.


@dataclasses.dataclass(slots=True)
class Found:
    """What the patterns have taken from one call.

    types: those of the inputs. mutable: each such value, with its path.
    """

    inputs: list[Any]
    kept: dict[int | str | None, Any]
    types: Sequence[Type] = ()
    sizes: Sizes = dataclasses.field(default_factory=dict)
    mutable: list[tuple[Any, str]] = dataclasses.field(default_factory=list)

    def forget(self) -> None:
        """An array is updated in place only if nothing else holds it."""
        for held in (self.inputs, self.kept, self.mutable):
            held.clear()


Pattern = Callable[[object, Found], None]


@dataclasses.dataclass(frozen=True)
class Code:
    """Stands for a function, a class or an enum's member, of which a file holds only the name.

    name: as `saved_name` gives it.
    """

    name: str

    def __eq__(self, other: object) -> bool:
        if not is_code(other) or type(other) is Code:
            return type(other) is Code and other.name == self.name
        by_bytecode, _, by_source = self.name.partition(_OR)
        if code_name(other) == by_bytecode:
            return True
        return bool(by_source) and code_name(other, text_of=_source_of) == by_source

    def __call__(self, *args: object, **kwargs: object) -> object:
        raise RunError(f"the saved file has only the name of `{self.name}`")


def is_code(value: object) -> bool:
    return isinstance(value, (Code, enum.Enum)) or (callable(value) and hasattr(value, "__name__"))


def saved_name(value: object) -> str:
    """Bytecode needs no source, and source is the same for every version of Python."""
    if type(value) is Code:
        return value.name
    return _OR.join(dict.fromkeys([code_name(value), code_name(value, text_of=_source_of)]))


def _source_of(function: types.FunctionType) -> object:
    from tostatic.transpile import source  # Part of the compiler, which a call seldom needs.

    try:
        return _outline(source.find_source(function.__code__, function.__globals__).node)
    except Refusal:
        return function.__code__


def _outline(node: object) -> object:
    """A tree without its empty fields, of which each version of Python has more."""
    if isinstance(node, ast.AST):
        fields = [(name, x) for name, x in ast.iter_fields(node) if x is not None and x != []]
        return type(node).__name__, *((name, _outline(x)) for name, x in fields)
    return tuple(map(_outline, node)) if isinstance(node, list) else node


def code_name(
    value: object,
    outer: tuple[int, ...] = (),
    text_of: Callable[[Any], object] = lambda function: function.__code__,
) -> str:
    """A lambda or an inner function is known by its code, and by the values that it holds."""

    def names(*parts: Any) -> str:
        inner = (*outer, id(value))
        return ",".join(code_name(x, inner, text_of) for x in parts if id(x) not in outer)

    match value:
        case Code() | enum.Enum():
            return value.name if type(value) is Code else f"{type(value).__name__}.{value.name}"
        case types.FunctionType(__code__=code) if "<" in code.co_qualname:
            cells = [storage.load(cell, storage.CELL) for cell in value.__closure__ or ()]
            text = names(text_of(value), value.__defaults__, value.__kwdefaults__, cells)
            return f"{code.co_qualname}:{hashlib.sha256(text.encode()).hexdigest()[:16]}"
        case types.CodeType():
            return names(value.co_code, value.co_names, value.co_consts)
        case tuple() | list() | dict():
            return f"({names(*value.items() if isinstance(value, dict) else value)})"
        case object(__wrapped__=inner):
            return names(inner)
        case _ if is_code(value) and not isinstance(value, types.MethodType):
            package = str(getattr(value, "__module__", None)).partition(".")[0]
            return f"{package}.{getattr(value, '__qualname__', value.__name__)}"
    if not (np.isscalar(value) or isinstance(value, _CONSTANTS)):
        what = f"an argument or state that is a function holding a {type(value).__name__}"
        raise Refusal(what, "Bind it with `functools.partial`, so that what it holds is weights.")
    return repr(value)


def type_text(dtype: object, shape: Sequence[object]) -> str:
    sizes = ("None" if str(size).startswith(ANY_SIZE) else str(size) for size in shape)
    return f"{dtype}[{', '.join(sizes)}]"


def describe(value: object) -> str:
    if isinstance(value, (np.ndarray, jax.Array)):
        return type_text(value.dtype, value.shape)
    if type(value) is Code:
        return f"the same `{value.name.partition(':')[0]}`"
    return "missing" if value is UNBOUND else f"{type(value).__name__} {value!r:.60}"


def _misfit(path: str, wanted: str, value: object, more: str = "") -> str:
    return f"`{path}` must be {wanted}, but is {describe(value)}{more}"


def fit_array(
    path: str,
    dtype: np.dtype | str,
    shape: tuple[int | str, ...],
    library: str,
    input: int,
    keep: int | None,
    value: Any,
    found: Found,
) -> None:
    """dtype: a key's is its name."""
    if type(value) in PYTHON_DTYPES or isinstance(value, (np.generic, np.memmap)):
        value = np.asarray(value)
    is_numpy = type(value) is np.ndarray
    if not (is_numpy or isinstance(value, jax.Array)) or dtype != (
        str(value.dtype) if type(dtype) is str else value.dtype
    ):
        raise TypeError(_misfit(path, type_text(dtype, shape), value))
    if value.shape != shape and (problem := _sizes_differ(path, shape, value.shape, found)):
        raise ValueError(_misfit(path, type_text(dtype, shape), value, problem.rstrip()))
    found.inputs[input] = value
    if is_numpy:
        found.mutable.append((value, path))
    if keep is not None and is_numpy != (library == "numpy") and not is_tracer(value):
        with jax.enable_x64(True):
            value = jax.numpy.array(value) if is_numpy else np.asarray(value)
    found.kept[keep] = value


def _sizes_differ(
    path: str, wanted: Sequence[int | str], shape: Sequence[int], found: Found
) -> str:
    """What to add to the message, or nothing if the shape fits."""
    if len(shape) != len(wanted) or any(type(a) is int and a != b for a, b in zip(wanted, shape)):
        return " "
    for name, size in zip(wanted, shape):
        if type(name) is str:
            first, owner = found.sizes.setdefault(name, (size, path))
            if first != size:
                return f", and `{owner}` has {name}={first}"
    return ""


def fit_number(path: str, kind: Any, input: Any, value: Any, found: Found) -> None:
    """For state whose type differs by path, `kind` and `input` are tuples."""
    if isinstance(kind, tuple):
        variants = [Variant(kind=own, dtype=dtype, is_weak=is_weak) for own, dtype, is_weak in kind]
        return _fit_mixed(path, variants, input, value, found)
    if type(value) is not kind and not (is_tracer(value) and not value.shape):
        raise TypeError(_misfit(path, f"of type {kind.__name__}", value))
    if type(value) is int and not -(2**63) <= value < 2**63:
        raise ValueError(_misfit(path, "an int of 64 bits", value))
    with jax.enable_x64(True):
        found.inputs[input] = value.astype(kind) if is_tracer(value) else np.asarray(value, kind)


def fit_long_int(
    path: str, low: int, high: int, inputs: Sequence[int], value: object, found: Found
) -> None:
    if type(value) is not int:
        raise TypeError(_misfit(path, "of type int", value))
    if not low <= value <= high:
        raise ValueError(_misfit(path, f"from {low} to {high}", value))
    for i, position in enumerate(inputs):
        found.inputs[position] = np.asarray(number_types.limb(value, i))


def _fit_mixed(
    path: str, variants: Sequence[Variant], inputs: Sequence[int], value: object, found: Found
) -> None:
    if not number_types.is_among(variants, value):
        names = " or ".join(variant.kind.__name__ for variant in variants)
        raise TypeError(_misfit(path, f"of type {names}", value))
    # The widest type depends on x64 as it was for `save`, which only the first input's type tells.
    x64 = number_types.widest(variants, True).dtype == found.types[inputs[0]].dtype
    for position, (_, give) in zip(inputs, number_types.sources(variants, x64), strict=True):
        found.inputs[position] = give(value)


def fit_constant(path: str, wanted: object, keep: int | None, value: object, found: Found) -> None:
    found.kept[keep] = value
    if type(wanted) is Code and wanted == value:
        found.kept[wanted.name] = value
        return
    # Only its text tells -0.0 from 0.0, and finds NaN equal to itself.
    shown = repr if isinstance(wanted, (float, complex)) else lambda x: x
    if type(value) is not type(wanted) or shown(value) != shown(wanted):
        error = ValueError if type(value) is type(wanted) else TypeError
        raise error(_misfit(path, f"{describe(wanted)}, as when it was saved", value))


def given(code: Code, run: Run) -> object:
    """A recipe: what this call has passed under that name, or else the stand-in."""
    assert isinstance(run.kept, dict)
    return run.kept.get(code.name, code)


def fit_object(
    path: str,
    kind: str,
    keep: int | None,
    layout: Any,
    names: tuple[str, ...] | None,
    items: Sequence[Pattern],
    fields: Sequence[tuple[str, Pattern]],
    value: object,
    found: Found,
) -> None:
    """A tuple, a container or an instance. Only what the program has read is demanded.

    kind: its class's name. layout: its length or keys, and `maxlen`. names: all its attributes.
    """
    if type(value).__name__ != kind:
        raise TypeError(_misfit(path, f"of type {kind}", value))
    if not isinstance(value, (tuple, types.MethodType)):
        found.kept[keep] = value
        found.mutable.append((value, path))
    if names is not None and set(storage.namespace(value)) != set(names):
        raise TypeError(_misfit(path, f"a {kind} with just the attributes {list(names)}", value))
    if layout is not None:
        data = value if isinstance(value, tuple) else storage.copy_of(value)
        if (own := layout_of(data)) != layout:
            raise TypeError(f"`{path}` must have {_layout_text(*layout)}, not {_layout_text(*own)}")
        for item, part in zip(items, storage.Items(data).values):
            item(part, found)
    for name, field in fields:
        field(storage.load(value, name), found)


def fit_rows(
    path: str,
    kind: str,
    keep: int | None,
    maxlen: int | None,
    length: str | int,
    item: Any,
    value: Any,
    found: Found,
) -> None:
    """A list or a deque of any length.

    length: the name of that size, or if there is room for any, the position of its input.
    item: a class, a dtype, a shape and an input; or a list of a tuple's class name and parts.
    """
    if type(value).__name__ != kind or getattr(value, "maxlen", None) != maxlen:
        raise TypeError(_misfit(path, f"a {kind}" + f" with {maxlen=}" * bool(maxlen), value))
    found.kept[keep], items = value, list(value)
    found.mutable.append((value, path))
    if isinstance(length, str):
        found.sizes[length] = len(items), path
    else:
        found.inputs[length] = np.int64(len(items))
    for position, column in _columns(path, item, items):
        shape = column.shape if isinstance(length, str) else found.types[position].shape
        found.inputs[position] = launching.padded(column, shape)


def _columns(path: str, item: Any, values: Sequence[Any]) -> Iterator[tuple[int, np.ndarray]]:
    if isinstance(item, list):
        name, *parts = item
        if any(type(x).__name__ != name or len(x) != len(parts) for x in values):
            raise TypeError(f"each item of `{path}` must be a {name} of {len(parts)}")
        for at, part in enumerate(parts):
            yield from _columns(path, part, [x[at] for x in values])
        return
    kind, dtype, shape, position = item
    if kind is jax.Array:
        fits = all(isinstance(x, kind) and (x.dtype, x.shape) == (dtype, shape) for x in values)
    else:
        fits = set(map(type, values)) <= {kind}
    if not fits or (kind is int and values and not -(2**63) <= min(values) <= max(values) < 2**63):
        raise TypeError(f"each item of `{path}` must be {kind.__name__} {type_text(dtype, shape)}")
    yield position, np.array(values, dtype).reshape(len(values), *shape)


def layout_of(data: Any) -> tuple[Any, int | None]:
    # The program may have gone through a dict, so the order of its keys counts.
    keys = [(type(key).__name__, key) for key in data] if isinstance(data, (dict, set)) else None
    return len(data) if keys is None else keys, getattr(data, "maxlen", None)


def _layout_text(keys: Any, maxlen: int | None) -> str:
    if isinstance(keys, list):
        return f"the keys {[key for _, key in keys]} in that order"
    return f"{keys} items" + ("" if maxlen is None else f" and maxlen={maxlen}")
