"""Rewrites a function's statements: each nested body becomes a closure handed to the frame.

A statement that holds a `yield` or `await` cannot move into a closure, nor can one that jumps
out of such a statement. Those are *pinned*: they stay Python's own, around rewritten parts.
"""

from __future__ import annotations

from types import CodeType
from typing import Any

import gast

from tostatic.transpile import liveness, syntax
from tostatic.transpile.desugar import Patterns
from tostatic.transpile.expressions import ExpressionRewriter
from tostatic.transpile.syntax import Node, constant, place

_OPERATORS = {
    gast.Add: "add", gast.Sub: "sub", gast.Mult: "mul", gast.MatMult: "matmul",
    gast.Div: "truediv", gast.FloorDiv: "floordiv", gast.Mod: "mod", gast.Pow: "pow",
    gast.LShift: "lshift", gast.RShift: "rshift",
    gast.BitAnd: "and", gast.BitOr: "or", gast.BitXor: "xor",
}  # fmt: skip


class FunctionRewriter(ExpressionRewriter):
    def __init__(
        self, function: Node, prefix: str, class_name: str | None, is_detached: bool
    ) -> None:
        super().__init__(function, prefix, class_name, is_detached)
        self.function = function
        parameters = syntax.bound_names([function.args])
        outside = self.global_names | syntax.declared_names(self.body, gast.Nonlocal)
        self.local_names = parameters | (syntax.bound_names(self.body) - outside)
        self.given_names = set(self.local_names) if is_detached else parameters
        self.pinned_function = any(map(self.is_pinned, self.body))
        self.pinned_loop = False
        self.closures = 0
        self.temporaries: dict[int, frozenset[str]] = {}

    def rewrite(self, original: CodeType) -> list[Node]:
        """The function's new body. It expects the class of frames in `<prefix>Frame`."""
        at = self.function
        if {"__class__", "super"} & {*original.co_freevars, *self.local_names} == {"__class__"}:
            self._spell_out_super()
        if self.pinned_function:
            inner = self.block(self.body)
            body = self._declarations(self.bound_here - self.local_names) + inner
        else:
            name = self.closure("body", self.function_body(), at)
            body = self.hoisted + self.statements(f"return TS.function({name})", at)
        # In the order that `locals()` has them.
        order = {
            name: -n
            for n, name in enumerate(original.co_cellvars[::-1] + original.co_varnames[::-1])
        }
        names = sorted(self.local_names, key=lambda name: (order.get(self.mangled(name), 1), name))
        own, free = ([syntax.expression(n, at) for n in ns] for ns in (names, original.co_freevars))
        start = "".join(f"{name}: object\n" for name in names if name not in self.given_names)
        frame = f"TS = {self.prefix}Frame(lambda: [OWN], lambda: [FREE])\nV = TS.variables"
        steps = syntax.statements(start, at) + self.statements(frame, at, OWN=own, FREE=free)
        if at.args.kwarg and not self.is_detached:
            steps += self.statements("TS.new(NAME)", at, NAME=at.args.kwarg.id)
        return steps + body

    def function_body(self) -> list[Node]:
        self.temporaries = liveness.temporaries(self.body, self.local_names)
        return self.body

    def _spell_out_super(self) -> None:
        """A bare `super()` reads its own frame, which a closure does not share."""
        for first in [*self.function.args.posonlyargs, *self.function.args.args][:1]:
            for node in syntax.own_nodes(self.body):
                if isinstance(node, gast.Call) and getattr(node.func, "id", None) == "super":
                    spelled = [syntax.expression(name, node) for name in ("__class__", first.id)]
                    node.args = node.args or spelled

    def block(self, body: list[Node]) -> list[Node]:
        outer, taken, rewritten = self.hoisted, self.closures, []
        for statement in body:
            # Names are used again: compiling takes time for each name and each closure it sees.
            self.hoisted, self.closures = [], taken
            result = self.visit(statement)
            rewritten += self.hoisted + (result if isinstance(result, list) else [result])
        self.hoisted = outer
        return rewritten

    def closure(self, stem: str, body: list[Node], at: Node, target: Node = None) -> str:
        """Hoist `body` into a function, and give its name. Its argument goes to `target`."""
        if not body:
            return "None"
        self.closures += 1
        name = f"{self.prefix}_{stem}_{self.closures}"
        parameter = f"{self.prefix}_item" if target else ""
        saved, self.bound_here = self.bound_here, set()
        is_elif = stem == "else" and len(body) == 1 and isinstance(body[0], gast.If)
        body = self._binding(target, parameter) + self.block(body)
        if is_elif:  # Its arms stand beside it, or a long chain would nest too deeply to print.
            self.hoisted, body = self.hoisted + body[:-1], body[-1:]
        body, self.bound_here = self._declarations(self.bound_here) + body, saved
        self.hoisted += self.statements(f"def {name}({parameter}): BODY", at, BODY=body)
        return name

    def _binding(self, target: Node, name: str) -> list[Node]:
        if target is None:
            return []
        outer, self.hoisted = self.hoisted, []
        assignment = self._assign(target, syntax.expression(name, target))
        assignment, self.hoisted = self.hoisted + assignment, outer
        return assignment

    def _declarations(self, names: set[str]) -> list[Node]:
        kinds = [
            (gast.Global, names & self.global_names),
            (gast.Nonlocal, names - self.global_names),
        ]
        return [place(kind(sorted(group)), self.function) for kind, group in kinds if group]

    def stays(self, node: Node) -> bool:
        if self.class_scope is not None:
            return True
        return self.pinned_function and (
            self.is_pinned(node)
            or syntax.contains([node], gast.Return)
            or (self.pinned_loop and syntax.leaves_loop(node))
        )

    # Control flow

    def visit_If(self, node: Node) -> Any:
        if self.stays(node):
            node.test = self.hook("known", node.test)
            node.body, node.orelse = self.block(node.body), self.block(node.orelse)
            return node
        test = self.test(node.test)
        arms = self.closure("then", node.body, node), self.closure("else", node.orelse, node)
        return self.statements(f"TS.if_(X, {arms[0]}, {arms[1]})", node.test, X=test)

    def visit_While(self, node: Node) -> Any:
        if self.stays(node):
            node.test = self.hook("known", node.test)
            return self._pinned_loop(node)
        test = self.thunk(node.test, as_test=True)
        return self.statements(f"TS.while_(X, {self._loop_bodies(node)})", node.test, X=test)

    def visit_For(self, node: Node) -> Any:
        if not self.stays(node):
            items = self.visit(node.iter)
            return self.statements(f"TS.for_(X, {self._loop_bodies(node)})", node.iter, X=items)
        is_async = isinstance(node, gast.AsyncFor)
        node.iter = self.visit(node.iter) if is_async else self.hook("pull", node.iter)
        node.target = self.visit(node.target)
        return self._pinned_loop(node)

    visit_AsyncFor = visit_For

    def _loop_bodies(self, node: Node) -> str:
        saved, self.pinned_loop = self.pinned_loop, False
        body = self.closure("loop", node.body, node, getattr(node, "target", None))
        self.pinned_loop = saved
        names = "".join(
            f", {self.mangled(x)!r}" for x in sorted(self.temporaries.get(id(node), ()))
        )
        return f"{body}, {self.closure('else', node.orelse, node)}{names}"

    def _pinned_loop(self, node: Node) -> Node:
        saved, self.pinned_loop = self.pinned_loop, True
        node.body = self.block(node.body)
        self.pinned_loop = saved
        node.orelse = self.block(node.orelse)
        return node

    def visit_Break(self, node: Node) -> Any:
        hook = f"TS.{type(node).__name__.lower()}_()"
        return node if self.pinned_loop else self.statements(hook, node)

    visit_Continue = visit_Break

    def visit_Return(self, node: Node) -> Any:
        if self.pinned_function:
            return self.generic_visit(node)
        value = self.visit(node.value or constant(None, node))
        return self.statements("TS.return_(X)", node, X=value)

    def visit_Match(self, node: Node) -> Any:
        if self.class_scope is not None:
            node.subject = self.hook("unconverted", node.subject)
            return node
        return self.block(Patterns(self.prefix, self.new_variable).match(node))

    def new_variable(self) -> str:
        name = self.fresh("part")
        self.local_names.add(name)
        return name

    # Exceptions

    def visit_Raise(self, node: Node) -> Node:
        node.exc = node.exc and self.hook("exception", node.exc)
        node.cause = node.cause and self.hook("cause", node.cause)
        return node

    def visit_Assert(self, node: Node) -> Any:
        if self.is_pinned(node):
            node.test, node.msg = self.hook("known", node.test), node.msg and self.visit(node.msg)
            return node
        parts = [self.test(node.test), *(self.thunk(message) for message in [node.msg] if message)]
        return self.statements("if __debug__: TS.assert_(PARTS)", node, PARTS=parts)

    def visit_Try(self, node: Node) -> Any:
        if self.stays(node):
            for handler in node.handlers:
                handler.type = handler.type and self.visit(handler.type)
                handler.body = self.block(handler.body)
                if handler.name and self.class_scope is None:
                    self.bound_here.add(handler.name.id)
            for field in ("body", "orelse", "finalbody"):
                setattr(node, field, self.block(getattr(node, field)))
            if node.handlers and isinstance(node, gast.Try):
                passing = self.statements("try: pass\nexcept TS.signals: raise", node)
                node.handlers[:0] = passing[0].handlers
            return node
        body, handlers = self.closure("try", node.body, node), []
        for handler in node.handlers:
            kind = self.thunk(handler.type) if handler.type else constant(None, handler)
            name = handler.name and self.mangled(handler.name.id)
            closure = self.closure("except", handler.body, handler)
            handlers.append(self.expression(f"(KIND, {name!r}, {closure})", handler, KIND=kind))
        rest = (
            self.closure("else", node.orelse, node),
            self.closure("finally", node.finalbody, node),
        )
        return self.statements(f"TS.try_({body}, [X], {rest[0]}, {rest[1]})", node, X=handlers)

    visit_TryStar = visit_Try

    def visit_With(self, node: Node) -> Any:
        if self.stays(node):
            hook = "unconverted" if isinstance(node, gast.AsyncWith) else "manager"
            for item in node.items:
                item.context_expr = self.hook(hook, item.context_expr)
                item.optional_vars = item.optional_vars and self.visit(item.optional_vars)
            node.body = self.block(node.body)
            return node
        item, *node.items = node.items
        manager, target = self.visit(item.context_expr), item.optional_vars
        body = self.closure("with", [node] if node.items else node.body, node, target)
        body = body if target else f"lambda _: {body}()"
        return self.statements(f"TS.with_(X, {body})", item.context_expr, X=manager)

    visit_AsyncWith = visit_With

    # Binding

    def visit_Assign(self, node: Node) -> Any:
        if self.class_scope is not None or not any(map(_unpacks, node.targets)):
            return self.generic_visit(node)
        value = self.visit(node.value)
        if len(node.targets) == 1:
            return self._assign(node.targets[0], value)
        name = self.fresh("value")
        steps = self.statements(f"{name} = X", node, X=value)
        for target in node.targets:
            steps += self._assign(target, syntax.expression(name, node))
        return steps + self.statements(f"del {name}", node)

    def _assign(self, target: Node, value: Node) -> list[Node]:
        starred = [n.value for n in syntax.own_nodes([target]) if isinstance(n, gast.Starred)]
        lists = [self.hook("new", syntax.expression(n.id, n)) for n in starred if hasattr(n, "id")]
        if _unpacks(target):
            value = self.expression(f"TS.unpack(X, {_shape(target)!r})", target, X=value)
        steps = self.statements("TARGET = X", target, TARGET=self.visit(target), X=value)
        return steps + [place(gast.Expr(made), target) for made in lists]

    def visit_AnnAssign(self, node: Node) -> Any:
        if self.class_scope is not None:
            node.value = node.value and self.visit(node.value)
            return node
        if node.value is None:  # Python still evaluates the `a` of `a.b: int`.
            owner = getattr(node.target, "value", None)
            return place(gast.Expr(self.visit(owner)) if owner else gast.Pass(), node)
        return self._assign(node.target, self.visit(node.value))

    def visit_AugAssign(self, node: Node) -> Any:
        target, node.value = node.target, self.visit(node.value)
        if isinstance(target, gast.Name):
            old = self.visit(syntax.expression(target.id, target))
            template = f"TARGET = TS.update(OLD, {_OPERATORS[type(node.op)]!r}, X)"
            return self.statements(template, node, TARGET=self.visit(target), OLD=old, X=node.value)
        target.value = self.hook("updating", target.value)
        if isinstance(target, gast.Subscript):
            target.slice = self.visit(target.slice)
        return node

    def visit_Global(self, node: Node) -> Node:
        return node if self.class_scope is not None else place(gast.Pass(), node)

    visit_Nonlocal = visit_Global

    def visit_FunctionDef(self, node: Node) -> Any:
        self.rewrite_defaults(node.args)
        return self._definition(node)

    visit_AsyncFunctionDef = visit_FunctionDef

    def visit_ClassDef(self, node: Node) -> Any:
        parameters = {parameter.name for parameter in getattr(node, "type_params", [])}
        if not parameters:
            node.bases = [self.visit(base) for base in node.bases]
            node.keywords = [self.visit(keyword) for keyword in node.keywords]
        if node.bases or node.keywords:
            keywords = self.expression("TS.class_keywords()", node)
            keywords.keywords = node.keywords
            node.keywords = [gast.copy_location(gast.keyword(None, keywords), node)]
        implicit = {"__module__", "__qualname__", "__annotations__", "__doc__", "__type_params__"}
        implicit |= syntax.declared_names(node.body, gast.Global)
        saved = self.class_scope
        self.class_scope = syntax.bound_names(node.body) | implicit | parameters | (saved or set())
        node.body = self.block(node.body)
        self.class_scope = saved
        return self._definition(node)

    def _definition(self, node: Node) -> list[Node]:
        first = node.decorator_list[-1] if node.decorator_list else node
        node.decorator_list = [self.hook("call", decorator) for decorator in node.decorator_list]
        node.decorator_list.append(self.expression("TS.new", first))
        return self._binds_itself(node, [node.name])

    def visit_Import(self, node: Node) -> Any:
        return self._importing(node, [[alias.name] for alias in node.names])

    def _importing(self, node: Node, requests: list[list[str]]) -> list[Node]:
        notices = "".join(f"TS.importing{tuple(request)}\n" for request in requests)
        moved: dict[str, str] = {}  # An outer variable is assigned through the frame.
        for alias in node.names if self.class_scope is None else []:
            name = alias.asname or alias.name
            if name not in self.local_names and "." not in name:
                alias.asname = self.fresh("value")
                moved[alias.asname] = name
        own = [name for name in syntax.names_bound_by(node) if name not in moved]
        steps = self.statements(notices, node) + self._binds_itself(node, own)
        for fresh, name in moved.items():
            target = place(gast.Name(name, gast.Store(), None, None), node)
            steps += self._assign(target, syntax.expression(fresh, node))
            steps += self.statements(f"del {fresh}", node)
        return steps

    def visit_ImportFrom(self, node: Node) -> Any:
        module = "." * node.level + (node.module or "")
        names = [self.mangled(alias.asname or alias.name) for alias in node.names]
        steps = self._importing(node, [[module, *(alias.name for alias in node.names)]])
        for name, alias in zip(names, node.names if self.class_scope is None else []):
            steps += self.statements(f"TS.imported({name!r}, {module!r}, {alias.name!r})", node)
        return steps

    def visit_TypeAlias(self, node: Node) -> Any:
        return self._binds_itself(node, [node.name.id])

    def _binds_itself(self, node: Node, names: list[str]) -> list[Node]:
        """Only Python's own statement can bind these names, so the frame is told beforehand."""
        if self.class_scope is not None:
            return [node]
        self.bound_here.update(names)
        mangled = [constant(self.mangled(name), node) for name in names]
        return [*self.statements("TS.binding(NAMES)", node, NAMES=mangled), node]


def _unpacks(target: Node) -> bool:
    return isinstance(target, (gast.Tuple, gast.List))


def _shape(target: Node) -> Any:
    """A target as nested tuples, with "*" for a starred name, "*." for any other starred part."""
    if _unpacks(target):
        return tuple(map(_shape, target.elts))
    if isinstance(target, gast.Starred):
        return "*" if isinstance(target.value, gast.Name) else "*."
    return None
