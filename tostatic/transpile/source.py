"""Finds the syntax tree of a code object."""

from __future__ import annotations
import __future__

import ast
import contextlib
import dataclasses
import dis
import functools
import inspect
import linecache
import re
import sys
import warnings
from collections.abc import Iterator
from types import CodeType
from typing import Any

from tostatic.base.python_internals import interactive_source
from tostatic.errors import Refusal

FunctionNode = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
FUTURE_FLAGS = __future__.annotations.compiler_flag
_FILE_NAME = "<tostatic>"
_SILENCE = ("ignore", None, Warning, re.compile(_FILE_NAME), 0)


@dataclasses.dataclass(frozen=True)
class Definition:
    """A function's tree, and the innermost class around it, which mangles private names."""

    node: FunctionNode
    class_name: str | None


class Definitions:
    """The functions in a tree, by what a code object records of them."""

    def __init__(self, tree: ast.AST, class_name: str | None = None) -> None:
        self.functions: dict[tuple[str, int], list[Definition]] = {}
        pending = [(tree, class_name)]
        while pending:
            node, class_name = pending.pop()
            if isinstance(node, FunctionNode):
                first = min(n.lineno for n in [node, *getattr(node, "decorator_list", [])])
                key = getattr(node, "name", "<lambda>"), first
                self.functions.setdefault(key, []).append(Definition(node, class_name))
            for child in ast.iter_child_nodes(node):
                in_body = isinstance(node, ast.ClassDef) and isinstance(child, ast.stmt)
                pending.append((child, node.name if in_body else class_name))  # type: ignore

    def find(self, code: CodeType) -> Definition | None:
        found = self.functions.get((code.co_name, code.co_firstlineno), [])
        if len(found) > 1 and code.co_name == "<lambda>":
            spans = [span for span in _spans(code) if span[0] != span[1]]
            found = [source for source in found if _covers(source.node.body, spans)]
            found.sort(key=lambda s: (-s.node.lineno, -s.node.col_offset, is_thunk(s.node)))
            if not spans:  # Python 3.12 gives no position to a body that is a constant.
                found = [source for source in found if _compiles_like(source.node, code)]
        return found[0] if found else None


def find_source(code: CodeType, namespace: dict[str, Any]) -> Definition:
    """The source of `code`. A text counts only if compiling it gives `code` again."""
    has_text, pytest = False, namespace.get("__loader__") if "@pytest_ar" in namespace else None
    for text in filter(None, _texts(code, namespace)):
        has_text = True
        for statement in (None, code.co_firstlineno):  # A notebook compiles one at a time.
            with contextlib.suppress(SyntaxError, ValueError):
                known = _fingerprints(text, code.co_flags & FUTURE_FLAGS, statement, pytest)
                if source := _fingerprint(code) in known and _index(text).find(code):
                    return source
    # All code from `exec` and `eval` shares this name with the text of `python -c`.
    if has_text and code.co_filename != "<string>":
        raise Refusal(
            f"`{code.co_qualname}`, because {code.co_filename} has changed since it was loaded",
            "Reload the module, or restart Python. If an import hook rewrites it, turn that off.",
        )
    raise Refusal(
        f"`{code.co_qualname}`, whose source is not available",
        "Define it in a file or a notebook cell. If it is pure and has no control flow on "
        "run-time values, mark it with `tostatic.not_to_static`.",
    )


def compile_quietly(source: Any, flags: int) -> Any:
    """Compile, without repeating the warnings that the user saw when the code was loaded.

    `warnings.catch_warnings` would swap the filters of all threads. This one matches only us.
    """
    filters: Any = warnings.filters
    filters.insert(0, _SILENCE)
    try:
        return compile(source, _FILE_NAME, "exec", flags, dont_inherit=True)
    finally:
        with contextlib.suppress(ValueError):
            filters.remove(_SILENCE)


def is_thunk(node: Any) -> bool:
    """Whether the rewriting made this lambda: those stand where their body does."""
    body = node.body if isinstance(node, ast.Lambda) else None
    return bool(body and (body.lineno, body.col_offset) == (node.lineno, node.col_offset))


def nested_code(code: CodeType) -> Iterator[CodeType]:
    """`code` and all the code objects inside it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested_code(constant)


def _texts(code: CodeType, namespace: dict[str, Any]) -> Iterator[str | bytes]:
    """What may be the text around `code`: as remembered, as it is now, and as its loader has it."""
    name = code.co_filename
    if name.startswith("<frozen "):
        name = namespace.get("__file__", "")
    with contextlib.suppress(UnicodeError):  # linecache takes any file in a zip for UTF-8.
        yield "".join(linecache.getlines(name, namespace))
        linecache.checkcache(name)
        yield "".join(linecache.getlines(name, namespace))
    with contextlib.suppress(AttributeError, OSError):
        yield namespace.get("__loader__").get_data(name)  # type: ignore[union-attr]
    yield interactive_source(code)


@functools.lru_cache(maxsize=64)
def _index(text: str | bytes) -> Definitions:
    return Definitions(compile_quietly(text, ast.PyCF_ONLY_AST))


@functools.lru_cache(maxsize=64)
def _fingerprints(text: str | bytes, flags: int, line: int | None, pytest: Any) -> set[Any]:
    """Those of all the code in `text`, or in each statement at `line`. pytest: its loader."""
    tree = compile_quietly(text, ast.PyCF_ONLY_AST)
    if rewrite := getattr(sys.modules.get(type(pytest).__module__), "rewrite_asserts", None):
        rewrite(tree, text.encode() if isinstance(text, str) else text, None, pytest.config)
    if line:
        later = [node for node in tree.body if (node.end_lineno or 0) >= line]
        parts = [ast.Module([node], []) for node in later if node.lineno <= later[0].end_lineno]
    flags |= ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
    compiled = [compile_quietly(part, flags) for part in (parts if line else [tree])]
    return {_fingerprint(code) for part in compiled for code in nested_code(part)}


def _fingerprint(value: Any) -> Any:
    """Like a code object's own equality, but NaN is NaN, and a decorator may have set flags."""
    if isinstance(value, (tuple, frozenset)):
        return type(value)(map(_fingerprint, value))
    if not isinstance(value, CodeType):
        return repr(value) if isinstance(value, (float, complex)) else (type(value), value)
    flags = value.co_flags & ~inspect.CO_ITERABLE_COROUTINE
    bare = value.replace(co_consts=(), co_flags=flags)
    return bare, value.co_firstlineno, value.co_linetable, _fingerprint(value.co_consts)


def _spans(code: CodeType) -> Iterator[tuple[tuple[int, int], tuple[int, int]]]:
    for step in dis.get_instructions(code):
        line, end_line, column, end_column = step.positions or (None,) * 4
        if None not in (line, end_line, column, end_column) and step.opname != "RETURN_VALUE":
            yield (line, column), (end_line, end_column)  # type: ignore[misc]


def _compiles_like(node: Any, code: CodeType) -> bool:
    module = ast.Module([ast.copy_location(ast.Expr(node), node)], [])
    own = [*filter(inspect.iscode, compile_quietly(module, 0).co_consts)][-1]
    shapes = {(c.co_code, c.co_varnames, _fingerprint(c.co_consts)) for c in (own, code)}
    return len(shapes) == 1


def _covers(node: Any, spans: list[tuple[tuple[int, int], tuple[int, int]]]) -> bool:
    start, end = (node.lineno, node.col_offset), (node.end_lineno, node.end_col_offset)
    return all(start <= first and last <= end for first, last in spans)
