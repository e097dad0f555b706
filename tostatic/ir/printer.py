"""Prints a Program so that it reads like the function it came from."""

from __future__ import annotations

import collections
from collections.abc import Iterable, Iterator

import numpy as np

from tostatic.base.limits import OPEN
from tostatic.ir.ops import LOOPS, carried
from tostatic.ir.program import Atom, Block, Const, Op, Program, Type, Var

_INFIX = {
    "add": "+", "sub": "-", "mul": "*", "div": "/", "and": "&", "or": "|", "xor": "^",
    "lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!=",
}  # fmt: skip
_COMMENT_COLUMN = 72


def print_type(type: Type) -> str:
    sizes = ("?" if isinstance(n, int) and n >= OPEN else str(n) for n in type.shape)
    return f"{type.dtype}[{', '.join(sizes)}]" if type.shape else str(type.dtype)


class Printer:
    def __init__(self, program: Program) -> None:
        self.program = program
        self.names: dict[Var | Op, str] = {}
        self.uses: collections.Counter[str] = collections.Counter()
        self.line: int | None = None
        self.left_early = {
            op.attrs["target"]
            for outer in (program.root, *program.body.walk())
            for block in outer.blocks
            for op in block.ops[-1:]
            if op.name == "exit" and op.attrs["target"] is not outer
        }

    def lines(self) -> Iterator[str]:
        yield f"def {self.program.name}({self.typed(self.program.inputs)}):"
        yield from self.block(self.program.body, self.program.root, 1)

    def block(self, block: Block, owner: Op, depth: int) -> Iterator[str]:
        for op in block.ops:
            text = "    " * depth + self.statement(op, owner)
            if op.location and op.location.line != self.line and op.name != "exit":
                self.line = op.location.line
                text = f"{text:{_COMMENT_COLUMN - 2}}  # line {self.line}"
            yield text
            for position, inner in enumerate(op.blocks):
                if position and not op.outputs and self.only_falls_through(inner, op):
                    continue
                if position:
                    yield "    " * depth + "else:"
                yield from self.block(inner, op, depth + 1)

    def only_falls_through(self, block: Block, owner: Op) -> bool:
        return block.ops[0].attrs.get("target") is owner

    def statement(self, op: Op, owner: Op) -> str:
        if op.name == "exit":
            return f"{self.jump(op.attrs['target'], owner)} {self.listed(op.inputs)}".rstrip()
        text = self.header(op) if op.blocks else self.expression(op)
        return f"{self.typed(op.outputs)} = {text}" if op.outputs else text

    def jump(self, target: Op, owner: Op) -> str:
        if target is self.program.root:
            return "return"
        if target is owner:
            return "continue" if target.name in LOOPS else "yield"
        return f"exit {self.name(target)}"

    def header(self, op: Op) -> str:
        label = f" as {self.name(op)}" if op in self.left_early else ""
        if op.name not in LOOPS:
            return f"{op.name} {self.listed(op.inputs)}".rstrip() + f"{label}:"
        variables = carried(op)
        starts = zip(variables, op.inputs[-len(variables) :])
        state = ", ".join(f"{self.name(var)}={self.atom(start)}" for var, start in starts)
        if op.name == "while":
            return f"while {self.name(variables[0])} with {state}{label}:"
        counter, count = self.name(op.blocks[0].params[0]), self.atom(op.inputs[0])
        return f"for {counter} in range({count}) with {state}{label}:"

    def expression(self, op: Op) -> str:
        inputs = [self.atom(atom) for atom in op.inputs]
        match op.name:
            case "get":
                return self.subscript(op, inputs[1:])
            case "set":
                return f"{inputs[0]} with {self.subscript(op, inputs[2:])} = {inputs[1]}"
            case "check":
                return f"check {inputs[0]}, {op.attrs['failure']}"
            case "interrupted":
                return "interrupted()"
            case "host_call":
                return f"host_call({', '.join([str(op.attrs['function']), *inputs])})"
            case "primitive":
                name = op.attrs["params"].get("name") or op.attrs["primitive"].name
                if name in _INFIX and len(inputs) == 2:
                    return f" {_INFIX[name]} ".join(inputs)
                return f"{name.removesuffix('_element_type')}({', '.join(inputs)})"
        attrs = [f"{key}={value!r}" for key, value in op.attrs.items()]
        return f"{op.name}({', '.join(inputs + attrs)})"

    def subscript(self, op: Op, starts: list[str]) -> str:
        def part(axis: int, start: str, size: int) -> str:
            if axis in op.attrs["drop"]:
                return start
            if size == op.inputs[0].type.shape[axis]:
                return ":"
            return f"{start}:{int(start) + size}" if start.isdigit() else f"{start}:+{size}"

        parts = map(part, range(len(starts)), starts, op.attrs["sizes"])
        return f"{self.atom(op.inputs[0])}[{', '.join(parts)}]"

    def typed(self, variables: Iterable[Var]) -> str:
        return ", ".join(f"{self.name(var)}: {print_type(var.type)}" for var in variables)

    def listed(self, atoms: Iterable[Atom]) -> str:
        return ", ".join(map(self.atom, atoms))

    def atom(self, atom: Atom) -> str:
        if not isinstance(atom, Const):
            return self.name(atom)
        if atom.value is None:
            return "_"
        if atom.type.shape or not isinstance(atom.type.dtype, np.dtype):
            return f"constant({print_type(atom.type)})"
        return repr(np.asarray(atom.value).item())

    def name(self, named: Var | Op) -> str:
        if named not in self.names:
            stem = (named.name or "%") if isinstance(named, Var) else "@"
            count = self.uses[stem]
            self.uses[stem] += 1
            anonymous = stem in ("%", "@")
            self.names[named] = f"{stem}{count}" if anonymous else stem + f".{count}" * bool(count)
        return self.names[named]
