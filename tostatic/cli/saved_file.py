"""`tostatic run` and `tostatic inspect`, which need a saved file and no compiler."""

from __future__ import annotations

import argparse
import ast
import os
import re
import sys
from collections.abc import Iterable
from typing import Any

import jax
import numpy as np

from tostatic.base.spec import InputSpec
from tostatic.cli import array_files
from tostatic.export import container, patterns
from tostatic.export.entry import Entry
from tostatic.export.loading import load
from tostatic.export.nests import map_nest


def inspect(options: argparse.Namespace) -> None:
    program = load(options.file)
    print(f"saved with JAX {program.jax_version}")
    for name, entry in program.entries.items():
        print(f"entry {name}: {', '.join(entry.platforms)}" + "; gradients" * entry.has_gradients)
        for path, leaf in _leaves(entry.input_spec).items():
            is_spec = isinstance(leaf, InputSpec)
            text = f"{leaf.library} {patterns.type_text(leaf.dtype, leaf.shape)}" if is_spec else ""
            print(f"  {path}: {text or patterns.describe(leaf)}")
    weights = _leaves(dict(program.weights))
    print(f"weights: {sum(getattr(x, 'nbytes', 0) for x in weights.values()):,} bytes")
    for name, value in weights.items():
        print(f"  {name}: {patterns.describe(value)}")


def run(options: argparse.Namespace) -> None:
    program = load(options.file)
    entry = program[options.entry or next(iter(program.entries))]
    arguments, files = _arguments(entry, options.inputs)
    require_apart(options.output, [options.file, options.save], "which is the program")
    if not options.overwrite:
        for path in (options.output, options.save):
            require_apart(path, files, "an input. Choose another name, or add --overwrite.")
    kept = entry.find((), arguments).kept
    owners = [kept[write.owner] for write in entry.saved.plan.writes]
    written = _written(arguments, set(map(id, owners)))
    changes_state = any(not _written(arguments, {id(owner)}) for owner in owners)
    _report(entry(**arguments), written, options.output)
    if options.save:
        program.save(options.save)
    elif changes_state:
        print(f"tostatic: `{entry.name}` changes its state, which --save keeps", file=sys.stderr)


def require_apart(output: str | None, paths: Iterable[str | None], what: str) -> None:
    def identity(path: str) -> object:
        found = os.stat(path) if os.path.exists(path) else None
        return (found.st_dev, found.st_ino) if found else os.path.realpath(path)

    for path in paths:
        if output and path and identity(output) == identity(path):
            raise ValueError(f"writing {output} would replace {path}, {what}")


def _parts(nest: object, path: str) -> dict[str, Any]:
    if not isinstance(nest, (dict, list, tuple)):
        return {}
    parts = nest.items() if isinstance(nest, dict) else enumerate(nest)
    return {f"{path}.{key}" if path else str(key): part for key, part in parts}


def _leaves(nest: object, path: str = "") -> dict[str, Any]:
    """By paths such as `batch.images` and `pair.0`, in the order of `map_nest`."""
    if not isinstance(nest, (dict, list, tuple)):
        return {path: nest}
    inner = (_leaves(part, name) for name, part in _parts(nest, path).items())
    return {name: leaf for leaves in inner for name, leaf in leaves.items()}


def _arguments(entry: Entry, inputs: list[str]) -> tuple[dict[str, Any], list[str]]:
    """The arguments by name, and the files that they came from."""
    wanted, files = _leaves(entry.input_spec), list[str]()
    named, unnamed = list[tuple[str, Any]](), list[Any]()
    for text in inputs:
        name, is_named, value = text.partition("=")
        if not is_named or os.path.exists(text):
            files.append(text)
            found = array_files.read(text)
            arrays = found if isinstance(found, dict) else {"arr_0": found}
            for key, array in arrays.items():  # These are the names that `np.savez` makes up.
                is_next = re.fullmatch(r"arr_\d+", key) and (found is array or key not in wanted)
                unnamed.append(array) if is_next else named.append((key, array))
            continue
        try:
            named.append((name, ast.literal_eval(value)))
        except (SyntaxError, ValueError):
            is_text = isinstance(wanted.get(name), str)
            named.append((name, value if is_text else _named_file(name, value)))
            files += [] if is_text else [value]
    given = dict(named)
    missing = [k for k, x in wanted.items() if isinstance(x, InputSpec) and k not in given]
    if len(unnamed) != len(missing) or given.keys() - wanted.keys() or len(given) < len(named):
        came = f"{len(unnamed)} unnamed arrays and {[name for name, _ in named]}"
        raise TypeError(f"`{entry.name}` takes {list(wanted)}, but was given {came}")
    given.update(zip(missing, unnamed))
    leaves = (_converted(given[k], x) if k in given else x for k, x in wanted.items())
    return map_nest(lambda _: next(leaves), entry.input_spec), files


def _named_file(name: str, path: str) -> Any:
    if not os.path.exists(path):
        raise ValueError(f"{path!r}, given for `{name}`, is neither a file nor a Python literal")
    found = array_files.read(path)
    if not isinstance(found, dict):
        return found
    if name not in found and len(found) != 1:
        raise ValueError(f"{path} has no array `{name}`, only {list(found)}")
    return found[name] if name in found else next(iter(found.values()))


def _converted(value: object, wanted: object) -> Any:
    """A file holds a number as an array, and a random key as its data. Text has no dtype."""
    is_key = isinstance(wanted, InputSpec) and not isinstance(wanted.dtype, np.dtype)
    if isinstance(value, array_files.Table):
        like = wanted if isinstance(wanted, InputSpec) else np.asarray(wanted)
        value = value.as_array(
            np.dtype(np.uint32 if is_key else like.dtype), len(like.shape) + is_key
        )
    if not isinstance(wanted, InputSpec):
        return value.item() if isinstance(value, np.ndarray) and not value.shape else value
    if is_key:
        kind = jax.random.key_impl(jax.numpy.zeros((), wanted.dtype))
        return jax.random.wrap_key_data(jax.numpy.asarray(value, np.uint32), impl=kind)
    fits = np.can_cast(np.asarray(value).dtype, wanted.dtype, "same_kind")
    return np.asarray(value, wanted.dtype) if fits and not isinstance(value, np.ndarray) else value


def _written(nest: object, owners: set[int], path: str = "") -> dict[str, Any]:
    """The arrays and containers in `nest` that the program may write to, as `NAME_after`."""
    if id(nest) in owners:
        return {f"{path}_after": nest}
    found = (_written(part, owners, name) for name, part in _parts(nest, path).items())
    return {name: part for parts in found for name, part in parts.items()}


def _report(result: object, written: dict[str, Any], path: str | None) -> None:
    has_result = result is not None or not written
    if path is None:
        with np.printoptions(threshold=sys.maxsize, floatmode="unique"):
            print(*[result] * has_result, *(f"{k} = {x}" for k, x in written.items()), sep="\n")
        return
    if array_files.suffix_of(path) != ".npz":
        written = {name: value for name, value in written.items() if value is not result}
    arrays = dict[str, np.ndarray]()
    for name, value in {"result": result, **written}.items():
        is_row = isinstance(value, list) and all(isinstance(x, (int, float)) for x in value)
        leaves = {name: value} if is_row else _leaves(value, name)
        arrays |= {k: container.on_host(x) for k, x in leaves.items() if x is not None}
    if opaque := [name for name, array in arrays.items() if array.dtype.hasobject]:
        raise ValueError(f"{opaque[0]} is no array, so it can only be printed")
    array_files.write(path, arrays)
