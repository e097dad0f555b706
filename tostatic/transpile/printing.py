"""Prints rewritten source."""

from __future__ import annotations

import ast
import copy
from types import FunctionType
from typing import Any

import astor

from tostatic.errors import our_fault
from tostatic.transpile.convert import rewrite, with_deep_stack

# astor fails on these, or changes their meaning.
_UNPARSED_EXPRESSIONS = (
    "Constant",
    "JoinedStr",
    "TemplateStr",
    "NamedExpr",
    "Subscript",
    "DictComp",
)
_UNPARSED_STATEMENTS = ("Match", "TryStar", "TypeAlias")


class _Generator(astor.SourceGenerator):
    def visit(self, node: Any, abort: Any = None) -> Any:
        kind = type(node).__name__
        of_number = kind == "Attribute" and isinstance(node.value, ast.Constant)  # `1 .real`
        if kind in _UNPARSED_EXPRESSIONS or of_number:
            return self.write(ast.unparse(node))
        if kind in _UNPARSED_STATEMENTS or getattr(node, "type_params", None):
            for inner in ast.walk(node):  # Indenting a docstring's lines would change it.
                if isinstance(inner, ast.Expr) and isinstance(inner.value, ast.Constant):
                    inner.value = ast.Name(ast.unparse(inner.value))
            for line in ast.unparse(node).split("\n"):
                self.statement(node, line)
            return None
        return super().visit(node)


def rewritten_source(function: FunctionType) -> str:
    tree: Any = rewrite(function)[1]
    name = function.__code__.co_name
    tree.name = name if name.isidentifier() else name.strip("<>") + "_"

    def text() -> str:
        own = copy.deepcopy(tree)  # astor marks the nodes.
        return astor.to_source(own, source_generator_class=_Generator, pretty_source="".join)

    with our_fault(f"`{function.__code__.co_qualname}`"):
        return with_deep_stack(text, function.__code__).lstrip("\n")
