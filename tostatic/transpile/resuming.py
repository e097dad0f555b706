"""Rewrites a generator function as one step: a call runs from one `yield` to the next.

Each `yield` is a numbered *point*, and the frame knows at which of them the step resumes. Point 0
is ordinary running. Until a step has reached its point, it skips all that does not lead there. So
what must last from step to step is first spelled out in attributes of `TS.kept`: a loop's iterator,
a context manager, and the operands that come before a `yield`.
"""

from __future__ import annotations

import copy
import itertools
from collections.abc import Iterator
from typing import Any

import gast

from tostatic.transpile import syntax
from tostatic.transpile.desugar import Patterns
from tostatic.transpile.statements import FunctionRewriter
from tostatic.transpile.syntax import Node, constant, place

_YIELDS = (gast.Yield, gast.YieldFrom)
# Expressions that evaluate all of these fields, in this order, before they do anything else.
_OPERANDS = {
    gast.Attribute: ("value",),
    gast.BinOp: ("left", "right"),
    gast.Call: ("func", "args", "keywords"),
    gast.Compare: ("left", "comparators"),
    gast.FormattedValue: ("value",),
    gast.JoinedStr: ("values",),
    gast.keyword: ("value",),
    gast.List: ("elts",),
    gast.NamedExpr: ("value",),
    gast.Starred: ("value",),
    gast.Subscript: ("value", "slice"),
    gast.Tuple: ("elts",),
    gast.UnaryOp: ("operand",),
}
_WITH = """
MANAGER = TS.manager(X)
VALUE = MANAGER.__enter__()
QUIET = True
try:
    try:
        BODY
    except:
        QUIET = False
        if not MANAGER.__exit__(*TS.exc_info()):
            raise
finally:
    if QUIET:
        MANAGER.__exit__(None, None, None)
"""


class _Unsteppable(Exception):
    """A `yield` stands where a step cannot resume."""


def _yields(*nodes: Node) -> bool:
    return syntax.contains(filter(None, nodes), _YIELDS)


