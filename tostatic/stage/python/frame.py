"""What the hooks of converted code mean while staging."""

from __future__ import annotations

import functools
import importlib.util
import operator
import sys
import types
from collections.abc import Callable
from typing import Any, NoReturn

from tostatic.errors import Refusal
from tostatic.runtime import steps, storage
from tostatic.runtime.storage import CELL, UNBOUND
from tostatic.stage.arrays.ndarrays import NDArray
from tostatic.stage.containers import long_tuples, tables, text
from tostatic.stage.core import (
    calls,
    choices,
    exceptions,
    flow,
    guesses,
    heap,
    locations,
    operations,
    outside,
    provenance,
)
from tostatic.stage.core.choices import Undecided
from tostatic.stage.core.lessons import Bet, Guess
from tostatic.stage.core.records import BINARY, Choice, Leaving, Poison, Spread, needs_constant
from tostatic.stage.core.remarks import notes
from tostatic.stage.core.trace import Traced
from tostatic.stage.host import host_values
from tostatic.stage.host.host_values import Caught, HostError
from tostatic.stage.loops import interrupts, iteration, rolling
from tostatic.stage.loops.iteration import pushed
from tostatic.stage.numbers import scalars
from tostatic.stage.numbers.scalars import Scalar, boolean
from tostatic.stage.objects import attributes, class_hooks, reflection
from tostatic.stage.python import builtin_calls, operators, prelude
from tostatic.transpile import matching, plain

Thunk = Callable[[], Any]


class StagedScope(plain.Cells):
    def __init__(self, own: Any, free: Any) -> None:
        super().__init__(own, free)
        self.is_ours = provenance.is_ours(own)
        for name, cell in self.own.items():
            notes.names[id(heap.born(cell))] = name
            given = storage.load(cell, CELL)
            if type(given) is tuple and given and type(given[0]) is Spread:
                cell.cell_contents = given[0].items

    def _place(self, name: str) -> tuple[Any, str]:
        return (self.cells[name], CELL) if name in self.cells else (self.globals, name)

    def load(self, name: str) -> Any:
        if self.is_ours and name not in self.cells:
            return super().load(name)

        def bound(value: Any) -> Any:
            if value is UNBOUND and name not in self.cells:
                outside.require_entry(self.builtins, name)
                if name in self.builtins:
                    return outside.held_by_library(self.builtins[name], name)
            return exceptions.throw(self.unbound(name)) if value is UNBOUND else value

        return attributes.if_bound(attributes.variable(*self._place(name)), bound)

    def store(self, name: str, value: Any) -> None:
        if not self.is_ours:
            _name_variable(value, name)
        if isinstance(value, iteration.Generator):
            value.is_named = True
        heap.write(*self._place(name), value)

    def delete(self, name: str) -> None:
        self.load(name)
        self.store(name, UNBOUND)

    def bound(self) -> dict[str, Any]:
        values = {name: choices.narrow(heap.read(cell, CELL)) for name, cell in self.cells.items()}
        return {k: x for k, x in values.items() if x is not UNBOUND and not k.startswith("_ts")}


def _name_variable(value: Any, name: str) -> None:
    """So that a printed Program reads like the function."""
    if isinstance(value, NDArray) and not value.is_view:
        notes.names.setdefault(id(value.buffer), name)
        value = value.buffer.value
    data = value.data if isinstance(value, Scalar) else value
    if isinstance(data, Traced) and data.ssa.name is None:
        data.ssa.name = name


class On:
    """Receives Python's own attribute, subscript and operator syntax, for the value in it."""

    __slots__ = ("value",)

    def __init__(self, value: Any) -> None:
        object.__setattr__(self, "value", value)

    def __getattribute__(self, name: str) -> Any:
        return choices.deciding(lambda: operations.get_attribute(_inside(self), name))

    def __setattr__(self, name: str, value: Any) -> None:
        choices.deciding(lambda: operations.set_attribute(_inside(self), name, value))

    def __delattr__(self, name: str) -> None:
        On.__setattr__(self, name, UNBOUND)

    def __getitem__(self, key: Any) -> Any:
        return operations.get_item(_inside(self), key)

    def __setitem__(self, key: Any, value: Any) -> None:
        operations.set_item(_inside(self), key, value)

    def __delitem__(self, key: Any) -> None:
        operations.set_item(_inside(self), key, UNBOUND)


