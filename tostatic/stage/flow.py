"""Branches, jumps and exceptions.

A jump that crosses no run-time branch is a Python exception, as in the plain runtime. One that
does is recorded as an `exit`, and its path waits at the target until that construct ends.
"""

from __future__ import annotations

import dataclasses
import dis
from collections.abc import Callable, Sequence
from types import TracebackType
from typing import Any, NoReturn

import jax
import numpy as np

from tostatic.base import limits
from tostatic.base.checks import Failure
from tostatic.base.dtypes import is_tracer
from tostatic.errors import ProgramError, Refusal, RunError
from tostatic.ir.failures import Located
from tostatic.ir.program import Op
from tostatic.runtime import steps
from tostatic.runtime.storage import UNBOUND, Marker
from tostatic.stage import growth, join, numbers, state, weak_types
from tostatic.stage.heap import KNOWN
from tostatic.stage.join import Join, Path
from tostatic.stage.state import now
from tostatic.stage.trace import Scope, Traced, constant_of
from tostatic.stage.values import Choice, HostError, Mixed, Poison, Record, Scalar, Text, record
from tostatic.transpile.convert import is_generated

Thunk = Callable[[], Any]
ABORTED = Marker("ABORTED")  # what the program gives when a `check` has failed

_TOO_MIXED = (
    "this step takes too many numbers whose type differs by path, and was compiled only for the "
    "widest type of each. Give each one type, as with `float(x)`."
)


@dataclasses.dataclass(eq=False)
class Target:
    """Something to jump to.

    takes: "exceptions" for a `try`; "everything" for a `finally`; "checks" beneath one of JAX's
    transformations, where an exception can only leave as a check.
    """

    op: Op
    takes: str | None = None
    paths: list[Path] = dataclasses.field(default_factory=list)


class Jump(BaseException):
    def __init__(self, target: Target, value: Any = None) -> None:
        self.target, self.value = target, value


class Dead(BaseException):
    """Every path has left already, so the code that follows cannot run."""


class Undecided(BaseException):
    """A step needs to know which option is the real one, of the `Choice` that `find` gives."""

    def __init__(self, find: Callable[[], Choice]) -> None:
        self.find = find


def signals() -> tuple[type[BaseException], ...]:
    """What staging raises for its own ends."""
    return Refusal, state.Restage, growth.TooLarge, Jump, Dead, Undecided


class Trial:
    """Staging that may be abandoned, as if it had never begun."""

    def __enter__(self) -> Trial:
        self.moment, self.jumps = now.heap.moment(), now.flow.jumps_so_far()
        self.scope, self.is_kept, self.notes = now.trace.open(), True, len(now.flow.notes)
        return self

    @property
    def has_jumps(self) -> bool:
        return self.jumps != now.flow.jumps_so_far()

    def abandon(self) -> None:
        now.heap.restore(self.moment)
        now.flow.forget_jumps(self.jumps)
        del now.flow.notes[self.notes :]
        self.is_kept = False

    def __exit__(self, *_: Any) -> None:
        now.trace.close(self.scope)
        if self.is_kept:
            now.trace.splice(self.scope)


@record
class Leaving(Record):
    """A jump that a `finally` holds back. With no target, it is the exception `value`."""

    target: Target | None
    value: Any
    static = ("target",)


