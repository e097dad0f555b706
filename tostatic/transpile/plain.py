"""What converted code means on plain values. Staging gives the same hooks another meaning."""

import builtins
import dis
import operator
import re
import sys
import types
from collections.abc import Callable, Iterable
from types import CellType, FrameType, FunctionType, MethodType
from typing import Any, NoReturn

from tostatic.transpile import matching
from tostatic.transpile.convert import convert, is_generated, is_nested

Thunk = Callable[[], Any]
Handler = tuple[Thunk | None, str | None, Thunk]

COMPARISONS: dict[str, Callable[[Any, Any], Any]] = {
    "==": operator.eq, "!=": operator.ne, "<": operator.lt, "<=": operator.le,
    ">": operator.gt, ">=": operator.ge, "is": operator.is_, "is not": operator.is_not,
    "in": lambda a, b: a in b, "not in": lambda a, b: a not in b,
}  # fmt: skip
CONVERSIONS: dict[str, Callable[[Any], Any]] = {"": lambda x: x, "s": str, "r": repr, "a": ascii}
LAZY_IMPORT: Any = getattr(types, "LazyImportType", ())  # From Python 3.15 on.


class Jump(BaseException):
    """A `break`, `continue` or `return` on its way out of closures."""


class _Break(Jump):
    pass


class _Continue(Jump):
    pass


class _Return(Jump):
    pass


class Variables:
    """A frame's variables, as attributes: so they can stand wherever a name can."""

    def __init__(self, scope: Any) -> None:
        object.__setattr__(self, "scope", scope)

    def __getattribute__(self, name: str) -> Any:
        return object.__getattribute__(self, "scope").load(name)

    def __setattr__(self, name: str, value: Any) -> None:
        object.__getattribute__(self, "scope").store(name, value)

    def __delattr__(self, name: str) -> None:
        object.__getattribute__(self, "scope").delete(name)


def global_value(namespace: dict[str, Any], name: str) -> Any:
    """Its first use completes a `lazy import`."""
    if isinstance(namespace[name], LAZY_IMPORT):
        namespace[name] = namespace[name].resolve()
    return namespace[name]


class Cells:
    """The cells of a call, taken from lambdas that name its own and its free variables."""

    def __init__(self, own: Any, free: Any) -> None:
        self.own: dict[str, CellType] = dict(zip(own.__code__.co_freevars, own.__closure__ or ()))
        self.cells = dict(zip(free.__code__.co_freevars, free.__closure__ or ())) | self.own
        self.globals, self.builtins = own.__globals__, own.__builtins__
        self.listing = own.__code__
        self.snapshot: dict[str, Any] = {}

    def unbound(self, name: str) -> NameError:
        missing = "where it is not associated with a value"
        if name in self.own:
            return UnboundLocalError(f"cannot access local variable {name!r} {missing}")
        if name in self.cells:
            message = f"cannot access free variable {name!r} {missing} in enclosing scope"
            return NameError(message, name=name)
        return NameError(f"name {name!r} is not defined", name=name)

    def load(self, name: str) -> Any:
        if name in self.cells:
            try:
                return self.cells[name].cell_contents
            except ValueError:
                pass
        elif name in self.globals:
            return global_value(self.globals, name)
        elif name in self.builtins:
            return self.builtins[name]
        raise self.unbound(name)

    def store(self, name: str, value: Any) -> None:
        if name in self.cells:
            self.cells[name].cell_contents = value
        else:
            self.globals[name] = value

    def delete(self, name: str) -> None:
        if name in self.cells:
            self.load(name)
            del self.cells[name].cell_contents
        elif self.globals.pop(name, self) is self:
            raise self.unbound(name)

    def bound(self) -> dict[str, Any]:
        """What `locals()` would give. Before Python 3.13, that is the same dict each time."""
        found = self.snapshot if sys.version_info < (3, 13) else {}
        own = [step.argval for step in dis.Bytecode(self.listing) if step.opname == "LOAD_DEREF"]
        for name in dict.fromkeys([*own, *self.cells]):
            if self.cells[name] == CellType():
                found.pop(name, None)
            elif not re.fullmatch(r"_tsx*_(part_\d+|items|part|result)", name):
                found[name] = self.load(name)
        return found


def _same(value: Any) -> Any:
    return value


