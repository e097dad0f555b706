"""Guards: the tests by which a later call knows that a program still fits, as data.

A `Source` says how a call finds a value, and a `Guard` what must be true of it. `Guards.matcher`
generates one flat function from them, which also gathers the program's inputs.
"""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import enum
import weakref
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from typing import Any, NamedTuple

import jax

# Given the function, its positional and its keyword arguments, either the program's inputs and
# the outside objects that it needs, or a description of the first thing that has changed.
Matcher = Callable[[Any, tuple[Any, ...], dict[str, Any]], tuple[list[Any], list[Any]] | str]


class Step(enum.Enum):
    """How a source follows from its operands. Each has the template of its code."""

    PARAMETER = "{name}"
    CONSTANT = "{0}"
    ATTRIBUTE = "{0}.{name}"
    ITEM = "{0}[{1}]"
    CALL = "{0}({rest})"
    METHOD = "{0}.{name}({rest})"
    MASK = "({0} & {1})"
    LIST = "[{all}]"
    SET = "{{{all}}}"


class Test(enum.Enum):
    """What a guard asks of its source, `{0}`, and of what it expects, `{1}`."""

    IS = "{0} is {1}"
    EQUALS = "{0} == {1}"
    AT_MOST = "{0} <= {1}"
    AT_LEAST = "{0} >= {1}"
    HOLDS = "{0}"
    FAILS = "not {0}"
    HAS_JAX_TYPE = "getattr({0}, 'aval', None) is {1} or has_type({0}, {1})"


@dataclasses.dataclass(frozen=True, eq=False)
class Source:
    """An expression over a call's arguments. An operand that is no source is a constant.

    Asking twice for the same step gives the same source, which the matcher evaluates once.
    """

    step: Step
    operands: tuple[object, ...] = ()
    name: str = ""
    _next: dict[Hashable, Source] = dataclasses.field(default_factory=dict, repr=False)

    def _then(self, step: Step, *operands: object, name: str = "") -> Source:
        key = step, name, *map(_key, operands)
        return self._next.setdefault(key, Source(step, operands, name))

    def attribute(self, name: str) -> Source:
        return self._then(Step.ATTRIBUTE, self, name=name)

    def item(self, key: object) -> Source:
        return self._then(Step.ITEM, self, key)

    def call(self, *args: object) -> Source:
        return self._then(Step.CALL, self, *args)

    def method(self, name: str, *args: object) -> Source:
        return self._then(Step.METHOD, self, *args, name=name)

    def through(self, function: Callable[..., object], *args: object) -> Source:
        """`function(self, *args)`."""
        return self._then(Step.CALL, function, self, *args)

    def masked(self, bits: int) -> Source:
        return self._then(Step.MASK, self, bits)


class Aspect(NamedTuple):
    """What a guard looks at, such as the shape of `path`. With none, it is the whole call's."""

    name: str
    path: str = ""

    def __str__(self) -> str:
        return f"the {self.name} of {self.path}" if self.path else self.name


Subject = Aspect | str  # A string is the path of something whose value is guarded.


class Guard(NamedTuple):
    """what: names the thing that has changed, if the test fails."""

    test: Test
    source: Source
    expected: object
    what: Subject


class Alias(NamedTuple):
    """From here on `source` stands for `value`, unless that has served as a constant already."""

    value: object
    source: Source


