"""How a table says that the host serves some functions, and the instances of some classes.

Such an instance is the caller's, which each call finds anew, or a `Served`, which a host call has
made. The program never looks into either: each method and each attribute is a call of the host.
"""

from __future__ import annotations

import functools
import operator
import types
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from tostatic.errors import Refusal
from tostatic.runtime import storage
from tostatic.runtime.host_objects import HostObjects
from tostatic.stage.containers import text
from tostatic.stage.core import (
    anatomy,
    callees,
    calls,
    choices,
    flow,
    outside,
    provenance,
)
from tostatic.stage.core.attempts import caller
from tostatic.stage.core.callees import Args, Effects, Keywords, Row
from tostatic.stage.core.outside import Found
from tostatic.stage.core.protocol import Kind, adapts
from tostatic.stage.core.recipes import HostLeaf
from tostatic.stage.core.records import Leaving, Poison, record
from tostatic.stage.core.trace import recording
from tostatic.stage.host import effects
from tostatic.stage.host.effects import Call, Function
from tostatic.stage.host.host_values import HostObject
from tostatic.stage.loops import iteration, loop_prelude
from tostatic.stage.loops.iteration import Body, StagedIterator
from tostatic.stage.objects.plain_objects import PlainObject

Gives = Callable[[Call], object]  # Records a call, and makes the staged value of its result.
OBJECTS = HostLeaf(operator.attrgetter("streams"))  # As an argument, the call's `HostObjects`.


# What a call gives

NOTHING: Gives = effects.without_result
COUNT, TRUTH = (functools.partial(effects.like, example) for example in (0, False))


def instance(kind: type) -> Gives:
    return lambda call: Served(effects.as_stream(call, kind).data, kind)


def unused(call: Call) -> Poison:
    NOTHING(call)
    return Poison(f"what `{call.name}` gives", "Do not use or return it.")


def string(call: Call) -> text.Text:
    return text.Text(str, (effects.as_stream(call, str),))


# Functions


def serve(table: Mapping[Function, Gives]) -> None:
    """For functions that may look at files."""
    for function, gives in table.items():
        rule = functools.partial(_call_function, _AfterFlushing(function), gives)
        callees.add([function], Row(rule, Effects.HOST))


def _call_function(
    function: Function, gives: Gives, _: object, args: Args, kwargs: Keywords
) -> Any:
    return gives(call_of(function, (OBJECTS, *args), kwargs))


class _AfterFlushing:
    def __init__(self, function: Function) -> None:
        self.function, self.__name__ = function, function.__name__

    def __call__(self, objects: HostObjects, /, *args: object, **kwargs: object) -> object:
        objects.flush()
        return self.function(*args, **kwargs)


def call_of(function: Function, args: Args, kwargs: Keywords) -> Call:
    """It gets copies of its data, which show the writes that the program has yet to store."""
    memo: dict[int, object] = {}

    def prepared(value: object) -> object:
        if _is_file(value := choices.narrow(value)):
            return value
        return text.snapshot(value, memo, is_looked_into=True)

    args, kwargs = tuple(map(prepared, args)), {k: prepared(x) for k, x in kwargs.items()}
    is_users = any(map(_runs_users_code, (*args, *kwargs.values())))
    return Call(function, args, kwargs, may_raise=True, is_users=is_users)


def _is_file(value: object) -> bool:
    """Of any class, which may have the method by way of `__getattr__`."""
    return anatomy.is_object(value) and outside.has(value) and hasattr(value, "write")


def _runs_users_code(value: Any) -> bool:
    kind = value if isinstance(value, types.FunctionType) else type(value)
    is_called = callable(value) or hasattr(kind, "write")
    return is_called and not isinstance(value, Kind) and provenance.is_users(kind)


# Classes


class Interface(NamedTuple):
    """around: stages `with instance: body(instance)`."""

    kind: type
    methods: Mapping[str, Gives]
    attributes: Mapping[str, Gives]
    around: Callable[[Any, Body], None] | None


_INTERFACES: dict[type, Interface] = {}


def describe(
    kind: type,
    methods: Mapping[str, Gives],
    attributes: Mapping[str, Gives] = {},
    around: Callable[[Any, Body], None] | None = None,
) -> None:
    """The subclasses of a class that is written in Python are served with it."""
    is_python = storage.is_python_class(kind)
    methods = {name: gives for name, gives in methods.items() if hasattr(kind, name)}
    _INTERFACES[kind] = Interface(kind, methods, attributes, around)
    adapts(provenance.opaque(kind), subclasses=is_python)(Outside)
    for name, gives in methods.items():
        method = getattr(kind, name)
        rule = functools.partial(_call_method, _Overridable(name) if is_python else method, gives)
        callees.add([method], Row(rule, Effects.HOST))


