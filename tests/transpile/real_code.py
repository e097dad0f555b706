"""Converts whole modules of real code, for the quick tests and for prove_on_stdlib.py."""

import ast
import contextlib
import functools
import inspect
import linecache
import warnings
from types import CellType, FunctionType

from tostatic.errors import Refusal
from tostatic.transpile.convert import conversion, convert, is_generated, is_nested, rewrite
from tostatic.transpile.plain import Frame
from tostatic.transpile.printing import rewritten_source


def function_of(code, namespace):
    return FunctionType(code, namespace, closure=tuple(CellType() for _ in code.co_freevars))


def with_inner_functions(function):
    """`function`, and all that its conversion defines, at any depth."""
    yield function
    for code in outermost_functions(conversion(function).code):
        assert is_nested(code) or code.co_name in ("<lambda>", "<genexpr>"), code
        if is_nested(code):
            yield from with_inner_functions(function_of(code, function.__globals__))


def outermost_functions(code):
    """The code of each `def` and `lambda` of the user's in `code` that is inside no other."""
    for inner in filter(inspect.iscode, code.co_consts):
        if not is_generated(inner) and _is_function(inner):
            yield inner
        else:
            yield from outermost_functions(inner)


def _is_function(code):
    if not code.co_flags & inspect.CO_OPTIMIZED:
        return False
    if is_nested(code):
        return True
    # Comprehensions, annotations and type parameters have code too, which takes odd arguments.
    written = code.co_name == "<lambda>" or code.co_name.isidentifier()
    lazy = code.co_name == "__annotate__" or code.co_varnames[:1] == (".format",)
    return written and not lazy and not _is_type_expression(code)


def _is_type_expression(code):
    line = linecache.getline(code.co_filename, code.co_firstlineno).lstrip()
    starts_def = line.startswith(("@", f"def {code.co_name}", f"async def {code.co_name}"))
    return code.co_name != "<lambda>" and not starts_def


def functions_in_file(path):
    """Every function in a file, which is compiled but not run."""
    with warnings.catch_warnings(action="ignore"):
        module = compile(path.read_bytes(), str(path), "exec", dont_inherit=True)
    for code in outermost_functions(module):
        yield from with_inner_functions(function_of(code, {}))


def check_printing(function):
    """The printed source must parse back to the very tree that was compiled."""
    with warnings.catch_warnings(action="ignore"):
        (printed,) = ast.parse(rewritten_source(function)).body
        tree = rewrite(function)[1]
        printed.name = tree.name
        assert ast.unparse(printed) == ast.unparse(tree), function


class Swap:
    """Replaces the functions of a module by converted ones, wherever the module holds them."""

    def __init__(self):
        self.converted, self.refused, self.seen, self.writes = {}, [], {}, []

    def prepare(self, module):
        self.namespace = vars(module)
        self.visit_items(self.namespace, functools.partial(setattr, module))

    def apply(self):
        """Kept apart from `prepare`, since the converter uses the standard library itself."""
        for write in self.writes:
            with contextlib.suppress(AttributeError, TypeError):
                write()

    def visit_items(self, items, write):
        for key, value in list(items.items()):
            if (new := self.visit(value)) is not value:
                self.writes.append(functools.partial(write, key, new))

    def visit(self, value):
        if id(value) not in self.seen:
            self.seen[id(value)] = value, value
            self.seen[id(value)] = value, self.replacement(value)
        return self.seen[id(value)][1]

    def replacement(self, value):
        kind = type(value)
        if kind is FunctionType:
            return self.function(value)
        if kind in (staticmethod, classmethod):
            inner = self.visit(value.__func__)
            return value if inner is value.__func__ else kind(inner)
        if kind is property:
            return property(*map(self.visit, (value.fget, value.fset, value.fdel)), value.__doc__)
        if kind is dict and "__name__" not in value:
            self.visit_items(value, value.__setitem__)
        if issubclass(kind, type) and value.__module__ == self.namespace["__name__"]:
            self.visit_items(vars(value), functools.partial(type.__setattr__, value))
        return value

    def function(self, function):
        for cell in function.__closure__ or ():  # where a decorator keeps what it wraps
            if cell != CellType() and type(cell.cell_contents) is FunctionType:
                self.visit_items({"cell_contents": cell.cell_contents}, cell.__setattr__)
        code = function.__code__
        unwritten = code.co_filename == "<string>" or code.co_name == "__annotate__"
        if function.__globals__ is not self.namespace or unwritten:
            return function
        try:
            self.converted.update({id(f.__code__): f for f in with_inner_functions(function)})
        except Refusal as refusal:
            self.refused.append(refusal.what)
            return function
        return convert(function, Frame)