class Updating(On):
    """The owner in `owner.name += x` or `owner[key] += x`."""

    def __getattribute__(self, name: str) -> Any:
        return On(On.__getattribute__(self, name))

    def __getitem__(self, key: Any) -> Any:
        return On(On.__getitem__(self, key))


def _inside(proxy: On) -> Any:
    return object.__getattribute__(proxy, "value")


def _forward(function: Any) -> Callable[..., Any]:
    return lambda proxy, *others: operators.apply(function, _inside(proxy), *others)


for _name in (*BINARY, *(f"i{name}" for name in BINARY), "neg", "pos", "invert"):
    setattr(On, f"__{_name}__", _forward(getattr(operator, f"__{_name}__")))


def _converted(function: Callable[..., Any]) -> Any:
    return staticmethod(lambda *args: calls.call(function, *args))


def _hook(function: Callable[..., Any]) -> Any:
    return staticmethod(lambda *args: choices.deciding(lambda: function(*args)))


def _catches(kinds: Any, error: BaseException) -> Any:
    if isinstance(error, HostError) and kinds is not BaseException:
        return scalars.truth(calls.call(isinstance, host_values.as_seen(error), kinds))
    return exceptions.natively(matching.catches, kinds, error)


def _heeding(kinds: Thunk | None) -> Guess | None:
    """Python evaluates an `except` clause only for an exception, so this leaves no mark."""
    with flow.Trial() as trial:
        try:
            if kinds is None or matching.catches(kinds(), BaseException()):
                return interrupts.CLEAN_UP
            return interrupts.HANDLE if matching.catches(kinds(), KeyboardInterrupt()) else None
        except (Exception, Refusal, Undecided):
            return None
        finally:
            trial.abandon()


