"""Applies the rules to a jaxpr, and makes a graph of the operators, branches and loops left."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import onnx
from jax import Array, lax
from jax.extend.core import ClosedJaxpr, JaxprEqn, Literal, jaxpr_as_fun
from onnx import helper, numpy_helper

from tostatic.base import jax_internals
from tostatic.errors import Refusal
from tostatic.export.onnx import arrays, bits, elementwise, functions, reductions
from tostatic.export.onnx.nodes import ADVICE, Type, node_p, typed

RULES = arrays.RULES | bits.RULES | elementwise.RULES | functions.RULES | reductions.RULES
_CALLS = ("jit", "closed_call", "custom_jvp_call", "custom_vjp_call", "remat2", "with_x64")
_DTYPES = frozenset(map(np.dtype, "?bhiqBHIQfd"))
_SMALL = 1024  # In bytes. A runtime infers shapes only from constants that the graph itself holds.
_COUNT, _FLAG = typed((), np.int64), typed((), bool)
Names = list[str]  # Each is that of a value in the graph.


def described(names: Iterable[str], types: Iterable[Type]) -> list[onnx.ValueInfoProto]:
    return list(map(_described, names, types))


def _described(name: str, type: Type) -> onnx.ValueInfoProto:
    _require_dtype(type)
    shape = [n if isinstance(n, int | None) else str(n) for n in type.shape]
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(type.dtype), shape)


def _require_dtype(type: Type) -> None:
    if jax.dtypes.issubdtype(type.dtype, jax.dtypes.prng_key):
        raise Refusal("`jax.random` as ONNX", "Pass the random numbers in as an array.")
    if type.dtype not in _DTYPES:
        raise Refusal(f"{type.dtype} as ONNX", "Use float32 or float64.")


class Builder:
    """Makes one graph. weights: its large constants, which are left out of it and never copied."""

    def __init__(self) -> None:
        self.weights: dict[str, np.ndarray] = {}
        self._constants: dict[Hashable, str] = {}
        self._small: list[onnx.TensorProto] = []
        self._nodes: list[onnx.NodeProto] = []  # Of the graph, or of the body that is being made.
        self._outermost = self._nodes
        self._symbols: dict[str, tuple[str, int]] = {}  # A value that has each size, and its axis.
        self._sizes: dict[Hashable, str] = {}
        self._expansions: dict[Hashable, ClosedJaxpr] = {}
        self._read: set[str] = set()
        self._numbers = itertools.count()

    def graph(self, name: str, closed: ClosedJaxpr, inputs: Names, outputs: Names) -> Any:
        self._note_symbols(inputs, closed.in_avals)
        takes, gives = described(inputs, closed.in_avals), described(outputs, closed.out_avals)
        return self._finished(name, self._call(closed, inputs), takes, gives)

    def _finished(self, name: str, results: Names, takes: Any, gives: Any) -> onnx.GraphProto:
        for result, output in zip(results, gives, strict=True):
            self._nodes.append(helper.make_node("Identity", [result], [output.name]))
        self._read.update(results)
        small = [x for x in self._small if x.name in self._read]  # A runtime warns of any other.
        return helper.make_graph(self._nodes, name, takes, gives, small)

    def _fresh(self, stem: str) -> str:
        return f"{stem}/{next(self._numbers)}"

    def _add(self, operator: str, inputs: Names, count: int = 1, **attributes: Any) -> Names:
        outputs = [self._fresh(operator) for _ in range(count)]
        self._read.update(inputs)
        self._nodes.append(helper.make_node(operator, inputs, outputs, **attributes))
        return outputs

    def _constant(self, value: Any, type: Type) -> str:
        _require_dtype(type)
        array = np.asarray(value, type.dtype)
        is_small = array.nbytes <= _SMALL
        held = array.tobytes() if is_small else (array.ctypes.data, array.strides)
        if (key := (array.dtype, array.shape, held)) not in self._constants:
            name = self._constants[key] = self._fresh("constant")
            if is_small:
                self._small.append(numpy_helper.from_array(array, name))
            else:
                self.weights[name] = array
        return self._constants[key]

    def _note_symbols(self, names: Names, types: Sequence[Type]) -> None:
        for name, type in zip(names, types):
            for axis, size in enumerate(type.shape):
                if str(size).isidentifier():
                    self._symbols.setdefault(str(size), (name, axis))

    @contextlib.contextmanager
    def _adding_to(self, nodes: list[onnx.NodeProto]) -> Iterator[None]:
        before, self._nodes = self._nodes, nodes
        yield
        self._nodes = before

    def _size(self, size: Any) -> str:
        """A symbolic one is computed once, outside every loop."""
        if not jax.export.is_symbolic_dim(size):
            return self._constant(size, _COUNT)
        if (text := str(size)) not in self._sizes:
            with self._adding_to(self._outermost):
                [self._sizes[text]] = self._computed(text)
        return self._sizes[text]

    def _computed(self, text: str) -> Names:
        if text in self._symbols:
            name, axis = self._symbols[text]
            return self._add("Gather", [*self._add("Shape", [name]), self._size(axis)])
        symbols = [symbol for symbol in self._symbols if symbol in text]
        return self._traced(
            lambda *sizes: jax_internals.value_of_dimension(text, dict(zip(symbols, sizes)), jnp),
            [name for symbol in symbols for name in self._computed(symbol)],
            [_COUNT] * len(symbols),
        )

    def _vector(self, sizes: tuple[Any, ...]) -> str:
        if not any(map(jax.export.is_symbolic_dim, sizes)):
            return self._constant(sizes, _COUNT)
        if (texts := tuple(map(str, sizes))) not in self._sizes:
            with self._adding_to(self._outermost):
                parts = [self._add("Unsqueeze", [self._size(n), self._vector((0,))]) for n in sizes]
                [self._sizes[texts]] = self._add("Concat", [name for [name] in parts], axis=0)
        return self._sizes[texts]

    def _traced(self, function: Callable[..., Any], inputs: Names, types: Sequence[Type]) -> Names:
        return self._call(jax.make_jaxpr(function)(*types), inputs)

    def _call(self, closed: Any, inputs: Names) -> Names:
        jaxpr = getattr(closed, "jaxpr", closed)
        constants = dict(zip(jaxpr.constvars, getattr(closed, "consts", ())))
        names = dict(zip(jaxpr.invars, inputs, strict=True))

        def read(atom: Any) -> str:
            if isinstance(atom, Literal):
                return self._constant(atom.val, atom.aval)
            if atom not in names:
                names[atom] = self._constant(constants[atom], atom.aval)
            return names[atom]

        for eqn in jaxpr.eqns:
            names.update(zip(eqn.outvars, self._equation(eqn, list(map(read, eqn.invars)))))
        return list(map(read, jaxpr.outvars))

    def _equation(self, eqn: JaxprEqn, inputs: Names) -> Names:
        name, params = eqn.primitive.name, eqn.params
        for var in eqn.outvars:
            _require_dtype(var.aval)
        if eqn.primitive is node_p:
            return self._operator(inputs, **params)
        if name in _CALLS:
            return self._call(params.get("jaxpr") or params["call_jaxpr"], inputs)
        match name:
            case "cond":
                return self._branches(inputs[0], inputs[1:], params["branches"])
            case "while":
                return self._while(eqn, inputs)
            case "scan":
                return self._scan(eqn, inputs)
            case "dim_as_value":
                return [self._size(params["dim"])]
        types = tuple(x.aval for x in eqn.invars)
        if (key := (eqn.primitive, types, *params.items())) not in self._expansions:
            by_rule = jax.make_jaxpr(lambda *xs: _expanded(eqn, xs))
            self._expansions[key] = jax_internals.lowered_jaxpr(eqn) or by_rule(*types)
        return self._call(self._expansions[key], inputs)

    def _operator(
        self, inputs: Names, operator: str, types: Sequence[Type], vectors: Any, attributes: Any
    ) -> Names:
        given = iter(inputs)
        inputs = [next(given) if sizes is None else self._vector(sizes) for sizes in vectors]
        settings = {
            key: helper.np_dtype_to_tensor_dtype(x) if isinstance(x, np.dtype) else x
            for key, x in attributes
        }
        return self._node(operator, inputs, types, settings)

    def _node(self, operator: str, inputs: Names, types: Sequence[Type], settings: Any) -> Names:
        self._note_symbols(outputs := self._add(operator, inputs, len(types), **settings), types)
        return outputs

    def _body(self, make: Callable[..., Names], takes: list[Type], gives: list[Type]) -> Any:
        inputs = [self._fresh("input") for _ in takes]
        with self._adding_to(nodes := list[onnx.NodeProto]()):
            # If a body gives one value twice, onnxruntime leaves garbage in one of the two outputs.
            outputs = [self._add("Identity", [name])[0] for name in make(*inputs)]
        ends = described(inputs, takes), described(outputs, gives)
        return helper.make_graph(nodes, self._fresh("body"), *ends)

    def _branches(self, index: str, inputs: Names, branches: Any, number: int = 0) -> Names:
        types = branches[number].out_avals
        if number == len(branches) - 1 or not types:
            return self._call(branches[number], inputs)
        flag = self._add("Equal", [index, self._constant(number, typed((), np.int32))])
        this = self._body(lambda: self._call(branches[number], inputs), [], types)
        rest = self._body(lambda: self._branches(index, inputs, branches, number + 1), [], types)
        return self._add("If", flag, len(types), then_branch=this, else_branch=rest)

    def _while(self, eqn: JaxprEqn, inputs: Names) -> Names:
        test, body = eqn.params["cond_jaxpr"], eqn.params["body_jaxpr"]
        if test.out_avals[0].shape:
            types = [x.aval for x in eqn.invars]
            return self._traced(lambda *xs: _while_any(xs, **eqn.params), inputs, types)
        for_test, for_body, start = _parts(
            inputs, eqn.params["cond_nconsts"], eqn.params["body_nconsts"]
        )

        def trip(count: str, flag: str, *carried: str) -> Names:
            results = self._call(body, [*for_body, *carried])
            return self._call(test, for_test + results) + results

        graph = self._body(trip, [_COUNT, _FLAG, *body.out_avals], [_FLAG, *body.out_avals])
        inputs = ["", *self._call(test, for_test + start), *start]
        return self._add("Loop", inputs, len(start), body=graph)

    def _scan(self, eqn: JaxprEqn, inputs: Names) -> Names:
        body, length, is_reversed = (eqn.params[key] for key in ("jaxpr", "length", "reverse"))
        fixed, start, scanned = _parts(inputs, *jax_internals.scan_counts(eqn.params))
        types: list[Type] = [x.aval for x in eqn.outvars]

        def trip(count: str, flag: str, *carried: str) -> Names:
            [at] = self._add("Sub", [self._size(length - 1), count]) if is_reversed else [count]
            rows = [self._add("Gather", [name, at])[0] for name in scanned]
            return [flag, *self._call(body, [*fixed, *carried, *rows])]

        graph = self._body(trip, [_COUNT, _FLAG, *types[: len(start)]], [_FLAG, *body.out_avals])
        inputs = [self._size(length), self._constant(True, _FLAG), *start]
        results = self._add("Loop", inputs, len(types), body=graph)
        for i, type in list(enumerate(types))[len(start) :]:
            # After no trips, only the number of axes is right.
            stacked = self._add("Reshape", [results[i], self._vector(type.shape)], allowzero=1)
            [results[i]] = self._traced(lambda x: x[::-1] if is_reversed else x, stacked, [type])
        return results


def _parts(items: Any, first: int, second: int) -> tuple[Any, Any, Any]:
    return items[:first], items[first : first + second], items[first + second :]


def _while_any(
    inputs: Sequence[Array], cond_jaxpr: Any, body_jaxpr: Any, cond_nconsts: int, body_nconsts: int
) -> Sequence[Array]:
    """Beneath `vmap`, a loop's condition is an array. Items that have ended stay as they are."""
    for_test, for_body, start = _parts(inputs, cond_nconsts, body_nconsts)

    def test(carried: Sequence[Array]) -> Array:
        return jaxpr_as_fun(cond_jaxpr)(*for_test, *carried)[0]

    def trip(carried: Sequence[Array]) -> Sequence[Array]:
        goes_on, results = test(carried), jaxpr_as_fun(body_jaxpr)(*for_body, *carried)
        flags = (lax.broadcast_in_dim(goes_on, x.shape, range(goes_on.ndim)) for x in carried)
        return tuple(map(lax.select, flags, results, carried))

    return lax.while_loop(lambda carried: test(carried).any(), trip, start)


def _expanded(eqn: JaxprEqn, operands: Sequence[Array]) -> list[Array]:
    name, types = eqn.primitive.name, list[Type](x.aval for x in eqn.outvars)
    if all(0 in x.shape for x in types):  # Runtimes are least sure of themselves here.
        return [arrays.nothing(x) for x in types]
    if name not in RULES or (result := RULES[name](types[0], *operands, **eqn.params)) is None:
        what = f"this use of JAX's `{name}`" if name in RULES else f"JAX's `{name}`"
        raise Refusal(f"{what} as ONNX, which has no operator that gives its values", ADVICE)
    return list(result) if eqn.primitive.multiple_results else [result]
