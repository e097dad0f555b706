"""Strings that hold run-time values. The host makes them, from copies of those values."""

from __future__ import annotations

import contextlib
import functools
import itertools
import operator
import re
from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from tostatic.base.checks import Failure
from tostatic.errors import Refusal
from tostatic.runtime import steps, storage
from tostatic.runtime.steps import Build
from tostatic.runtime.storage import UNBOUND
from tostatic.stage.containers import ropes, strings, text_prelude, words
from tostatic.stage.containers.contents import held_by
from tostatic.stage.containers.long_tuples import LongTuple
from tostatic.stage.containers.strings import Measure, String
from tostatic.stage.core import (
    bridges,
    calls,
    choices,
    exceptions,
    heap,
    operations,
    outside,
    provenance,
)
from tostatic.stage.core.anatomy import is_object
from tostatic.stage.core.callees import Effects, serves
from tostatic.stage.core.join import Join, Merging
from tostatic.stage.core.nesting import HANDFUL, nest
from tostatic.stage.core.protocol import Parts, of
from tostatic.stage.core.recipes import Recipe, on_samples
from tostatic.stage.core.records import Record, record
from tostatic.stage.core.trace import Flag
from tostatic.stage.numbers import indices, mixed
from tostatic.stage.numbers.indices import Index
from tostatic.stage.numbers.long_ints import LongInt
from tostatic.stage.numbers.scalars import Scalar, is_jax, is_run_time, truth
from tostatic.stage.objects import attributes, own_classes, reflection, unconverted

Render = Callable[..., str]
_FIELD_WITH_ATTRIBUTE = re.compile(r"\{\w*[.[]")
_BY_CONTENTS = (operator.getitem, operator.mod, str.__mod__, str.format)
# Those that give a string.
STRING_METHODS = """format join strip lstrip rstrip ljust rjust center zfill upper lower title
    capitalize replace __add__ __mod__""".split()  # noqa: SIM905


@record
class Text(String):
    """The string `render(*parts)`, which the host makes at run time."""

    render: Render
    parts: tuple[object, ...]

    def taken_apart(self) -> Parts:
        layout, render = (Text, self.render, len(self.parts)), self.render
        return Parts(layout, self.parts, lambda new: Text(render, tuple(new)))

    def measure(self) -> Measure | None:
        if self.render is steps.concatenate:
            return strings.total(list(map(strings.measure_of, self.parts)))
        is_character = self.render is operator.getitem and not isinstance(self.parts[1], slice)
        if self.render is chr or is_character:
            return lambda: 1
        number, *spec = self.parts
        is_int = isinstance(number, Scalar) and number.data.dtype.kind == "i"
        is_decimal = self.render in (str, format) and all(type(x) is str and x in "d" for x in spec)
        return functools.partial(_decimal_length, number) if is_int and is_decimal else None

    def get_length(self) -> Index:
        return _as_rope(self).get_length() if _is_join(self) else super().get_length()

    def as_truth(self) -> Flag:
        if self.render is steps.concatenate:
            parts = sorted(self.parts, key=is_run_time)  # A constant may settle it.
            return truth(calls.call(any, tuple(parts)))
        if self.render in (str, repr, format) and mixed.is_numeric(self.parts[0]):
            return True
        return _as_rope(self).as_truth() if _is_join(self) else super().as_truth()

    def merging(self, paths: Join) -> Merging:
        return ropes.merging(self, paths)

    def built(self, recipe: Recipe) -> Build:
        return own_classes.as_text(recipe.applied(self.render, *self.parts))


def _decimal_length(number: object) -> Index:
    value = indices.converted(number, np.int64)
    size = lax.abs(value).astype(np.uint64)
    digits = jnp.sum(size >= 10 ** np.arange(1, 19, dtype=np.uint64)) + 1 + (value < 0)
    return indices.bounded(indices.as_index(digits), 1, 20)


def pieces_of(string: object) -> tuple[object, ...]:
    """The strings that it is the concatenation of. None of them is one itself, or a constant ""."""
    if isinstance(string, Text) and string.render is steps.concatenate:
        return string.parts
    return () if type(string) is str and not string else (string,)


def _is_join(string: object) -> bool:
    return isinstance(string, Text) and string.render is str.join


def _as_rope(joined: Any) -> ropes.Rope:
    return calls.call(text_prelude.add_joined, ropes.empty(), *joined.parts)


