"""What is private to a library is reached only through that library's `*_internals.py`."""

import ast
import re

import pytest

from tests import ROOT

PACKAGE = ROOT / "tostatic"
# These begin with an underscore, and yet are documented.
DOCUMENTED = {"_asdict", "_attributes", "_fields", "_getframe", "_make", "_replace", "_thread"}
DOCUMENTED |= {"_missing_"}  # Of an enum.
DOCUMENTED.add("_value_")
# Modules' paths, JAX's classes of traces, and XLA's attributes.
TELLTALE = re.compile(r"\b(jax|jaxlib|numpy)\._[a-z]|^[A-Za-z]+Trace$|^xla_|^mhlo\.|^inlineable$")


def is_private(name):
    return bool(re.match(r"_[A-Za-z]|__\w*[^_]$", name)) and name not in DOCUMENTED


def defined_in(tree):
    for node in ast.walk(tree):
        if isinstance(node, (ast.FunctionDef, ast.ClassDef)):
            yield node.name
        elif isinstance(getattr(node, "ctx", None), ast.Store):
            yield getattr(node, "id", None) or getattr(node, "attr", None)


def private_uses(tree, ours):
    """ours: the names that the package defines, and so may read from any object."""
    for node in ast.walk(tree):
        match node:
            case ast.Import(names):
                found = [part for alias in names for part in alias.name.split(".")]
            case ast.ImportFrom(module, names) if not module.startswith("tostatic"):
                found = [*module.split("."), *(alias.name for alias in names)]
            case ast.Attribute(ast.Name("jax" | "jnp" | "lax" | "np"), name):
                found = [name]
            case ast.Attribute(_, name) if name not in ours:
                found = [name]
            case ast.Call(ast.Name("getattr" | "hasattr"), [_, ast.Constant(name), *_]):
                found = [name] * (name not in ours)
            case ast.Constant(str(name)) | ast.keyword(str(name)) if TELLTALE.search(name):
                yield node.lineno, name
                continue
            case _:
                continue
        yield from ((node.lineno, name) for name in found if is_private(name))


def test_no_other_module_uses_one():
    trees = {x: ast.parse(x.read_text(encoding="utf-8")) for x in sorted(PACKAGE.rglob("*.py"))}
    trees = {path: tree for path, tree in trees.items() if not path.stem.endswith("_internals")}
    ours = {name for tree in trees.values() for name in defined_in(tree)}
    uses = [
        f"{path.relative_to(PACKAGE)}:{line}: {name}"
        for path, tree in trees.items()
        for line, name in private_uses(tree, ours)
    ]
    assert uses == []


@pytest.mark.parametrize(
    "source",
    [
        "import _signal",
        "from jax._src import core",
        "from collections import _tuplegetter",
        "np._NoValue",
        "tracer._trace",
        "getattr(function, '_implementation', None)",
        "kind == 'DynamicJaxprTrace'",
        "module == 'jax._src.api'",
        "mark(x, xla_cpu_small_call='true')",
    ],
)
def test_each_way_to_use_one_is_seen(source):
    assert list(private_uses(ast.parse(source), set()))
