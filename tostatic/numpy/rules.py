"""A row of the tables, and how a call is carried out by it."""

from __future__ import annotations

import ast
import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np

from tostatic.base.checks import check
from tostatic.errors import ProgramError, Refusal
from tostatic.numpy.casts import as_array, as_stored, cast, check_fits, dtype_of, require_numeric
from tostatic.numpy.nests import leaves, operands, unpadded
from tostatic.numpy.operand import Operand, Outcome
from tostatic.numpy.probe import Probe, overflows, probe, sizes_of
from tostatic.sizes.padded import Padded, parts
from tostatic.sizes.padded import same as is_same_size


@dataclasses.dataclass(frozen=True)
class Rule:
    """Computes a function's values with JAX. NumPy, probed, gives the dtypes, kinds and errors.

    `parameters` names those that are handled, in NumPy's order. Any other is refused.

        =a     may be a run-time value; arrives as an array of the result's dtype
        ~a     likewise, of the dtype common to all so marked
        %a     likewise, but float64 in place of a bool or integer dtype
        @a     likewise, of its own dtype
        :a     likewise, converted to the result's dtype as by a store
        ?a     may be a run-time value; arrives as it is, operands and all
        =a[]   a sequence of such arrays; `=*a` for all the remaining arguments
        a      must be a constant
        -a     a constant that changes only the result's dtype or layout; not passed on
        a=1    must have this value; not passed on
        out    receives the result
    """

    compute: Callable[..., Any]
    parameters: str
    any_size: bool = False  # Right for every run-time size, zero and one included.
    on_padded: Callable[..., Any] | None = None  # Takes over if an argument has a run-time size.
    in_place: bool = False  # `compute` gives the new contents of the first argument.
    by_layout: bool = False  # Whether NumPy copies depends on the first argument's strides.

    @functools.cached_property
    def table(self) -> dict[str, Parameter]:
        return {p.name: p for p in map(Parameter.parse, self.parameters.split())}


AnySize = functools.partial(Rule, any_size=True)


@dataclasses.dataclass(frozen=True)
class Refused:
    """The row of a function that cannot be made to match NumPy."""

    reason: str
    advice: str = "Call it through `tostatic.host_call`, or outside the compiled function."


@dataclasses.dataclass(frozen=True)
class Parameter:
    name: str
    mark: str
    sequence: bool
    variadic: bool
    only: str

    @classmethod
    def parse(cls, text: str) -> Parameter:
        mark = text[0] if text[0] in "=~%@:?-" else ""
        name, _, only = text[len(mark) :].partition("=")
        return cls(name.strip("*[]"), mark, "*" in name or "[" in name, "*" in name, only)

    @property
    def is_array(self) -> bool:
        return self.mark not in ("", "-")


class Unsupported(Exception):
    """Raised by a rule's `compute`. The message completes "cannot compile `np.f` ..."."""


def named(owner: object, names: str) -> list[Any]:
    """Those of these attributes that this version of the library has."""
    return [getattr(owner, name) for name in names.split() if hasattr(owner, name)]


def check_all(ok: Any, error: type[BaseException], message: str, values: Any = None) -> None:
    """`check` every element of `ok`. The message's `{}` is the first of `values` that fails."""
    ok = jnp.asarray(ok)
    if isinstance(ok.size, int) and not ok.size:
        return
    detail = 0 if values is None else jnp.take(jnp.ravel(values), jnp.argmin(ok), mode="clip")
    check(jnp.all(ok), error, message, cast(detail, np.int64))


def call_rule(name: str, function: Any, rule: Rule, args: Any, kwargs: Any) -> Outcome:
    bound = _bind(name, rule, args, kwargs)
    out = bound.pop("out", None)
    out = out[0] if isinstance(out, tuple) else out
    found = probe(function, args, kwargs)
    if out is not None:
        position = None if "*" in rule.parameters else list(rule.table).index("out")
        args = tuple(None if i == position else x for i, x in enumerate(args))
        if isinstance(function, np.ufunc):
            args = args[: function.nin]
        found = probe(function, args, {key: kwargs[key] for key in kwargs if key != "out"})
    first = next(iter(bound.values()))
    same = next((x for x, dummy in found.dummies.items() if dummy is found.result), None)
    if same and same.kind == "array" and not (rule.by_layout or rule.in_place or out):
        return Outcome(same)

    dtype = require_numeric(dtype_of(first if rule.in_place else next(leaves(found.result), 0)))
    for key, value in bound.items():
        weak = isinstance(value, Operand) and value.kind == "python" and dtype_of(value) == np.int64
        narrowed = rule.table[key].mark == "=" and dtype.kind in "iu" and dtype != np.int64
        if weak and narrowed and overflows(function, args, kwargs, value):
            check_fits(value.data, dtype)
    try:
        value = computed(name, rule, dtype, bound)
        if rule.in_place:
            return Outcome(same, ((first, cast(value, dtype)),))
        result = _conform(found.result, value, found.to_scale)
        if out is not None:
            if dtype != out.data.dtype and not isinstance(function, np.ufunc):
                raise Unsupported("with an `out=` whose dtype is not the result's")
            sizes = parts(result.data)[1], parts(out.data)[1]
            if sizes_of(result) != sizes_of(out) or not all(map(is_same_size, *sizes)):
                raise Unsupported("with an `out=` whose shape may not be the result's")
            return Outcome(out, ((out, cast(result.data, out.data.dtype)),))
    except ProgramError:
        raise
    except Exception as error:  # NumPy takes these arguments and JAX does not.
        probe(function, args, kwargs, shrink=False)  # Unless the small dummies hid an error.
        why = error if isinstance(error, Unsupported) else f"with these arguments ({error})"
        raise Refusal(f"`{name}` {why}", Refused.advice) from error
    if rule.by_layout and isinstance(first, Operand) and first.kind == "array":
        copies = bound.get("copy", function in (np.array, np.ndarray.astype))
        return Outcome(result, shares=(first,) * (not copies and dtype == first.data.dtype))
    return Outcome(result, shares=_shared(found))


