"""The draws that a kernel makes from a generator's own state, with the numbers that it would give.

Each is used only for parameters that are surely valid. For others the method itself is called.
"""

from __future__ import annotations

import ctypes
import dataclasses
import functools
import math
import random
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tostatic.backends.kernel import scalars
from tostatic.backends.kernel.code import BOOL, INDEX, POINTER, TYPES, Code, Flag, Value
from tostatic.backends.kernel.links import Links
from tostatic.base import numpy_internals, python_internals
from tostatic.runtime.host_functions import Draw

FLOAT, _INT, _WORD = np.dtype(np.float64), np.dtype(np.int32), np.dtype(np.uint32)
_BIT_GENERATORS = {
    getattr(np.random, x) for x in ["MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64"]
}
_SPARE = python_internals.SPARE_GAUSS
_WORDS = 624  # Of a Mersenne twister.
_BINOMIAL_BYTES = 256  # More than a `binomial_t`.


@dataclasses.dataclass
class Source:
    """The state of one class of generator, at `address`, while one draw is written.

    needs_lock: its bit generator's lock guards it. Otherwise the GIL does.
    owner: reads what `find` gave with the address.
    require: goes on only if a flag is true. It must come before any change to the state.
    """

    needs_lock = True

    links: Links
    address: Value
    owner: Callable[[], Value]
    require: Callable[[Flag], None]

    def __post_init__(self) -> None:
        """The draw begins."""

    def commit(self) -> None:
        """The draw is over."""

    @property
    def code(self) -> Code:
        return self.links.code

    @staticmethod
    def is_available() -> bool:
        names = (f"random_{name}" for name in (*_IN_C, "bounded_uint64", "binomial", "uniform"))
        return all(map(numpy_internals.sampler, names))

    @staticmethod
    def find(generator: Any) -> tuple[int, Any] | None:
        """The address, and what owns that. None if it may not behave as its class does."""
        if type(generator) is not np.random.Generator:
            return None
        bits = generator.bit_generator
        return (
            (numpy_internals.bitgen_address(bits), bits) if type(bits) in _BIT_GENERATORS else None
        )

    def bitgen(self) -> Value:
        return self.address

    def _call(self, function: Value, dtype: np.dtype, *args: object) -> Value:
        given = ", ".join(map(str, args))
        return self.code.step(dtype, f"call {TYPES[dtype]} {function.name}({given}) nounwind")

    def in_c(self, name: str, dtype: np.dtype, *args: object) -> Value:
        function = self.links.address(numpy_internals.sampler(f"random_{name}") or 0, None)
        return self._call(function, dtype, self.bitgen(), *args)

    def fraction(self) -> Value:
        """From [0, 1)."""
        state, next_double = (self.code.field(self.bitgen(), offset) for offset in (0, 24))
        return self._call(next_double, FLOAT, state)

    def integer(self, low: Value, high: Value, is_masked: bool = False) -> Value:
        """From [low, high). NumPy's mask has a one for each digit of the span."""
        code, span = self.code, high - low - 1
        zeros = code.intrinsic("ctlz", span | 1, code.typed(False, BOOL))
        mask = code.instruction("lshr", -1, zeros)
        return self.in_c("bounded_uint64", INDEX, low, span, mask, f"i8 zeroext {int(is_masked)}")

    def binomial(self, n: Value, p: Value) -> Value:
        """NumPy's cache only saves work, so the draw may have one of its own."""
        cache = self.code.reserve(type := f"[{_BINOMIAL_BYTES} x i8]")
        self.code.head.append(f"store {type} zeroinitializer, {cache}")
        return self.in_c("binomial", INDEX, p, n, cache)