class StepRewriter(FunctionRewriter):
    """points: the number of each `yield`. Those in one statement follow one another.

    guards: the `if`s that we have made to skip statements.
    """

    def __init__(self, function: Node, prefix: str, class_name: str | None) -> None:
        super().__init__(function, prefix, class_name, is_detached=True)
        self.points: dict[Node, int] = {}
        self.guards: set[Node] = set()

    def function_body(self) -> list[Node]:
        return self._spelled_out(self.body)

    def _span(self, nodes: list[Node]) -> range:
        found = [self.points[node] for node in syntax.own_nodes(nodes) if node in self.points]
        return range(min(found, default=0), max(found, default=-1) + 1)

    # Skipping

    def block(self, body: list[Node]) -> list[Node]:
        spans = [self._span([statement]) for statement in body]
        last = max((position for position, span in enumerate(spans) if span), default=0)
        guarded = []
        for span, group in itertools.groupby(zip(spans, body[:last]), lambda pair: pair[0]):
            run, guard = [x for _, x in group], f"if TS.reaches({max(span, default=0)}): BODY"
            guarded += self.statements(guard, run[0], BODY=run)
        self.guards.update(guarded)
        return super().block(guarded + body[last:])

    def closure(self, stem: str, body: list[Node], at: Node, target: Node = None) -> str:
        span = self._span(body)
        name = super().closure(stem, body, at, target)
        return f"TS.part({name}, {span.start}, {span.stop})" if span else name

    def visit_If(self, node: Node) -> Any:
        if node in self.guards or not self._span([node]):
            return super().visit_If(node)
        test = self.thunk(node.test, as_test=True)
        arms = self.closure("then", node.body, node), self.closure("else", node.orelse, node)
        return self.statements(f"TS.resume_if(X, {arms[0]}, {arms[1]})", node.test, X=test)

    def visit_Yield(self, node: Node) -> Node:
        value = self.thunk(node.value or constant(None, node))
        return self.expression(f"TS.suspend({self.points[node]}, X)", node, X=value)

    def visit_YieldFrom(self, node: Node) -> Node:
        return self.expression(
            f"TS.delegate({self.points[node]}, X)", node, X=self.visit(node.value)
        )

    # Spelling out. Afterwards each `yield` is a statement, or the whole of an assignment's value.

    def _spelled_out(self, body: list[Node]) -> list[Node]:
        result = []
        for statement in body:
            try:
                result += list(self._steps(statement)) if _yields(statement) else [statement]
            except _Unsteppable:
                result += self.statements("TS.unsteppable()", statement)
        return result

    def _steps(self, node: Node) -> Iterator[Node]:
        before: list[Node] = []
        match node:
            case gast.Expr() | gast.Assign() | gast.AnnAssign() if not _yields(*_targets(node)):
                node.value = self._operation(node.value, before)
            case gast.Return():
                node.value = self._operand(node.value, before)
            case gast.AugAssign() if not _yields(node.target):
                node = self._update(node, before)
            case gast.If():
                node.test = self._operand(node.test, before)
                node.body, node.orelse = map(self._spelled_out, (node.body, node.orelse))
            case gast.While() if not _yields(node.test):
                node.body, node.orelse = map(self._spelled_out, (node.body, node.orelse))
            case gast.While():
                test = self.statements("if not X: TS.end_loop()", node.test, X=node.test)
                node = self._endless(test, node)
            case gast.For() if not _yields(node.target):
                items = self._iterator(node.iter, before)
                take = self.statements("T = TS.item(X)", node.iter, T=node.target, X=items)
                node = self._endless(take, node)
            case gast.Try() if not _yields(*node.finalbody) and all(map(_resumes, node.handlers)):
                for part in (node, *node.handlers):
                    part.body = self._spelled_out(part.body)
                node.orelse = self._spelled_out(node.orelse)
            case gast.With():
                yield from self._spelled_out(self._with(node))
                return
            case gast.Match() if not _yields(*(case.guard for case in node.cases)):
                yield from self._spelled_out(Patterns(self.prefix, self.new_variable).match(node))
                return
            case _:
                raise _Unsteppable
        yield from (*before, node)

    def _endless(self, first: list[Node], loop: Node) -> Node:
        """A loop whose `first` statements end it."""
        body, orelse = map(self._spelled_out, (first + loop.body, loop.orelse))
        return place(gast.While(constant(True, first[0]), body, orelse), loop)

    def _with(self, node: Node) -> list[Node]:
        item, *node.items = node.items
        body, at = [node] if node.items else node.body, item.context_expr
        names = {name: self.fresh(name.lower()) for name in ("MANAGER", "VALUE", "QUIET")}
        template = _WITH
        for name, attribute in names.items():
            template = template.replace(name, f"TS.kept.{attribute}")
        if item.optional_vars:
            binding = f"T = TS.kept.{names['VALUE']}"
            body = self.statements(binding, at, T=item.optional_vars) + body
        return self.statements(template, at, X=at, BODY=body)

    def _update(self, node: Node, before: list[Node]) -> Node:
        """`target += yield` reads the target first."""
        target = node.target
        for field in _OPERANDS.get(type(target), ()):
            setattr(target, field, self._kept(getattr(target, field), before))
        old = self._kept(_in_context(target, gast.Load()), before)
        node.target, node.value = _in_context(old, gast.Store()), self._operand(node.value, before)
        before.append(node)
        return self.statements("T = X", node, T=target, X=old)[0]

    def _iterator(self, node: Node, before: list[Node]) -> Node:
        return self._kept(self.expression("TS.iter(X)", node, X=node), before)

    def _kept(self, node: Node, before: list[Node]) -> Node:
        """Add the statements that evaluate `node` to `before`, and give what reads its value."""
        if isinstance(node, gast.Constant) or self.is_hook(node):
            return node
        if isinstance(node, (gast.Starred, gast.FormattedValue)) or type(node) is gast.keyword:
            if not getattr(node, "arg", None) and not _yields(node):  # It is used at once.
                raise _Unsteppable
            node.value = self._kept(node.value, before)
            return node
        name, value = f"TS.kept.{self.fresh('value')}", self._operation(node, before)
        before += self.statements(f"{name} = X", node, X=value)
        return self.expression(name, node)

    def _operand(self, node: Node, before: list[Node]) -> Node:
        """`node` with no `yield` left in it."""
        keeps = self._kept if isinstance(node, _YIELDS) else self._operation
        return keeps(node, before)

    def _operation(self, node: Node, before: list[Node]) -> Node:
        """`node` with no `yield` left in its operands."""
        if isinstance(node, _YIELDS):
            inner = self._iterator if isinstance(node, gast.YieldFrom) else self._operand
            node.value = node.value and inner(node.value, before)
            self.points[node] = len(self.points) + 1
        elif isinstance(node, (gast.BoolOp, gast.IfExp)) and _yields(node):
            return self._branching(node, before)
        elif _yields(node):
            self._hoist_operands(node, before)
        return node

    def _hoist_operands(self, node: Node, before: list[Node]) -> None:
        def hoisted(operand: Node) -> Node:
            rest.remove(operand)
            return (self._kept if _yields(*rest) else self._operand)(operand, before)

        fields = {field: getattr(node, field) for field in _OPERANDS.get(type(node), ())}
        rest = [x for held in fields.values() for x in (held if type(held) is list else [held])]
        if len(getattr(node, "ops", ())) > 1:  # A chain of comparisons may stop early.
            raise _Unsteppable
        for field, held in fields.items():
            setattr(node, field, list(map(hoisted, held)) if type(held) is list else hoisted(held))
        if _yields(node):
            raise _Unsteppable

    def _branching(self, node: Node, before: list[Node]) -> Node:
        name = f"TS.kept.{self.fresh('value')}"
        if isinstance(node, gast.IfExp):
            template = f"if TEST: {name} = A\nelse: {name} = B"
            parts = {"TEST": node.test, "A": node.body, "B": node.orelse}
        else:
            first, *rest = node.values
            node.values, word = rest, "not" * isinstance(node.op, gast.Or)
            template = f"{name} = A\nif {word} {name}: {name} = B"
            parts = {"A": first, "B": node if rest[1:] else rest[0]}
        before += self._spelled_out(self.statements(template, node, **parts))
        return self.expression(name, node)


def _targets(node: Node) -> list[Node]:
    return getattr(node, "targets", [getattr(node, "target", None)])


def _in_context(node: Node, context: Node) -> Node:
    """A copy of a name, an attribute or a subscript whose parts have no effects."""
    fields = {name: getattr(node, name) for name in node._fields} | {"ctx": context}
    return copy.deepcopy(place(type(node)(**fields), node))


def _resumes(handler: Node) -> bool:
    """A step that resumes in a handler binds its name again."""
    rebinds = handler.name and handler.name.id in syntax.bound_names(handler.body)
    return not _yields(handler.type) and not (rebinds and _yields(handler))