def by_name(rule: Rule, args: Any, kwargs: dict[str, Any]) -> dict[str, Any]:
    given = dict(kwargs)
    for position, parameter in enumerate(rule.table.values()):
        if parameter.variadic:
            return given | {parameter.name: args[position:]}
        if position < len(args):
            given[parameter.name] = args[position]
    return given


def _bind(name: str, rule: Rule, args: Any, kwargs: dict[str, Any]) -> dict[str, Any]:
    """The arguments by name, in the row's order."""
    if len(args) > len(rule.table) and "*" not in rule.parameters:
        raise Refusal(f"`{name}` with {len(args)} positional arguments", "Pass fewer.")
    given = by_name(rule, args, kwargs)
    for key, value in given.items():
        known = rule.table.get(key)
        inside = operands(value)
        if known is None and value is not None:
            raise Refusal(f"`{name}` with `{key}=`", "Leave that argument out.")
        if known and inside and not known.is_array and key != "out":
            raise Refusal(
                f"`{name}` with a run-time value for `{key}`",
                "Compute it before the call and pass it as a constant.",
                culprit=inside[0],
            )
        if key == "casting" and value == "same_value":  # The one kind that looks at values.
            raise Refusal(f"`{name}` with `casting={value!r}`", "Leave that argument out.")
        if known and known.only and not _equals(value, ast.literal_eval(known.only)):
            raise Refusal(f"`{name}` with `{key}={value!r}`", "Leave that argument out.")
        if not rule.any_size and any(isinstance(x.data, Padded) for x in inside):
            raise Refusal(
                f"`{name}` of an array whose size is known only at run time",
                "Give it an array of a fixed size, for example by masking with `np.where`.",
            )
    return {key: given[key] for key in rule.table if key in given}


def _equals(value: Any, literal: Any) -> bool:
    return not isinstance(value, (Operand, np.ndarray)) and value == literal


def computed(name: str, rule: Rule, result: np.dtype, bound: dict[str, Any]) -> Any:
    def whole(bound: dict[str, Any]) -> Any:
        args, kwargs = _arguments(rule, result, bound)
        return rule.compute(*args, **kwargs)

    if not rule.on_padded or not any(isinstance(x.data, Padded) for x in operands(bound)):
        return unpadded(whole, bound, name=name)
    args, kwargs = _arguments(rule, result, bound)
    return rule.on_padded(*args, **kwargs)


def _arguments(rule: Rule, result: np.dtype, bound: dict[str, Any]) -> tuple[Any, Any]:
    dtypes = {"=": result, "@": None}
    for mark in "~%":
        marked = [v for key, v in bound.items() if rule.table[key].mark == mark and v is not None]
        common = np.result_type(bool, *map(dtype_of, marked))
        dtypes[mark] = np.dtype(float) if mark == "%" and common.kind in "biu" else common

    def convert(value: Any, mark: str) -> Any:
        if value is None or mark == "?":
            return value
        if mark == ":":
            return unpadded(lambda x: jnp.asarray(as_stored(x, result)), value)
        return unpadded(lambda x: jnp.asarray(as_array(x, dtypes[mark])), value)

    args: list[Any] = []
    kwargs = {}
    leading = True  # The first arrays go by position, since JAX has other names for some.
    for key, parameter in rule.table.items():
        leading = leading and key in bound and (parameter.is_array or parameter.variadic)
        if key not in bound or parameter.mark == "-" or parameter.only:
            continue
        value = bound[key]
        if parameter.sequence and parameter.is_array and value is not None:
            if isinstance(value, Operand):
                value = [Operand(row, "array") for row in value.data]  # type: ignore[union-attr]
            value = [convert(item, parameter.mark) for item in value]
        elif parameter.is_array:
            value = convert(value, parameter.mark)
        if leading:
            args += value if parameter.variadic else [value]
        else:
            kwargs[key] = value
    return args, kwargs


def _conform(model: Any, value: Any, to_scale: bool) -> Any:
    """`value`, with the structure, dtypes and kinds of what NumPy gave for the dummies."""
    if isinstance(model, (tuple, list)):
        items = [_conform(*pair, to_scale) for pair in zip(model, value, strict=True)]
        return getattr(model, "_make", type(model))(items)
    data = cast(value if isinstance(value, Padded) else jnp.asarray(value), dtype_of(model))
    shaped = not to_scale or isinstance(data, Padded) or data.shape == np.shape(model)
    if data.ndim != np.ndim(model) or not shaped:
        raise Unsupported("with these shapes")
    if isinstance(model, np.ndarray):
        return Operand(data, "array", model.flags.c_contiguous)
    return Operand(data, "scalar" if isinstance(model, np.generic) else "python")


def _shared(found: Probe) -> tuple[Operand, ...]:
    results = [leaf for leaf in leaves(found.result) if isinstance(leaf, np.ndarray)]
    return tuple(
        operand
        for operand, dummy in found.dummies.items()
        if operand.kind == "array" and any(np.may_share_memory(x, dummy) for x in results)
    )