class Legacy(Source):
    """A `RandomState`. NumPy exports none of the samplers that are its alone."""

    @staticmethod
    def is_available() -> bool:
        return Source.is_available() and numpy_internals.legacy_state_offset() is not None

    @staticmethod
    def find(generator: Any) -> tuple[int, Any] | None:
        if type(generator) is not np.random.RandomState:
            return None
        bits, offset = (
            numpy_internals.bit_generator_of(generator),
            numpy_internals.legacy_state_offset(),
        )
        return (id(generator) + offset, bits) if offset and type(bits) in _BIT_GENERATORS else None

    def bitgen(self) -> Value:
        return self.code.field(self.address, 0)

    def integer(self, low: Value, high: Value, is_masked: bool = True) -> Value:
        return super().integer(low, high, is_masked)

    def gauss(self) -> Value:
        """The polar method gives two, and the generator keeps the second."""
        code, address = self.code, self.address
        result = code.cell(FLOAT, code.field(address, 16, FLOAT))
        has_none = code.field(address, 8, _INT).equals(0)
        spare, x, y = code.cell(FLOAT, 0.0), code.cell(FLOAT), code.cell(FLOAT)
        with code.when(has_none):
            with code.repeat() as leave_unless:
                x.set(a := 2.0 * self.fraction() - 1.0)
                y.set(b := 2.0 * self.fraction() - 1.0)
                leave_unless(((square := a * a + b * b) >= 1.0) | square.equals(0.0))
            a, b = x.get(), y.get()
            square = a * a + b * b
            factor = code.intrinsic("sqrt", -2.0 * _log(square) / square)
            result.set(factor * b)
            spare.set(factor * a)
        code.set_field(address, 8, code.resize(has_none, _INT))
        code.set_field(address, 16, spare.get())
        return result.get()


class Twister(Source):
    """A `random.Random`. Once its words are used up, the method is called, which makes more."""

    needs_lock = False

    def __post_init__(self) -> None:
        position = self.code.resize(self.code.field(self.address, 0, _INT), INDEX)
        self.position = self.code.cell(INDEX, position)

    @staticmethod
    def is_available() -> bool:
        return python_internals.twister_offset() is not None

    @staticmethod
    def find(generator: Any) -> tuple[int, Any] | None:
        is_plain = type(generator) is random.Random and vars(generator).keys() == {_SPARE}
        is_patched = not vars(random.Random).keys().isdisjoint(("random", "getrandbits"))
        offset = python_internals.twister_offset()
        if not offset or not is_plain or is_patched:
            return None
        return id(generator) + offset, vars(generator)

    def commit(self) -> None:
        self.code.set_field(self.address, 0, self.code.resize(self.position.get(), _INT))

    def _bits(self, count: int | Value) -> Value:
        """The first so many of the next word."""
        code = self.code
        self.require(code.is_below(position := self.position.get(), _WORDS))
        self.position.set(position + 1)
        word = code.field(code.offset(self.address, position * 4), 4, _WORD)
        word = word ^ code.instruction("lshr", word, 11)
        word = word ^ (code.instruction("shl", word, 7) & 0x9D2C5680)
        word = word ^ (code.instruction("shl", word, 15) & 0xEFC60000)
        word = word ^ code.instruction("lshr", word, 18)
        return code.instruction("lshr", code.resize(word, INDEX), 32 - count)

    def fraction(self) -> Value:
        return scalars.convert(self._bits(27) * 2**26 + self._bits(26), FLOAT) * 2.0**-53

    def integer(self, low: Value, high: Value, is_masked: bool = True) -> Value:
        code, count, drawn = self.code, high - low, self.code.cell(INDEX)
        self.require(code.is_below(count, 2**32))
        digits = 64 - code.intrinsic("ctlz", count, code.typed(False, BOOL))
        with code.repeat() as leave_unless:
            drawn.set(self._bits(digits))
            leave_unless(drawn.get() >= count)
        return low + drawn.get()

    def normal(self) -> Value:
        """By Kinderman and Monahan's method."""
        result = self.code.cell(FLOAT)
        with self.code.repeat() as leave_unless:
            u, v = self.fraction(), 1.0 - self.fraction()
            result.set(z := 4 * math.exp(-0.5) / math.sqrt(2.0) * (u - 0.5) / v)
            leave_unless(z * z / 4.0 > 0.0 - _log(v))
        return result.get()

    def gauss(self) -> Value:
        """Box and Muller's method gives two, and the generator keeps the second."""
        code, links, result = self.code, self.links, self.code.cell(FLOAT)
        place, none = (self.owner(), links.object(_SPARE)), links.object(None)
        spare = code.call("PyDict_GetItem", POINTER, *place)
        self.require(code.pure(BOOL, f"icmp ne {spare}, null"))
        with code.when(has_none := code.pure(BOOL, f"icmp eq {spare}, {none.name}")):
            angle = self.fraction() * math.tau
            radius = code.intrinsic("sqrt", -2.0 * _log(1.0 - self.fraction()))
            # Through pointers, or LLVM would make one `sincos` of them, which may round otherwise.
            cos, sin = (
                self._call(links.address(_in_libm(x), None), FLOAT, angle) for x in ("cos", "sin")
            )
            result.set(cos * radius)
            links.support("set_float", None, *place, sin * radius)
        with code.when(~has_none):
            kind = code.field(spare, python_internals.TYPE_AT)
            self.require(code.pure(BOOL, f"icmp eq {kind}, {links.object(float).name}"))
            result.set(code.field(spare, python_internals.VALUE_AT, FLOAT))
            code.call("PyDict_SetItem", _INT, *place, none)
        return result.get()


