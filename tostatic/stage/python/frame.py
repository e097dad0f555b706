"""What the hooks of converted code mean while staging."""

from __future__ import annotations

import functools
import importlib.util
import operator
import sys
import types
from collections.abc import Callable
from typing import Any, NoReturn

from tostatic.base.dtypes import is_tracer
from tostatic.errors import Refusal
from tostatic.runtime import steps
from tostatic.runtime.storage import CELL, UNBOUND
from tostatic.stage.containers import lists, long_tuples, tables, text
from tostatic.stage.core import (
    calls,
    choices,
    exceptions,
    flow,
    guesses,
    heap,
    locations,
    operations,
    provenance,
)
from tostatic.stage.core.lessons import Bet, Guess
from tostatic.stage.core.protocol import load_adapters, of
from tostatic.stage.core.records import Choice, Keywords, Leaving, Spread, needs_constant
from tostatic.stage.core.remarks import Fate, notes
from tostatic.stage.core.trace import Flag
from tostatic.stage.host import host_values
from tostatic.stage.loops import interrupts, iteration, rolling
from tostatic.stage.numbers import indices, scalars
from tostatic.stage.objects import own_classes, reflection
from tostatic.stage.python import evaluation, operators, prelude, variables
from tostatic.transpile import matching, plain
from tostatic.transpile.plain import Handler, Thunk

Body = Callable[..., object]


def _converted(function: Body) -> Any:
    return staticmethod(lambda *args: calls.call(function, *args))


def _decided(function: Body) -> Any:
    return staticmethod(lambda *args: choices.decided(lambda: function(*args)))


def _catches(kinds: object, error: BaseException) -> Flag:
    if kinds is not BaseException and (seen := host_values.as_seen(error)) is not error:
        return scalars.truth(calls.call(isinstance, seen, kinds))
    return exceptions.natively(matching.catches, kinds, error)


def takes(kinds: Thunk | None, kind: type[BaseException]) -> bool:
    """Whether an `except` clause would take an exception of this class.

    Python evaluates one only for an exception, so this leaves no mark.
    """
    with flow.Trial() as trial:
        try:
            return kinds is None or matching.catches(kinds(), kind())
        except (Exception, Refusal, choices.Undecided):
            return False
        finally:
            trial.abandon()


def _heeding(kinds: Thunk | None) -> Guess | None:
    """How an `except` clause would act on Ctrl-C."""
    if not takes(kinds, KeyboardInterrupt):
        return None
    return interrupts.CLEAN_UP if takes(kinds, BaseException) else interrupts.HANDLE


def _resume(leaving: Leaving | None) -> None:
    if leaving:
        flow.resume(leaving)


