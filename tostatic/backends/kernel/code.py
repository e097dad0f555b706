"""Writes one function of LLVM's IR, as text.

An equal instruction is written once, so values that are computed alike are one object. That is how
the rest of the back end knows that two sizes, or two views, are the same.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import itertools
import math
import operator
import re
import struct
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

import numpy as np

if TYPE_CHECKING:
    from tostatic.backends.kernel.threads import Trips

T = TypeVar("T")
BOOL, INDEX, POINTER = np.dtype(bool), np.dtype(np.int64), np.dtype(object)
TYPES: dict[np.dtype, str] = {
    **{np.dtype(f"{kind}{size}"): f"i{8 * size}" for kind in "iu" for size in (1, 2, 4, 8)},
    np.dtype(np.float32): "float",
    np.dtype(np.float64): "double",
    np.dtype(np.complex64): "{float, float}",
    np.dtype(np.complex128): "{double, double}",
    BOOL: "i1",
    POINTER: "ptr",
}
Index: TypeAlias = "int | Value"
Flag: TypeAlias = "bool | Value"
RECORDS = 0  # The tag of all memory that is no array's.
FUEL = 2**16  # The work between two looks for Ctrl-C, in elements.
_GIVEN = "run", "table", "slots"
_NAME = re.compile(r"%(?:v\d+|table|slots)\b")
_SELDOM = ', !prof !{!"branch_weights", i32 1, i32 2000}'
_NEUTRAL = {"add": 0, "sub": 0, "mul": 1}
_ON_FLOATS = {"lt": "olt", "le": "ole", "gt": "ogt", "ge": "oge", "eq": "oeq", "ne": "une"}


class Unsupported(Exception):
    """No kernel can do this. It has a phrase that says what, and may have the place."""


def _binary(name: str, is_reflected: bool = False) -> Callable[[Value, Any], Any]:
    def method(self: Value, other: Any) -> Any:
        return self.code.apply(name, *((other, self) if is_reflected else (self, other)))

    return method


def _comparing(name: str) -> Callable[[Value, Any], Any]:
    return lambda self, other: self.code.compare(name, self, other)


class Value:
    """A register or a constant. Python's numbers mix with it, and take its dtype.

    high: for a size, the most that it can be. It is then known not to be negative either.
    top: for an index that may be negative, the most that it can be.
    low: the least. gaps: for each open size, the least and the most that it is above that.
    source: for a size, the number that was brought within those bounds.
    trip: for an index that differs on each trip of a shared loop, how it follows from the trip.
    """

    __slots__ = (
        "code", "constant", "dtype", "gaps", "high", "low", "name", "source", "top", "trip",
    )  # fmt: skip

    def __init__(self, code: Code, name: str, dtype: np.dtype, constant: Any = None) -> None:
        self.code, self.name, self.dtype, self.constant = code, name, dtype, constant
        self.high: int | None = None
        self.low, self.top = -(2**63), 2**63
        self.gaps: Mapping[Any, tuple[int, int]] = {}
        self.source = self
        self.trip: Hashable = None

    def alias(self) -> Value:
        """The same register, of which more is known here than elsewhere."""
        value = Value(self.code, self.name, self.dtype)
        value.high, value.source = self.high, self.source
        value.low, value.gaps = self.low, self.gaps
        return value

    def __str__(self) -> str:
        return f"{TYPES[self.dtype]} {self.name}"

    def __bool__(self) -> bool:
        raise TypeError("the truth of a value is known only when the kernel runs")

    __add__, __radd__ = _binary("add"), _binary("add", True)
    __sub__, __rsub__ = _binary("sub"), _binary("sub", True)
    __mul__, __rmul__ = _binary("mul"), _binary("mul", True)
    __and__, __rand__ = _binary("and"), _binary("and", True)
    __or__, __ror__ = _binary("or"), _binary("or", True)
    __xor__, __truediv__, __rtruediv__ = _binary("xor"), _binary("div"), _binary("div", True)
    __lt__, __le__, __gt__, __ge__ = map(_comparing, ("lt", "le", "gt", "ge"))
    equals, differs = _comparing("eq"), _comparing("ne")

    def __invert__(self) -> Value:
        return self ^ (True if self.dtype == BOOL else -1)


def same(a: object, b: object) -> bool:
    """Whether two indices, or two tuples of them, are known to be equal."""
    if isinstance(a, tuple) and isinstance(b, tuple):
        return len(a) == len(b) and all(map(same, a, b))
    if isinstance(a, Value) and isinstance(b, Value):
        return a.name == b.name and a.dtype == b.dtype
    return a is b or (type(a) is int and type(b) is int and a == b)


def most(size: Index) -> int:
    """The most that a size can be."""
    return size if isinstance(size, int) else 2**62 if size.high is None else size.high


def negated(flag: Flag) -> Flag:
    return ~flag if isinstance(flag, Value) else not flag


def product(sizes: Iterable[Index]) -> Index:
    return functools.reduce(operator.mul, sizes, 1)


def _exceeds(size: Index, other: Index, by: int) -> bool:
    """Whether a run-time size is known to be at least `other + by`."""
    if not isinstance(size, Value):
        return False
    gaps = other.gaps.items() if isinstance(other, Value) else ()
    is_above = (x in size.gaps and high + by <= size.gaps[x][0] for x, (_, high) in gaps)
    return most(other) + by <= size.low or any(is_above)


def covers(size: Index, wanted: Index) -> bool:
    """Whether a size is known to be at least `wanted`."""
    if _exceeds(size, wanted, 0):
        return True
    if isinstance(size, Value) and isinstance(wanted, Value) and size.source is wanted.source:
        return same(size, wanted) or (size.high is not None and most(wanted) <= size.high)
    return same(wanted, 0) or (isinstance(size, int) and most(wanted) <= size)


def as_index(value: Index) -> Index:
    """A Python int if it is a constant, or else an int64."""
    if not isinstance(value, Value):
        return int(value)
    if value.constant is not None:
        return min(int(value.constant), 2**63 - 1)
    return value.code.resize(value, INDEX)


class Cell:
    """A variable. LLVM keeps it in a register."""

    def __init__(self, code: Code, dtype: np.dtype) -> None:
        self.code, self.dtype, self.address = code, dtype, code.reserve(TYPES[dtype])

    def get(self) -> Value:
        return self.code.step(self.dtype, f"load {TYPES[self.dtype]}, {self.address}")

    def set(self, value: Any) -> None:
        self.code.do(f"store {self.code.typed(value, self.dtype)}, {self.address}")


@dataclasses.dataclass
class Part:
    """A function that has been written apart. number: its argument. context: all else it uses."""

    function: Value
    number: Value
    context: Value


class Code:
    """head: what the function starts with. outside: the declarations around it.

    fuel: it falls with the work that is done, so that long loops know when to look for Ctrl-C.
    run: the record of one run, which every function of `support.ll` takes.
    trips: who is told of each access to memory, in the body of a loop that is to be shared.
    largest: a fixed number of elements beyond this comes from a capacity that is boundless.
    """

    def __init__(self, largest: float) -> None:
        self.largest = largest
        self.head: list[str] = []
        self.lines: list[str] = []
        self.outside: dict[str, None] = {}
        self._numbers = itertools.count()
        self._known: dict[Hashable, Any] = {}
        self.run, self.table, self.slots = (Value(self, f"%{x}", POINTER) for x in _GIVEN)
        self._values = {value.name: value for value in (self.table, self.slots)}
        self.fuel = self.cell(INDEX, FUEL)
        self.is_outlined = False
        self.trips: Trips | None = None
        self._assumed: dict[str, Value] | None = None
        self._is_rare = False

    # Instructions

    def do(self, text: str) -> None:
        self.lines.append(text)

    def step(self, dtype: np.dtype, text: str) -> Value:
        """An instruction whose result may differ each time."""
        value = Value(self, f"%v{next(self._numbers)}", dtype)
        self.lines.append(f"{value.name} = {text}")
        self._values[value.name] = value
        return value

    def pure(self, dtype: np.dtype, text: str) -> Value:
        return self.once((text, dtype), lambda: self.step(dtype, text))

    def once(self, key: Hashable, compute: Callable[[], T]) -> T:
        """What `compute` gave for this key, if that has surely run by now."""
        if key not in self._known:
            self._known[key] = compute()
        return self._known[key]

    def forget(self) -> None:
        """For code that can be reached from anywhere."""
        self._known.clear()

    def reserve(self, type: str) -> Value:
        """Room on the stack."""
        address = Value(self, f"%v{next(self._numbers)}", POINTER)
        self.head.append(f"{address.name} = alloca {type}, align 16")
        self._values[address.name] = address
        return address

    def cell(self, dtype: np.dtype, first: Any = None) -> Cell:
        cell = Cell(self, dtype)
        if first is not None:
            cell.set(first)
        return cell

    def call(
        self, name: str, result: np.dtype | None, *args: Any, is_pure: bool = False, flags: str = ""
    ) -> Any:
        """Python's ints are passed as int64."""
        given = [self.typed(x, getattr(x, "dtype", INDEX)) for x in args]
        type, types = TYPES[result] if result else "void", ", ".join(TYPES[x.dtype] for x in given)
        traits = "nounwind willreturn memory(none)" if is_pure else "nounwind"
        self.outside[f"declare {type} @{name}({types}) {traits}"] = None
        text = f"call {flags} {type} @{name}({', '.join(map(str, given))})"
        return (self.pure if is_pure else self.step)(result, text) if result else self.do(text)

    def intrinsic(self, name: str, *args: Value, flags: str = "") -> Value:
        """One of LLVM's functions, which gives the dtype of its first argument."""
        dtype = args[0].dtype
        suffix = f"{'f' if dtype.kind == 'f' else 'i'}{8 * dtype.itemsize}"
        return self.call(f"llvm.{name}.{suffix}", dtype, *args, is_pure=True, flags=flags)

    def typed(self, value: Any, dtype: np.dtype) -> Value:
        """A value as it is, or a constant of this dtype."""
        if isinstance(value, Value):
            return value
        if dtype.kind == "c":
            real = np.finfo(dtype).dtype
            parts = (self.typed(x, real) for x in (np.real(value), np.imag(value)))
            return Value(self, "{{{}, {}}}".format(*parts), dtype, complex(value))
        if dtype.kind == "f":
            value = float(dtype.type(value))
            return Value(self, "0x" + struct.pack(">d", value).hex(), dtype, value)
        if dtype.kind == "i" or dtype.kind == "u":
            half = 2 ** (8 * dtype.itemsize - 1)
            return Value(self, str((int(value) + half) % (2 * half) - half), dtype, int(value))
        return Value(self, "true" if value else "false", dtype, bool(value))

    def listed(self, numbers: Iterable[Index]) -> Value:
        """The address of these int64s, or of these pointers, in a row."""
        values = [self.typed(x, INDEX) for x in numbers]
        address = self.reserve(f"[{max(len(values), 1)} x i64]")
        for position, value in enumerate(values):
            self.do(f"store {value}, {self.offset(address, 8 * position)}")
        return address

    def offset(self, address: Value, count: Index) -> Value:
        """So many bytes further on."""
        if same(count, 0):
            return address
        return self.pure(POINTER, f"getelementptr i8, {address}, {self.typed(count, INDEX)}")

    def field(self, address: Value, offset: int, dtype: np.dtype = POINTER) -> Value:
        """A field of a record, which no store to an array can change."""
        place = self.offset(address, offset)
        return self.step(dtype, f"load {TYPES[dtype]}, {place}, !tbaa !{RECORDS}")

    def set_field(self, address: Value, offset: int, value: Value) -> None:
        self.do(f"store {value}, {self.offset(address, offset)}, !tbaa !{RECORDS}")

    # Arithmetic, which folds what it can for indices and flags

    def apply(self, name: str, a: Any, b: Any) -> Any:
        dtype = (a if isinstance(a, Value) else b).dtype
        if dtype.kind == "f":
            return self.instruction(f"f{name}", a, b)
        for known, other in ((b, a), (a, b))[: 1 if name == "sub" else 2]:
            if isinstance(known, bool) and name in ("and", "or"):
                return other if known == (name == "and") else known
            if type(known) is int and known == _NEUTRAL.get(name):
                return other
            if name == "mul" and same(known, 0) and dtype == INDEX:
                return 0
        return self.instruction(name, a, b)

    def instruction(self, name: str, a: Any, b: Any, result: np.dtype | None = None) -> Value:
        dtype = (a if isinstance(a, Value) else b).dtype
        text = f"{name} {self.typed(a, dtype)}, {self.typed(b, dtype).name}"
        return self.pure(result or dtype, text)

    def compare(self, name: str, a: Any, b: Any) -> Any:
        if not isinstance(a, Value) and not isinstance(b, Value):
            return getattr(operator, name)(a, b)
        kind = (a if isinstance(a, Value) else b).dtype.kind
        if kind == "f":
            return self.instruction(f"fcmp {_ON_FLOATS[name]}", a, b, BOOL)
        sign = "" if name in ("eq", "ne") else "s" if kind == "i" else "u"
        return self.instruction(f"icmp {sign}{name}", a, b, BOOL)

    def is_below(self, index: Index, size: Index) -> Flag:
        """Whether `0 <= index < size`, for a size that is not negative."""
        if isinstance(index, int) and isinstance(size, int):
            return 0 <= index < size
        if isinstance(index, Value) and isinstance(size, int) and most(index) < size:
            return True
        if (index if isinstance(index, int) else index.low) >= 0 and _exceeds(size, index, 1):
            return True
        return self.instruction("icmp ult", index, size, BOOL)

    def select(self, flag: Flag, a: Any, b: Any, dtype: np.dtype = INDEX) -> Any:
        """dtype: that of the result, if both are Python's numbers."""
        if not isinstance(flag, Value) or same(a, b):
            return a if same(a, b) or flag else b
        dtype = next((x.dtype for x in (a, b) if isinstance(x, Value)), dtype)
        return self.pure(dtype, f"select {flag}, {self.typed(a, dtype)}, {self.typed(b, dtype)}")

    def opaque(self, step: Index) -> Index:
        """LLVM writes a second, vectorised loop for a step of 1, if it knows nothing of it."""
        if isinstance(step, int):
            return step
        return self.pure(INDEX, f'call i64 asm "", "=r,0"({step}) nounwind memory(none)')

    def resize(self, value: Value, dtype: np.dtype) -> Value:
        """An integer or a bool, as an integer of this dtype."""
        if value.dtype == dtype:
            return value
        if TYPES[value.dtype] == TYPES[dtype]:
            return self.once((value.name, dtype), lambda: Value(self, value.name, dtype))
        how = "sext" if value.dtype.kind == "i" else "zext"
        how = "trunc" if value.dtype.itemsize > dtype.itemsize else how
        return self.pure(dtype, f"{how} {value} to {TYPES[dtype]}")

    def minimum(self, a: Index, b: Index) -> Index:
        return self.select(self.compare("lt", b, a), b, a)

    def maximum(self, a: Index, b: Index) -> Index:
        return self.select(self.compare("gt", b, a), b, a)

    def clamp(self, index: Index, last: Index) -> Index:
        """The nearest number from zero to `last`. LLVM drops the test after a check of the same."""
        if same(last, 0):
            return 0
        if (is_inside := self.is_below(index, last + 1)) is True:
            return index
        if isinstance(index, Value) and isinstance(last, int) and index.top <= last:
            return self.maximum(index, 0)
        nearest = self.select(self.compare("lt", index, 0), 0, last)
        return self.select(is_inside, index, nearest)

    def quotient(self, a: Index, b: Index) -> Index:
        """Of a number that is not negative, by a positive one."""
        if isinstance(a, int) and isinstance(b, int):
            return a // b
        return self.instruction("udiv", a, b)

    def size(self, value: Index, capacity: int) -> Index:
        """A size from zero to `capacity`. Only one that is never used may be outside."""
        if isinstance(value := as_index(value), int):
            return min(max(value, 0), capacity)
        if most(value) <= capacity:
            return value
        if isinstance(size := self.clamp(value.source, capacity), Value):
            size.high, size.source = capacity, value.source
        return size

    def are_bounded(self, dims: Iterable[Index]) -> bool:
        return math.prod(size for size in dims if isinstance(size, int)) <= self.largest

    def require_bounded(self, dims: Iterable[Index]) -> None:
        """Before as many elements are gone through or given room, or a run-time size is made so."""
        if not self.are_bounded(dims):
            raise Unsupported("an operation on the whole of a boundless capacity")

    def all(self, flags: Iterable[Flag]) -> Flag:
        return functools.reduce(operator.and_, flags, True)

    # Control flow

    def label(self) -> str:
        return f"b{next(self._numbers)}"

    def start(self, label: str) -> None:
        self.lines.append(f"{label}:")

    def jump(self, label: str) -> None:
        self.do(f"br label %{label}")

    def branch(self, flag: Flag, yes: str, no: str, is_seldom: bool = False) -> None:
        self.do(f"br {self.typed(flag, BOOL)}, label %{yes}, label %{no}{_SELDOM * is_seldom}")

    def jump_if(self, flag: Flag, label: str, is_seldom: bool = False) -> None:
        if flag is not False:
            self.branch(flag, label, following := self.label(), is_seldom)
            self.start(following)

    def jump_unless(self, flag: Flag, label: str) -> None:
        self.jump_if(negated(flag), label)

    @contextlib.contextmanager
    def apart(self) -> Iterator[None]:
        """Around code that may not run, whose values nothing later can use."""
        count = len(self._known)
        yield
        while len(self._known) > count:
            self._known.popitem()

    @contextlib.contextmanager
    def when(self, flag: Flag, is_seldom: bool = False) -> Iterator[None]:
        if flag is True:
            yield
            return
        self.branch(flag, inside := self.label(), after := self.label(), is_seldom)
        self.start(inside)
        with self.apart():
            yield
        self.jump(after)
        self.start(after)

    def either(self, flag: Flag, compute: Callable[[], Value], otherwise: Value) -> Value:
        """As `select`, but `compute` runs only if the flag is true."""
        if not isinstance(flag, Value):
            return compute() if flag else otherwise
        result = self.cell(otherwise.dtype, otherwise)
        with self.when(flag):
            result.set(compute())
        return result.get()

    def versions(self) -> Iterator[None]:
        """For `for _ in ...` around a loop, which is written again if it has asked `is_usual`."""
        if self._assumed is not None or self._is_rare:
            yield
            return
        first, self._assumed = len(self.lines), {}
        with self.apart():
            yield
        flags, self._assumed = self._assumed.values(), None
        if flags:
            test, usual, rare, after = (self.label() for _ in range(4))
            self.lines[first:first] = f"br label %{test}", f"{usual}:"
            self.jump(after)
            self.start(test)
            with self.apart():
                self.branch(negated(self.all(flags)), rare, usual, is_seldom=True)
                self.start(rare)
                self._is_rare = True
                yield
            self._is_rare = False
            self.jump(after)
            self.start(after)

    def is_usual(self, flag: Value) -> bool:
        """Whether what is being written may take a flag from before the loop to be true."""
        if self._assumed is not None:
            self._assumed[flag.name] = flag
        return self._assumed is not None

    @contextlib.contextmanager
    def loop(self, count: Index) -> Iterator[Index]:
        """The body runs for each index below `count`."""
        if same(count, 1):
            yield 0
            return
        self.require_bounded([count])
        self.spend(count)
        counter = self.cell(INDEX, 0)
        with self.repeat() as leave_unless:
            leave_unless((index := counter.get()) < count)
            yield index
            counter.set(self.instruction("add nuw nsw", index, 1))

    @contextlib.contextmanager
    def repeat(self) -> Iterator[Callable[[Flag], None]]:
        """The body runs until it gives something false to the function that it gets."""
        self.jump(top := self.label())
        self.start(top)
        with self.apart():
            yield functools.partial(self.jump_unless, label=(after := self.label()))
        self.jump(top)
        self.start(after)

    @contextlib.contextmanager
    def outlined(self) -> Iterator[Part]:
        """The body becomes a function of its own, for other threads to call."""
        outer = self.head, self.lines, self.fuel
        names = f"@part{next(self._numbers)}", "%number", ""
        part = Part(*map(Value, [self] * 3, names, (POINTER, INDEX, POINTER)))
        self.head, self.lines, self.is_outlined = [], [], True
        self.fuel = self.cell(INDEX, FUEL)
        with self.apart():
            yield part
        body = [*self.head, *self.lines]
        (self.head, self.lines, self.fuel), self.is_outlined = outer, False
        own = {line.partition(" ")[0] for line in body}
        used = [
            self._values[x] for x in dict.fromkeys(_NAME.findall("\n".join(body))) if x not in own
        ]
        part.context, loads = self.reserve(f"[{16 * len(used)} x i8]"), []
        for position, value in enumerate(used):
            self.do(f"store {value}, {self.offset(part.context, 16 * position)}")
            loads.append(f"{value.name}.at = getelementptr i8, ptr %context, i64 {16 * position}")
            loads.append(f"{value.name} = load {TYPES[value.dtype]}, ptr {value.name}.at")
        first = f"define internal void {names[0]}(ptr %context, i64 %number, ptr %run) nounwind {{"
        self.outside["\n".join([first, *loads, *body, "ret void\n}"])] = None

    def spend(self, work: Index) -> None:
        if not same(work, 0):
            self.fuel.set(self.fuel.get() - work)