def _in_libm(name: str) -> int:
    return ctypes.cast(ctypes.CDLL(None)[name], ctypes.c_void_p).value or 0


def _log(x: Value) -> Value:
    return x.code.call("log", FLOAT, x, is_pure=True)


def _standard_exponential(source: Source) -> Value:
    return source.code.pure(FLOAT, f"fneg {_log(1.0 - source.fraction())}")


def _is_positive(x: Value) -> Flag:
    return (x > 0.0) & (x < math.inf)


def _always(*_: Value) -> Flag:
    return True


class Sampler(NamedTuple):
    """signature: it takes what the method may be given, and gives the parameters.

    types: those of the parameters and then of the result, as the letters `d` and `q`.
    draw: it takes a `Source` and the parameters.
    """

    signature: Callable[..., tuple[object, ...]]
    types: str
    is_valid: Callable[..., Flag]
    draw: Callable[..., Value]


def _last_positive(*values: Value) -> Flag:
    return _is_positive(values[-1])


def _all_positive(*values: Value) -> Flag:
    return values[0].code.all(map(_is_positive, values))


def _has_span(low: Value, high: Value) -> Flag:
    return _is_positive(high - low)


def _is_rising(low: Value, high: Value) -> Flag:
    return low < high


def _nothing(size: object = None) -> tuple[()]:
    return ()


def _located(loc: object = 0.0, scale: object = 1.0, size: object = None) -> tuple[object, object]:
    return loc, scale


def _moments(mu: object = 0.0, sigma: object = 1.0) -> tuple[object, object]:
    return mu, sigma


def _bounds(low: object, high: object = None, size: object = None) -> tuple[object, object]:
    return (0, low) if high is None else (low, high)


def _ends(seq: object) -> tuple[object, object]:
    return (seq.start, seq.stop) if type(seq) is range and seq.step == 1 else (None, None)


# The methods of `Generator` that pass their parameters on to the C function of the same name.
_IN_C: dict[str, tuple[Any, str, Callable[..., Flag]]] = {
    "standard_normal": (_nothing, "d", _always),
    "standard_exponential": (_nothing, "d", _always),
    "standard_cauchy": (_nothing, "d", _always),
    "normal": (_located, "ddd", _last_positive),
    "laplace": (_located, "ddd", _last_positive),
    "logistic": (_located, "ddd", _last_positive),
    "gumbel": (_located, "ddd", _last_positive),
    "exponential": (lambda scale=1.0, size=None: (scale,), "dd", _all_positive),
    "rayleigh": (lambda scale=1.0, size=None: (scale,), "dd", _all_positive),
    "chisquare": (lambda df, size=None: (df,), "dd", _all_positive),
    "standard_t": (lambda df, size=None: (df,), "dd", _all_positive),
    "pareto": (lambda a, size=None: (a,), "dd", _all_positive),
    "power": (lambda a, size=None: (a,), "dd", _all_positive),
    "weibull": (lambda a, size=None: (a,), "dd", _all_positive),
    "lognormal": (lambda mean=0.0, sigma=1.0, size=None: (mean, sigma), "ddd", _last_positive),
    "standard_gamma": (lambda shape, size=None: (shape,), "dd", _all_positive),
    "gamma": (lambda shape, scale=1.0, size=None: (shape, scale), "ddd", _all_positive),
    "beta": (lambda a, b, size=None: (a, b), "ddd", _all_positive),
    "poisson": (lambda lam=1.0, size=None: (lam,), "dq", lambda lam: (lam >= 0.0) & (lam < 1e18)),
    "geometric": (lambda p, size=None: (p,), "dq", lambda p: (p > 0.0) & (p <= 1.0)),
}  # fmt: skip


def _in_c(name: str) -> Sampler:
    dtype = np.dtype(_IN_C[name][1][-1])
    return Sampler(*_IN_C[name], lambda source, *args: source.in_c(name, dtype, *args))


