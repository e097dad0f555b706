"""Questions about gast trees, and templates that build them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

import gast

Node = Any
FUNCTIONS = (gast.FunctionDef, gast.AsyncFunctionDef, gast.Lambda)
LOOPS = (gast.For, gast.AsyncFor, gast.While)
_POSITION = ("lineno", "col_offset", "end_lineno", "end_col_offset")


def own_nodes(nodes: Iterable[Node]) -> Iterator[Node]:
    """`nodes` and what is inside them, less the parts that belong to a scope of their own."""
    pending = list(nodes)
    while pending:
        node = pending.pop()
        yield node
        if isinstance(node, FUNCTIONS):
            pending += [*node.args.defaults, *filter(None, node.args.kw_defaults)]
            pending += getattr(node, "decorator_list", [])
        elif isinstance(node, gast.ClassDef):
            pending += [*node.decorator_list, *node.bases, *node.keywords]
        elif isinstance(node, gast.comprehension):
            pending += [node.iter, *node.ifs]
        else:
            pending += gast.iter_child_nodes(node)


def names_bound_by(node: Node) -> list[str]:
    """The names that this very node binds or deletes."""
    match node:
        case gast.Name() if not isinstance(node.ctx, gast.Load):
            return [node.id]
        case gast.FunctionDef() | gast.AsyncFunctionDef() | gast.ClassDef():
            return [node.name]
        case gast.Import() | gast.ImportFrom():
            return [alias.asname or alias.name.partition(".")[0] for alias in node.names]
        case gast.MatchAs(name=name) | gast.MatchStar(name=name) | gast.MatchMapping(rest=name):
            return [name] if name else []
    return []


def bound_names(nodes: Iterable[Node]) -> set[str]:
    return {name for node in own_nodes(nodes) for name in names_bound_by(node)}


def declared_names(nodes: Iterable[Node], kind: Any) -> set[str]:
    """The names in this scope's `global` or `nonlocal` statements."""
    return {name for node in own_nodes(nodes) if isinstance(node, kind) for name in node.names}


def contains(nodes: Iterable[Node], kinds: type | tuple[type, ...]) -> bool:
    return any(isinstance(node, kinds) for node in own_nodes(nodes))


def leaves_loop(node: Node) -> bool:
    """Whether a statement holds a `break` or `continue` for a loop around it."""
    if isinstance(node, (gast.Break, gast.Continue)):
        return True
    if isinstance(node, (*FUNCTIONS, gast.ClassDef, gast.expr)):
        return False
    children = node.orelse if isinstance(node, LOOPS) else gast.iter_child_nodes(node)
    return any(map(leaves_loop, children))


def statements(template: str, at: Node, **parts: Any) -> list[Node]:
    """Parse `template`, placed at `at`, with its upper-case names replaced by `parts`.

    A part is a node, a list of nodes to splice in, or a string that renames.
    """
    tree = gast.parse(template)
    for node in gast.walk(tree):
        place(node, at)
        if isinstance(node, gast.Attribute) and at.lineno != at.end_lineno:
            # Python puts a method call on the line where the method's name ends.
            node.end_lineno, node.end_col_offset = at.lineno, at.col_offset
    return _Substitute(parts).visit(tree).body


def expression(template: str, at: Node, **parts: Any) -> Node:
    return statements(f"({template})", at, **parts)[0].value


def constant(value: Any, at: Node) -> Node:
    return place(gast.Constant(value, None), at)


def place(node: Node, at: Node) -> Node:
    """Give `node` the position of `at`."""
    if "lineno" in node._attributes:
        for field in _POSITION:
            setattr(node, field, getattr(at, field))
    return node


class _Substitute(gast.NodeTransformer):
    def __init__(self, parts: dict[str, Any]) -> None:
        self.parts = parts

    def visit_Name(self, node: Node) -> Any:
        part = self.parts.get(node.id, node)
        if isinstance(part, str):
            node.id = part
            return node
        return part

    def visit_Attribute(self, node: Node) -> Node:
        node.attr = self.parts.get(node.attr, node.attr)
        return self.generic_visit(node)

    def visit_FunctionDef(self, node: Node) -> Node:
        node.name = self.parts.get(node.name, node.name)
        return self.generic_visit(node)

    def visit_Expr(self, node: Node) -> Any:
        spliced = isinstance(node.value, gast.Name) and self.parts.get(node.value.id)
        return spliced if isinstance(spliced, list) else self.generic_visit(node)