class Frame:
    """One call of a converted function."""

    signals = ()  # what no handler of the user's may catch
    on = updating = new = spread = spread_last = mapping = pull = staticmethod(_same)
    known = manager = exception = cause = unconverted = staticmethod(_same)
    iter = staticmethod(builtins.iter)
    class_keywords: Any = staticmethod(dict)
    not_ = staticmethod(operator.not_)
    match_sequence = staticmethod(matching.match_sequence)
    match_mapping = staticmethod(matching.match_mapping)
    match_class = staticmethod(matching.match_class)

    def __init__(self, own: Thunk, free: Thunk) -> None:
        self.scope = Cells(own, free)
        self.variables = Variables(self.scope)

    def function(self, body: Thunk) -> Any:
        try:
            body()
        except _Return as jump:
            return jump.args[0]
        return None

    def return_(self, value: Any) -> NoReturn:
        raise _Return(value)

    def break_(self) -> NoReturn:
        raise _Break

    def continue_(self) -> NoReturn:
        raise _Continue

    def if_(self, test: Any, then: Thunk, otherwise: Thunk | None) -> Any:
        return then() if test else otherwise and otherwise()

    def while_(self, test: Thunk, body: Thunk, otherwise: Thunk | None, *temporaries: str) -> None:
        """temporaries: variables whose values no later trip reads, nor the code after the loop."""
        while test():
            if not self._goes_on(body):
                return
        if otherwise:
            otherwise()

    def for_(
        self,
        items: Iterable[Any],
        body: Callable[[Any], Any],
        otherwise: Thunk | None,
        *temporaries: str,
    ) -> None:
        for item in items:
            if not self._goes_on(body, item):
                return
        if otherwise:
            otherwise()

    def _goes_on(self, body: Callable[..., Any], *item: Any) -> bool:
        try:
            body(*item)
        except _Break:
            return False
        except _Continue:
            pass
        return True

    def try_(
        self, body: Thunk, handlers: list[Handler], otherwise: Thunk | None, final: Thunk | None
    ) -> None:
        # A jump is held back, so that `finally` does not see it as the current exception.
        held = []
        try:
            self._handle(body, handlers, otherwise)
        except Jump as jump:
            held.append(jump)
        finally:
            if final:
                final()
        if held:
            raise held.pop()

    def _handle(self, body: Thunk, handlers: list[Handler], otherwise: Thunk | None) -> None:
        try:
            body()
        except Jump:
            raise
        except BaseException as error:
            for kinds, name, handler in handlers:
                if kinds is None or matching.catches(kinds(), error):
                    return self._run_handler(handler, name)
            raise
        if otherwise:
            otherwise()

    def _run_handler(self, handler: Thunk, name: str | None) -> None:
        if name is None:
            return handler()
        self.scope.store(name, sys.exception())  # A local would live on in tracebacks.
        try:
            handler()
        finally:
            self.scope.store(name, None)
            self.scope.delete(name)

    def with_(self, manager: Any, body: Callable[[Any], Any]) -> None:
        held = []
        with manager as value:
            try:
                body(value)
            except Jump as jump:
                held.append(jump)
        if held:
            raise held.pop()

    def assert_(self, test: Any, *message: Thunk) -> None:
        if not test:
            raise AssertionError(*[part() for part in message])

    def and_(self, *operands: Thunk) -> Any:
        for operand in operands[:-1]:
            if not (value := operand()):
                return value
        return operands[-1]()

    def or_(self, *operands: Thunk) -> Any:
        for operand in operands[:-1]:
            if value := operand():
                return value
        return operands[-1]()

    def all_(self, *operands: Thunk) -> bool:
        return bool(self.and_(*[lambda f=f: bool(f()) for f in operands]))  # type: ignore[misc]

    def any_(self, *operands: Thunk) -> bool:
        return bool(self.or_(*[lambda f=f: bool(f()) for f in operands]))  # type: ignore[misc]

    def compare(self, left: Any, symbol: str, right: Any) -> Any:
        return COMPARISONS[symbol](left, right)

    def chain(self, left: Any, first: tuple[str, Thunk], *rest: tuple[str, Thunk]) -> Any:
        right = first[1]()
        answer = self.compare(left, first[0], right)
        return (answer and self.chain(right, *rest)) if rest else answer

    def update(self, target: Any, name: str, value: Any) -> Any:
        return getattr(operator, f"i{name}")(target, value)

    def assign(self, name: str, value: Any) -> Any:
        self.scope.store(name, value)
        return value

    def unpack(self, value: Any, shape: tuple[Any, ...]) -> Any:
        return value

    def binding(self, *names: str) -> None:
        """Python's own `def`, `class` or `import` is about to bind these names."""

    def importing(self, module: str, *names: str) -> None:
        """`import module`, or `from module import names`, is about to run."""

    def imported(self, name: str, module: str, attribute: str) -> None:
        """`from module import attribute as name` has just run."""

    def extended(self, items: list[Any], more: Iterable[Any]) -> list[Any]:
        return [*items, *more]

    def as_tuple(self, items: list[Any]) -> Any:
        return tuple(items)

    def set_of(self, *members: Any) -> Any:
        return set(members)

    def dict_of(self, *pairs: Any) -> Any:
        return dict(pairs)

    def updated(self, items: dict[Any, Any], more: Any) -> dict[Any, Any]:
        return {**items, **more}

    def text(self, *parts: str) -> str:
        return parts[0] if len(parts) == 1 else "".join(parts)

    def field(self, value: Any, conversion: str, spec: str) -> str:
        return format(CONVERSIONS[conversion](value), spec)

    def call(self, function: Any) -> Any:
        """What to call in place of `function`. Those defined inside are converted too."""
        if type(function) is MethodType and type(function.__func__) is FunctionType:
            return MethodType(self.call(function.__func__), function.__self__)
        if type(function) is FunctionType and is_nested(function.__code__):
            return convert(function, Frame)
        return function

    def call_here(self, function: Any) -> Any:
        """Like `call`, for the builtins that would look at a closure's variables, not ours."""

        def with_scope(*args: Any, **kwargs: Any) -> Any:
            if function is not eval and function is not exec:
                if args:
                    return function(*args)
                return sorted(self.scope.bound()) if function is dir else self.scope.bound()
            if not args or "globals" in kwargs or (args[1:] and args[1] is not None):
                return function(*args, **kwargs)
            names = args[2] if args[2:] and args[2] is not None else self.scope.bound()
            return function(args[0], self.scope.globals, kwargs.pop("locals", names), **kwargs)

        looks_around = any(function is f for f in (locals, vars, dir, eval, exec))
        return with_scope if looks_around else self.call(function)


def scope_of(frame: FrameType) -> Cells | None:
    """The call that a frame of converted code belongs to. All its closures give the same."""
    for value in list(frame.f_locals.values()) if is_generated(frame.f_code) else ():
        if issubclass(type(value), (Frame, Variables)):
            return object.__getattribute__(value, "scope")
    return None