class Guards:
    """Those of one program, in order.

    kept: the sources of the objects that a run needs, with their positions.
    apart: sources that must give different objects.
    """

    def __init__(self) -> None:
        self.function, self.args, self.kwargs = (
            Source(Step.PARAMETER, name=name) for name in ("function", "args", "kwargs")
        )
        self.entries: dict[Hashable, Guard | Alias] = {}
        self.kept: dict[Source, int] = {}
        self.asked = collections.Counter[Source]()  # How many uses each of those has.
        self.apart: list[Source] = []
        self._constants: dict[int, Source] = {}

    @property
    def listed(self) -> list[Guard]:
        return [entry for entry in self.entries.values() if isinstance(entry, Guard)]

    def constant(self, value: object) -> Source:
        return self._constants.setdefault(id(value), Source(Step.CONSTANT, (value,)))

    def answer(self, function: Callable[..., object], *args: object) -> Source:
        """What each call gets from `function(*args)`."""
        return self.constant(function).call(*args)

    def alias(self, value: object, source: Source) -> None:
        self.entries[Alias, id(value)] = Alias(value, source)

    def require(self, test: Test, source: Source, expected: object, what: Subject) -> None:
        guard = Guard(test, source, expected, what)
        self.entries.setdefault((test, source, _key(expected), what), guard)

    def equal(self, source: Source, expected: object, what: Subject) -> None:
        self.require(Test.EQUALS, source, expected, what)

    def identical(self, source: Source, expected: object, what: Subject) -> None:
        self.require(Test.IS, source, expected, what)

    def holds(self, source: Source, what: Subject) -> None:
        self.require(Test.HOLDS, source, None, what)

    def fails(self, source: Source, what: Subject) -> None:
        self.require(Test.FAILS, source, None, what)

    def identical_while_alive(self, source: Source, expected: object, what: Subject) -> None:
        """As `identical`, without keeping the object alive if that can be helped."""
        with contextlib.suppress(TypeError):
            expected = self.answer(weakref.ref(expected))
        self.identical(source, expected, what)

    def distinct(self, sources: Sequence[Source]) -> None:
        if len(sources) > 1:
            ids = Source(Step.SET, tuple(source.through(id) for source in sources))
            self.equal(ids.through(len), len(sources), Aspect("which objects are the same"))

    def keep(self, source: Source) -> int:
        """Have the matcher give back this object, and say at which position."""
        self.asked[source] += 1
        return self.kept.setdefault(source, len(self.kept))

    def matcher(self, inputs: Sequence[Source]) -> Matcher:
        self.distinct(self.apart)
        results = Source(Step.LIST, tuple(inputs)), Source(Step.LIST, tuple(self.kept))
        return _Generator(self.entries.values(), results).function()


def _key(operand: object) -> Hashable:
    return (type(operand), operand) if type(operand) in (str, int) else id(operand)


class _Generator:
    """The user's text reaches the code only through `repr`, or as a constant."""

    def __init__(self, entries: Collection[Guard | Alias], results: Sequence[Source]) -> None:
        self.namespace: dict[str, Any] = {"has_type": _has_type}
        self.names: dict[int, str] = {}
        self.uses = collections.Counter[Source]()
        self.lines: list[str] = []
        for entry in entries:
            if isinstance(entry, Guard):
                self._count([entry.source] * entry.test.value.count("{0}") + [entry.expected])
            else:
                self._count([entry.source] * 2)
        self._count(results)
        for entry in entries:
            if isinstance(entry, Guard):
                test = entry.test.value.format(self._code(entry.source), self._code(entry.expected))
                self.lines.append(f"if not ({test}): return {str(entry.what)!r}")
            elif id(entry.value) not in self.names:
                self.names[id(entry.value)] = self._code(entry.source)
        self.lines.append("return " + ", ".join(map(self._code, results)))

    def _count(self, operands: Iterable[object]) -> None:
        for source in operands:
            if type(source) is Source:
                self.uses[source] += 1
                if self.uses[source] == 1:
                    self._count(source.operands)

    def _code(self, operand: object) -> str:
        if id(operand) in self.names:
            return self.names[id(operand)]
        if operand is None or type(operand) is bool:  # A string's literal is another object.
            return repr(operand)
        name = f"v{len(self.names)}"
        if type(operand) is not Source:
            self.namespace[name] = operand
        else:
            codes = list(map(self._code, operand.operands))
            fields = {"name": operand.name, "all": ", ".join(codes), "rest": ", ".join(codes[1:])}
            code = operand.step.value.format(*codes, **fields)
            if self.uses[operand] < 2 or operand.step in (Step.PARAMETER, Step.CONSTANT):
                return code
            self.lines.append(f"{(name := f'v{len(self.names)}')} = {code}")
        return self.names.setdefault(id(operand), name)

    def function(self) -> Matcher:
        body = "".join(f"  {line}\n" for line in self.lines)
        code = compile(f"def match(function, args, kwargs):\n{body}", "<guards>", "exec")
        exec(code, self.namespace)
        return self.namespace.pop("match")


def _has_type(value: object, type: object) -> bool:
    """A tracer and an array of the same type share a program."""
    return isinstance(value, (jax.Array, jax.core.Tracer)) and jax.typeof(value) == type
