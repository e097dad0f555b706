"""Questions about gast trees, and templates that build them."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator
from typing import Any

import gast

Node = Any
FUNCTIONS = (gast.FunctionDef, gast.AsyncFunctionDef, gast.Lambda)
LOOPS = (gast.For, gast.AsyncFor, gast.While)
_NAME_FIELDS = {gast.Name: "id", gast.Attribute: "attr", gast.FunctionDef: "name"}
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
    return _instance(_parsed(template), at, parts)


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


@functools.lru_cache(maxsize=1024)
def _parsed(template: str) -> list[Node]:
    return gast.parse(template).body


def _instance(model: Any, at: Node, parts: dict[str, Any]) -> Any:
    """A copy of a template's node, list or field, with the parts put in."""
    if isinstance(model, list):
        made = [_instance(item, at, parts) for item in model]
        return [node for item in made for node in (item if isinstance(item, list) else [item])]
    if not isinstance(model, gast.AST):
        return model
    inner = model.value if isinstance(model, gast.Expr) else model
    part = parts.get(inner.id) if isinstance(inner, gast.Name) else None
    if isinstance(part, list) or (isinstance(part, gast.AST) and inner is model):
        return part
    node = type(model)(*[_instance(getattr(model, name), at, parts) for name in model._fields])
    if field := _NAME_FIELDS.get(type(node)):
        setattr(node, field, parts.get(getattr(node, field), getattr(node, field)))
    place(node, at)
    if isinstance(node, gast.Attribute) and at.lineno != at.end_lineno:
        # Python puts a method call on the line where the method's name ends.
        node.end_lineno, node.end_col_offset = at.lineno, at.col_offset
    return node
