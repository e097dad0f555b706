"""`eval` of a constant string, which is staged as if it stood in the function."""

from __future__ import annotations

import ast
import functools
import linecache
import types
from typing import Any

from tostatic.errors import Refusal
from tostatic.stage.core import bridges, calls, exceptions, heap
from tostatic.transpile.plain import Cells

# These see other variables in `eval` than in a function.
_SCOPED = ast.Lambda, ast.comprehension, ast.NamedExpr, ast.Yield, ast.YieldFrom, ast.Await


def evaluate(scope: Cells, *args: object, **kwargs: object) -> Any:
    if kwargs or len(args) != 1 or type(text := bridges.constant(args[0])) is not str:
        raise Refusal("`eval` of anything but one string", "Write the expression itself.")
    tree = exceptions.natively(ast.parse, text.lstrip(" \t"), "<string>", "eval")
    if any(isinstance(node, _SCOPED) for node in ast.walk(tree)):
        raise Refusal("`eval` of text that binds names", "Write the expression itself.")
    names = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
    given = {name: value for name, value in scope.bound().items() if name in names}
    code = _code_of(f"lambda {', '.join(given)}: ({ast.unparse(tree)})\n")
    return calls.call(heap.born(types.FunctionType(code, scope.globals)), *given.values())


@functools.cache
def _code_of(source: str) -> types.CodeType:
    """With a file that only `linecache` has, where the transpiler finds the source."""
    name = f"<eval {source.strip()}>"
    linecache.cache[name] = len(source), None, [source], name
    constants = compile(source, name, "exec", dont_inherit=True).co_consts
    return next(x for x in constants if isinstance(x, types.CodeType))
