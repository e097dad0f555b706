"""Objects that are older than the call. Each read of one is an input or a guard.

Writes to them stay in the journal, and reach the real objects after each run.
"""

from __future__ import annotations

import contextlib
import inspect
import re
import types
from collections.abc import Callable, Hashable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tostatic.base import jax_internals
from tostatic.ir.program import Location, Type
from tostatic.runtime import storage
from tostatic.runtime.guards import Aspect, Source
from tostatic.runtime.storage import CELL, CONTENTS, UNBOUND, UNREAD
from tostatic.stage.core import anatomy, bridges, guesses, heap, protocol, provenance
from tostatic.stage.core.attempts import PerAttempt, attempt, caller, guards
from tostatic.stage.core.lessons import ANY_SIZE, DATA, FOR_KERNEL, Causes, Guess, Restage
from tostatic.stage.core.nesting import is_boundless, nest
from tostatic.stage.core.trace import Traced, recording
from tostatic.stage.core.watching import Reads

if TYPE_CHECKING:
    from tostatic.stage.core.records import Memory

# These change what JAX code computes, or whether it raises, and yet `jit` is not keyed on them.
_BESIDES_THE_CONTEXT = """jax_default_prng_impl jax_enable_custom_prng jax_legacy_prng_key
    jax_debug_nans jax_debug_infs""".split()  # noqa: SIM905
PlaceKey = tuple[int, Hashable]  # The id of a place's owner, and its key there.


class Found(NamedTuple):
    """An outside value. source: how a later call finds it. path: how the user would name it."""

    value: Any
    source: Source
    path: str

    def attribute(self, name: str) -> Found:
        value = getattr(self.value, name)
        return Found(value, self.source.attribute(name), f"{self.path}.{name}")

    def require_same(self, name: str, is_aspect: bool = False) -> None:
        """Guard an attribute by equality. is_aspect: as a shape is, and no value of its own."""
        part = self.attribute(name)
        guards.equal(part.source, part.value, Aspect(name, self.path) if is_aspect else part.path)


class _Objects(PerAttempt):
    """found, staged: by the id of a real object. views: by the id of a staged view.

    identity_matters: the program takes different objects to be different.
    class_copies: by their ids, classes that an earlier call has defined, and that have come back
    in, each with its position among the kept objects.
    """

    def __init__(self) -> None:
        self.found: dict[int, Found] = {}
        self.staged: dict[int, Any] = {}
        self.views: dict[int, Found] = {}
        self.opened: set[int] = set()  # The functions whose cells have been brought in.
        self.class_copies: dict[int, tuple[type, int]] = {}
        self.identity_matters = False


class _Inputs(PerAttempt):
    """sources, paths, jax_arrays: by the id of an input's tracer.

    buffers: those of outside arrays, each with its input. read_as: what finds a place's value.
    numbers: the text of each outside number, by its path.
    constant_numbers: the paths of those that were taken as constants, by the place that held them.
    reading: the place whose value is being brought in.
    """

    def __init__(self) -> None:
        self.sources: dict[int, Source] = {}
        self.paths: dict[int, str] = {}
        self.jax_arrays: dict[int, Found] = {}
        self.buffers: list[tuple[Memory, Traced]] = []
        self.read_as: dict[PlaceKey, Source] = {}
        self.numbers: dict[str, str] = {}
        self.constant_numbers: dict[PlaceKey, list[str]] = {}
        self.reading: PlaceKey = (0, None)
        self.reads = Reads()
        self.uses_jax = self.has_symbols = self.wants_constants = False


class _Writes(PerAttempt):
    """lines: where each place was last written.

    tails: by its id, a container that is only added to, with what is added, and the guess.
    """

    def __init__(self) -> None:
        self.places: dict[heap.Place, None] = {}
        self.lines: dict[PlaceKey, Location | None] = {}
        self.tails: dict[int, tuple[Any, list[Any], Guess]] = {}
        self.has_changed_objects = False


objects, inputs, writes = _Objects(), _Inputs(), _Writes()


def has(value: object) -> bool:
    return id(value) in objects.found


def register(found: Found) -> None:
    objects.found[id(found.value)] = found


def holds(owner: object, key: Hashable) -> bool:
    """Whether the place belongs to an outside object. Classes and modules mostly do."""
    is_namespace = isinstance(owner, type) or (type(owner) is dict and isinstance(key, str))
    if is_namespace and not has(owner) and not heap.is_made(owner):
        register(Found(owner, guards.constant(owner), getattr(owner, "__name__", "")))
    return has(owner)


# Bringing values in


def bring(value: object, source: Source, path: str) -> Any:
    """The staged form of `value`, which `source` gives in later calls."""
    return protocol.of(value).entered(Found(value, source, path))


def adopt(value: object, path: str) -> Any:
    """Bring in an object that later calls find by its identity alone."""
    if objects.class_copies and id(value) in objects.staged:
        return objects.staged[id(value)]
    return bring(value, guards.constant(value), path)


def held_by_library(value: object, path: str, holder: object = None) -> Any:
    """The staged form of something that a library holds."""
    if has(value):
        return objects.staged.get(id(value), value)
    is_held_tuple = holder is not None and isinstance(value, tuple)
    if is_held_tuple or isinstance(value, (np.ndarray, list, dict, set)):
        return bridges.absorbed(value)
    is_function = inspect.isfunction(value) and not provenance.is_fixed(value)
    if not heap.is_made(value) and (is_function or anatomy.is_object(value)):
        return adopt(value, path)
    return value


