"""Makes converted functions: source to gast, rewritten, compiled, and cached by code object."""

from __future__ import annotations

import ast
import contextlib
import dataclasses
import enum
import functools
import inspect
import re
import sys
import threading
import weakref
from collections.abc import Callable, Mapping
from types import CellType, CodeType, FunctionType
from typing import Any, Generic, TypeVar

import gast

from tostatic.base import limits
from tostatic.errors import Refusal, our_fault
from tostatic.transpile import source as sources
from tostatic.transpile import syntax
from tostatic.transpile.resuming import StepRewriter
from tostatic.transpile.source import Definition, Definitions, find_source, is_thunk, nested_code
from tostatic.transpile.statements import FunctionRewriter

T = TypeVar("T")


class CodeMap(Generic[T]):
    """A weak map by identity: code objects from different files can be equal."""

    def __init__(self) -> None:
        self.entries: dict[int, tuple[Any, T]] = {}

    def get(self, code: CodeType) -> T | None:
        entry = self.entries.get(id(code))
        return entry and entry[1]

    def put(self, code: CodeType, value: T) -> T:
        key, entries = id(code), self.entries
        entries[key] = weakref.ref(code, lambda _: entries.pop(key, None)), value
        return value


class Form(enum.Enum):
    """What a call of the converted function does. The last two take no arguments, but cells."""

    SAME = "what a call of the original does"
    PUSH = "runs a generator to its end, and hands each item to the frame"
    STEP = "runs a generator up to its next item"


@dataclasses.dataclass(frozen=True)
class Converted:
    """has_handlers: whether the original has `try` or `with`."""

    code: CodeType
    prefix: str
    has_handlers: bool


_CONVERTED: dict[Form, CodeMap[Converted]] = {form: CodeMap() for form in Form}
_NESTED: CodeMap[Definition] = CodeMap()
GENERATED: CodeMap[bool] = CodeMap()
_LOCK = threading.RLock()  # A function has one conversion, whichever thread asks first.


def is_generated(code: CodeType) -> bool:
    """Whether `code` is a converted function, or one of the closures that it hands over."""
    return id(code) in GENERATED.entries


def is_nested(code: CodeType) -> bool:
    """Whether `code` is that of a function defined by converted code."""
    return id(code) in _NESTED.entries


def convert(
    function: FunctionType,
    frame: Any,
    form: Form = Form.SAME,
    own: Mapping[str, CellType] | None = None,
) -> FunctionType:
    """The rewritten `function`, with its globals, cells and defaults. Each call makes a `frame`.

    own: a generator's variables.
    """
    converted = conversion(function, form)
    cells = dict(zip(function.__code__.co_freevars, function.__closure__ or ()), **own or {})
    cells[f"{converted.prefix}Frame"] = CellType(frame)
    closure = tuple(cells.get(name, CellType()) for name in converted.code.co_freevars)
    result = FunctionType(
        converted.code, function.__globals__, None, function.__defaults__, closure
    )
    for name in (*functools.WRAPPER_ASSIGNMENTS, "__kwdefaults__", "__dict__"):
        setattr(result, name, getattr(function, name))
    return result


def conversion(function: FunctionType, form: Form = Form.SAME) -> Converted:
    code, cache = function.__code__, _CONVERTED[form]
    if found := cache.get(code):
        return found
    with _LOCK:
        return cache.get(code) or cache.put(code, rewrite(function, form)[0])


def rewrite(function: FunctionType, form: Form = Form.SAME) -> tuple[Converted, ast.AST]:
    """The conversion and its tree, which is too large to keep."""
    code = function.__code__
    source = _NESTED.get(code) or find_source(code, function.__globals__)
    with our_fault(f"`{code.co_qualname}`"):
        return with_deep_stack(lambda: _compile(code, source, form), code)


def with_deep_stack(work: Callable[[], T], code: CodeType) -> T:
    """A long sum or `elif` chain is a deep tree, and gast and astor recurse on it."""
    with contextlib.suppress(RecursionError):
        return work()
    with _LOCK:
        limit = sys.getrecursionlimit()
        sys.setrecursionlimit(limit + limits.SYNTAX_FRAMES)
        try:
            return work()
        except RecursionError:
            what = f"`{code.co_qualname}`, which is nested too deeply"
            raise Refusal(what, "Split its longest expression or chain of `elif`s.") from None
        finally:
            sys.setrecursionlimit(limit)


