"""Operators, `is` and `in`. What is not arithmetic goes by the operands' special methods."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

from tostatic.runtime import storage
from tostatic.runtime.storage import UNBOUND
from tostatic.stage.arrays.overlays import Overlay
from tostatic.stage.containers import (
    container_prelude,
    frozen_sets,
    lists,
    table_prelude,
    tables,
    text,
)
from tostatic.stage.core import (
    aliases,
    anatomy,
    calls,
    choices,
    exceptions,
    flow,
    operations,
    outside,
)
from tostatic.stage.core.callees import serves
from tostatic.stage.core.protocol import of, type_of
from tostatic.stage.core.records import BINARY, Record
from tostatic.stage.numbers import long_ints, long_operators, mixed_operators, number_prelude
from tostatic.stage.numbers.scalars import boolean, truth
from tostatic.stage.objects import attributes
from tostatic.stage.python import arithmetic, prelude
from tostatic.stage.python.arithmetic import MIRRORED, PLAIN, Function

_IN_PLACE = {getattr(operator, f"i{name}"): name for name in BINARY}
_NAMES = {function: name for name, function in PLAIN.items()} | _IN_PLACE | {abs: "abs"}
_SEQUENCES = (tuple, *lists.SEQUENCES)
# What the operators of each builtin container take on their other side.
_PARTNERS: dict[type, tuple[type, ...]] = {
    **{kind: (kind,) for kind in _SEQUENCES},
    **{kind: (dict,) for kind in storage.CONTAINERS if issubclass(kind, dict)},
    **dict.fromkeys([set, frozenset], (set, frozenset)),
    anatomy.FROZEN_DICT: (dict, anatomy.FROZEN_DICT),
}


def apply(function: Function, *operands: object) -> object:
    """Stage one of the module `operator`'s functions."""
    if operations.are_simple(*operands):
        return exceptions.natively(function, *operands)
    ufunc, compute = arithmetic.UFUNCS[_NAMES[function]], functools.partial(_apply, function)

    def step() -> object:
        result = mixed_operators.apply(ufunc, operands, compute, is_operator=True)
        return compute(*map(choices.single, operands)) if result is None else result

    return choices.deciding(step)


for _function in _NAMES:
    serves(_function)(lambda *operands, function=_function: apply(function, *operands))


@serves(pow)
def _pow(base: object, exp: object, mod: object = None) -> object:
    if mod is None:
        return apply(operator.pow, base, exp)
    operands = tuple(map(choices.single_or_mixed, (base, exp, mod)))
    if long_operators.takes(operands) and any(map(long_ints.is_long, operands)):
        return calls.call(number_prelude.modular_power, *operands)
    return arithmetic.on_python_numbers(pow, operands, {})


def _apply(function: Function, *operands: object) -> object:
    name, is_in_place = _NAMES[function], function in _IN_PLACE
    if (result := arithmetic.compute(name, operands, is_in_place)) is not None:
        return result
    if type_of(operands[0]) is str and name in ("add", "mod", "mul"):
        return text.render(PLAIN[name], *operands)
    for operand in operands:
        of(operand).require_operand(operands)
    views = [isinstance(x, tables.DictView) for x in operands]
    takes_any = any(views) and name in ("sub", "and", "or", "xor") and not is_in_place
    a, *rest = (calls.call(set, x) if takes_any or view else x for x, view in zip(operands, views))
    if rest:
        return _by_methods(name, is_in_place, a, *rest)
    method = operations.special(a, f"__{name}__")
    return _unsupported(name, a) if method is None else calls.call(method)


def _by_methods(name: str, is_in_place: bool, a: object, b: object) -> object:
    """Python's protocol: the in-place method, the left operand's, and then the right one's."""
    tries = [(a, f"__{name}__", b), (b, _reflected(name), a)]
    first, second = (type_of(x) if isinstance(x, Overlay) else type(x) for x in (a, b))
    if first is not second and issubclass(second, first):
        tries.reverse()
    if is_in_place:
        tries.insert(0, (a, f"__i{name}__", b))

    def attempt(remaining: Sequence[tuple[object, str, object]]) -> object:
        if not remaining:
            if name in ("eq", "ne"):
                return (is_ if name == "eq" else is_not)(a, b)
            return _unsupported(name, a, b)
        if choices.is_mixed(result := _by_method(name, *remaining[0])):
            return result
        return choices.split(result, lambda x: attempt(remaining[1:]) if x is NotImplemented else x)

    return attempt(tries)


def _reflected(name: str) -> str:
    return f"__{MIRRORED.get(name, 'r' + name)}__"


