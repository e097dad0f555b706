"""One of many constant strings, picked by a run-time index.

The program has only the index. Whatever is asked of the string is asked of all the candidates while
staging, and the program looks up the answer.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from tostatic.base import limits
from tostatic.base.checks import Failure
from tostatic.base.dtypes import PYTHON_DTYPES
from tostatic.runtime import arena, changes, number_types, steps
from tostatic.runtime.guards import Aspect
from tostatic.runtime.steps import Build
from tostatic.runtime.storage import UNBOUND
from tostatic.stage.arena import sorts
from tostatic.stage.containers.strings import Measure, String
from tostatic.stage.core import calls, choices, exceptions, guesses, locations, operations
from tostatic.stage.core.attempts import PerAttempt, guards
from tostatic.stage.core.callees import serves
from tostatic.stage.core.lessons import Bet, Guess
from tostatic.stage.core.outside import Found
from tostatic.stage.core.protocol import Seq, type_of
from tostatic.stage.core.recipes import Recipe
from tostatic.stage.core.records import record
from tostatic.stage.core.trace import Flag
from tostatic.stage.numbers import indices, mixed, scalars
from tostatic.stage.numbers.indices import Index

_FEW = 4  # So few strings stay constants, each in a branch; and so few indices are compared.
Answer = Callable[[Index], object]


class Vocabulary:
    """The candidates. An attempt has one of these for equal ones, so identity compares them."""

    def __init__(self, words: tuple[str, ...]) -> None:
        self.words, self.build = words, partial(steps.constant, words)

    @functools.cached_property
    def spelt(self) -> tuple[tuple[Vocabulary, np.ndarray], np.ndarray]:
        """Its alphabet with the letters of all its words, and where each word starts in those."""
        alphabet, letters = np.unique(
            list(map(ord, "".join(self.words) or " ")), return_inverse=True
        )
        starts = np.cumsum([0, *map(len, self.words)])
        return (_vocabulary(list(map(chr, alphabet))), letters), starts


class _Known(PerAttempt):
    """answers: by the function and the operands that they are for."""

    def __init__(self) -> None:
        self.vocabularies: dict[tuple[str, ...], Vocabulary] = {}
        self.ranks: dict[tuple[Vocabulary, Vocabulary], Callable[[str], int]] = {}
        self.answers: dict[Hashable, Answer | None] = {}


_known = _Known()


@record
class Word(String):
    vocabulary: Vocabulary
    position: Index
    static = ("vocabulary",)

    def measure(self) -> Measure:
        return partial(tabulated, len, self)

    def as_hash(self) -> Index:
        return tabulated(arena.hash_of_text, self)

    def as_word(self) -> tuple[tuple[str, ...], Index]:
        return self.vocabulary.words, self.position

    def as_sequence(self) -> Seq:
        letters, starts = self.vocabulary.spelt
        start = _read(starts, int, self.position)
        size = self.get_length()
        return Seq(lambda: size, lambda i: _letter(letters, indices.add(start, i)))

    def get_item(self, key: object) -> object:
        if not isinstance(key := choices.single_or_mixed(key), slice):
            key = operations.index(key)
            if not indices.is_fixed(key):
                position = indices.checked(key, self.get_length(), "string index out of range")
                return self.as_sequence().get(position)
        return super().get_item(key)

    def compared(self, relation: Callable[..., bool], other: object) -> object:
        if (answer := tabulated(relation, self, other)) is not UNBOUND:
            return answer
        if isinstance(other, Word):
            ranks = _ranks(self.vocabulary, other.vocabulary)
            return calls.call(relation, *(tabulated(ranks, x) for x in (self, other)))
        return super().compared(relation, other)

    def built(self, recipe: Recipe) -> Build:
        parts: list[Build] = [self.vocabulary.build, recipe.of(self.position)]
        return partial(steps.apply, operator.getitem, parts)


def _are_strings(items: Collection[object]) -> bool:
    return type(next(iter(items), None)) is str and set(map(type, items)) == {str}


def _vocabulary(items: Collection[Any]) -> Vocabulary:
    words = tuple(items)
    return _known.vocabularies.setdefault(words, Vocabulary(words))


def _ranks(a: Vocabulary, b: Vocabulary) -> Callable[[str], int]:
    """What gives numbers that compare as the strings of these two do."""
    if (a, b) not in _known.ranks:
        ordered = sorted({*a.words, *b.words})
        _known.ranks[a, b] = dict(zip(ordered, range(len(ordered)))).__getitem__
    return _known.ranks[a, b]


def _word(vocabulary: Vocabulary, position: Index) -> str | Word:
    if indices.is_fixed(position):
        return vocabulary.words[position]
    return Word(vocabulary, position)


def _letter(letters: tuple[Vocabulary, np.ndarray], position: Index) -> str | Word:
    return _word(letters[0], _read(letters[1], int, position))


def may_merge() -> bool:
    """Whether to make one run-time string of constants. Apart, they serve any use, but slowly."""
    return guesses.make(Guess(Bet.TEXT, locations.site()))


def is_vocabulary(items: Collection[object]) -> bool:
    """Whether a `Word` should stand for one of these."""
    return (
        len(items) > _FEW and _are_strings(items) and (len(items) > limits.STRINGS or may_merge())
    )


@serves(sorts.Words.pick)
def picked(items: Collection[Any], position: Index) -> str | Word:
    return _word(_vocabulary(items), position)


def guard_at_once(found: Found) -> bool:
    """Guard a long sequence or dict of strings by one comparison, if that is what it is."""
    items, source, path = found
    if type(items) not in (list, tuple, dict) or len(items) <= limits.STRINGS:
        return False
    if type(items) is dict:
        values = source.method("values").through(list)
        columns = {source.through(list): list(items), values: list(items.values())}
        is_suited = set(map(type, items)) in ({int}, {str}) and _are_strings(columns[values])
    else:
        columns, is_suited = {source: items[:]}, _are_strings(items)
    if not is_suited:
        return False
    guards.identical(source.through(type), type(items), Aspect("type", path))
    guards.equal(source.through(len), len(items), Aspect("length", path))
    for column, expected in columns.items():
        guards.holds(column.through(changes.SameItems(expected)), path)
    return True


# Functions of a word


def tabulated(function: Callable[..., object], *operands: object) -> Any:
    """A pure function of constants and one word, or UNBOUND if it gives no strings or numbers."""
    operands = tuple(map(choices.narrow, operands))
    word = next((x for x in operands if isinstance(x, Word)), None)
    if word is None or not all(x is word or _is_plain(x) for x in operands):
        return UNBOUND
    key = function, *(word.vocabulary if x is word else repr(x) for x in operands)
    if key not in _known.answers:
        words = word.vocabulary.words
        _known.answers[key] = _answer(
            function, [words if x is word else [x] * len(words) for x in operands]
        )
    return UNBOUND if (answer := _known.answers[key]) is None else answer(word.position)


def _is_plain(value: object) -> bool:
    if type(value) is slice:
        return operations.are_simple(value.start, value.stop, value.step)
    return all(map(_is_plain, value)) if type(value) is tuple else operations.are_simple(value)


def _answer(function: Callable[..., object], columns: Sequence[Sequence[object]]) -> Answer | None:
    results, errors = list[object](), dict[int, Exception]()
    rest = map(function, *columns)
    while len(results) < len(columns[0]):
        try:
            results.extend(rest)
        except Exception as error:
            errors[len(results)] = error.with_traceback(None)
            results.append(UNBOUND)
    if not errors:
        return _lookup(results)
    if len(errors) == len(results):
        exceptions.throw(errors[0])
    filler = next(x for x in results if x is not UNBOUND)
    is_valid = _lookup([x is not UNBOUND for x in results])
    value = _lookup([filler if x is UNBOUND else x for x in results])
    kind, *others = set(map(type, errors.values()))
    if others or not (value and is_valid):
        return None
    failure = Failure(kind, f"`{getattr(function, '__name__', 'it')}` fails for this string")

    def checked(position: Index) -> object:
        exceptions.check(scalars.truth(is_valid(position)), failure)
        return value(position)

    return checked


def _lookup(values: Sequence[Any]) -> Answer | None:
    """What gives the one at a run-time position, if they are strings, or numbers of one type."""
    kind, *others = set(map(type, values))
    if kind is str and not others:
        return partial(_word, _vocabulary(values))
    if others or kind not in (bool, int, float) or not number_types.fit(values, [kind]):
        return None
    table = np.array(values, PYTHON_DTYPES[kind])
    if kind is not float and table.min() == table.max():
        return lambda _: values[0]
    return partial(_read, table, kind)


def _read(table: np.ndarray, kind: type, position: Index) -> Any:
    for usual in (False, True) if kind is bool else ():
        if len(rare := np.flatnonzero(table != usual).tolist()) <= _FEW:
            flags = [indices.compare("ne" if usual else "eq", position, i) for i in rare]
            return scalars.boolean(indices.all_of(flags) if usual else mixed.either(flags))
    number = indices.scalar(lax.dynamic_index_in_dim(table, indices.data(position), 0, False), kind)
    return indices.bounded(number, int(table.min()), int(table.max())) if kind is int else number


# Dicts and sets


def entry(held: Collection[Any], key: object) -> tuple[Flag, object] | None:
    """Whether constants hold this run-time key, and its value if so. None to try each key."""
    if isinstance(key := choices.narrow(key), Word):
        return _entry_of_word(held, key)
    is_int = issubclass(type_of(key := mixed.as_index(key)), (int, np.signedinteger))
    if not (is_int and isinstance(held, Mapping) and number_types.fit(held, [int])):
        return None
    if not isinstance(key, scalars.Scalar) or not is_vocabulary(held.values()):
        return None
    keys, index = sorted(held), operations.index(key)
    if keys[-1] - keys[0] == len(keys) - 1:
        position = indices.sub(indices.minimum(indices.maximum(index, keys[0]), keys[-1]), keys[0])
        is_there = indices.compare("eq", indices.add(position, keys[0]), index)
    else:
        table = np.array(keys)
        found = indices.as_index(jnp.searchsorted(table, indices.data(index)))
        position = indices.minimum(found, len(keys) - 1)
        is_there = indices.compare("eq", _read(table, int, position), index)
    return is_there, picked(list(map(held.__getitem__, keys)), position)


def _entry_of_word(held: Collection[Any], key: Word) -> tuple[Flag, object] | None:
    if not _are_strings(held):
        return None
    table = held if isinstance(held, Mapping) else dict.fromkeys(held, 0)
    words, filler = key.vocabulary.words, next(iter(table.values()))
    is_there = _lookup(list(map(table.__contains__, words)))
    value = _lookup([table.get(word, filler) for word in words])
    if not (is_there and value):
        return None
    return scalars.truth(is_there(key.position)), value(key.position)
