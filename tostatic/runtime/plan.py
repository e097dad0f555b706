"""What the host does before and after a program, as data. Staging and `load` both give one."""

from __future__ import annotations

import dataclasses
import enum
import functools
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import NamedTuple

from tostatic.base.checks import Failure
from tostatic.ir.failures import Overflow, split_status
from tostatic.ir.ops import is_polled
from tostatic.ir.program import Location, Op, Var
from tostatic.runtime.host_functions import HostFunction
from tostatic.runtime.result_forms import Form
from tostatic.runtime.steps import Build


@dataclasses.dataclass
class Ending:
    """One way for a program to run to its end. With a `failure`, the call raises what is built."""

    flag: Build
    build: Build
    failure: Failure | None = None


@dataclasses.dataclass
class Write:
    """A write to an outside object. A `key` of None adds a tail, and `...` fills an array.

    owner, before: the positions, among the kept objects, of it and of what the call has read there.
    """

    owner: int
    key: Hashable
    build: Build
    path: str = ""
    location: Location | None = None
    before: int | None = None


class Watched(NamedTuple):
    """Outside state that the program reads, and that a `host_call` must therefore not change.

    owner: its position among the kept objects. look: gives a list of what that holds.
    """

    owner: int
    look: Callable[[object], list[object]]
    path: str
    is_read_after_call: bool
    is_large: bool
    key: Hashable


class Link(NamedTuple):
    """An object on the way from a written place to an array in what that held.

    position: among the kept objects. references: how many it has if only the call can reach it,
    apart from the one in the list of kept objects.
    """

    position: int
    references: int


class Replaced(NamedTuple):
    """A JAX array that the writes drop, and the position of the output that takes its place.

    links: the array, and each object around it that is dropped with it.
    """

    input: Var
    output: int
    links: Sequence[Link]


class Standing(enum.Enum):
    """Which writes stand if the program stops early."""

    NONE = enum.auto()
    ARRAYS = enum.auto()
    ALL = enum.auto()


class Stop(NamedTuple):
    """A point at which a program may stop early: a check, a poll for Ctrl-C, or a host call.

    failure: None for a host call or a routine, whose exception the host has at hand.
    is_learnt: it is a host call whose result may have a form that the program does not know.
    """

    failure: Failure | Overflow | None
    location: Location | None
    standing: Standing
    is_poll: bool = False
    is_learnt: bool = False

    @property
    def may_outgrow(self) -> bool:
        """Whether the call may have to be tried again."""
        return self.is_learnt or isinstance(self.failure, Overflow)

    @classmethod
    def of(cls, op: Op) -> Stop:
        if op.name == "routine":
            follows_writes = op.attrs.get("follows_writes")
            return cls(None, op.location, Standing.ALL if follows_writes else Standing.ARRAYS)
        is_call = op.name == "host_call"
        cause = op.attrs["function" if is_call else "failure"]
        standing = Standing.ALL if cause.follows_writes else Standing.ARRAYS
        if is_call:
            return cls(None, op.location, standing, is_learnt=isinstance(cause.flatten, Form))
        standing = Standing.NONE if cause.is_untouched else standing
        return cls(cause.failure, cause.location, standing, is_polled(op))


@dataclasses.dataclass
class Plan:
    """How a call turns a program's status and arrays into writes, and a result or an exception.

    The fields from `stops` on tell of the program that runs, so `with_failures` fills them in
    after the passes. A stop's code in the status is its position, counted from one.

    uses_jax: whether any array is JAX's. polls: the last input is the flag that Ctrl-C sets.
    has_handlers: the program may go on after Ctrl-C.
    only_read: the inputs that are NumPy arrays of the caller's, and that it does not write to.
    locks: the positions, among the kept objects, of those that a call holds from start to end.
    transient: for a host function, the positions of the objects among its results that are of no
        use once it is called again.
    """

    endings: list[Ending]
    writes: list[Write]
    uses_jax: bool
    watched: Sequence[Watched] = ()
    replaced: Sequence[Replaced] = ()
    only_read: Sequence[Var] = ()
    locks: Sequence[int] = ()
    stops: Sequence[Stop] = ()
    host_functions: Sequence[HostFunction] = ()
    transient: Mapping[HostFunction, Sequence[int]] = dataclasses.field(default_factory=dict)
    polls: bool = False
    has_handlers: bool = False

    def with_failures(self, ops: Sequence[Op], polls: bool, has_handlers: bool) -> Plan:
        """ops: those that can fail, in the order of their codes."""
        return dataclasses.replace(
            self,
            stops=list(map(Stop.of, ops)),
            host_functions=[op.attrs["function"] for op in ops if op.name == "host_call"],
            transient={op.attrs["function"]: at for op in ops if (at := _transient(op))},
            polls=polls,
            has_handlers=has_handlers,
        )

    def for_kernel(self) -> Plan:
        """A kernel makes some calls without a server."""
        served = [x for x in self.host_functions if not x.is_alone]
        return dataclasses.replace(self, host_functions=served)

    def stop_of(self, status: int) -> Stop | None:
        code, _ = split_status(status)
        return self.stops[code - 1] if code else None

    @functools.cached_property
    def may_outgrow(self) -> bool:
        return any(stop.may_outgrow for stop in self.stops)

    @functools.cached_property
    def has_unlearnt(self) -> bool:
        """Whether some host call has given no result yet, so that reaching it means a retry."""
        return any(
            isinstance(x.flatten, Form) and not x.flatten.variants for x in self.host_functions
        )

    @functools.cached_property
    def runs_users_code(self) -> bool:
        """Apart from iterators."""
        return any(x.is_users and not x.feed for x in self.host_functions)

    @functools.cached_property
    def must_stay(self) -> list[Watched]:
        """A retry with more capacity reads everything again."""
        return [x for x in self.watched if x.is_read_after_call or self.may_outgrow]


def _transient(op: Op) -> list[int]:
    positions = op.attrs.get("transient", ())
    return [at for at in positions if at in op.attrs["function"].kept_positions]
