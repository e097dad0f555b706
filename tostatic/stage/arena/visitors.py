"""The caller's lists, dicts and objects that come into the arena, as data.

Each call lays out all that they lead to as the arena's first contents, and the program is good for
any that has the same sorts in the same places. Staging learns which they are by their paths.
"""

from __future__ import annotations

import enum
import types
from collections.abc import Hashable, Iterator
from functools import partial
from typing import Any, NoReturn

import numpy as np

from tostatic.errors import Refusal
from tostatic.ir.ops import INT
from tostatic.ir.program import Type
from tostatic.numpy.casts import DTYPES
from tostatic.runtime import images, number_types, steps, storage
from tostatic.runtime.census import Census, Kin, Slot, Unsuited
from tostatic.runtime.guards import Aspect, Source, Step
from tostatic.runtime.images import Expected, Image, Shape
from tostatic.runtime.plan import Write
from tostatic.runtime.storage import MANY, UNBOUND
from tostatic.stage.arena import cells, residents, sorts, stored
from tostatic.stage.arena.array_blocks import BufferType, Elements
from tostatic.stage.arena.cells import Space
from tostatic.stage.arrays import windows
from tostatic.stage.arrays.memory import c_strides
from tostatic.stage.arrays.windows import Box
from tostatic.stage.core import guesses, heap, moving, outside, protocol, records
from tostatic.stage.core.attempts import PerAttempt, attempt, caller, guards
from tostatic.stage.core.forms import ANY_LENGTH, Form, Group
from tostatic.stage.core.lessons import SHORT_STACKS, Restage
from tostatic.stage.core.moving import MOVE
from tostatic.stage.core.outside import Found
from tostatic.stage.core.recipes import Recipe
from tostatic.stage.core.trace import Traced, recording
from tostatic.stage.numbers.indices import Axis

_FEW_STRINGS, _SHORT = 4, 16
_STEP = 16  # The room for them grows by this factor, so that few programs serve all sizes.
_LINKS = 16  # A walk along more links than this is not followed one by one.
_CONSTANTS = (
    types.NoneType,
    str,
    bytes,
    type,
    enum.Enum,
    types.FunctionType,
    types.BuiltinFunctionType,
)


