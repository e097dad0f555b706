"""Imports run one way along the pipeline."""

import ast
import graphlib
import re
from pathlib import Path

import tostatic

PACKAGE = Path(tostatic.__path__[0])
PARTS = {path.stem for path in PACKAGE.iterdir()}
# The adapters are a part of staging that is loaded late.
MERGED = {"interop": "stage"}
PIPELINE = ["transpile", "stage", "passes", "lower", "executable", "cache", "function", "export"]


def imported_by(path):
    """Every module that the file imports, inside functions too."""
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def imports_of_parts():
    found = {}
    for path in PACKAGE.rglob("*.py"):
        part = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        found.setdefault(MERGED.get(part, part), set()).update(imported_by(path))
    return found


def graph():
    def part_of(module):
        name = [*module.split("."), ""][1]
        return MERGED.get(name, name) if name in PARTS else "__init__"

    return {
        part: {part_of(module) for module in modules if module.startswith("tostatic")} - {part}
        for part, modules in imports_of_parts().items()
    }


def test_no_part_imports_a_later_one():
    needs = graph()
    for earlier, later in zip(PIPELINE, PIPELINE[1:]):
        needs[later].add(earlier)
    graphlib.TopologicalSorter(needs).prepare()  # It raises on a cycle, and names it.


def test_the_ends_of_the_pipeline_know_nothing_of_each_other():
    needs = graph()
    assert needs["ir"] == set()
    assert needs["transpile"] == {"errors"}
    assert not (needs["passes"] | needs["lower"]) & {"transpile", "numpy"}
    assert not [x for x in imports_of_parts()["transpile"] if x.startswith(("jax", "numpy"))]


def test_private_modules_of_jax_are_imported_in_one_file():
    def is_private(module):
        return re.match(r"(jax|jaxlib)(\.\w+)*\._[a-z]", module)

    files = [path.name for path in PACKAGE.rglob("*.py") if any(map(is_private, imported_by(path)))]
    assert files == ["jax_internals.py"]