def _call_method(method: Function, gives: Gives, _: object, args: Args, kwargs: Keywords) -> Any:
    """An iterator of lines or rows goes as a list, unless its own effects must come between."""
    if len(args) != 2 or not isinstance(rows := choices.narrow(args[1]), StagedIterator):
        return gives(call_of(method, args, kwargs))

    def send(rows: object) -> object:
        return gives(
            call_of(method, (args[0], calls.call(loop_prelude.collect_rows, rows)), kwargs)
        )

    with flow.Trial() as trial:
        result = send(rows)
        calls_host = [op for op in trial.region.block.walk() if op.name == "host_call"]
        if gives is not NOTHING or not calls_host[1:]:
            return result
        trial.abandon()
    return iteration.each(rows, lambda row: send((row,)))


class _Overridable:
    def __init__(self, name: str) -> None:
        self.__name__ = name

    def __call__(self, owner: object, /, *args: object, **kwargs: object) -> object:
        return getattr(owner, self.__name__)(*args, **kwargs)


class _Described(Kind):
    __slots__ = ()

    @property
    def interface(self) -> Interface:
        found = (_INTERFACES[base] for base in self.python_type.__mro__ if base in _INTERFACES)
        return next(found, Interface(self.python_type, {}, {}, None))

    def served(self, name: str) -> object:
        if name in (interface := self.interface).methods:
            return types.MethodType(getattr(interface.kind, name), self.itself)
        if name in interface.attributes:
            return interface.attributes[name](Call(getattr, (self.itself, name), {}))
        what = f"`.{name}` of a `{self.python_type.__name__}`, which stays on the host"
        raise Refusal(what, "Use it in a function that you pass to `tostatic.host_call`.")

    def run_around(self, body: Body) -> bool:
        if around := self.interface.around:
            around(self.itself, body)
        return bool(around)

    def require_copyable(self) -> None:
        raise Refusal(f"a copy of a `{self.python_type.__name__}`", "Make another.")


@record
class Served(_Described, HostObject):
    def get_attribute(self, name: str) -> object:
        return self.kind if name == "__class__" else self.served(name)

    def special(self, name: str) -> object:
        return self.served(name) if name in self.interface.methods else None

    def is_same_as(self, other: Any) -> Any:
        is_made = isinstance(other, HostObject)
        return (other.data is self.data or other.data == self.data) if is_made else False


class Outside(_Described, PlainObject[Any]):
    """A later call may have any other of its class."""

    is_open = False

    def is_singular(self) -> bool:
        return False

    def guarded(self, found: Found) -> object:
        return found.value

    def get_plainly(self, name: str, fallback: object = None) -> object:
        if self.interface.kind is not type(self.value) or name in self.interface.attributes:
            return self.served(name) if hasattr(self.value, name) else super().get_plainly(name)
        return super().get_plainly(name)


# Blocks


def require_own_run(
    what: str = "a block that holds a file, a lock or a progress bar",
    advice: str = "Put the block around the transformation.",
) -> None:
    """Only our own run can be tried again, or clean up after a failure."""
    if caller.is_transformed or recording.builder is not recording.root:
        raise Refusal(f"{what} beneath a JAX transformation", advice)
    outside.require_tracing(False)


def until_left(body: Callable[[], object], leave: Callable[[], object]) -> object:
    """`try: body() finally: leave()`, which failed checks and host calls need not branch to."""
    outcome = flow.block(lambda _: body(), "jumps")
    leave()
    return choices.split(outcome, lambda x: flow.resume(x) if type(x) is Leaving else x)


def enter(manager: object) -> object:
    require_own_run()
    NOTHING(Call(HostObjects.enter, (OBJECTS, manager), {}, may_raise=True))
    return manager


def leave(manager: object, may_raise: bool = True) -> None:
    NOTHING(Call(HostObjects.leave, (OBJECTS, manager), {}, may_raise))


def entered(manager: object, body: Body) -> None:
    """The usual `around`, for a manager that gives itself and takes no notice of exceptions."""
    enter(manager)
    until_left(lambda: body(manager), lambda: leave(manager))


# For a generator that is stepped, and `ExitStack`, which would look into an exception of the end.
AS_MANAGER: dict[str, Gives] = {
    "__enter__": lambda call: enter(call.args[0]),
    "__exit__": lambda call: leave(call.args[0], may_raise=False),
}
