"""Programs, and what they are made of."""

from __future__ import annotations

import dataclasses
from collections.abc import Hashable, Iterator
from typing import Any, NamedTuple

from jax.core import ShapedArray

Type = ShapedArray


class Location(NamedTuple):
    """Where in the user's source an op comes from."""

    file: str
    line: int
    function: str
    columns: tuple[int, int] | None = None


@dataclasses.dataclass(eq=False, slots=True)
class Var:
    """A value that is defined once.

    home: the place whose contents it is, so that passes can keep one place in one buffer.
    is_on_host: plain code has it as a number or as NumPy's, so it decides no result's devices.
    bounds: for an input that is an open size, the least and the most that the guards let it be.
    """

    type: Type
    name: str | None = None
    home: Hashable = None
    is_on_host: bool = False
    bounds: tuple[int, int] | None = None


@dataclasses.dataclass(eq=False, slots=True)
class Const:
    """A value that is known now. A `value` of None stands for one that nobody reads."""

    type: Type
    value: Any = None


Atom = Var | Const


class Layout(NamedTuple):
    """How an input lies in the caller's memory. Without strides, it is in C order.

    sizes: for each axis, the input that has its true size, if its type has only a capacity.
    """

    strides: tuple[int, ...] | None = None
    is_aligned: bool = True
    sizes: tuple[Var | None, ...] = ()


@dataclasses.dataclass(eq=False, slots=True)
class Block:
    """Ops that run in order. The last is an `exit` or `unreachable`."""

    params: list[Var] = dataclasses.field(default_factory=list)
    ops: list[Op] = dataclasses.field(default_factory=list)

    def walk(self) -> Iterator[Op]:
        """Every op at any depth, each before the ops inside it."""
        pending = [iter(self.ops)]
        while pending:
            for op in pending[-1]:
                yield op
                if op.blocks:
                    pending += [iter(block.ops) for block in reversed(op.blocks)]
                    break
            else:
                pending.pop()


class Meaning(NamedTuple):
    """One op with true sizes, which a back end may take in place of a run of ops on padding.

    It has their outputs. otherwise: the meaning of a shorter run that starts at the same op.
    """

    op: Op
    replaces: list[Op]
    otherwise: Meaning | None


@dataclasses.dataclass(eq=False, slots=True, repr=False)
class Op:
    """One step. `name` picks its schema, which says what the other fields hold.

    meaning: that of a run of ops which starts with this one. It holds until the first pass.
    """

    name: str
    inputs: list[Atom] = dataclasses.field(default_factory=list)
    outputs: list[Var] = dataclasses.field(default_factory=list)
    attrs: dict[str, Any] = dataclasses.field(default_factory=dict)
    blocks: list[Block] = dataclasses.field(default_factory=list)
    location: Location | None = None
    meaning: Meaning | None = None

    def meanings(self) -> Iterator[Meaning]:
        """Those of the runs that start here, the longest first."""
        meaning = self.meaning
        while meaning:
            yield meaning
            meaning = meaning.otherwise

    def __repr__(self) -> str:
        return f"<{self.name} op>"


@dataclasses.dataclass(eq=False, repr=False)
class Program:
    """A function from arrays to arrays. `str` prints it.

    root: a `block` op, whose outputs are the program's results.
    """

    name: str
    inputs: list[Var]
    root: Op

    @property
    def body(self) -> Block:
        return self.root.blocks[0]

    @property
    def outputs(self) -> list[Var]:
        return self.root.outputs

    def __str__(self) -> str:
        from tostatic.ir.printer import Printer

        return "\n".join(Printer(self).lines())

    def to_dot(self) -> str:
        """Its graph, in Graphviz's language."""
        from tostatic.ir import drawing

        return drawing.to_dot(self)

    def to_svg(self) -> str:
        """Its picture, which is also what a notebook shows."""
        from tostatic.ir import drawing

        return drawing.to_svg(self)

    _repr_svg_ = to_svg

    def __repr__(self) -> str:
        return f"<Program {self.name}: {sum(1 for _ in self.body.walk())} ops>"
