"""`register_op`: an operator from a schema, a JAX implementation and an optional gradient."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from tostatic.base.dtypes import PYTHON_DTYPES, is_tracer
from tostatic.ir import schema
from tostatic.ir.program import Const, Op, Type
from tostatic.stage.core.callees import serves
from tostatic.stage.libraries.jax import registered_calls


class OpSchema(schema.Schema):
    """Subclass it, with `operand()`, `result()` and `attr()` fields, and give it to `register_op`.

    Define `infer()`, which gives a type for each result, and `compute(*operands)`, which gives
    the results with JAX. `gradient(operands, results, cotangents)`, if defined, gives a cotangent
    or None for each operand. On `self`, an operand is its type, and an attribute is its value.
    """

    compute: Callable[..., Any]
    gradient: Callable[..., Any] | None = None


def register_op(name: str) -> Callable[[type[OpSchema]], Callable[..., Any]]:
    """Turn an `OpSchema` into a function of its operands and then its attributes."""

    def register(kind: type[OpSchema]) -> Callable[..., Any]:
        if not (isinstance(kind, type) and issubclass(kind, OpSchema) and hasattr(kind, "compute")):
            raise TypeError(f"{name}: register_op needs an OpSchema that defines `compute`")
        operator = Operator(schema.declare(name)(kind))

        def function(*args: Any, **kwargs: Any) -> Any:
            return operator.call(args, kwargs)

        function.__name__ = function.__qualname__ = name
        function.__doc__, vars(function)["__signature__"] = kind.__doc__, operator.signature
        serves(function)(registered_calls.rule_for(operator))
        return function

    return register


class Operator:
    def __init__(self, kind: type[OpSchema]) -> None:
        self.kind, self.name = kind, kind.op_name
        self.operands = [name for name, x in kind.fields.items() if x.role == "input"]
        parameters, empty = list[inspect.Parameter](), inspect.Parameter.empty
        for name, field in kind.fields.items():
            is_rest = field.role == "input" and field.many
            follows_rest = any(x.kind is x.VAR_POSITIONAL for x in parameters)
            way = "KEYWORD_ONLY" if follows_rest else "POSITIONAL_OR_KEYWORD"
            default = empty if field.default is schema.Field("").default else field.default
            if field.role in ("input", "attribute"):
                passing = getattr(inspect.Parameter, "VAR_POSITIONAL" if is_rest else way)
                parameters.append(inspect.Parameter(name, passing, default=default))
        self.signature = inspect.Signature(parameters)

    def split(
        self, args: Sequence[object], kwargs: dict[str, object]
    ) -> tuple[list[Any], dict[str, Any]]:
        """The operands, and the attributes."""
        try:
            given = self.signature.bind(*args, **kwargs).arguments
        except TypeError as error:
            raise TypeError(f"{self.name}: {error}") from None
        operands: list[Any] = []
        for name in self.operands:
            operands += given.pop(name, ()) if self.kind.fields[name].many else [given.pop(name)]
        return operands, given

    def type_of(self, position: int, value: Any) -> Type:
        """A Python number is weakly typed, and has 64 bits."""
        if isinstance(value, jax.Array):
            return jax.typeof(value)
        is_python = type(value) in PYTHON_DTYPES
        is_numpy = type(value) is np.ndarray or isinstance(value, np.generic)
        if not (is_python or (is_numpy and value.dtype.kind not in "OSUmM")):
            name, kind = self.operands[min(position, len(self.operands) - 1)], type(value).__name__
            raise TypeError(f"{self.name}: {name} must be an array or a number, not a {kind}")
        with jax.enable_x64(True):
            return jax.typeof(value)

    def checked(self, types: Sequence[Type], attrs: dict[str, Any]) -> OpSchema:
        attrs = {k: _as_declared(x, self.kind.fields[k].kind) for k, x in attrs.items()}
        op = self.kind(Op(self.name, list(map(Const, types)), attrs=attrs))
        op.infer()
        return op

    def call(self, args: Sequence[object], kwargs: dict[str, object]) -> Any:
        operands, attrs = self.split(args, kwargs)
        types = [self.type_of(*pair) for pair in enumerate(operands)]
        self.checked(types, attrs)
        is_jax = any(isinstance(x, jax.Array) for x in operands)
        results = self.evaluate(operands, attrs, jax.enable_x64.value or not is_jax)
        return jax.tree.map(lambda x: x if is_jax or is_tracer(x) else np.array(x), results)

    def evaluate(self, operands: Sequence[Any], attrs: dict[str, Any], x64: bool) -> Any:
        """No operand is narrowed. x64: whether the results may have 64 bits."""
        with jax.enable_x64(True):
            arrays = [jnp.asarray(x) for x in operands]
        op = self.checked(list(map(jax.typeof, arrays)), attrs)
        with jax.enable_x64(x64):
            wanted = [(x.shape, _canonical(x.dtype)) for x in op.infer()]
        with jax.enable_x64(x64 or any(x.dtype != _canonical(x.dtype) for x in arrays)):
            results = (_with_gradient(op) if op.gradient else op.compute)(*arrays)
            results = list(map(jnp.asarray, jax.tree.leaves(results)))
            with jax.enable_x64(x64):
                got = [(x.shape, _canonical(x.dtype)) for x in results]
            op.require(got == wanted, f"compute gives {got}, where infer says {wanted}")
            results = [x if x.dtype == to else x.astype(to) for x, (_, to) in zip(results, got)]
        return results[0] if len(results) == 1 else tuple(results)


def _canonical(dtype: np.dtype) -> Any:
    return jax.dtypes.canonicalize_dtype(dtype, allow_extended_dtype=True)


def _as_declared(value: object, kind: Any) -> Any:
    """Take a list for a tuple, an int for a float and a name for a dtype."""
    value = value.item() if isinstance(value, np.generic) else value
    if kind is np.dtype and isinstance(value, (str, type)):
        return np.dtype(value)
    return kind(value) if (kind, type(value)) in ((tuple, list), (float, int)) else value


def _with_gradient(op: Any) -> Callable[..., object]:
    def forward(*operands: Any) -> Any:
        results = op.compute(*operands)
        return results, (operands, results)

    def backward(saved: Any, cotangents: Any) -> Any:
        return tuple(op.gradient(*saved, cotangents))

    function = jax.custom_vjp(lambda *operands: op.compute(*operands))
    function.defvjp(forward, backward)
    return function
