"""What the program reads from objects older than the call: each read is an input or a guard.

Reads are written down as flat Python, which later calls run to find the objects again and to
see whether this program still fits.
"""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import datetime
import decimal
import enum
import fractions
import io
import math
import pathlib
import random
import re
import types
from collections.abc import Callable, Hashable, Iterator
from typing import Any

import jax
import numpy as np

from tostatic import interop
from tostatic.base import jax_internals
from tostatic.base.dtypes import PYTHON_DTYPES
from tostatic.errors import Refusal
from tostatic.ir.ops import INT
from tostatic.ir.program import Type
from tostatic.numpy.casts import DTYPES
from tostatic.runtime import number_types, storage
from tostatic.runtime.guards import GuardWriter
from tostatic.runtime.storage import CONTENTS, UNBOUND, UNREAD, Items
from tostatic.stage import (
    anatomy,
    arrays,
    libraries,
    mixed_inputs,
    numbers,
    own_classes,
    rows,
    settings,
    sharing,
    symbols,
    unconverted,
)
from tostatic.stage.heap import Place
from tostatic.stage.state import Guess, now
from tostatic.stage.values import Mixed, Poison, Renewed, Scalar, is_number
from tostatic.stage.watching import Reads

_COMPARED = (
    str, bytes, range, frozenset, np.dtype, np.str_, re.Pattern, pathlib.PurePath,
    fractions.Fraction, decimal.Decimal, datetime.date, datetime.timedelta,
)  # fmt: skip
_SINGULAR = (type, types.ModuleType, enum.Enum, types.NoneType, types.EllipsisType, bool)
_FLAGS = 0x401  # C_CONTIGUOUS and WRITEABLE, in `ndarray.flags.num`


@dataclasses.dataclass
class Found:
    """An outside object. name: its variable in the guards. path: how the user would name it."""

    value: Any
    name: str
    path: str


@dataclasses.dataclass(frozen=True, eq=False)
class Placeholder:
    """Stands for any array of this type. Its shape may hold JAX's symbolic dimensions."""

    shape: tuple[Any, ...]
    dtype: Any
    library: str


