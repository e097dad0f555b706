"""The registry of callees. A row says how a call is staged, and what it may touch.

A row is filed under one callee, or under a key that names a group of them. A call takes the row
of the narrowest key that has one, in the order of `_keys`.
"""

from __future__ import annotations

import dataclasses
import enum
import inspect
import types
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any, NamedTuple, NoReturn, TypeVar

from tostatic.errors import Refusal
from tostatic.runtime import storage
from tostatic.stage.core import anatomy, provenance
from tostatic.stage.core.provenance import Compiled
from tostatic.transpile.convert import is_nested

F = TypeVar("F")
Callee = Callable[..., object]
Args = tuple[Any, ...]
Keywords = dict[str, Any]
Rule = Callable[[Any, Args, Keywords], Any]


class Effects(enum.Enum):
    STAGED = "those of the code that the rule stages"
    PURE = "none, so on constants it may run while staging"
    HOST = "it reads or changes the world, so each run calls it on the host"
    UNKNOWN = "it is refused"


class Row(NamedTuple):
    """rule: is given the callee, its arguments and its keywords.

    when: if it is false of a callee, the row is passed over.
    stand_in: a function to call instead, in place of a rule.
    is_step: whether the call is one step, which is tried again for each option of a `Choice`.
    """

    rule: Rule
    effects: Effects = Effects.STAGED
    when: Callable[[Any], object] | None = None
    stand_in: object = None
    is_step: bool = True


class Group(enum.Enum):
    """The ways to name callees together. `Group.MODULE("math")` is a key."""

    SAME = "this very object"
    CODE = "the closures that run this code"
    MARKED = "what the user wants left untouched"
    BOUND_TO = "native methods that are bound to an instance of this class"
    NAMED = "native methods of this name"
    METHODS = "native methods of this class"
    INSTANCES = "callable instances of this class"
    MODULE = "what this module or package holds, unless it only leads to the user's code"
    ANY = "all that is left, by its class"
    SPREAD = "this callee, or any for None, given `*items` of run-time length"
    PYTHON_METHOD = "Python methods of this name, bound to an outside object"
    UNCONVERTED = "what `calls.unconverted` calls in this mode"

    def __call__(self, subject: object = None) -> Key:
        return Key(self, subject if type(subject) is str else _identity(subject), subject)


def _identity(callee: object) -> Hashable:
    """A native method of a class is a new object on each access."""
    if type(callee) is types.BuiltinMethodType and inspect.isclass(callee.__self__):
        return id(callee.__self__), callee.__name__
    return id(callee)


@dataclasses.dataclass(frozen=True)
class Key:
    group: Group
    identity: Hashable
    subject: object = dataclasses.field(compare=False)  # Held, so that its id stays its own.


_ROWS: dict[Group, dict[Hashable, list[Row]]] = {group: {} for group in Group}
_KEYS: list[Key] = []
_PRELUDES: set[str] = set()


def add(callees: Iterable[object], row: Row) -> None:
    """File `row` under each of these callees or keys."""
    for callee in callees:
        _KEYS.append(key := callee if type(callee) is Key else Group.SAME(callee))
        _ROWS[key.group].setdefault(key.identity, []).insert(0, row)


def rule_for(*callees: object, **fields: Any) -> Callable[[Rule], Rule]:
    """Decorates a rule. fields: the rest of its row."""

    def enter(rule: Rule) -> Rule:
        add(callees, Row(rule, **fields))
        return rule

    return enter


def serves(*callees: object, **fields: Any) -> Callable[[F], F]:
    """Decorates a function that takes the same arguments as these callees, and stages them."""

    def enter(function: F) -> F:
        add(callees, Row(_refuse, stand_in=function, **fields))
        if inspect.isfunction(function) and provenance.module_of(function) not in _PRELUDES:
            add([function], Row(_stand_in))
        return function

    return enter


def refusal(callee: object) -> Refusal:
    """For a callee that has no row."""
    name = getattr(callee, "__qualname__", None) or getattr(callee, "__name__", None)
    name = name or type(callee).__name__
    is_python = inspect.isfunction(callee) or (
        inspect.isclass(callee)
        and provenance.is_library(callee)
        and storage.is_python_class(callee)
    )
    if is_python:
        kind = f"a part of `{provenance.package_of(callee)}` that we do not convert"
    elif inspect.isclass(callee):
        kind = "a class that is built on compiled code"
    else:
        kind = "compiled code with no Python source"
    return Refusal(
        f"a call of `{name}`, which is {kind}, and whose effects we do not know",
        "Call it through `tostatic.host_call`, which runs it on every call, or call it outside "
        "and pass in its result.",
    )