class Frame(plain.Frame):
    """One call of a converted function. loops: where `break` and `continue` go, for each."""

    on, updating = operators.On, operators.Updating  # type: ignore[assignment]
    cells = variables.StagedCells
    match_sequence = _converted(matching.match_sequence)
    match_mapping = _converted(matching.match_mapping)
    match_class = _converted(matching.match_class)
    spread = _decided(lambda value: tuple(iteration.items_of(value)))
    spread_last = _decided(long_tuples.spread_last)
    unpack = _decided(lambda value, shape: tuple(iteration.unpack(value, shape)))
    iter = staticmethod(lambda value: choices.deciding(lambda: iteration.iterator_of(value)))
    pull = staticmethod(iteration.pull)
    not_: Any = staticmethod(operators.not_)

    def __init__(self, own: Thunk, free: Thunk) -> None:
        self.scope = self.cells(own, free)
        self.variables = plain.Variables(self.scope)
        self.loops: list[tuple[flow.Target, flow.Target]] = []

    @property
    def signals(self) -> object:  # type: ignore[override]
        return exceptions.signals()

    # Jumps

    def function(self, body: Thunk) -> object:
        def run(target: flow.Target) -> None:
            self.exit = target
            body()

        return flow.block(run)

    def return_(self, value: object) -> NoReturn:
        notes.last_line = locations.here()
        raise flow.Jump(self.exit, value)

    def break_(self) -> NoReturn:
        raise flow.Jump(self.loops[-1][0])

    def continue_(self) -> NoReturn:
        raise flow.Jump(self.loops[-1][1])

    # Branches and loops

    def if_(self, test: object, then: Thunk, otherwise: Thunk | None) -> object:
        condition = scalars.truth(test)
        notes.tell(Fate.RUN_TIME if flow.known(condition) is None else Fate.FOLDED)
        return flow.branch(condition, then, otherwise)

    def _loop(self, repeat: Callable[[Any], object], body: Body, otherwise: Thunk | None) -> None:
        def whole(after: flow.Target) -> None:
            def trip(*item: object) -> None:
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

    def while_(self, test: Thunk, body: Thunk, otherwise: Thunk | None, *temporaries: str) -> None:
        def repeat(trip: Thunk) -> None:
            with rolling.staging_loop(self.scope.cells) as loop:
                rolling.while_loop(loop, lambda: scalars.truth(test()), trip)

        self._loop(self._forgetting(temporaries, repeat), body, otherwise)

    def for_(self, items: object, body: Body, otherwise: Thunk | None, *temporaries: str) -> None:
        def repeat(trip: Body) -> None:
            iteration.each(items, trip, self.scope.cells)

        self._loop(self._forgetting(temporaries, repeat), body, otherwise)

    def _forgetting(
        self, names: tuple[str, ...], repeat: Callable[[Any], object]
    ) -> Callable[[Any], object]:
        """The same loop, with these variables unbound between its trips."""

        def forget() -> None:
            for name in names:
                if (place := heap.place(self.scope.cells[name], CELL)).get() is not UNBOUND:
                    heap.assign(place, UNBOUND)

        def forgetful(trip: Callable[..., None]) -> None:
            def whole_trip(*item: object) -> None:
                trip(*item)
                forget()

            forget()
            repeat(whole_trip)

        return forgetful if names else repeat

    def known(self, value: object) -> bool:  # type: ignore[override]
        condition = scalars.truth(value)
        if (answer := flow.known(condition)) is None:
            raise needs_constant(condition, "steers a class body, or a function with `except*`")
        return answer

    def _chain(self, stop_at: bool, operands: tuple[Thunk, ...], as_bool: bool) -> object:
        """`or` if it stops at true, and otherwise `and`. as_bool: only its truth is needed."""
        value = operands[0]()
        if not operands[1:]:
            return scalars.boolean(scalars.truth(value)) if as_bool else value
        condition = scalars.truth(value)
        facts = [(condition, not stop_at)]  # What holds if the chain has not stopped.

        def rest() -> object:
            result = self._chain(stop_at, operands[1:], as_bool)
            if is_tracer(data := scalars.data_of(result)):
                facts.append((data, not stop_at))
            return result

        def stop() -> object:
            return stop_at if as_bool else value

        is_open = as_bool and flow.known(condition) is None
        result = flow.branch(condition, *((stop, rest) if stop_at else (rest, stop)))
        data = scalars.data_of(result)
        if is_open and is_tracer(data) and all(x is not data for x, _ in facts):
            result.data.implies = {not stop_at: facts}
        return result

    def and_(self, *operands: Thunk) -> object:
        return self._chain(False, operands, False)

    def or_(self, *operands: Thunk) -> object:
        return self._chain(True, operands, False)

    def all_(self, *operands: Thunk) -> Any:
        return self._chain(False, operands, True)

    def any_(self, *operands: Thunk) -> Any:
        return self._chain(True, operands, True)

    def compare(self, left: object, symbol: str, right: object) -> object:
        if symbol in operators.COMPARISONS:
            return operators.COMPARISONS[symbol](left, right)
        return operators.apply(plain.COMPARISONS[symbol], left, right)

    def chain(self, left: object, first: tuple[str, Thunk], *rest: tuple[str, Thunk]) -> object:
        right = first[1]()
        answer = self.compare(left, first[0], right)
        return self.and_(lambda: answer, lambda: self.chain(right, *rest)) if rest else answer

    # Exceptions

    @classmethod
    def exception(cls, value: object) -> BaseException:  # type: ignore[override]
        if choices.open_options(value := choices.narrow(value))[1:]:
            choices.split(value, lambda error: exceptions.throw(cls.exception(error)))
        value = calls.call(value) if isinstance(value, type) else cls.cause(value)
        if isinstance(value, BaseException):
            return value
        return TypeError("exceptions must derive from BaseException")

    @staticmethod
    def cause(value: object) -> object:  # type: ignore[override]
        if choices.open_options(value := choices.usable(choices.narrow(value)))[1:]:
            raise needs_constant(value, "is the cause of an exception")
        is_hosts = isinstance(value, host_values.Caught)
        return heap.born(host_values.HostError(value)) if is_hosts else value

    def assert_(self, test: object, *message: Thunk) -> None:
        def fail() -> None:
            exceptions.throw(AssertionError(*[part() for part in message]))

        flow.branch(scalars.truth(test), lambda: None, fail)

    def try_(
        self,
        body: Thunk,
        handlers: list[Handler],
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
            _resume(leaving)

        # One copy of the `finally` serves all outcomes, unless it can tell them apart.
        guess = Guess(Bet.FINALLY, locations.site())
        if outcome is None or not guesses.make(guess):
            return choices.split(outcome, finish)
        exceptions.raised.shared_finally.append(guess)
        try:
            flow.block(lambda _: final())  # It notes what is raised.
        finally:
            exceptions.raised.shared_finally.pop()
        choices.split(outcome, _resume)

    def _handle(self, body: Thunk, handlers: list[Handler], otherwise: Thunk | None) -> None:
        def catch(error: BaseException, rest: list[Handler] = handlers) -> None:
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

    def with_(self, manager: object, body: Body) -> None:
        def enter(manager: Any) -> None:
            if provenance.is_scope_of_jax(manager):
                with manager as value:
                    body(value)
            elif not of(manager).run_around(body):
                calls.call(prelude.with_, manager, lambda value: body(value))

        choices.split(manager, enter)

    def manager(self, value: object) -> object:  # type: ignore[override]
        return self.unconverted(value)

    def unconverted(self, value: object) -> object:  # type: ignore[override]
        raise Refusal(
            "this construct in a class body or around an `except*`",
            "Move it into a function of its own.",
        )

    # Values

    def new(self, value: object) -> object:  # type: ignore[override]
        for key in value if isinstance(value, (dict, set)) else ():
            tables.as_key(key)
        if isinstance(value, types.FunctionType) and value.__kwdefaults__:
            heap.born(value.__kwdefaults__)
        heap.born(value)
        if type(value) is list and value and type(rest := value[0]) is Spread:
            lists.replace_contents(value, rest.items)  # A starred name's, of a run-time length.
        return value

    def class_keywords(self, /, **given: object) -> object:
        if Keywords in map(type, given.values()):
            raise needs_constant(tuple(given.values()), "gives the keywords of a class")
        return {"metaclass": own_classes.Metaclass(given)}

    def extended(self, items: list[Any], more: object) -> list[Any]:
        if heap.address_of(more := choices.narrow(more)) and type(more) is list:
            is_empty = indices.same(operations.length(items), 0)
            if is_empty:  # Its cells are copied as they are.
                return calls.call(list, more)
        calls.call(list.extend, items, more)
        return items

    def as_tuple(self, items: list[Any]) -> object:
        return calls.call(tuple, items)

    def set_of(self, *members: object) -> object:
        return calls.call(set, members)

    def dict_of(self, *pairs: object) -> object:
        return calls.call(dict, pairs)

    def updated(self, items: dict[Any, Any], more: object) -> dict[Any, Any]:
        _require_mapping(more)
        calls.call(dict.update, items, more)
        return items

    def mapping(self, value: object) -> object:  # type: ignore[override]
        _require_mapping(value)
        value = value if type(value) is dict else calls.call(dict, value)
        items = choices.narrow(choices.deciding(lambda: operations.fixed_items(value)))
        return {f"**{id(value)}": Keywords(value)} if isinstance(items, Choice) else items.data

    def update(self, target: object, name: str, value: object) -> object:
        return operators.apply(getattr(operator, f"i{name}"), target, value)

    def binding(self, *names: str) -> None:
        for name in names:
            if name not in self.scope.own:
                what = f"a `def`, `class` or dotted `import` that binds the outer variable `{name}`"
                raise Refusal(what, "Bind a local name, and assign that.")
            # The journal must see a write, but defaults and decorators may still read the name.
            heap.write(cell := self.scope.cells[name], CELL, heap.read(cell, CELL))

    def importing(self, module: str, *names: str) -> None:
        reflection.require_same_import(module, names, self.scope.globals.get("__package__"))
        load_adapters()

    def imported(self, name: str, module: str, attribute: str) -> None:
        home = importlib.util.resolve_name(module, self.scope.globals.get("__package__"))
        self.scope.store(name, operations.get_attribute(sys.modules[home], attribute))

    def text(self, *parts: object) -> Any:
        return parts[0] if len(parts) == 1 else text.render(steps.concatenate, *parts)

    def field(self, value: object, conversion: str, spec: object) -> Any:
        value = calls.call(plain.CONVERSIONS[conversion], value) if conversion else value
        return calls.call(format, value, spec)

    def call(self, function: object) -> object:
        return functools.partial(calls.call, function)

    def call_here(self, function: object) -> object:
        if function is locals or function is vars:
            return lambda *args: calls.call(vars, *args) if args else heap.born(self.scope.bound())
        if function is eval:
            return functools.partial(evaluation.evaluate, self.scope)
        return self.call(function)


def _require_mapping(value: object) -> None:
    if type(value) is not dict and calls.call(hasattr, value, "keys") is False:
        exceptions.throw(TypeError("only a mapping can be unpacked with **"))