def _concatenated(parts: Sequence[object]) -> object:
    if nest.starts():  # It may turn out to grow, and a piece must hold no list.
        parts = [_as_rope(x) if _is_join(x) else x for x in parts]
    if ropes.Rope in map(type, parts) and not any(map(ropes.holds_rope, parts)):
        return ropes.concatenated(parts)
    pieces: list[Any] = []
    for kind, run in itertools.groupby((x for part in parts for x in pieces_of(part)), type):
        alike: list[Any] = list(run)
        pieces += ["".join(alike)] if kind is str else alike
    return Text(steps.concatenate, tuple(pieces)) if pieces[1:] else next(iter(pieces), "")


def _can_list(items: object) -> bool:
    held = held_by(items)
    return held.is_fixed or indices.fixed_or(held.get_length(), HANDFUL + 1) <= HANDFUL


def _concatenands(function: Render, parts: Sequence[Any]) -> Sequence[object] | None:
    """The strings that `function(*parts)` puts one after another, if that is all that it does."""
    if function is str.join and _can_list(parts[1]):
        items = operations.fixed_items(parts[1]).data
        if sum(isinstance(item, ropes.Rope) for item in items) > 1:
            return None  # Each would take a loop to copy.
        parts = [x for item in items for x in (parts[0], item)][1:]
    elif function in (str, format):
        is_bare = all(type(x) is str and not x for x in parts[1:]) and function is format
        if parts[1:] and not is_bare:
            return None
    elif function not in (operator.add, str.__add__, steps.concatenate):
        return None
    parts = list(map(choices.narrow, parts))
    return parts if all(map(strings.is_string, parts)) else None


def snapshot(value: object, memo: dict[int, Any], is_looked_into: bool = False) -> Any:
    """A copy that shows what `value` shows now. memo: gets the copies of its mutable parts."""

    def visit(part: object) -> object:
        if address := heap.address_of(part):
            return address.as_it_is()
        shows_address = is_object(part) and type(part).__repr__ is object.__repr__
        is_plain = shows_address and type(part).__str__ is object.__str__ and not is_looked_into
        return part if is_plain and outside.has(part) else operations.copied(part, visit, memo)

    return visit(value)


def render(function: Render, /, *parts: object, **named: object) -> object:
    if function is str.join:
        parts = parts[0], calls.call(list, parts[1])
    if named:
        function, parts = steps.WithKeywords(function, tuple(named)), (*parts, *named.values())
    if all(type(part) in (str, int, float, bool) for part in parts):
        return exceptions.natively(function, *parts)
    if (concatenands := _concatenands(function, parts)) is not None:
        return _concatenated(concatenands)
    if (word := words.tabulated(function, *parts)) is not UNBOUND:
        return word
    copies: dict[int, object] = {}
    is_looked_into = type(parts[0]) is str and bool(_FIELD_WITH_ATTRIBUTE.search(parts[0]))
    text = Text(function, snapshot(parts, copies, is_looked_into))
    recipe = Recipe(is_live=False)
    build = recipe.of(text)
    # Print options, and whatever a `__repr__` reads, may change between calls.
    is_settled = all(type(x) in storage.CONTAINERS or _is_builtin_error(x) for x in copies.values())
    if is_settled and not (recipe.outputs or recipe.uses_outside):
        if any(isinstance(part, (np.generic, tuple, *storage.CONTAINERS)) for part in parts):
            outside.require_answer(scalar_style, None)
        # What the user's methods cannot do under guards, they do on the host.
        kinds = _classes_shown(text.parts)
        with contextlib.suppress(Refusal), unconverted.watching(function, kinds):
            return exceptions.natively(on_samples, build, recipe)
        return text
    is_plain = all(isinstance(part, (str, Record)) or is_jax(part) for part in parts)
    is_plain &= all(of(x).as_plain() is x for x in parts)  # A subclass has the user's code.
    if is_plain and LongTuple not in map(type, parts) and not recipe.uses_outside:
        _require_suitable(function, parts)
    return text