def _refuse(callee: object, *_: object) -> NoReturn:
    raise refusal(callee)


def _stand_in(function: Callable[..., object], args: Args, kwargs: Keywords) -> object:
    try:
        return function(*args, **kwargs)
    except TypeError as error:
        if error.__traceback__ and not error.__traceback__.tb_next:
            raise unfitting(error) from None
        raise


def unfitting(error: TypeError) -> Refusal:
    """For a call that does not fit the function which stands in for its callee."""
    what = f"these arguments of a builtin or a library function ({error})"
    return Refusal(what, "Pass only the usual ones, by position.")


REFUSED = Row(_refuse, Effects.UNKNOWN)
DIRECT = Row(lambda function, args, kwargs: function(*args, **kwargs))


def prelude(module: str) -> None:
    """Have the functions of this module of ours converted, as if they were the user's."""

    def convert(function: object, args: Args, kwargs: Keywords) -> Any:
        return under(Group.ANY(types.FunctionType), function).rule(function, args, kwargs)

    _PRELUDES.add(module)
    add([Group.MODULE(module)], Row(convert, when=inspect.isfunction, is_step=False))


def under(key: Key, callee: object = None) -> Row:
    """The row of this one key, or `REFUSED`."""
    return _first([(key.group, key.identity)], callee)


def row_of(callee: object) -> Row:
    return _first(_keys(callee), callee)


def row_behind(callee: object) -> Row:
    """The row that it would have, but for those filed under that very callee."""
    return _first((key for key in _keys(callee) if key[0] is not Group.SAME), callee)


def has_stand_in(callee: object) -> bool:
    return any(row.stand_in for row in _ROWS[Group.SAME].get(_identity(callee), ()))


def is_compilers(value: object) -> bool:
    """Whether a function or a class belongs to staging itself."""
    return _first(_modules(value), value) is DIRECT


def _first(keys: Iterable[tuple[Group, Hashable]], callee: object) -> Row:
    for group, identity in keys:
        for row in _ROWS[group].get(identity, ()):
            if not row.when or row.when(callee):
                return row
    return REFUSED


def _keys(callee: Any) -> Iterator[tuple[Group, Hashable]]:
    kind = type(callee)
    yield Group.SAME, _identity(callee)
    if provenance.is_untouched(callee) and not provenance.is_compiled(callee):
        yield Group.MARKED, id(None)
    if kind is types.FunctionType:
        yield Group.CODE, id(callee.__code__)
    elif not (issubclass(kind, (type, Compiled, enum.Enum)) or anatomy.is_object(callee)):
        if (owner := getattr(callee, "__self__", None)) is not None:
            yield from _classes(Group.BOUND_TO, type(owner))
        elif base := getattr(callee, "__objclass__", None):
            yield Group.NAMED, callee.__name__
            yield from _classes(Group.METHODS, base)
    yield from _classes(Group.INSTANCES, kind)
    if _runs_its_own_code(callee):
        yield from _modules(callee)
    yield from _classes(Group.ANY, kind)


def _classes(group: Group, kind: type) -> list[tuple[Group, int]]:
    return [(group, id(base)) for base in kind.__mro__]


def _modules(callee: object) -> Iterator[tuple[Group, str]]:
    name = provenance.module_of(callee)
    while name:
        yield Group.MODULE, name
        name = name.rpartition(".")[0]


def _runs_its_own_code(callee: Any) -> bool:
    """Whether its module decides what a call does, and not Python's own rules for calls."""
    kind = type(callee)
    if issubclass(kind, type):
        is_theirs = provenance.is_library(callee) or not storage.is_python_class(callee)
        return is_theirs and not (issubclass(callee, BaseException) or anatomy.only_holds(callee))
    if provenance.is_ours(callee):
        return True
    if kind is types.FunctionType:
        is_librarys = provenance.is_librarys_python(callee) and not is_nested(callee.__code__)
        return is_librarys or provenance.is_library(callee)
    return not storage.is_python_class(kind) or (
        provenance.is_library(kind) and provenance.is_library(kind.__call__)
    )
