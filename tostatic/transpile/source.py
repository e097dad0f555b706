"""Finds the syntax tree of a code object."""

from __future__ import annotations

import ast
import dataclasses
import dis
import functools
import linecache
import warnings
from collections.abc import Iterator
from types import CodeType
from typing import Any

from tostatic.errors import Refusal

FunctionNode = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda


@dataclasses.dataclass(frozen=True)
class Source:
    """A function's tree, and the innermost class around it, which mangles private names."""

    node: FunctionNode
    class_name: str | None


class SourceIndex:
    """The functions in a tree, by what a code object records of them."""

    def __init__(self, tree: ast.AST, class_name: str | None = None) -> None:
        self.functions: dict[tuple[str, int], list[Source]] = {}
        pending = [(tree, class_name)]
        while pending:
            node, class_name = pending.pop()
            if isinstance(node, FunctionNode):
                first = min(n.lineno for n in [node, *getattr(node, "decorator_list", [])])
                key = getattr(node, "name", "<lambda>"), first
                self.functions.setdefault(key, []).append(Source(node, class_name))
            for child in ast.iter_child_nodes(node):
                in_body = isinstance(node, ast.ClassDef) and isinstance(child, ast.stmt)
                pending.append((child, node.name if in_body else class_name))  # type: ignore

    def find(self, code: CodeType) -> Source | None:
        found = self.functions.get((code.co_name, code.co_firstlineno), [])
        if len(found) > 1 and code.co_name == "<lambda>":
            spans = [span for span in _spans(code) if span[0] != span[1]]
            found = [source for source in found if _covers(source.node.body, spans)]
            found.sort(key=lambda source: -source.node.col_offset)
            if not spans and len(found) > 1:
                return None
        return found[0] if found else None


def find_source(code: CodeType, namespace: dict[str, Any]) -> Source:
    """The source of `code`, from its file or whatever else `linecache` knows."""
    text = "".join(linecache.getlines(_file_name(code, namespace), namespace))
    if not text:
        raise Refusal(
            f"`{code.co_qualname}`, whose source is not available",
            "Define it in a file or a notebook cell. If it is pure and has no control flow on "
            "run-time values, mark it with `tostatic.not_to_static`.",
        )
    parsed = _parse(text, code.co_filename)
    source = parsed and parsed.index.find(code)
    if not parsed or not source or not parsed.compiles_to(code):
        raise Refusal(
            f"`{code.co_qualname}`, because {code.co_filename} has changed since it was loaded",
            "Reload the module, or restart Python.",
        )
    return source


def nested_code(code: CodeType) -> Iterator[CodeType]:
    """`code` and all the code objects inside it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested_code(constant)


def _file_name(code: CodeType, namespace: dict[str, Any]) -> str:
    frozen = code.co_filename.startswith("<frozen ")
    return namespace.get("__file__", "") if frozen else code.co_filename


class _ParsedFile:
    def __init__(self, text: str, file_name: str) -> None:
        self.tree, self.file_name = ast.parse(text, file_name), file_name
        self.index = SourceIndex(self.tree)
        self.whole = self._compile(self.tree.body)

    def compiles_to(self, code: CodeType) -> bool:
        """Whether this text gives `code`. A notebook compiles one statement at a time."""
        line = code.co_firstlineno
        around = [node for node in self.tree.body if (node.end_lineno or line) >= line][:1]
        return self._holds(self.whole, code) or self._holds(self._compile(around), code)

    def _compile(self, body: list[ast.stmt]) -> list[CodeType]:
        module, flags = ast.Module(body, []), ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
        return list(nested_code(compile(module, self.file_name, "exec", flags, dont_inherit=True)))

    def _holds(self, compiled: list[CodeType], code: CodeType) -> bool:
        key = code.co_name, code.co_firstlineno
        candidates = [c for c in compiled if (c.co_name, c.co_firstlineno) == key]
        if code in candidates:
            return True
        asserts = {
            line
            for node in ast.walk(self.tree)
            if isinstance(node, ast.Assert)
            for line in range(node.lineno, (node.end_lineno or node.lineno) + 1)
        }
        rewritten = any("@pytest_ar" in inner.co_names for inner in nested_code(code))
        skipped = asserts if rewritten else set()
        return any(_outline(c, skipped) == _outline(code, skipped) for c in candidates)


@functools.lru_cache(maxsize=64)
def _parse(text: str, file_name: str) -> _ParsedFile | None:
    try:
        with warnings.catch_warnings(action="ignore", category=SyntaxWarning):
            return _ParsedFile(text, file_name)
    except SyntaxError:
        return None


def _outline(code: CodeType, skipped_lines: set[int]) -> set[Any]:
    """What `code` does and where, leaving out what depends on how it was compiled."""
    outline: set[Any] = {code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]}
    for step in dis.get_instructions(code):
        line = step.positions and step.positions.lineno
        if line is None or line in skipped_lines or step.argval is None:
            continue
        if isinstance(step.argval, CodeType):
            outline |= _outline(step.argval, skipped_lines)
        elif step.opcode in dis.hasconst or step.opname in ("BINARY_OP", "COMPARE_OP"):
            is_set = isinstance(step.argval, frozenset)
            outline.add((line, step.argval if is_set else step.argrepr))
        elif step.opcode in (*dis.hasname, *dis.haslocal, *dis.hasfree):
            names = step.argval if isinstance(step.argval, tuple) else (step.argval,)
            outline |= {name for name in names if not skipped_lines} | {step.positions} - {None}
    return outline


def _spans(code: CodeType) -> Iterator[tuple[tuple[int, int], tuple[int, int]]]:
    for step in dis.get_instructions(code):
        line, end_line, column, end_column = step.positions or (None,) * 4
        if None not in (line, end_line, column, end_column) and step.opname != "RETURN_VALUE":
            yield (line, column), (end_line, end_column)  # type: ignore[misc]


def _covers(node: Any, spans: list[tuple[tuple[int, int], tuple[int, int]]]) -> bool:
    start, end = (node.lineno, node.col_offset), (node.end_lineno, node.end_col_offset)
    return all(start <= first and last <= end for first, last in spans)