class _Learner(Expected):
    """Makes the sorts and the forms for whatever it is asked about. kin: those of each group."""

    def __init__(self) -> None:
        super().__init__(moving.is_movable)
        self.kin: dict[Hashable, tuple[sorts.InBlock, Group]] = {}
        self.roots: dict[Hashable, Form] = {}

    def ask(self, question: str, key: Hashable, *details: Any) -> Any:
        if (question, key) not in self.answers:
            self.answers[question, key] = getattr(self, f"_{question}")(*details)
        return self.answers[question, key]

    def _add(self, slot: Slot, sort: sorts.Sort, group: Group | None = None) -> int:
        forms = self.roots if slot.group is None else self.kin[slot.group][1]
        (forms.get(slot.part) or forms.setdefault(slot.part, Form())).add(sort, group or {})
        return sort.number

    def _block(self, slot: Slot, kin: Kin) -> int:
        return self._add(slot, *self.kin[kin.key])

    def _field(self, kin: Kin, field: tuple[str | None, int]) -> None:
        self.kin[kin.key][1][stored.FIELDS].add(field, {})

    def _number(self, slot: Slot, kind: type) -> int:
        if (variant := number_types.of_kind(kind)).dtype not in DTYPES:
            raise Unsuited(f"a {kind.__name__}")
        return self._add(slot, sorts.number(variant))

    def _words(self, slot: Slot, strings: list[str]) -> tuple[int, dict[str, int]] | None:
        if len(words := tuple(dict.fromkeys(strings))) <= _FEW_STRINGS:
            return None
        sort = sorts.sort_of(words, lambda: sorts.Words(words))
        return self._add(slot, sort), dict(zip(words, range(len(words))))

    def _held(self, slot: Slot, value: object) -> tuple[int, object]:
        """With the value itself, so that its id stays its own."""
        if not (value is UNBOUND or isinstance(value, _CONSTANTS)):
            raise Unsuited(f"a {protocol.type_of(value).__name__}")
        is_plain = value is UNBOUND or type(value) in (str, bytes)
        staged = (
            value if is_plain else outside.adopt(value, getattr(value, "__name__", "a constant"))
        )
        return self._add(slot, sorts.held(staged)), value

    def _shape(self, kin: Kin, counts: np.ndarray) -> Shape:
        first, least, most = kin.members[0], int(counts.min()), int(counts.max())
        sort: sorts.InBlock
        if kin.kind is np.ndarray:
            return self._arrays(kin, least, most)
        if isinstance(first, tuple):
            parts: Any = protocol.parts(first)
            sort = sorts.compound(parts.layout, len(first), parts.assemble)
            self.kin[kin.key] = sort, {i: Form() for i in range(len(first))}
            return Shape()
        sort = instance = residents.Instance.of(first, kin.names(kin.members))
        self.kin[kin.key] = sort, (group := instance.new_group())
        is_fixed = least == most <= _SHORT and len(counts) > 1 and instance.base is list
        if instance.base:
            group[stored.SIZE].add(most if is_fixed else ANY_LENGTH, {})
        return Shape(instance.names, (least, most) if is_fixed else (0, np.inf))

    def _arrays(self, kin: Kin, least: int, most: int) -> Shape:
        if (first := kin.members[0]).dtype not in DTYPES:
            raise Unsuited(f"an array of {first.dtype}")
        sizes = (least, most) if least == most else (0, 2 << most.bit_length())
        shape = (sizes[1], *first.shape[1:])[: first.ndim]
        is_open = (least != most, *[False] * first.ndim)[: first.ndim]
        elements = Elements(first.dtype, shape, is_open)
        type = BufferType(elements, c_strides(shape), (bytes(range(len(shape))),))
        self.kin[kin.key] = sorts.sort_of(type, lambda: residents.Array(type)), {}
        if first.dtype not in self.pools:
            attempt.lessons.image_room[first.dtype] = cells.FIRST_CAPACITY
            raise Restage
        return Shape((), sizes, self.pools.index(first.dtype), first.shape[1:])

    def _room(self, tops: list[int]) -> list[int]:
        known = attempt.lessons.image_room
        for key, top in zip(list(known), tops):
            while known[key] <= top:
                known[key] *= _STEP
        if list(known.values()) != self.room:
            raise Restage
        return self.room


class _Tagged(str):
    """What a guard looks at. Two stagings must agree on the tags, if one is to use the other's."""

    tags: tuple[object, ...] = ()
    __hash__ = str.__hash__

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Tagged) and (str(self), self.tags) == (str(other), other.tags)


class _Visitors(PerAttempt):
    """inputs: of the arena's arrays, and then of its tops. staged: what stands for each root.

    links: the paths of the objects that were followed from one of their own class, by the first.
    """

    def __init__(self) -> None:
        self.learner, self.census = _Learner(), Census([], moving.is_movable)
        self.roots: list[Found] = []
        self.inputs: list[Traced] = []
        self.staged: list[object] = []
        self.parents: dict[int, int] = {}
        self.links: dict[int, list[str]] = {}
        self.image: list[Source] = []


_visitors = _Visitors()


def are_any() -> bool:
    return bool(_visitors.roots)


# Which objects come in


def _may_come() -> bool:
    """A file has no guards, and a transformation may have put its tracers anywhere."""
    return not (caller.is_transformed or caller.jax_as_numpy or guesses.is_dropped(SHORT_STACKS))


def _obstacle(root: object, most_elements: float = np.inf) -> str | None:
    """What it leads to that the arena cannot take."""
    try:
        census = Census([root], moving.is_movable)
    except Unsuited as unsuited:
        return str(unsuited)
    for kin in census.groups.values():
        if kin.kind is np.ndarray and kin.members[0].size > most_elements:
            return "large arrays"
        for part in () if kin.kind is np.ndarray else kin.parts(kin.members):
            for kind in set(map(type, kin.part(kin.members, part))):
                is_number = kind in (bool, int, float) or issubclass(
                    kind, (np.bool_, np.integer, np.floating)
                )
                if not (
                    is_number
                    or census.has_block(kind)
                    or issubclass(kind, (*_CONSTANTS, type(UNBOUND)))
                ):
                    return f"a {kind.__name__}"
    return None