class Outside:
    """jax_as_numpy: JAX arrays come in as NumPy arrays, and NumPy's go out as JAX's.

    shared: by their ids, the arrays whose views come in as views.
    """

    def __init__(self, jax_as_numpy: bool, shared: dict[int, Any]) -> None:
        self.guards, self.reads = GuardWriter(), Reads()
        self.jax_as_numpy, self.shared = jax_as_numpy, shared
        self.views: dict[int, Found] = {}  # id of a staged view -> the outside one
        self.found: dict[int, Found] = {}
        self.staged: dict[int, Any] = {}
        self.sources: dict[int, str] = {}  # id of an input's tracer -> the code that gives it
        self.jax_arrays: dict[int, Found] = {}  # id of an input's tracer -> the JAX array
        self.paths: dict[int, str] = {}  # id of an input's tracer -> how the user would name it
        self.numbers: dict[str, str] = {}
        self.constant_numbers: dict[tuple[int, Hashable], list[str]] = {}
        self.tails: dict[int, tuple[Any, list[Any], Guess]] = {}
        self.buffers: list[tuple[arrays.Buffer, Any]] = []
        self.own = own_classes.Own()
        self.opened: set[int] = set()
        self.written: dict[Place, None] = {}
        self.read_as: dict[tuple[int, Hashable], str] = {}  # a place -> its variable in the guards
        self.write_lines: dict[tuple[int, Hashable], Any] = {}
        self.has_changed_objects = False
        self.identity_matters = self.uses_jax = self.has_symbols = False
        self.sizes: dict[Any, str] = {}
        self.wants_constants = False
        self.settings, self.context = jax.config.values, jax_internals.trace_context()
        self._reading: tuple[int, Hashable] = (0, None)
        self.root = now.trace

    def __contains__(self, value: Any) -> bool:
        return id(value) in self.found

    def holds(self, owner: Any, key: Hashable) -> bool:
        """Whether the place belongs to an outside object. Classes and modules mostly do."""
        is_namespace = isinstance(owner, type) or (type(owner) is dict and isinstance(key, str))
        if is_namespace and owner not in self and id(owner) not in now.heap.births:
            path = owner.__name__ if isinstance(owner, type) else ""
            self._register(owner, self.guards.constant(owner), path)
        return owner in self

    def require_settings(self, count: int, keywords: tuple[str, ...]) -> None:
        self._same("len(args)", count, "the number of arguments")
        self.guards.require(
            "not kwargs" if not keywords else f"tuple(kwargs) == {keywords!r}", "the keywords"
        )
        self._same(f"{self.guards.constant(jax.enable_x64)}.value", now.x64, "JAX's x64 setting")

    def require_setting(self, name: str) -> None:
        """One of JAX's, as the call has found it."""
        setting = self.guards.constant(jax_internals.setting(name))
        self._same(f"{setting}.value", self.settings[name], name)

    def require_tracing(self, is_tracing: bool) -> None:
        self._same(f"{self.guards.constant(jax_internals.is_tracing)}()", is_tracing, "the trace")

    def note_jax(self) -> None:
        """JAX code runs on JAX's default device, wherever its inputs come from."""
        if not self.uses_jax:
            context = f"{self.guards.constant(jax_internals.trace_context)}()"
            self._same(context, self.context, "a setting of JAX's")
            for name in settings.BESIDES_THE_CONTEXT:
                self.require_setting(name)
        self.uses_jax = True

    def place_of(self, tracer: Any, name: str) -> Any:
        """The `sharding` or `device` of an input. Of any other array, only XLA knows it."""
        found = self.jax_arrays.get(id(tracer))
        if not found or not (place := getattr(found.value, name, None)):
            return None
        self._same(f"getattr({found.name}, {name!r}, None)", place, f"{found.path}.{name}")
        return place

    def require_absent(self, owner: Any, name: str) -> None:
        found = self.found[id(owner)]
        self.guards.require(f"not hasattr({found.name}, {name!r})", f"{found.path}.{name}")

    def require_bases(self, kind: type) -> None:
        if id(kind) in self.own.given:  # Taking it back has seen to that.
            return
        code = f"{self.guards.constant(kind)}.__mro__ is {self.guards.constant(kind.__mro__)}"
        self.guards.require(code, f"the bases of {kind.__name__}")

    def require_no_subclass(self, kind: type, parent: type) -> None:
        code = f"not issubclass({self.guards.constant(kind)}, {self.guards.constant(parent)})"
        self.guards.require(code, f"what {parent.__name__} has registered")

    def note_write(self, place: Place) -> None:
        self.written[place] = None
        if place.initial is not UNREAD:  # A write that is not made gives back what was read.
            self.reads.note(place.owner, place.key)
        self.has_changed_objects = True

    def numbers_also_written(self) -> set[str]:
        """Numbers that were taken as constants, though the program changes their places."""
        keys = ((id(place.owner), place.key) for place in self.written)
        return {path for key in keys for path in self.constant_numbers.get(key, ())}

    def adopt(self, value: Any, path: str) -> Any:
        """Bring in an object that later calls find by its identity alone."""
        if self.own.given and id(value) in self.staged:
            return self.staged[id(value)]
        return self.bring(value, self.guards.constant(value), path)

    def read(self, owner: Any, key: Hashable) -> Any:
        found, self._reading = self.found[id(owner)], (id(owner), key)
        if key is CONTENTS:
            return self._contents(found)
        absent = self.guards.constant(UNBOUND)
        if type(owner) is dict:
            code, path = f"{found.name}.get({key!r}, {absent})", str(key)
        else:
            path = found.path if key == storage.CELL else f"{found.path}.{key}"
            code = f"{found.name}.__dict__.get({key!r}, {absent})"
            if not isinstance(owner, type) and storage.slot(type(owner), key):
                code = f"{self.guards.constant(storage.load)}({found.name}, {key!r})"
            elif not storage.namespace(owner) and not storage.has_dict(owner):
                return UNBOUND
        self.read_as[id(owner), key] = name = self.guards.bind(code)
        return self.bring(storage.load(owner, key), name, path)

    def attribute(self, owner: Any, name: str, value: Any) -> Any:
        """Bring in an attribute of an object whose state we cannot see."""
        found = self.found[id(owner)]
        self.reads.note(owner, name)
        code = f"getattr({found.name}, {name!r}, {self.guards.constant(UNBOUND)})"
        return self.bring(value, code, f"{found.path}.{name}")

    def require_entry(self, namespace: dict[str, Any], name: str) -> None:
        """For what is taken as it is, and is only ever replaced by a test's patch or the like."""
        constant = self.guards.constant
        code = f"{constant(namespace)}.get({name!r}) is {constant(namespace.get(name))}"
        self.guards.require(code, name)

    def require_answer(self, ask: Callable[..., Any], owner: Any, *args: Any) -> Any:
        """`ask(owner, *args)`, which the guards will ask again."""
        known = self.found.get(id(owner))
        given = [known.name if known else self.guards.constant(owner)]
        code = (
            f"{self.guards.constant(ask)}({', '.join([*given, *map(self.guards.constant, args)])})"
        )
        self._same(code, answer := ask(owner, *args), known.path if known else ask.__name__)
        return answer

    def require_namespaces_apart(self) -> None:
        """An object's attributes and the items of its `__dict__` are different places to us."""
        owners = {key: x for key, x in self.found.items() if key in now.heap.places}
        for found in list(owners.values()):
            space = storage.namespace(found.value)
            if type(space) is not dict or space is found.value or not space:
                continue
            other = owners.setdefault(id(space), found)
            if other is not found and any(
                x.owner is found.value or x.owner is other.value for x in self.written
            ):
                what = f"a write to `{found.path}`, whose `__dict__` is `{other.path}`'s as well"
                raise Refusal(what, "Reach the attributes in one way only.")

    def require_identity(self, value: Any) -> None:
        found = self.found[id(value)]
        self.guards.require_identity(found.name, value, found.path)

    @contextlib.contextmanager
    def as_constants(self, enabled: bool = True) -> Iterator[None]:
        """Libraries read the numbers in their own objects, so only a write makes those inputs."""
        before, self.wants_constants = self.wants_constants, self.wants_constants or enabled
        try:
            yield
        finally:
            self.wants_constants = before

    def attribute_names(self, owner: Any) -> tuple[str, ...]:
        names, found = tuple(storage.namespace(owner)), self.found[id(owner)]
        if names or storage.has_dict(owner):
            self._same(f"tuple({found.name}.__dict__)", names, f"the attributes of {found.path}")
        return names

    def _contents(self, found: Found) -> Items | rows.Rows:
        if id(found.value) in self.tails:
            now.lessons.drop(self.tails[id(found.value)][2])
        # Another thread may change it, so all reads are of one copy.
        is_plain = type(found.value) in (list, dict, set)
        copy = (
            f"{found.name}.copy()"
            if is_plain
            else f"{self.guards.constant(storage.copy_of)}({found.name})"
        )
        self.read_as[id(found.value), CONTENTS] = name = self.guards.bind(copy)
        if type(found.value) in (list, collections.deque) and (
            held := self._list_of_any_length(Found(found.value, name, found.path))
        ):
            return held
        items, path = Items(storage.copy_of(found.value)), found.path
        reading, data = self._reading, items.data
        if isinstance(data, (dict, set)) and any(map(is_identity_key, data)):
            steps = self._bring_object_keys(data, name, path)
        elif isinstance(data, (dict, set)):
            self._same(f"tuple({name})", tuple(data), f"the keys of {path}")
            self._bring_keys(data, name, path)
            steps = [(self.guards.constant(key), repr(key)) for key in data]
        else:
            self._same(f"len({name})", len(data), f"the length of {path}")
            steps = [(str(i), str(i)) for i in range(len(data))]
        values = []
        for value, (code, label) in zip(items.values, steps):
            self._reading = reading
            values.append(self.bring(value, f"{name}[{code}]", f"{path}[{label}]"))
        return items.with_values(values)

    def _bring_object_keys(self, keys: Any, name: str, path: str) -> list[tuple[str, str]]:
        """These are found by position, so that the guards keep none alive."""
        listed, label = self.guards.bind(f"tuple({name})"), f"the keys of {path}"
        self._same(f"len({listed})", len(keys), label)
        self._bring_keys(keys, name, path)
        for i, key in enumerate(keys):
            if is_identity_key(key):
                self.guards.require_identity(f"{listed}[{i}]", key, label)
            else:
                self._same(f"{listed}[{i}]", key, label)
        return [(f"{listed}[{i}]", f"key {i}") for i in range(len(keys))]

    def _bring_keys(self, keys: Any, name: str, path: str) -> None:
        """Equal keys may differ in type, and an object that is a key may change."""
        if all(type(key) is str for key in keys):
            return
        listed, path = self.guards.bind(f"tuple({name})"), f"the keys of {path}"
        self._same(f"tuple(map(type, {listed}))", tuple(map(type, keys)), path)
        with self.as_constants():
            for i, key in enumerate(keys):
                if not isinstance(key, (str, int, np.generic)):
                    self._reading = 0, None
                    self.bring(key, f"{listed}[{i}]", f"{path}[{i}]")

    def _list_of_any_length(self, found: Found) -> rows.Rows | None:
        """A list of numbers whose length changes between calls comes in as a padded array."""
        items, name, path = found.value, found.name, f"the length of {found.path}"
        kinds, guess = set(map(type, items)), Guess("number", path)
        self.numbers[path] = text = str(len(items))
        varies = path in now.lessons.varying or now.lessons.numbers.get(path, text) != text
        if not varies or self.wants_constants or now.is_transformed:
            return None
        is_numeric = items and all(map(is_number, items)) and number_types.fit(items, kinds)
        if not is_numeric or not now.guess(guess):
            return None
        now.lessons.varying.add(path)
        variants, constant = (
            number_types.united(map(number_types.of_kind, kinds)),
            self.guards.constant,
        )
        capacity, needs = 2 ** max(len(items).bit_length() + 1, 6), frozenset([guess])
        self.guards.require(f"len({name}) <= {capacity}", path)
        self.guards.require(f"{constant(number_types.fit)}({name}, {constant(kinds)})", found.path)
        self.require_tracing(False)
        code = f"{constant(number_types.packed)}({name}, {capacity}, {constant(variants)})"
        data = tuple(
            self._input(
                Type((capacity,), dtype), f"{self.guards.bind(code)}[{i}]", found.path, needs
            )
            for i, dtype in enumerate(number_types.packed_dtypes(variants, now.x64))
        )
        size = self._input(INT, f"{constant(np.int64)}(len({name}))", path, needs)
        held = rows.from_numbers(data, numbers.bounded(Scalar(size, int), 0, capacity), variants)
        del now.heap.births[
            id(held.token)
        ]  # It is older than the call, wherever it was first read.
        return held

    def _same(self, code: str, value: Any, what: str) -> None:
        self.guards.require(f"{code} == {self.guards.constant(value)}", what)

    def _same_constant(self, name: str, value: Any, path: str) -> None:
        """The user's subclass may have an equality of its own, and attributes."""
        base = next(
            x
            for x in type(value).__mro__
            if issubclass(x, _COMPARED) and not unconverted.is_users(x)
        )
        if base is type(value):
            return self._same(name, value, path)
        equal, constant = self.guards.constant(base.__eq__), self.guards.constant(value)
        bare = f"not getattr({name}, '__dict__', None)"
        self.guards.require(f"{equal}({name}, {constant}) and {bare}", path)

    def _register(self, value: Any, name: str, path: str) -> None:
        self.found[id(value)] = Found(value, name, path)

    def bring(self, value: Any, code: str, path: str) -> Any:
        """The staged form of `value`, which the expression `code` gives in later calls."""
        guards, kind = self.guards, type(value)
        if libraries.is_renewed(kind):
            return Renewed(kind)
        if interop.is_serial_number(kind):
            self.identity_matters = True
            return value
        name = guards.bind(code)
        if own_classes.take_back_descriptor(value, name, path):
            return value
        is_class = isinstance(value, type)
        own_classes.take_back(
            value if is_class else kind, name if is_class else f"type({name})", path
        )
        if self._is_singular(value):
            guards.require(f"{name} is {guards.constant(value)}", path)
            if isinstance(value, (type, types.ModuleType)) and value not in self:
                self._register(value, name, path)
            return value
        if id(value) in self.staged:
            guards.require(f"{name} is {self.found[id(value)].name}", f"the identity of {path}")
            return self.staged[id(value)]
        if kind is Placeholder:
            return self._placeholder(value, name, path)
        if not self.wants_constants and (variants := mixed_inputs.variants_at(value, path)):
            return self._mixed_number(variants, name, path)
        if isinstance(value, (jax.Array, jax.core.Tracer)):
            return self._jax_array(value, name, path)
        guards.require(f"type({name}) is {guards.constant(kind)}", f"the type of {path}")
        if kind in PYTHON_DTYPES:
            return self._python_number(value, name, path)
        if isinstance(value, (np.number, np.bool_)) and value.dtype.kind in "biufc":
            return Scalar(self._input(Type((), value.dtype), name, path), kind)
        if isinstance(value, _COMPARED) and not getattr(value, "__dict__", None):
            self._same_constant(name, value, path)
            if isinstance(value, (range, decimal.Decimal, datetime.date)):
                self._same(f"repr({name})", repr(value), path)
            if isinstance(value, frozenset):
                self._bring_keys(value, name, path)
            return value
        if isinstance(value, np.void):
            return Poison(f"`{path}`, a record of a structured array", "Pass its fields.")
        if kind is types.BuiltinMethodType and not isinstance(value.__self__, _SINGULAR):
            self._same(f"{name}.__name__", value.__name__, path)
            self.bring(value.__self__, f"{name}.__self__", f"{path}.__self__")
            return value
        if kind is not types.FunctionType and (found := anatomy.parts(value)):
            return found.assemble(self._children(value, found.children, name, path))
        self._register(value, name, path)
        self.staged[id(value)] = self._object(value, name, path)
        return self.staged[id(value)]

    def _is_singular(self, value: Any) -> bool:
        if isinstance(value, _SINGULAR) or value is UNBOUND or value is NotImplemented:
            return True
        if isinstance(value, (types.MethodType, np.ndarray, np.generic, np.dtype, tuple)):
            return False
        if isinstance(value, types.BuiltinMethodType):
            return isinstance(value.__self__, _SINGULAR)
        has_rule = id(value) in libraries.RULES
        if has_rule or libraries.is_fixed(value) or libraries.is_sentinel(value):
            return True
        if isinstance(value, types.FunctionType) or libraries.is_ours(value):
            return False
        descriptor = hasattr(type(value), "__get__") and not anatomy.is_object(value)
        return type(value) is object or (descriptor and not libraries.is_library(value))

    def _children(self, value: Any, children: Any, name: str, path: str) -> list[Any]:
        if type(value) is anatomy.FROZEN_DICT:
            self._same(f"tuple({name})", tuple(value), f"the keys of {path}")
            self._bring_keys(value, name, path)
            places = ((f"{name}[{self.guards.constant(x)}]", f"{path}[{x!r}]") for x in value)
            return [self.bring(child, *place) for child, place in zip(children, places)]
        if isinstance(value, tuple):
            self._same(f"len({name})", len(value), f"the length of {path}")
            steps = [f"[{i}]" for i in range(len(value))]
        else:
            is_slice = isinstance(value, slice)
            steps = [".start", ".stop", ".step"] if is_slice else [".__func__", ".__self__"]
        return [self.bring(child, name + step, path + step) for child, step in zip(children, steps)]

    def _object(self, value: Any, name: str, path: str) -> Any:
        guards = self.guards
        if isinstance(value, np.ndarray):
            return self._numpy_array(value, name, path)
        if isinstance(value, types.FunctionType):
            guards.require(f"{name}.__code__ is {guards.constant(value.__code__)}", path)
            guards.require(f"{name}.__globals__ is {guards.constant(value.__globals__)}", path)
            if libraries.is_untouched(value):
                guards.require_identity(name, value, path)
        elif not (anatomy.is_object(value) or is_stream(value) or libraries.is_ours(value)):
            # Its state is hidden, so only calls that are known to be pure can use it.
            guards.require_identity(name, value, path)
            if libraries.package_of(value) in ("string", "textwrap"):
                self._same(f"{name}.__dict__", dict(vars(value)), f"the attributes of {path}")
        elif libraries.package_of(type(value)) == "collections" and hasattr(value, "maxlen"):
            self._same(f"{name}.maxlen", value.maxlen, f"{path}.maxlen")
        return value

    def bring_cells(self, function: types.FunctionType) -> None:
        """Make the variables that an outside function closes over into outside places."""
        found = self.found[id(function)]
        cells = () if id(function) in self.opened else function.__closure__ or ()
        for i, (name, cell) in enumerate(zip(function.__code__.co_freevars, cells)):
            self.bring(cell, f"{found.name}.__closure__[{i}]", f"{found.path}.{name}")
        self.opened.add(id(function))

    def _input(self, type: Type, code: str, path: str, *needs: Any) -> Any:
        label = re.sub(r"\W+", "_", path).strip("_")
        tracer = self.root.input(type, label, *needs)
        self.sources[id(tracer)], self.paths[id(tracer)] = code, path
        return tracer

    def _python_number(self, value: Any, name: str, path: str) -> Any:
        kind, guess, text = type(value), Guess("number", path), repr(value)
        self.numbers[path] = text
        before = now.lessons.numbers.get(path, text)
        has_changed = before != text and _same_kind(before, text) and not self.wants_constants
        varies = has_changed or path in now.lessons.varying
        fits = kind is not int or -(2**63) <= value < 2**63
        if varies and fits and now.guess(guess):
            now.lessons.varying.add(path)
            if kind is int:
                self.guards.require(f"{-(2**63)} <= {name} < {2**63}", path)
            dtype = PYTHON_DTYPES[kind]
            code = f"{self.guards.constant(dtype.type)}({name})"
            return Scalar(self._input(Type((), dtype), code, path, frozenset([guess])), kind)
        if kind is int or (kind is float and value != 0 and not math.isnan(value)):
            self._same(name, value, path)
        else:
            self._same(f"repr({name})", text, path)
        if fits and guess not in now.lessons.dropped:
            self.constant_numbers.setdefault(self._reading, []).append(path)
        return value

    def _mixed_number(
        self, variants: tuple[number_types.Variant, ...], name: str, path: str
    ) -> Mixed:
        constant, needs = self.guards.constant, frozenset([Guess("number", path)])
        self.require_tracing(False)
        is_among = f"{constant(number_types.is_among)}({constant(variants)}, {name})"
        self.guards.require(is_among, f"the type of {path}")
        if variants[-1].kind is jax.Array:
            self.note_jax()
        inputs = [
            self._input(type, f"{constant(give)}({name})", path, needs)
            for type, give in number_types.sources(variants, now.x64)
        ]
        return mixed_inputs.number(variants, inputs)

    def _jax_array(self, value: Any, name: str, path: str) -> Any:
        self.note_jax()
        type = jax.typeof(value)
        self.guards.require_jax_array(name, value, f"the shape or dtype of {path}")
        tracer = self._input(type, name, path)
        self.jax_arrays[id(tracer)] = Found(value, name, path)
        if self.jax_as_numpy and type.dtype in DTYPES:
            if not type.shape:
                return Scalar(tracer, type.dtype.type)
            return self._with_origin(arrays.new_array(tracer), Found(value, name, path), tracer)
        return tracer

    def _placeholder(self, value: Placeholder, name: str, path: str) -> Any:
        is_numpy, guards = value.library == "numpy", self.guards
        kind = guards.constant(np.ndarray if is_numpy else jax.Array)
        is_kind = f"type({name}) is {kind}" if is_numpy else f"isinstance({name}, {kind})"
        guards.require(is_kind, f"the type of {path}")
        self._same(f"({name}.ndim, {name}.dtype)", (len(value.shape), value.dtype), path)
        for axis, size in enumerate(value.shape):
            code = f"{name}.shape[{axis}]"
            if symbols.is_symbol(size):
                self.has_symbols = True
                self.require_tracing(False)
                size = f"{self.sizes.setdefault(size, code)} > 0"
            guards.require(f"{code} == {size}", f"the shape of {path}")
        tracer = self._input(Type(value.shape, value.dtype), name, path)
        if not is_numpy:
            self.note_jax()
            self.jax_arrays[id(tracer)] = Found(None, name, path)
        if not is_numpy and not (self.jax_as_numpy and value.dtype in DTYPES):
            return tracer
        if is_numpy:
            self._same(f"{name}.flags.num & {_FLAGS}", _FLAGS, f"the flags of {path}")
        found = self.found[id(value)] = Found(np.empty(0) if is_numpy else None, name, path)
        self.staged[id(value)] = self._with_origin(arrays.new_array(tracer), found, tracer)
        return self.staged[id(value)]

    def _numpy_array(self, value: Any, name: str, path: str) -> Any:
        self._same(f"{name}.dtype", value.dtype, f"the dtype of {path}")
        if type(value) is not np.ndarray and not isinstance(value, np.memmap):
            what = f"`{path}`, which is a {type(value).__name__} and no plain NumPy array"
            return Poison(what, "Pass `np.asarray` of it, if its subclass makes no difference.")
        if value.dtype not in DTYPES:
            what = f"`{path}`, an array of dtype {value.dtype}, which XLA does not have"
            return Poison(what, "Use bools or numbers, in the machine's own byte order.")
        self._same(f"{name}.shape", value.shape, f"the shape of {path}")
        self._same(f"{name}.flags.num & {_FLAGS}", value.flags.num & _FLAGS, f"the flags of {path}")
        if not value.flags.c_contiguous:
            self._same(f"{name}.strides", value.strides, f"the strides of {path}")
        if id(value.base) in self.shared and (cut := sharing.cut_of(value)):
            return self._view(self.found[id(value)], *cut)
        tracer = self._input(Type(value.shape, value.dtype), name, path)
        array = arrays.new_array(tracer, writeable=value.flags.writeable)
        if not value.flags.c_contiguous:
            steps, rests = np.divmod(value.strides, value.itemsize)
            array.buffer.strides = None if rests.any() else tuple(steps.tolist())
            array.buffer.overlaps = arrays.may_overlap(value)
        return self._with_origin(array, self.found[id(value)], tracer)

    def _view(self, found: Found, cut: sharing.Cut, starts: tuple[int, ...]) -> Any:
        value, name, path = found.value, found.name, found.path
        base = self.bring(value.base, f"{name}.base", f"{path}.base")
        if isinstance(base, Poison):
            return base
        now_cut = self.guards.bind(f"{self.guards.constant(sharing.cut_of)}({name})")
        self._same(f"{now_cut} and {now_cut}[0]", cut, f"the layout of {path}")
        self._reading = 0, None
        starts = self.bring(starts, f"{now_cut}[1]", f"the position of {path}")
        view = sharing.view_of(base, cut, starts, value.flags.writeable)
        self.views[id(view)] = found
        return view

    def _with_origin(self, array: arrays.NDArray, found: Found, tracer: Any) -> arrays.NDArray:
        array.buffer.origin = found
        if Guess("layout", None) in now.lessons.dropped:  # `save` tries for any memory order.
            array.buffer.strides = None
        now.flow.names[id(array.buffer)] = tracer.ssa.name
        self.buffers.append((array.buffer, tracer))
        # It is older than the call, wherever it was first read.
        del now.heap.births[id(array.buffer)]
        return array

    def distinct_objects(self) -> list[str]:
        """The guards' variables for objects that the program takes to be different ones."""
        known = [self.found[key] for key in self.staged if key in self.found]
        kinds: Any = np.ndarray, *{type(place.owner) for place in self.written}
        return [x.name for x in known if anatomy.is_object(x.value) or isinstance(x.value, kinds)]


def is_identity_key(key: Any) -> bool:
    return type(key).__hash__ is object.__hash__ and anatomy.is_object(key)


def is_stream(value: Any) -> bool:
    """Whether it is a file or a source of random numbers, which each run uses on the host."""
    return isinstance(value, (np.random.Generator, np.random.RandomState, random.Random, io.IOBase))


def _same_kind(a: str, b: str) -> bool:
    return a.lstrip("-").isdigit() == b.lstrip("-").isdigit() and ("j" in a) == ("j" in b)