class Frame(plain.Frame):
    on, updating = On, Updating  # type: ignore[assignment]
    match_sequence = _converted(matching.match_sequence)
    match_mapping = _converted(matching.match_mapping)
    match_class = _converted(matching.match_class)
    iter = _hook(lambda value: iteration.iterator_of(value))
    spread = staticmethod(lambda value: choices.decided(lambda: tuple(iteration.items_of(value))))
    spread_last = staticmethod(
        lambda value: choices.decided(lambda: long_tuples.spread_last(value))
    )
    pull = staticmethod(lambda value: iteration.pull(value))
    not_ = staticmethod(lambda value: operators.not_(value))

    def __init__(self, own: Thunk, free: Thunk) -> None:
        self.scope = StagedScope(own, free)
        self.variables = plain.Variables(self.scope)
        self.consumer: Any = pushed.consumer
        pushed.consumer = None
        self.loops: list[tuple[flow.Target, flow.Target]] = []

    @property
    def signals(self) -> Any:  # type: ignore[override]
        return exceptions.signals()

    # Jumps

    def function(self, body: Thunk) -> Any:
        def run(target: flow.Target) -> None:
            self.exit = target
            body()

        return flow.block(run)

    def return_(self, value: Any) -> NoReturn:
        notes.last_line = locations.here()
        raise flow.Jump(self.exit, value)

    def break_(self) -> NoReturn:
        raise flow.Jump(self.loops[-1][0])

    def continue_(self) -> NoReturn:
        raise flow.Jump(self.loops[-1][1])

    def emit(self, value: Any) -> None:
        self.consumer(value)

    def emit_all(self, items: Any) -> Any:
        return iteration.each(items, self.consumer)

    # Branches and loops

    def if_(self, test: Any, then: Thunk, otherwise: Thunk | None) -> Any:
        condition = scalars.truth(test)
        notes.tell("run time" if flow.known(condition) is None else "folded")
        return flow.branch(condition, then, otherwise)

    def _loop(self, repeat: Callable[[Any], None], body: Any, otherwise: Thunk | None) -> None:
        def whole(after: flow.Target) -> None:
            def trip(*item: Any) -> None:
                def run(end: flow.Target) -> None:
                    self.loops.append((after, end))
                    try:
                        body(*item)
                    finally:
                        self.loops.pop()

                flow.block(run)

            repeat(trip)
            if otherwise:
                otherwise()

        flow.block(whole)

    def while_(self, test: Thunk, body: Thunk, otherwise: Thunk | None) -> None:
        def repeat(trip: Thunk) -> None:
            with rolling.staging_loop(self.scope.cells) as loop:
                rolling.while_loop(loop, lambda: scalars.truth(test()), trip)

        self._loop(repeat, body, otherwise)

    def for_(self, items: Any, body: Callable[[Any], Any], otherwise: Thunk | None) -> None:
        self._loop(lambda trip: iteration.each(items, trip, self.scope.cells), body, otherwise)

    def known(self, value: Any) -> bool:  # type: ignore[override]
        condition = scalars.truth(value)
        if (answer := flow.known(condition)) is None:
            raise needs_constant(condition, "steers a generator that is advanced step by step")
        return answer

    def _chain(self, stop_at: bool, operands: tuple[Thunk, ...], as_bool: bool) -> Any:
        value = operands[0]()
        if not operands[1:]:
            return boolean(scalars.truth(value)) if as_bool else value
        condition = scalars.truth(value)
        facts = [(condition, not stop_at)]  # What holds if the chain has not stopped.

        def rest() -> Any:
            result = self._chain(stop_at, operands[1:], as_bool)
            if isinstance(result, Scalar):
                facts.append((result.data, not stop_at))
            return result

        def stop() -> Any:
            return stop_at if as_bool else value

        is_open = as_bool and flow.known(condition) is None
        result = flow.branch(condition, *((stop, rest) if stop_at else (rest, stop)))
        if is_open and isinstance(result, Scalar) and all(x is not result.data for x, _ in facts):
            result.data.implies = {not stop_at: facts}
        return result

    def and_(self, *operands: Thunk) -> Any:
        return self._chain(False, operands, False)

    def or_(self, *operands: Thunk) -> Any:
        return self._chain(True, operands, False)

    def all_(self, *operands: Thunk) -> Any:
        return self._chain(False, operands, True)

    def any_(self, *operands: Thunk) -> Any:
        return self._chain(True, operands, True)

    def compare(self, left: Any, symbol: str, right: Any) -> Any:
        if symbol in operators.COMPARISONS:
            return operators.COMPARISONS[symbol](left, right)
        return operators.apply(plain.COMPARISONS[symbol], left, right)

    def chain(self, left: Any, first: tuple[str, Thunk], *rest: tuple[str, Thunk]) -> Any:
        right = first[1]()
        answer = self.compare(left, first[0], right)
        return self.and_(lambda: answer, lambda: self.chain(right, *rest)) if rest else answer

    # Exceptions

    def exception(self, value: Any) -> Any:  # type: ignore[override]
        value = choices.narrow(value)
        if isinstance(value, Choice):
            choices.split(value, lambda error: exceptions.throw(self.exception(error)))
        value = calls.call(value) if isinstance(value, type) else self.cause(value)
        is_valid = isinstance(value, BaseException)
        return value if is_valid else TypeError("exceptions must derive from BaseException")

    def cause(self, value: Any) -> Any:  # type: ignore[override]
        value = choices.narrow(value)
        if isinstance(value, (Choice, Poison)):
            raise needs_constant(value, "is the cause of an exception")
        return heap.born(HostError(value)) if isinstance(value, Caught) else value

    def assert_(self, test: Any, *message: Thunk) -> None:
        def fail() -> None:
            exceptions.throw(AssertionError(*[part() for part in message]))

        flow.branch(scalars.truth(test), lambda: None, fail)

    def try_(
        self,
        body: Thunk,
        handlers: list[plain.Handler],
        otherwise: Thunk | None,
        final: Thunk | None,
    ) -> None:
        if final is None:
            return self._handle(body, handlers, otherwise)
        with interrupts.heeded(interrupts.CLEAN_UP):
            outcome = flow.block(lambda _: self._handle(body, handlers, otherwise), "everything")

        def finish(leaving: Leaving | None) -> None:
            if leaving and not leaving.target:
                choices.split(leaving.value, functools.partial(self._run_except, final, None))
            else:
                final()
            resume(leaving)

        def resume(leaving: Leaving | None) -> None:
            if leaving:
                flow.resume(leaving)

        # One copy of the `finally` serves all outcomes, unless it can tell them apart.
        guess = Guess(Bet.FINALLY, locations.site())
        if outcome is None or not guesses.make(guess):
            return choices.split(outcome, finish)
        exceptions.raised.shared_finally.append(guess)
        try:
            flow.block(lambda _: final())  # It notes what is raised.
        finally:
            exceptions.raised.shared_finally.pop()
        choices.split(outcome, resume)

    def _handle(self, body: Thunk, handlers: list[plain.Handler], otherwise: Thunk | None) -> None:
        def catch(error: BaseException, rest: list[plain.Handler] = handlers) -> None:
            if not rest:
                exceptions.throw(error)
            kinds, name, handler = rest[0]
            is_taken = kinds is None or _catches(kinds(), error)
            run = functools.partial(self._run_except, handler, name, error)
            flow.branch(is_taken, run, lambda: catch(error, rest[1:]))

        def finish(leaving: Leaving | None) -> None:
            if leaving:
                choices.split(leaving.value, catch)
            elif otherwise:
                otherwise()

        with interrupts.heeded(next(filter(None, (_heeding(x[0]) for x in handlers)), None)):
            outcome = flow.block(lambda _: body(), "exceptions" if handlers else None)
        choices.split(outcome, finish)

    def _run_except(self, handler: Thunk, name: str | None, error: BaseException) -> None:
        def run() -> None:
            # A bare `raise` needs the exception to be the current one for real.
            try:
                exceptions.throw(error)
            except BaseException:
                exceptions.raised.caught.append(error)
                try:
                    flow.block(lambda _: handler())  # It notes what is raised, and in what.
                finally:
                    exceptions.raised.caught.pop()

        if name is None:
            return run()
        self.scope.store(name, host_values.as_seen(error))
        self.try_(run, [], None, lambda: self.scope.store(name, UNBOUND))

    def with_(self, manager: Any, body: Callable[[Any], Any]) -> None:
        def enter(manager: Any) -> None:
            if isinstance(manager, builtin_calls.Managed):
                iteration.run_inside(manager.generator, body, is_context=True)
            elif provenance.is_scope_of_jax(manager):
                with manager as value:
                    body(value)
            else:
                calls.call(prelude.with_, manager, lambda value: body(value))

        choices.split(manager, enter)

    def manager(self, value: Any) -> Any:  # type: ignore[override]
        raise Refusal(
            "a `with` in a generator that is advanced step by step", "Move it out of the generator."
        )

    def unconverted(self, value: Any) -> Any:  # type: ignore[override]
        raise Refusal(
            "this construct in a class body or around a `yield`",
            "Move it into a function of its own.",
        )

    # Values

    def new(self, value: Any) -> Any:  # type: ignore[override]
        for key in value if isinstance(value, (dict, set)) else ():
            tables.as_key(key)
        if isinstance(value, types.FunctionType) and value.__kwdefaults__:
            heap.born(value.__kwdefaults__)
        return heap.born(value)

    def class_keywords(self, /, **given: Any) -> Any:
        return {"metaclass": class_hooks.Maker(given)}

    def set_of(self, *members: Any) -> Any:
        return calls.call(set, members)

    def dict_of(self, *pairs: Any) -> Any:
        return calls.call(dict, pairs)

    def mapping(self, value: Any) -> Any:  # type: ignore[override]
        if type(value) is not dict and calls.call(hasattr, value, "keys") is False:
            exceptions.throw(TypeError("only a mapping can be unpacked with **"))
        value = value if type(value) is dict else calls.call(dict, value)
        return choices.decided(lambda: operations.fixed_items(value)).data

    def update(self, target: Any, name: str, value: Any) -> Any:
        return operators.apply(getattr(operator, f"i{name}"), target, value)

    def unpack(self, value: Any, shape: tuple[Any, ...]) -> Any:
        return choices.decided(lambda: tuple(iteration.unpack(value, shape)))

    def binding(self, *names: str) -> None:
        for name in names:
            if name not in self.scope.own:
                what = f"a `def`, `class` or `import` that binds the outer variable `{name}`"
                raise Refusal(what, "Bind a local name, and assign that.")
            self.scope.store(name, UNBOUND)

    def importing(self, module: str, *names: str) -> None:
        reflection.require_same_import(module, names, self.scope.globals.get("__package__"))

    def imported(self, name: str, module: str, attribute: str) -> None:
        home = sys.modules[
            importlib.util.resolve_name(module, self.scope.globals.get("__package__"))
        ]
        self.scope.store(name, operations.get_attribute(home, attribute))

    def text(self, *parts: Any) -> Any:
        return parts[0] if len(parts) == 1 else text.render(steps.concatenate, *parts)

    def field(self, value: Any, conversion: str, spec: Any) -> Any:
        value = calls.call(plain.CONVERSIONS[conversion], value) if conversion else value
        return calls.call(format, value, spec)

    def call(self, function: Any) -> Any:
        return functools.partial(calls.call, function)

    def call_here(self, function: Any) -> Any:
        if function is locals or function is vars:
            return lambda *args: calls.call(vars, *args) if args else heap.born(self.scope.bound())
        return self.call(function)