def _outermost(owner: object) -> Found:
    """The container, or the object of its own class, that it was reached from."""
    found = outside.objects.found
    classes, best, key = {type(owner)}, found[id(owner)], id(owner)
    while (key := _visitors.parents.get(key, 0)) in found:
        parent = found[key].value
        is_globals = type(parent) is dict and id(parent) not in outside.objects.staged
        if is_globals or not (type(parent) in classes or storage.container_base(type(parent))):
            break
        best = found[key]
    return best


def _learn(found: Found) -> NoReturn:
    attempt.lessons.visitors[found.path] = guesses.is_dropped(MOVE)
    attempt.lessons.image_room.setdefault(None, cells.FIRST_CAPACITY)
    raise Restage


def invite(owner: object, most_elements: float = np.inf) -> None:
    """Start again with it in the arena, if it can go there."""
    if _may_come() and moving.may_move(owner):
        found = _outermost(owner)
        if found.path not in attempt.lessons.visitors and not _obstacle(found.value, most_elements):
            _learn(found)


def require(owner: object) -> NoReturn:
    """The same for one that must, which may be an array's buffer."""
    cause = "this is beneath a transformation, or to be saved"
    if origin := records.origin_of(owner):
        owner = origin.value
    if _may_come() and outside.has(owner):
        for found in (_outermost(owner), outside.objects.found[id(owner)]):
            cause = f"it holds {(obstacle := _obstacle(found.value))}"
            if not obstacle and not _is_listed(found):
                _learn(found)
    raise _refusal(cause)


def _refusal(cause: str) -> Refusal:
    what = f"this use of a list, a dict or an object that is older than the call, since {cause}"
    return Refusal(what, "Make it inside the function, or keep its numbers in arrays.")


def _is_listed(found: Found) -> bool:
    """One that was only invited stays out, once moving has led to a refusal."""
    is_required = attempt.lessons.visitors.get(found.path)
    return is_required is not None and (is_required or not guesses.is_dropped(MOVE))


def _entering(found: Found) -> object:
    """What stands for an outside object, if it is in the arena. Otherwise UNBOUND."""
    value = found.value
    if id(value) in _visitors.census.homes and not isinstance(value, tuple):
        return _root(found)
    if not _visitors.census.has_block(type(value)) or isinstance(value, tuple):
        return UNBOUND
    if id(value) in outside.objects.staged:
        return UNBOUND
    if _visitors.inputs and _is_listed(found) and not _obstacle(value):
        return _root(found)
    _visitors.parents[id(value)] = outside.inputs.reading[0]
    outside.register(found)
    first = _outermost(value).value
    if (
        first is not value
        and type(first) is type(value)
        and not storage.container_base(type(value))
    ):
        (walk := _visitors.links.setdefault(id(first), [])).append(found.path)
        if len(walk) == _LINKS:
            invite(first, 64)
    return UNBOUND


moving.doorways.append(_entering)


# The arena's first contents


def begin() -> None:
    """Make the arena of inputs, if any object is to come in."""
    lessons, learner = attempt.lessons, _visitors.learner
    if not (lessons.visitors and _may_come()):
        return
    outside.stage_for_kernel()
    learner.room, learner.pools = list(lessons.image_room.values()), list(lessons.image_room)[1:]
    spaces, tops = [], []
    for dtype, room in lessons.image_room.items():
        site, dtypes = (
            (cells.SITE, [cells.TAG, cells.INT])
            if dtype is None
            else (cells.pool_site(dtype), [dtype])
        )
        lessons.capacities[site] = max(
            lessons.capacities.get(site, 1), 2 * room // cells.FIRST_CAPACITY
        )
        arrays = [recording.builder.input(Type((room,), x), "objects") for x in dtypes]
        tops.append(top := recording.builder.input(INT, "objects_end"))
        used = [Box((Axis(0, 1, _within(top, room)),), (0,), (room,))]
        capacity = Space.capacity_at(site, dtypes)
        spaces.append(
            Space(site, [windows.resized(windows.read(used, x), (capacity,)) for x in arrays], top)
        )
        _visitors.inputs += arrays
    _visitors.inputs += tops
    cells.install(*spaces)


def _within(top: Traced, room: int) -> Any:
    top.bounds = 0, room
    return cells.as_index(top)