def _classes_shown(constants: tuple[object, ...]) -> list[type]:
    """The user's classes whose methods make this text. The names that it may show are guarded."""
    pending, seen, kinds = list[Any](constants), set(), list[type]()
    while pending:
        if id(value := pending.pop()) in seen:
            continue
        seen.add(id(value))
        for kind in (type(value), value) if isinstance(value, type) else (type(value),):
            if provenance.is_users(kind) and not heap.is_made(kind):
                reflection.require_same_label(kind)
                kinds += [kind] * (kind is not value)
        if isinstance(value, BaseException):
            pending += value.args
        elif isinstance(value, (tuple, frozenset)):
            pending += storage.native_base(type(value)).__iter__(value)  # type: ignore[attr-defined]
        elif type(value) in storage.CONTAINERS:
            pending += [*value, *value.values()] if isinstance(value, dict) else value
    return kinds


def _require_suitable(function: Render, parts: Sequence[object]) -> None:
    """A format that does not suit a type always fails. What a run-time string holds may differ."""
    if isinstance(parts[0], String) and function in _BY_CONTENTS:
        return
    parts = ["1" if isinstance(choices.narrow(part), String) else part for part in parts]

    def sample(parts: Sequence[object]) -> None:
        recipe = Recipe(is_live=False)
        exceptions.natively(on_samples, recipe.of(Text(function, tuple(parts))), recipe)

    options = [[x for _, x in mixed.options(choices.narrow(part))] for part in parts]
    try:
        for k in range(max(map(len, options))):
            sample([each[min(k, len(each) - 1)] for each in options])
    except (TypeError, ValueError):
        for part in parts:
            choices.single(part)  # It may fail on some paths only.
        raise


def scalar_style(_: None) -> object:
    """The one print option that NumPy's scalars follow."""
    return np.get_printoptions()["legacy"]


def _is_builtin_error(value: object) -> bool:
    return isinstance(value, BaseException) and attributes.is_native(value, "__str__")


def _by_method(function: Render, value: object = "", /, *args: object) -> object:
    value, method = choices.narrow(value), f"__{function.__name__}__"
    if is_object(value) and not provenance.has_library_base(type(value)):
        if method == "__format__" and attributes.is_native(value, method) and args in ((), ("",)):
            method, args = "__str__", ()
        if method == "__str__" and attributes.find(type(value), method) is object.__str__:
            method = "__repr__"
        if not attributes.is_native(value, method):
            args = args or ("",) * (method == "__format__")
            return calls.call(operations.special(value, method), *args)
    return render(function, value, *args)


def _by_numpy(function: Render, /, *args: object, **options: object) -> object:
    if options.get("formatter") is not None or args[7:]:  # The host would call it late.
        what = f"`np.{function.__name__}` with a `formatter`"
        raise Refusal(what, "Join the items' f-strings yourself.")
    return render(function, *args, **options)


def _whole(number: object) -> object:
    is_long = isinstance(number := choices.single_or_mixed(number), LongInt)
    return number if is_long else operations.index(number)


def _serve(function: Render, rule: Callable[..., object], **row: object) -> None:
    serves(function, **row)(lambda *args, **kwargs: rule(function, *args, **kwargs))


_function: Render
for _function in (str, repr, format):
    _serve(_function, _by_method)
for _function in (bin, oct, hex):
    _serve(_function, lambda function, number, /: render(function, _whole(number)))
for _function in (np.array2string, np.array_repr, np.array_str):
    _serve(_function, _by_numpy, effects=Effects.PURE)
serves(ascii)(lambda value: render(ascii, value))
serves(steps.fill)(lambda *parts: Text(steps.fill, parts))


@serves(strings.subscript)
def _subscript(string: String, key: object) -> object:
    if isinstance(key := choices.single_or_mixed(key), slice):
        return render(operator.getitem, string, operations.slice_of_indices(key))
    if measure := string.measure():  # The host would raise too late for a handler.
        indices.checked(operations.index(key), measure(), "string index out of range")
    return render(operator.getitem, string, operations.index(key))


@serves(ord)
def _ord(character: object) -> object:
    if isinstance(character := choices.single(character), Text) and character.render is chr:
        return character.parts[0]
    if (code := words.tabulated(ord, character)) is not UNBOUND:
        return code
    return exceptions.natively(ord, bridges.constant(character))


@serves(chr)
def _chr(number: object) -> object:
    code = operations.index(number)
    is_valid = indices.both(indices.compare("ge", code, 0), indices.compare("lt", code, 0x110000))
    exceptions.check(is_valid, Failure(ValueError, "chr() arg not in range(0x110000)"))
    return render(chr, code)