def _compile(original: CodeType, source: Definition, form: Form) -> tuple[Converted, ast.AST]:
    function = _bare_function(gast.ast_to_gast(source.node))
    has_handlers = syntax.contains(function.body, (gast.Try, gast.TryStar, gast.With))
    prefix = _unused_prefix(function)
    function.name = f"{prefix}_function"
    rewriter = (
        StepRewriter(function, prefix, source.class_name)
        if form is Form.STEP
        else FunctionRewriter(function, prefix, source.class_name, form is Form.PUSH)
    )
    function.body, names = rewriter.rewrite(original), [*original.co_freevars, f"{prefix}Frame"]
    if form is not Form.SAME:
        function.args = gast.arguments([], [], None, [], [], None, [])
        names += sorted(rewriter.given_names)

    # The wrappers never run. They give the compiler the free variables and the private names.
    free = ", ".join(names)
    wrappers = f"class {source.class_name or '_'}:\n def {prefix}_scope({free}): BODY"
    module = gast.Module(syntax.statements(wrappers, function, BODY=[function]), [])
    tree = ast.fix_missing_locations(gast.gast_to_ast(module))
    name = function.name
    del function, module, rewriter  # Or the garbage collector would walk both trees.
    compiled = sources.compile_quietly(tree, original.co_flags & sources.FUTURE_FLAGS)
    code = next(code for code in nested_code(compiled) if code.co_name == name)
    if code.co_flags & inspect.CO_GENERATOR:  # `types.coroutine` may have made it awaitable.
        code = code.replace(
            co_flags=code.co_flags | original.co_flags & inspect.CO_ITERABLE_COROUTINE
        )
    rewritten = tree.body[0].body[0].body[0]  # type: ignore[attr-defined]
    index = Definitions(rewritten, source.class_name)
    code = _Finisher(original, code.co_qualname, prefix, index).finish(code, generated=True)
    return Converted(code, prefix, has_handlers), rewritten


def _bare_function(node: Any) -> Any:
    """A `def` without what was evaluated when the function was made."""
    if isinstance(node, gast.Lambda):
        body = syntax.statements("return X", node.body, X=node.body)
        arguments, node = node.args, syntax.statements("def _(): BODY", node, BODY=body)[0]
        node.args = arguments
    node.decorator_list, node.returns, node.type_params = [], None, []
    node.args.defaults, node.args.kw_defaults = [], [None] * len(node.args.kwonlyargs)
    for parameter in gast.iter_child_nodes(node.args):
        parameter.annotation = None
    return node


def _unused_prefix(function: Any) -> str:
    nodes = list(gast.walk(function))
    names = {name for node in nodes for name in syntax.names_bound_by(node)}
    names |= {node.id for node in nodes if isinstance(node, gast.Name)}
    prefix = "_ts"
    while any(name.startswith(prefix) for name in names):
        prefix += "x"
    return prefix


@dataclasses.dataclass
class _Finisher:
    """Gives compiled code the user's names, and notes which parts are rewritten already."""

    original: CodeType
    qualified_name: str
    prefix: str
    index: Definitions

    def finish(self, code: CodeType, generated: bool, in_class: bool = False) -> CodeType:
        constants = [
            self.finish_inner(value, generated, in_class)
            if isinstance(value, CodeType)
            else self.rename(value)
            for value in code.co_consts
        ]
        source = None if generated else self.index.find(code)
        name, qualified = code.co_name, self.rename(code.co_qualname)
        if generated and not in_class:
            name, qualified = self.original.co_name, self.original.co_qualname
        elif found := re.fullmatch(rf"{self.prefix}_(\w+comp|generatorexp)_\d+", name):
            name = f"<{found[1].replace('generatorexp', 'genexpr')}>"
            qualified = f"{self.original.co_qualname}.<locals>.{name}"
        code = code.replace(co_consts=tuple(constants), co_name=name, co_qualname=qualified)
        code = code.replace(co_filename=self.original.co_filename)
        if generated:
            GENERATED.put(code, True)
        elif source and not is_thunk(source.node):
            _NESTED.put(code, source)
        return code

    def finish_inner(self, code: CodeType, generated: bool, in_class: bool) -> CodeType:
        """Closures and class bodies use the frame. The user's own functions cannot name it."""
        uses_frame = any(name in (self.prefix, f"{self.prefix}v") for name in code.co_freevars)
        is_class = not code.co_flags & 1 or code.co_name.startswith("<generic")
        is_closure = re.fullmatch(rf"{self.prefix}_[a-z]+(?<!comp)(?<!exp)_\d+", code.co_name)
        return self.finish(code, generated and bool(uses_frame or is_closure), is_class)

    def rename(self, value: Any) -> Any:
        if not isinstance(value, str) or not value.startswith(self.qualified_name):
            return value
        inner = re.sub(rf"{self.prefix}_\w+\.<locals>\.", "", value[len(self.qualified_name) :])
        return self.original.co_qualname + inner
