"""How an op is declared: once, for its constructor, the verifier and the printer."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, TypeVar

from tostatic.ir.program import Atom, Block, Location, Op, Type, Var

SCHEMAS: dict[str, type[Schema]] = {}
_REQUIRED: Any = object()

# Given an attribute's value and the whole op, says what is wrong with the value, or None.
Check = Callable[[Any, Any], str | None]
S = TypeVar("S", bound="type[Schema]")


@dataclasses.dataclass(frozen=True)
class Field:
    role: str
    many: bool = False
    kind: Any = object
    checks: tuple[Check, ...] = ()
    default: Any = _REQUIRED


def operand(*, many: bool = False) -> Any:
    """Declare an input, or with `many` all the remaining inputs. It reads as the input's type."""
    return Field("input", many)


def result(*, many: bool = False) -> Any:
    """Declare an output, or with `many` all the remaining outputs."""
    return Field("output", many)


def region() -> Any:
    """Declare a nested block."""
    return Field("block")


def attr(kind: Any, *checks: Check, default: Any = _REQUIRED) -> Any:
    """Declare an attribute: a value of type `kind` that is fixed when the op is made."""
    return Field("attribute", kind=kind, checks=checks, default=default)


class _Namespace(dict[str, Any]):
    """A class body that notices a name being declared twice."""

    def __setitem__(self, name: str, value: Any) -> None:
        if isinstance(self.get(name), Field):
            self.setdefault("_repeated", name)
        super().__setitem__(name, value)


class _Declared(type):
    @classmethod
    def __prepare__(cls, name: str, bases: tuple[type, ...], /, **options: Any) -> _Namespace:
        return _Namespace()


class Schema(metaclass=_Declared):
    """Subclass it to declare an op. An instance shows one op's fields by their declared names."""

    op_name: ClassVar[str]
    fields: ClassVar[dict[str, Field]]
    has_effect: ClassVar[bool] = False

    def __init__(self, op: Op) -> None:
        self.op = op
        self._bind("input", [atom.type for atom in op.inputs])
        self._bind("block", op.blocks)
        declared = self._declared("attribute")
        for name in op.attrs.keys() - declared.keys():
            raise TypeError(f"{self.op_name}: there is no attribute {name!r}")
        for name, field in declared.items():
            value = op.attrs.setdefault(name, field.default)
            if value is _REQUIRED:
                raise TypeError(f"{self.op_name}: the attribute {name!r} is missing")
            if not isinstance(value, field.kind):
                wanted = getattr(field.kind, "__name__", field.kind)
                raise TypeError(f"{self.op_name}: {name}={value!r} must be of type {wanted}")
            setattr(self, name, value)
        for name, field in declared.items():
            for check in field.checks:
                if problem := check(op.attrs[name], self):
                    raise ValueError(f"{self.op_name}: {name}={op.attrs[name]!r} {problem}")

    def infer(self) -> Sequence[Type]:
        """The shape rule: the types of the outputs."""
        return []

    def require(self, holds: bool, problem: str) -> None:
        if not holds:
            raise TypeError(f"{self.op_name}: {problem}")

    def _declared(self, role: str) -> dict[str, Field]:
        return {name: field for name, field in self.fields.items() if field.role == role}

    def _bind(self, role: str, values: Sequence[Any]) -> None:
        declared = self._declared(role)
        single = sum(not field.many for field in declared.values())
        fits = len(values) == single or (len(values) > single and single < len(declared))
        self.require(fits, f"got {len(values)} {role}s, for {list(declared)}")
        for position, (name, field) in enumerate(declared.items()):
            setattr(self, name, values[position:] if field.many else values[position])


def declare(name: str) -> Callable[[S], S]:
    """Register a schema under an op's name."""

    def register(schema: S) -> S:
        if name in SCHEMAS:
            raise ValueError(f"{name}: an op of this name exists already")
        if repeated := vars(schema).get("_repeated"):
            raise ValueError(f"{name}: the name {repeated!r} is declared twice")
        members = (item for base in reversed(schema.__mro__) for item in vars(base).items())
        schema.fields = {key: value for key, value in members if isinstance(value, Field)}
        schema.op_name = name
        SCHEMAS[name] = schema
        return schema

    return register


def build(
    name: str,
    inputs: Sequence[Atom] = (),
    blocks: Sequence[Block] = (),
    location: Location | None = None,
    **attrs: Any,
) -> Op:
    """Make a checked op, with defaults filled in and outputs from its shape rule."""
    op = Op(name, list(inputs), [], attrs, list(blocks), location)
    op.outputs = [Var(type) for type in SCHEMAS[name](op).infer()]
    return op