_FRACTION = Sampler(_nothing, "d", _always, lambda source: source.fraction())
_INTEGER = Sampler(_bounds, "qqq", _is_rising, lambda source, *ends: source.integer(*ends))
_OF_NUMPY = {
    "random": _FRACTION,
    "choice": _INTEGER._replace(signature=lambda a, size=None: (0, a)),
    "poisson": _in_c("poisson"),
    "uniform": Sampler(
        lambda low=0.0, high=1.0, size=None: (low, high), "ddd", _has_span,
        lambda source, low, high: source.in_c("uniform", FLOAT, low, high - low),
    ),
}  # fmt: skip
_OF_GENERATOR = {
    **{name: _in_c(name) for name in _IN_C},
    **_OF_NUMPY,
    "integers": _INTEGER,
    "binomial": Sampler(
        lambda n, p, size=None: (n, p), "qdq", lambda n, p: (n >= 0) & (p >= 0.0) & (p <= 1.0),
        Source.binomial,
    ),
}  # fmt: skip
_OF_LEGACY = {
    **_OF_NUMPY,
    "random_sample": _FRACTION,
    "rand": _FRACTION._replace(signature=lambda *size: ()),
    "randint": _INTEGER,
    "randn": Sampler(lambda *size: (), "d", _always, Legacy.gauss),
    "standard_normal": Sampler(_nothing, "d", _always, Legacy.gauss),
    "normal": Sampler(*_IN_C["normal"], lambda source, loc, scale: loc + scale * source.gauss()),
    "standard_exponential": Sampler(_nothing, "d", _always, _standard_exponential),
    "exponential": Sampler(*_IN_C["exponential"], lambda s, mean: mean * _standard_exponential(s)),
}  # fmt: skip
_OF_PYTHON = {
    "random": _FRACTION,
    "choice": _INTEGER._replace(signature=_ends),
    "randrange": _INTEGER._replace(signature=lambda start, stop=None: _bounds(start, stop)),
    "randint": Sampler(
        lambda a, b: (a, b), "qqq", lambda a, b: a < b + 1, lambda s, a, b: s.integer(a, b + 1)
    ),
    # Python subtracts integers exactly, and so do floats this small.
    "uniform": Sampler(
        lambda a, b: (a, b), "ddd", lambda a, b: (a > -1e15) & (a <= b) & (b < 1e15),
        lambda source, a, b: a + (b - a) * source.fraction(),
    ),
    "gauss": Sampler(_moments, "ddd", _always, lambda s, mu, sigma: mu + s.gauss() * sigma),
    "normalvariate": Sampler(_moments, "ddd", _always, lambda s, mu, sd: mu + s.normal() * sd),
    "expovariate": Sampler(
        lambda lambd=1.0: (lambd,), "dd", _all_positive,
        lambda source, lambd: _standard_exponential(source) / lambd,
    ),
}  # fmt: skip
_TABLES: list[tuple[type, type[Source], dict[str, Sampler]]] = [
    (np.random.Generator, Source, _OF_GENERATOR),
    (np.random.RandomState, Legacy, _OF_LEGACY),
    (random.Random, Twister, _OF_PYTHON),
]
_BY_METHOD = {
    getattr(kind, name): (source, sampler)
    for kind, source, table in _TABLES
    for name, sampler in table.items()
}


@functools.cache
def sampler_for(method: Callable[..., object]) -> tuple[type[Source], Sampler] | None:
    found = _BY_METHOD.get(method)
    return found if found and found[0].is_available() else None


class Sampling(NamedTuple):
    source: type[Source]
    sampler: Sampler
    parameters: list[Value]


def sampling(code: Code, draw: Draw, values: list[Any], dtype: np.dtype) -> Sampling | None:
    """How to get numbers of this dtype for these arguments, which are constants or `Value`s."""
    if not (found := sampler_for(draw.function)):
        return None
    (source, sampler), count = found, len(values) - len(draw.names)
    try:
        given: Any = sampler.signature(*values[:count], **dict(zip(draw.names, values[count:])))
    except TypeError:
        return None
    *dtypes, result = (FLOAT if letter == "d" else INDEX for letter in sampler.types)
    has_all = sum(isinstance(x, Value) for x in given) == sum(isinstance(x, Value) for x in values)
    if result != dtype or not has_all:
        return None
    parameters = []
    for x, wanted in zip(given, dtypes):
        if not isinstance(x, (Value, int, float, np.number)):
            return None
        own = x.dtype if isinstance(x, Value) else np.asarray(x).dtype
        # Python's methods compute in the types that they are given.
        if not np.can_cast(own, wanted) or (source is Twister and own not in (FLOAT, INDEX)):
            return None
        parameters.append(scalars.convert(code.typed(x, wanted), wanted))
    return Sampling(source, sampler, parameters)