def _by_method(name: str, owner: object, method_name: str, other: object) -> object:
    method = operations.special(owner, method_name)
    native = getattr(getattr(method, "__func__", None), "__objclass__", None)
    if native is object and name == "ne" and not attributes.is_native(owner, "__eq__"):
        return calls.call(prelude.not_equal, owner, other)
    if method is None or (native and _declines(native, name, method_name, other)):
        return NotImplemented
    if (
        native is frozenset
        and (found := frozen_sets.operator_of(method_name, owner, other)) is not None
    ):
        return found
    if (
        native is set
        and not method_name.startswith("__r")
        and tables.has_run_time_keys(owner, other)
    ):
        return calls.call(table_prelude.set_operator, method_name, owner, other)
    if name in MIRRORED and native in _SEQUENCES:
        compare = PLAIN[method_name.strip("_")]
        return calls.call(container_prelude.compare_sequences, compare, owner, other)
    if name in ("eq", "ne") and native and issubclass(native, dict):
        equal = calls.call(container_prelude.equal_mappings, owner, other)
        return equal if name == "eq" else not_(equal)
    return calls.call(method, other)


def _declines(native: type, name: str, method_name: str, other: object) -> bool:
    """Whether a builtin type's operator would leave `other` its turn."""
    if native is object or (native in (int, float, complex, str) and name in ("eq", "ne")):
        return native is object or not issubclass(type_of(other), (int, float, complex, str))
    if native in _PARTNERS and not (native in _SEQUENCES and "mul" in name):
        takes_any = method_name in ("__iadd__", "__ior__")
        return not (takes_any or isinstance(frozen_sets.thawed(other), _PARTNERS[native]))
    if isinstance(other, Record):
        return name in ("eq", "ne") or other.special(_reflected(name)) is not None
    return anatomy.is_object(other)


def _unsupported(name: str, *operands: object) -> object:
    arithmetic.require_sure_failure(name, operands)
    kinds = " and ".join(repr(type_of(x).__name__) for x in operands)
    exceptions.throw(TypeError(f"unsupported operand type(s) for {name}: {kinds}"))


@serves(operator.not_)
def not_(value: object) -> object:
    return boolean(flow.negate(truth(value)))


@serves(operator.is_)
def is_(a: object, b: object) -> object:
    """On a choice, the answer tells the branches that follow which option it was."""
    for choice, other in ((a, b), (b, a)):
        options = choices.open_options(choices.narrow(choice))
        if options[1:] and not isinstance(other, Record):
            answers = [is_(option, other) for _, option in options]
            if all(type(answer) is bool for answer in answers) and answers.count(True) == 1:
                return boolean(options[answers.index(True)][0])
    return choices.deciding(lambda: _is(choices.single(a), choices.single(b)))


def _is(a: object, b: Any) -> object:
    if a is b or type_of(a) is not type_of(b):
        return a is b
    if id(a) in outside.objects.views and id(b) in outside.objects.views:
        return False  # These keep their identity, and the guards hold them to be different.
    for one, other in ((a, b), (b, a)):
        if (same := of(one).is_same_as(other)) is not None:
            return boolean(same)
    if isinstance(a, tuple) and len(a) == len(b):
        raise aliases.identity_is_lost()
    outside.objects.identity_matters |= anatomy.is_object(a)
    if outside.has(a) and outside.has(b) and not anatomy.is_object(a):
        outside.require_identity(a)
        outside.require_identity(b)
    return boolean(choices.single(aliases.are_one(a, b)))


@serves(operator.is_not)
def is_not(a: object, b: object) -> object:
    return not_(is_(a, b))


@serves(operator.contains)
def _contains(container: object, item: object) -> object:
    container = choices.single(container)
    if (answer := of(container).has_item(item)) is not None:
        return answer
    return calls.call(container_prelude.sequence_contains, container, item)


# Those that `apply` does not take.
COMPARISONS: dict[str, Callable[[object, object], object]] = {
    "is": is_,
    "is not": is_not,
    "in": lambda a, b: choices.deciding(lambda: _contains(b, a)),
    "not in": lambda a, b: not_(COMPARISONS["in"](a, b)),
}


class On:
    """Receives Python's own attribute, subscript and operator syntax, for the value in it."""

    __slots__ = ("value",)

    def __init__(self, value: object) -> None:
        object.__setattr__(self, "value", value)

    def __getattribute__(self, name: str) -> object:
        return choices.deciding(lambda: operations.get_attribute(inside(self), name))

    def __setattr__(self, name: str, value: object) -> None:
        choices.deciding(lambda: operations.set_attribute(inside(self), name, value))

    def __delattr__(self, name: str) -> None:
        On.__setattr__(self, name, UNBOUND)

    def __getitem__(self, key: object) -> object:
        return operations.get_item(inside(self), key)

    def __setitem__(self, key: object, value: object) -> None:
        operations.set_item(inside(self), key, value)

    def __delitem__(self, key: object) -> None:
        operations.set_item(inside(self), key, UNBOUND)


class Updating(On):
    """The owner in `owner.name += x` or `owner[key] += x`."""

    def __getattribute__(self, name: str) -> object:
        return On(On.__getattribute__(self, name))

    def __getitem__(self, key: object) -> object:
        return On(On.__getitem__(self, key))


def inside(proxy: On) -> object:
    return object.__getattribute__(proxy, "value")


def _forward(function: Function) -> Function:
    return lambda proxy, *others: apply(function, inside(proxy), *others)


for _name in (*BINARY, *(f"i{name}" for name in BINARY), "neg", "pos", "invert"):
    setattr(On, f"__{_name}__", _forward(getattr(operator, f"__{_name}__")))