def read(owner: object, key: Hashable) -> Any:
    """What a place of an outside object held before the call."""
    found, inputs.reading = objects.found[id(owner)], (id(owner), key)
    value, probe = caller.stand_ins.get(inputs.reading, (UNREAD, None))
    if key is CONTENTS and value is not UNREAD:
        found = found._replace(source=guards.constant(probe))
    if key is CONTENTS:
        return protocol.of(storage.load(owner if value is UNREAD else value, key)).entered(found)
    path = found.path if key == CELL else f"{found.path}.{key}"
    if type(owner) is dict:
        source, path = found.source.method("get", key, UNBOUND), str(key)
    elif not isinstance(owner, type) and storage.slot(type(owner), key):
        source = found.source.through(storage.load, key)
    elif storage.namespace(owner) or storage.has_dict(owner):
        source = found.source.attribute("__dict__").method("get", key, UNBOUND)
    else:
        return UNBOUND
    inputs.read_as[id(owner), key] = source = source if value is UNREAD else guards.constant(probe)
    return bring(storage.load(owner, key) if value is UNREAD else value, source, path)


def attribute(owner: object, name: str, value: object) -> Any:
    """Bring in an attribute of an object whose state we cannot see."""
    found = objects.found[id(owner)]
    note_read(owner, name)
    return bring(value, found.source.through(getattr, name, UNBOUND), f"{found.path}.{name}")


def attribute_names(owner: object) -> tuple[str, ...]:
    names, found = tuple(storage.namespace(owner)), objects.found[id(owner)]
    if names or storage.has_dict(owner):
        guards.equal(names_source(found), names, Aspect("attributes", found.path))
    return names


def names_source(found: Found) -> Source:
    return found.source.attribute("__dict__").through(tuple)


def bring_cells(function: types.FunctionType) -> None:
    """Make the variables that an outside function closes over into outside places."""
    found = objects.found[id(function)]
    cells = () if id(function) in objects.opened else function.__closure__ or ()
    for i, (name, cell) in enumerate(zip(function.__code__.co_freevars, cells)):
        bring(cell, found.source.attribute("__closure__").item(i), f"{found.path}.{name}")
    objects.opened.add(id(function))


def new_input(type: Type, source: Source, path: str, causes: Causes = DATA) -> Traced:
    tracer = recording.root.input(type, re.sub(r"\W+", "_", path).strip("_"), causes)
    inputs.sources[id(tracer)], inputs.paths[id(tracer)] = source, path
    return tracer


@contextlib.contextmanager
def as_constants(enabled: bool = True) -> Iterator[None]:
    """Libraries read the numbers in their own objects, so only a write makes those inputs."""
    before, inputs.wants_constants = inputs.wants_constants, inputs.wants_constants or enabled
    try:
        yield
    finally:
        inputs.wants_constants = before


def note_read(owner: object, key: Hashable) -> None:
    inputs.reads.note(owner, key, heap.moment())


def note_write(place: heap.Place) -> None:
    writes.places[place], writes.has_changed_objects = None, True
    if place.initial is not UNREAD:  # A write that is not made gives back what was read.
        note_read(place.owner, place.key)


# Guards


def require_setting(name: str) -> None:
    """One of JAX's, as the call has found it."""
    setting = guards.constant(jax_internals.setting(name))
    guards.equal(setting.attribute("value"), caller.settings[name], name)


def require_tracing(is_tracing: bool) -> None:
    guards.equal(guards.answer(jax_internals.is_tracing), is_tracing, Aspect("the trace"))


def expects_kernel() -> bool:
    return caller.has_kernels and not inputs.uses_jax


def stage_for_kernel() -> None:
    """For a program that will surely need that. It is then not staged with capacities first."""
    if expects_kernel() and not is_boundless() and guesses.make(FOR_KERNEL):
        require_tracing(False)
        attempt.lessons.is_for_kernel = True
        if nest.unbounded:
            raise Restage


def note_jax() -> None:
    """JAX code runs on JAX's default device, wherever its inputs come from."""
    if for_kernel := attempt.guesses.keys() & {FOR_KERNEL, ANY_SIZE}:
        guesses.drop(*for_kernel)
    if not inputs.uses_jax:
        context = guards.answer(jax_internals.trace_context)
        guards.equal(context, caller.context, Aspect("a setting of JAX's"))
        for name in _BESIDES_THE_CONTEXT:
            require_setting(name)
    inputs.uses_jax = True


def require_absent(owner: object, name: str) -> None:
    found = objects.found[id(owner)]
    guards.fails(found.source.through(hasattr, name), f"{found.path}.{name}")


def require_entry(namespace: dict[str, Any], name: str) -> None:
    """For what is taken as it is, and is only ever replaced by a test's patch or the like."""
    guards.identical(guards.constant(namespace).method("get", name), namespace.get(name), name)


def require_answer(ask: Callable[..., object], owner: object, *args: object) -> Any:
    """`ask(owner, *args)`, which the guards will ask again."""
    found = objects.found.get(id(owner)) or Found(owner, guards.constant(owner), ask.__name__)
    guards.equal(found.source.through(ask, *args), answer := ask(owner, *args), found.path)
    return answer


def require_identity(value: object) -> None:
    found = objects.found[id(value)]
    guards.identical_while_alive(found.source, value, found.path)