def _root(found: Found) -> object:
    """A root is another even if it is the same object again, as it may not be in a later call."""
    guesses.make(MOVE)
    position = len(_visitors.roots)
    _visitors.roots.append(found)
    _visitors.census = census = Census([x.value for x in _visitors.roots], moving.is_movable)
    for key in census.homes.keys() & outside.objects.staged.keys():
        if not _is_listed(earlier := outside.objects.found[key]):
            _learn(earlier)
    try:
        with heap.from_the_start(recording.root.root):
            Image(census, _visitors.learner)
    except Unsuited as unsuited:
        raise _refusal(f"it holds {unsuited}") from None
    if recording.builder is not recording.root:
        raise _refusal("it is first read beneath a transformation")
    cells.current().seed = _seed
    # It is as old as the call, wherever it is first read.
    with recording.root.at_start(), heap.from_the_start(recording.root.root):
        inputs = [_visitors.inputs[1], np.int64(images.ROOTS + 1 + position)]
        (address,) = recording.builder.emit("get", inputs, sizes=(1,), drop=(0,))
        sort, group = _visitors.learner.kin[census.homes[id(found.value)].key]
        _visitors.staged.append(staged := sort.at_address(cells.as_index(address), group))
    return staged


def _image() -> Source:
    """Its operands are given once staging is over."""
    if not _visitors.image:
        _visitors.image.append(Source(Step.CALL, []))  # type: ignore[arg-type]
    return _visitors.image[0]


def _seed(recipe: Recipe, reader: steps.Build) -> steps.Build:
    return partial(images.seeded, recipe.kept(_image()), reader)


def finish(recipe: Recipe) -> Iterator[Write]:
    """Give the inputs their sources, and store what has changed."""
    if not _visitors.inputs:
        return
    learner, roots, arena = _visitors.learner, _visitors.roots, cells.current()
    has_stored = any(x.value is not first for x, first in outside.inputs.buffers)
    expected = Expected(moving.is_movable)
    expected.answers, expected.pools = learner.answers, learner.pools
    expected.answers["room", len(roots)] = learner.room
    expected.is_writing = has_stored or arena.has_rewritten_arrays
    others = _followed()
    try:
        images.require_apart(_visitors.census, [x.value for x in others], expected.is_writing)
    except Unsuited as unsuited:
        raise _refusal(f"it holds {unsuited}") from None
    if roots and outside.inputs.reads.since < np.inf:
        raise _refusal("a `host_call` might change it")
    listed = (Source(Step.LIST, tuple(x.source for x in each)) for each in (roots, others))
    (image := _image()).operands.extend([images.image_of, expected, *listed])  # type: ignore[attr-defined]
    outside.require_tracing(False)
    name = _Tagged("kinds or number of the contents")
    name.tags = tuple(x for x in expected.answers.values() if type(x) is int)
    guards.holds(image, Aspect(name, " and ".join(x.path for x in roots)))
    count = len(_visitors.inputs) - len(learner.room)
    for position, tracer in enumerate(_visitors.inputs):
        part = ("arrays", position) if position < count else ("tops", position - count)
        outside.inputs.sources[id(tracer)] = image.attribute(part[0]).item(part[1])
        outside.inputs.paths[id(tracer)] = "the objects"
    if roots and arena.has_changed:
        found: Any = [heap.address_of(protocol.of(x).holder) for x in _visitors.staged]
        reader = [address.as_it_is().reader(recipe) for address in found][-1]
        changes = partial(steps.apply, Image.changes, [recipe.kept(image), reader])
        yield Write(guards.keep(image), MANY, changes, roots[0].path)


def _followed() -> list[Found]:
    found = outside.objects.found
    known = (found[key] for key in outside.objects.staged if key in found)
    return [x for x in known if moving.is_movable(type(x.value)) or type(x.value) is np.ndarray]


def note_walks() -> None:
    """An object whose links have led elsewhere in an earlier call comes in as data."""
    for key, paths in _visitors.links.items():
        found, walk = outside.objects.found[key], " ".join(paths)
        title = f"the links of {found.path}"
        if attempt.lessons.numbers.get(title, walk) != walk:
            invite(found.value, 64)
        outside.inputs.numbers[title] = walk