class Flow:
    RAISED_AT = "__tostatic_raised_at__"

    def __init__(self) -> None:
        self.targets: list[Target] = []
        self.depth = 0
        self.genuine: dict[int, BaseException] = {}
        self.identities: dict[tuple[int, int], Traced] = {}
        self.loops: list[Any] = []
        self.hints: dict[state.Site, Any] = {}  # of the loops that have been recorded
        self.names: dict[int, str] = {}  # of variables, by the ids of their cells
        self.consumer: Any = None  # for the generator that is about to start
        self.notes: list[tuple[Any, str]] = []  # what became of each branch and loop
        self.unbounded: set[Any] = set()  # the sites whose capacity is a mere guess
        self.caught: list[BaseException] = []  # by the handlers that are running
        self.blind: list[state.Guess] = []  # of each running `finally` that is shared by outcomes
        self.last_condition: Any = None  # of a run-time branch
        self.last_line: Any = None  # of a `return` or a write, for a refusal after the end
        self.marked: dict[int, tuple[Any, Any]] = {}  # tracers, and what each stands for
        self.tagged: list[Any] = []  # what lists of run-time length hold by number
        self.tags: dict[str | int, int] = {}
        self.shared: dict[int, Any] = {}  # floats that may be one object with another
        self.derived: dict[tuple[int, ...], tuple[Any, Any]] = {}  # choices, with their sources
        self.insists = False  # A `Mixed` that this step needs decided must be of its widest type.
        self.weak = weak_types.Marks()
        self.unrolled = 1

    def note(self, text: str) -> None:
        """Say what became of the construct that the user's code is at."""
        if where := state.here(directly=True):
            self.notes.append((where, text))

    def too_deep(self) -> Refusal:
        """Recursion that is endless only by a guess shows that in its last branch."""
        refusal = limits.exceeded("NESTING")
        refusal.culprit = self.last_condition
        return refusal

    # Targets

    def block(self, body: Callable[[Target], Any], takes: str | None = None) -> Any:
        """Run `body`, and give what it returns merged with whatever jumps to it."""
        target, start = Target(Op("block"), takes), now.heap.moment()
        scope = now.trace.open()
        self.targets.append(target)
        try:
            try:
                destination, value = target, body(target)
            except BaseException as signal:
                destination, value = self._destination(signal)
                if destination is not target and not target.paths:
                    now.trace.close(scope)
                    now.trace.splice(scope)
                    raise
            if target.paths:
                self._arrive(destination, value)
        finally:
            self.targets.pop()
        now.trace.close(scope)
        if not target.paths:
            now.trace.splice(scope)
            return value
        target.op.blocks.append(scope.block)
        return self._join(now.trace.append(target.op), start, target.paths, takes)

    def path(self, body: Thunk, target: Target, scope: Scope) -> None:
        """Run `body` as the rest of `scope`, and end that with an exit to wherever it goes."""
        self.depth += 1
        try:
            if self.depth > limits.NESTING:
                raise self.too_deep()
            try:
                destination, value = target, body()
            except BaseException as signal:
                destination, value = self._destination(signal)
            self._arrive(destination, value)
        finally:
            self.depth -= 1
        now.trace.close(scope)

    def _destination(self, signal: BaseException) -> tuple[Any, Any]:
        """Where a signal goes first, and with what. Our own failures go nowhere."""
        if isinstance(signal, Dead):
            return None, None
        if isinstance(signal, ProgramError):
            signal = signal.exception.with_traceback(signal.__traceback__)
            self.genuine[id(signal)] = signal
        if not isinstance(signal, Jump) and not self.is_genuine(signal):
            raise signal
        goal, value = (signal.target, signal.value) if isinstance(signal, Jump) else (None, signal)
        for target in reversed(self.targets):
            if target is goal or value is ABORTED:
                return goal, value
            if target.takes == "everything" or (goal is None and target.takes):
                return target, Leaving(goal, value)
        raise AssertionError("a jump has outlived its target")

    def _arrive(self, target: Target | None, value: Any) -> None:
        if target and target.takes == "checks" and isinstance(value, Leaving):
            self.split(value.value, lambda error: self.fail(np.False_, self.failure_of(error)))
            value = ABORTED
        if target is None:
            now.trace.append(Op("unreachable"))
            return
        now.trace.append(Op("exit", attrs={"target": target.op}))
        target.paths.append(Path(now.trace.scope.block, now.heap.moment(), value))

    def _join(self, op: Op, start: int, paths: Sequence[Path], takes: str | None = None) -> Any:
        # Beneath a transformation, a failed check leaves its writes but gives no value.
        real = [path for path in paths if path.value is not ABORTED or takes != "checks"]
        merged = Join(start, paths, with_values=real)
        merged.connect(op, paths)
        merged.apply()
        return merged.value

    def jumps_so_far(self) -> list[int]:
        return [len(target.paths) for target in self.targets]

    def forget_jumps(self, counts: list[int]) -> None:
        for target, count in zip(self.targets, counts):
            del target.paths[count:]

    def resume(self, leaving: Leaving) -> NoReturn:
        if leaving.target:
            raise Jump(leaving.target, leaving.value)
        self.split(leaving.value, self.throw)
        raise Dead

    # Branches

    def branch(self, condition: Any, then: Thunk, otherwise: Thunk | None = None) -> Any:
        """`then() if condition else otherwise()`, for a bool or a tracer."""
        arms = {True: then, False: otherwise or (lambda: None)}
        known = self.known(condition)
        if known is not None:
            return arms[known]()
        heap, trace, self.last_condition = now.heap, now.trace, condition
        target, start = Target(Op("if", [trace.atom(condition)])), heap.moment()
        scopes = []
        for value, arm in arms.items():
            heap.restore(start)
            scopes.append(trace.open())
            self.assume(condition, value)
            self.path(arm, target, scopes[-1])
        target.op.blocks = [scope.block for scope in scopes]
        trace.append(target.op)
        if len(target.paths) == 2:
            return self._join(target.op, start, target.paths)
        if not target.paths:
            raise Dead
        # One arm always leaves, so the other simply goes on after the `if`, and nothing merges.
        (path,) = target.paths
        scope = next(scope for scope in scopes if scope.block is path.block)
        exit = path.block.ops.pop()
        trace.splice(scope)
        path.block.ops.append(exit)
        heap.restore(path.moment)
        return path.value

    def known(self, condition: Any, moment: int | None = None) -> bool | None:
        if not isinstance(condition, jax.core.Tracer):
            return bool(condition)
        place = now.heap.place(condition, KNOWN)
        fact = place.get() if moment is None else place.at(moment)
        if fact is UNBOUND and moment is None and not getattr(condition, "needs", True):
            fact = constant_of(condition)
        return None if fact is UNBOUND or fact is None else bool(fact)

    def assume(self, condition: Any, value: bool) -> None:
        now.heap.assign(now.heap.place(condition, KNOWN), value)
        for implied in condition.implies.get(value, ()) if isinstance(condition, Traced) else ():
            self.assume(*implied)

    def negate(self, condition: Any) -> Any:
        if (known := self.known(condition)) is not None:
            return not known
        result = jax.lax.bitwise_not(condition)
        result.implies = {True: [(condition, False)], False: [(condition, True)]}  # type: ignore[attr-defined]
        return result

    def possible(self, choice: Choice, moment: int | None = None) -> list[tuple[Any, Any]]:
        """The options that the branches around us leave open."""
        facts = [(self.known(option[0], moment), option) for option in choice.options]
        certain = [option for fact, option in facts if fact]
        return (
            certain[:1] or [option for fact, option in facts if fact is None] or [choice.options[0]]
        )

    def narrow(self, value: Any, moment: int | None = None) -> Any:
        while isinstance(value, Choice) and len(options := self.possible(value, moment)) == 1:
            value = options[0][1]
        return value

    def single(self, value: Any) -> Any:
        """`value`, which must be one thing. If it is not, `deciding` branches and tries again."""
        value = self.narrow(value)
        if isinstance(value, Poison):
            raise value.refusal()
        if isinstance(value, Mixed) and self.insists:
            flag, widest = self.possible(value)[-1]
            self.check(flag, Failure(RunError, _TOO_MIXED))
            return widest
        if isinstance(value, Choice):
            raise Undecided(lambda: value)
        return value

    def single_or_mixed(self, value: Any) -> Any:
        """As `single`, for a step that has no need to know the type of a number."""
        return value if isinstance(value := self.narrow(value), Mixed) else self.single(value)

    def single_of(self, sources: Sequence[Any], derive: Thunk) -> Any:
        """`single(derive())`, where that depends only on the identities of `sources`.

        Its flags go when the step is abandoned, so it is derived again for the next try to find.
        """
        key = tuple(map(id, sources))

        def find() -> Any:
            if key not in self.derived or not self._can_split(self.derived[key][0]):
                self.derived[key] = derive(), sources
            return self.derived[key][0]

        if isinstance(value := self.narrow(find()), Choice):
            raise Undecided(find)
        return value

    def _can_split(self, value: Any) -> bool:
        flags = (flag for flag, _ in value.options) if isinstance(value, Choice) else ()
        return all(flag.scope.alive for flag in flags if isinstance(flag, Traced))

    def deciding(self, step: Thunk, spare: int = limits.MIXED_NUMBERS) -> Any:
        """Run `step`, in one branch for each option of every choice that it needs decided.

        spare: how many more numbers it may branch for, since each doubles the copies of the step.
        """
        insisted, self.insists = self.insists, not spare
        with Trial() as trial:
            try:
                return step()
            except Undecided as undecided:
                trial.abandon()
                find = undecided.find
            finally:
                self.insists = insisted
        is_number = isinstance(choice := find(), Mixed)
        if self._can_split(choice):
            return self.split(choice, lambda _: self.deciding(step, spare - is_number))
        if is_number:
            return self.deciding(step, 0)
        raise Refusal(
            "this use of a value that is of another kind or shape on each path",
            "Assign the value to a variable first, and give it one kind and shape.",
        )

    def decided(self, step: Thunk) -> Any:
        """As `deciding`, for a result that Python itself goes on to take apart."""
        result = self.narrow(self.deciding(step))
        if isinstance(result, Choice):
            what = "taking apart a value whose number of items differs from path to path"
            raise Refusal(what, "Give it the same items on every path.")
        return result

    def split(self, value: Any, use: Callable[[Any], Any]) -> Any:
        """`use(value)`, in one branch for each thing that `value` may be."""
        if isinstance(value, Poison):
            raise value.refusal()
        if not isinstance(value, Choice):
            return use(value)
        return self.switch(self.possible(value), lambda option: self.split(option, use))

    def switch(self, options: Sequence[tuple[Any, Any]], use: Callable[[Any], Any]) -> Any:
        def each(target: Target) -> Any:
            def leave(option: Any) -> NoReturn:
                raise Jump(target, use(option))

            for flag, option in options[:-1]:
                self.branch(flag, lambda option=option: leave(option))  # type: ignore[misc]
            return use(options[-1][1])

        if len(options) == 2:
            return self.branch(
                options[0][0], lambda: use(options[0][1]), lambda: use(options[1][1])
            )
        return self.block(each)

    def same_object(self, a: Any, b: Any) -> Any:
        return join.same_object(a, b)

    # Exceptions

    def is_genuine(self, error: BaseException) -> bool:
        """Whether the plain function would raise this too. If so, note where."""
        if isinstance(error, (*signals(), RecursionError)):
            return False
        entries, entry = [], error.__traceback__
        while entry:
            entries.append(entry)
            entry = entry.tb_next
        if id(error) not in self.genuine and not _is_from_converted_code(error, entries[-1]):
            return False
        self.genuine[id(error)] = error
        if self.RAISED_AT not in vars(error) and error not in now.outside:
            users = [entry for entry in entries if state.is_users(entry.tb_frame.f_code)]
            at = users and state.locate(users[-1].tb_frame.f_code, users[-1].tb_lasti)
            vars(error)[self.RAISED_AT] = RaisedAt(at or state.here())
            handled = [other for other in self.being_handled() if other is not error]
            now.heap.place(error, "__context__").set(handled[-1] if handled else None)
        if id(error) not in now.heap.births and error not in now.outside:
            now.heap.born(error)
        return True

    def being_handled(self) -> list[BaseException]:
        if self.blind:
            now.lessons.drop(*self.blind)
        return self.caught

    def throw(self, error: BaseException) -> NoReturn:
        """Raise an exception as the program's own."""
        self.genuine[id(error)] = error
        raise error

    def attempt(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Call native code on constants. Whatever it raises, the plain function would too."""
        try:
            return function(*args, **kwargs)
        except Exception as error:
            if not isinstance(error, (jax.errors.JAXTypeError, jax.errors.JAXIndexError)):
                self.genuine[id(error)] = error
            raise

    @property
    def is_handling(self) -> bool:
        """Whether an exception here could run more of the user's code."""
        for target in reversed(self.targets[1:]):
            if target.takes:
                return target.takes != "checks"
        return False

    def check(self, ok: Any, failure: Any, detail: Any = 0) -> None:
        """Fail unless `ok`. With no handler around, the program need not branch for that."""
        known = self.known(ok)
        if known:
            return
        catchable = isinstance(failure, Failure) and failure.error is not RunError
        if catchable and (self.is_handling or known is False) and not now.trace.patching:
            self.branch(self.negate(ok), lambda: self.throw(_exception(failure, detail)))
            return
        self.fail(ok, failure, detail)

    def fail(self, ok: Any, failure: Any, detail: Any = 0) -> None:
        late = now.outside.has_changed_objects and not now.trace.patching
        ok = ok if isinstance(ok, jax.core.Tracer) else np.bool_(ok)
        detail = numbers.converted(detail, np.dtype(np.int64))
        now.trace.emit("check", [ok, detail], failure=Located(failure, state.here(), late))
        if late:
            self.leave_if_failed()

    def leave_if_failed(self) -> None:
        """Leave with the outside objects as they are now, skipping any `finally`."""
        if any(target.takes == "checks" for target in self.targets):
            return

        def leave() -> NoReturn:
            raise Jump(self.targets[0], ABORTED)

        self.branch(now.trace.emit("sound")[0], lambda: None, leave)

    def failure_of(self, error: BaseException) -> Any:
        from tostatic.stage import recipes

        return recipes.fixed_failure(error)


@record
class RaisedAt(Record):
    location: Any
    static = ("location",)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, RaisedAt) and self.location == other.location

    def __hash__(self) -> int:
        return hash(self.location)


def _is_from_converted_code(error: BaseException, origin: TracebackType) -> bool:
    """Ctrl-C may strike there while we stage, and then comes from no `raise` statement."""
    code = origin.tb_frame.f_code
    is_raised = code.co_code[origin.tb_lasti] == dis.opmap["RAISE_VARARGS"]
    return is_generated(code) and (is_raised or not isinstance(error, KeyboardInterrupt))


def as_seen(error: BaseException) -> Any:
    """What the user's code gets for an exception that it has caught."""
    return now.heap.read(error, "args")[0] if isinstance(error, HostError) else error


def _exception(failure: Failure, detail: Any) -> BaseException:
    if "{}" not in failure.message or not is_tracer(detail):
        return failure.exception(0 if is_tracer(detail) else int(detail))
    number = Scalar(jax.lax.convert_element_type(detail, np.int64), int)
    return failure.error(Text(steps.fill, (failure.message, number)))
