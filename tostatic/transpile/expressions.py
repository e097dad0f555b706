"""Rewrites expressions. In the templates, `TS` is the frame and `V` its variables."""

from __future__ import annotations

import itertools
from typing import Any

import gast

from tostatic.transpile import syntax
from tostatic.transpile.desugar import comprehension_function
from tostatic.transpile.syntax import Node, constant

_COMPARISONS = {
    gast.Eq: "==", gast.NotEq: "!=", gast.Lt: "<", gast.LtE: "<=", gast.Gt: ">", gast.GtE: ">=",
    gast.Is: "is", gast.IsNot: "is not", gast.In: "in", gast.NotIn: "not in",
}  # fmt: skip
# Builtins that look at their caller's variables.
_INTROSPECTIVE = {"locals", "vars", "dir", "eval", "exec"}


class ExpressionRewriter(gast.NodeTransformer):
    """Functions defined inside are left as they are, and converted when they are called.

    prefix: starts every generated name, and none of the user's.
    is_detached: the function is a generator's code alone. Its variables are free ones, and a
        `yield` calls the frame, in place of suspending.
    """

    def __init__(
        self, function: Node, prefix: str, class_name: str | None, is_detached: bool
    ) -> None:
        self.prefix, self.class_name, self.is_detached = prefix, class_name, is_detached
        self.body = function.body
        self.global_names = syntax.declared_names(self.body, gast.Global)
        self.global_names |= set(map(self.mangled, self.global_names))
        self.class_scope: set[str] | None = None
        self.hoisted: list[Node] = []
        self.bound_here: set[str] = set()
        self.serials = itertools.count(1)

    def expression(self, template: str, at: Node, **parts: Any) -> Node:
        return syntax.expression(template, at, TS=self.prefix, V=f"{self.prefix}v", **parts)

    def statements(self, template: str, at: Node, **parts: Any) -> list[Node]:
        return syntax.statements(template, at, TS=self.prefix, V=f"{self.prefix}v", **parts)

    def fresh(self, stem: str) -> str:
        return f"{self.prefix}_{stem}_{next(self.serials)}"

    def mangled(self, name: str) -> str:
        owner = (self.class_name or "").lstrip("_")
        private = owner and name.startswith("__") and not name.endswith("__")
        return f"_{owner}{name}" if private else name

    def is_pinned(self, node: Node) -> bool:
        """Whether `node` must stay in the function's own frame, and cannot move to a closure."""
        if self.class_scope is not None:
            return True
        pins = (gast.Await, gast.AsyncFor, gast.AsyncWith, gast.TryStar)
        yields = () if self.is_detached else (gast.Yield, gast.YieldFrom)
        return any(
            isinstance(inner, pins + yields) or getattr(inner, "is_async", False)
            for inner in syntax.own_nodes([node])
        )

    def hook(self, name: str, node: Node) -> Node:
        return self.expression(f"TS.{name}(X)", node, X=self.visit(node))

    def thunk(self, node: Node, as_test: bool = False) -> Node:
        return self.expression("lambda: X", node, X=(self.test if as_test else self.visit)(node))

    def test(self, node: Node) -> Node:
        """Rewrite an expression of which only the truth is used."""
        if isinstance(node, gast.BoolOp) and not self.is_pinned(node):
            return self.visit_BoolOp(node, as_test=True)
        return self.visit(node)

    def visit_Name(self, node: Node) -> Node:
        own = node.id in (self.prefix, "__debug__", *(self.class_scope or ()))
        if own:
            return node
        variable = self.expression("V.NAME", node, NAME=node.id)
        variable.ctx = node.ctx
        return variable

    def visit_NamedExpr(self, node: Node) -> Node:
        if self.class_scope is not None:
            return self.generic_visit(node)
        name = constant(self.mangled(node.target.id), node)
        return self.expression("TS.assign(NAME, X)", node, NAME=name, X=self.visit(node.value))

    def visit_Attribute(self, node: Node) -> Node:
        if not self.is_hook(node):
            node.value = self.hook("on", node.value)
        return node

    def visit_Subscript(self, node: Node) -> Node:
        node.value, node.slice = self.hook("on", node.value), self.visit(node.slice)
        return node

    def visit_BinOp(self, node: Node) -> Node:
        node.left, node.right = self.hook("on", node.left), self.visit(node.right)
        return node

    def visit_UnaryOp(self, node: Node) -> Node:
        if isinstance(node.op, gast.Not):
            return self.expression("TS.not_(X)", node, X=self.test(node.operand))
        if not isinstance(node.operand, gast.Constant):
            node.operand = self.hook("on", node.operand)
        return node

    def visit_Compare(self, node: Node) -> Node:
        symbols = [_COMPARISONS[type(op)] for op in node.ops]
        if len(symbols) == 1:
            left, right = self.visit(node.left), self.visit(node.comparators[0])
            return self.expression(f"TS.compare(A, {symbols[0]!r}, B)", node, A=left, B=right)
        if self.is_pinned(node):
            return self.generic_visit(node)
        links = [
            self.expression(f"({symbol!r}, X)", operand, X=self.thunk(operand))
            for symbol, operand in zip(symbols, node.comparators)
        ]
        return self.expression("TS.chain(A, LINKS)", node, A=self.visit(node.left), LINKS=links)

    def visit_BoolOp(self, node: Node, as_test: bool = False) -> Node:
        if self.is_pinned(node):
            return self.generic_visit(node)
        names = ("all_", "any_") if as_test else ("and_", "or_")
        operands = [self.thunk(value, as_test) for value in node.values]
        return self.expression(f"TS.{names[isinstance(node.op, gast.Or)]}(X)", node, X=operands)

    def visit_IfExp(self, node: Node) -> Node:
        if self.is_pinned(node):
            node.test = self.hook("known", node.test)
            node.body, node.orelse = self.visit(node.body), self.visit(node.orelse)
            return node
        parts = [self.test(node.test), self.thunk(node.body), self.thunk(node.orelse)]
        return self.expression("TS.if_(PARTS)", node, PARTS=parts)

    def visit_Call(self, node: Node) -> Node:
        is_hook = self.is_hook(node.func)
        looks_around = getattr(node.func, "id", None) in _INTROSPECTIVE and self.class_scope is None
        if isinstance(node.func, gast.Attribute) and node.func.end_lineno != node.lineno:
            node.lineno = node.func.end_lineno  # as Python does, for a chain over many lines
            node.col_offset = max(0, node.func.end_col_offset - len(node.func.attr))
        self.generic_visit(node)
        if node.args and isinstance(node.args[-1], gast.Starred):
            node.args[-1].value.func.attr = "spread_last"  # A call can take any number of these.
        if not is_hook:
            hook = "call_here" if looks_around else "call"
            node.func = self.expression(f"TS.{hook}(F)", node, F=node.func)
        return node

    def visit_keyword(self, node: Node) -> Node:
        node.value = self.visit(node.value) if node.arg else self.hook("mapping", node.value)
        return node

    def visit_Starred(self, node: Node) -> Node:
        loads = isinstance(node.ctx, gast.Load)
        node.value = self.hook("spread", node.value) if loads else self.visit(node.value)
        return node

    def visit_List(self, node: Node) -> Node:
        loads = isinstance(getattr(node, "ctx", gast.Load()), gast.Load)
        if loads and self._is_spread(node):
            return self._joined(node)
        self.generic_visit(node)
        return self.expression("TS.new(X)", node, X=node) if loads else node

    def visit_Tuple(self, node: Node) -> Node:
        if isinstance(node.ctx, gast.Load) and self._is_spread(node):
            return self.expression("TS.as_tuple(X)", node, X=self._joined(node))
        return self.generic_visit(node)

    @staticmethod
    def _is_spread(node: Node) -> bool:
        return any(isinstance(item, gast.Starred) for item in getattr(node, "elts", ()))

    def _joined(self, node: Node) -> Node:
        """`[a, *b]`, where the number of items may be known only at run time."""
        made = self.expression("TS.new([])", node)
        for item in node.elts:
            is_many = isinstance(item, gast.Starred)
            template = "TS.extended(L, X)" if is_many else "TS.extended(L, (X,))"
            made = self.expression(
                template, item, L=made, X=self.visit(item.value if is_many else item)
            )
        return made

    def visit_Set(self, node: Node) -> Node:
        if all(isinstance(member, gast.Constant) for member in node.elts):
            return self.visit_List(node)
        return self.expression("TS.set_of(X)", node, X=list(map(self.visit, node.elts)))

    def visit_Dict(self, node: Node) -> Node:
        pairs = list(zip(node.keys, node.values))
        if all(isinstance(key, gast.Constant) for key in node.keys):
            node.values = list(map(self.visit, node.values))
            return self.expression("TS.new(X)", node, X=node)
        # Python would hash a key that may be known only at run time.
        made = self.expression("TS.dict_of()", node)
        for is_spread, run in itertools.groupby(pairs, lambda pair: pair[0] is None):
            parts = [
                self.visit(x)
                if is_spread
                else self.expression("K, X", k, K=self.visit(k), X=self.visit(x))
                for k, x in run
            ]
            for more in parts if is_spread else [self.expression("TS.dict_of(P)", node, P=parts)]:
                is_first = not (made.args or is_spread)
                made = (
                    more if is_first else self.expression("TS.updated(D, X)", node, D=made, X=more)
                )
        return made

    def visit_JoinedStr(self, node: Node) -> Node:
        return self.expression("TS.text(PARTS)", node, PARTS=list(map(self.visit, node.values)))

    def visit_FormattedValue(self, node: Node) -> Node:
        conversion = chr(node.conversion) if node.conversion > 0 else ""
        value = self.visit(node.value)
        spec = self.visit(node.format_spec) if node.format_spec else constant("", node)
        return self.expression(f"TS.field(X, {conversion!r}, SPEC)", node, X=value, SPEC=spec)

    def visit_Interpolation(self, node: Node) -> Node:
        node.value = self.visit(node.value)
        return node

    def visit_Lambda(self, node: Node) -> Node:
        self.rewrite_defaults(node.args)
        return self.expression("TS.new(X)", node, X=node)

    def rewrite_defaults(self, arguments: Node) -> None:
        arguments.defaults = [self.visit(value) for value in arguments.defaults]
        arguments.kw_defaults = [value and self.visit(value) for value in arguments.kw_defaults]

    def visit_ListComp(self, node: Node) -> Node:
        first = node.generators[0]
        if self.is_pinned(node):
            first.iter = self.visit(first.iter) if first.is_async else self.hook("pull", first.iter)
            self.bound_here |= syntax.bound_names([node]) & self.global_names
            return self.expression("TS.unconverted(X)", node, X=node)
        name = self.fresh(type(node).__name__.lower())
        self.hoisted.append(comprehension_function(node, name, self.prefix, self.global_names))
        lazy = isinstance(node, gast.GeneratorExp)
        items = self.hook("iter", first.iter) if lazy else self.visit(first.iter)
        return self.expression("TS.call(TS.new(NAME))(ITEMS)", node, NAME=name, ITEMS=items)

    visit_SetComp = visit_DictComp = visit_GeneratorExp = visit_ListComp

    def visit_Yield(self, node: Node) -> Node:
        if not self.is_detached:
            return self.generic_visit(node)
        return self.expression("TS.emit(X)", node, X=self.visit(node.value or constant(None, node)))

    def visit_YieldFrom(self, node: Node) -> Node:
        if self.is_detached:
            return self.expression("TS.emit_all(X)", node, X=self.visit(node.value))
        node.value = self.hook("pull", node.value)
        return node

    def is_hook(self, node: Node) -> bool:
        return isinstance(node, gast.Attribute) and getattr(node.value, "id", None) == self.prefix
