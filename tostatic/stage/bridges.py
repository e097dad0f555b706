"""Values on their way to code that is not converted, and back.

Such code gets clones of our objects, and what it does to them is merged back through the journal.
The user's functions reach it as callbacks, which stage them.
"""

from __future__ import annotations

import decimal
import functools
import types
from array import ArrayType
from collections.abc import Hashable, Iterator
from typing import Any, Literal

import jax
import numpy as np

from tostatic import interop
from tostatic.base import dtypes
from tostatic.base.checks import check
from tostatic.base.dtypes import PYTHON_DTYPES, is_tracer
from tostatic.errors import Refusal
from tostatic.interop import flax_nnx
from tostatic.numpy.casts import DTYPES
from tostatic.runtime import storage
from tostatic.runtime.storage import CONTENTS, UNBOUND, Items
from tostatic.sizes.padded import Padded, same
from tostatic.stage import (
    anatomy,
    arrays,
    callbacks,
    calls,
    containers,
    iteration,
    libraries,
    numbers,
    origins,
    prelude,
    sequences,
    tables,
    unconverted,
    weak_types,
)
from tostatic.stage.arrays import NDArray
from tostatic.stage.state import now
from tostatic.stage.trace import constant_of
from tostatic.stage.values import (
    Choice,
    Mixed,
    Ragged,
    Record,
    Renewed,
    Scalar,
    Symbolic,
    is_jax,
    needs_constant,
)

# What becomes of run-time values: JAX arrays, our own wrappers, a refusal, or ones of their type.
Mode = Literal["jax", "keep", "constant", "sample"]
_CHANGING_UNSEEN = (bytearray, memoryview, ArrayType, decimal.Context)


def adopt(value: Any, path: str, holder: Any = None) -> Any:
    """The staged form of something that a library holds."""
    is_held_tuple = holder is not None and isinstance(value, tuple)
    if is_held_tuple or isinstance(value, (np.ndarray, list, dict, set)):
        return Bridge().absorb(value)
    is_function = isinstance(value, types.FunctionType) and not libraries.is_fixed(value)
    if id(value) not in now.heap.births and (is_function or anatomy.is_object(value)):
        return now.outside.adopt(value, path)
    return value


class Bridge:
    """The correspondence between our objects and those of one call.

    seen: for each of theirs, what its fields held when the two last agreed.
    classes: those of the user's whose methods the library could call.
    rules: the ids of custom derivatives that are older than the call.
    marks, restores: what a library only holds or passes on stays NumPy's or Python's. So the
    tracer that stands for it is marked on the way out, and replaced by it on the way in.
    keeps_numpy, keeps_padded: NumPy's values, or its arrays of run-time size, go out as they are.
    widens: beneath a transformation a result has one type, so a `Mixed` goes as its widest.
    """

    def __init__(self, mode: Mode = "jax") -> None:
        self.mode = mode
        self.theirs: dict[int, Any] = {}
        self.ours: dict[int, tuple[Any, Any]] = {}
        self.seen: dict[int, dict[Hashable, Any]] = {}
        self.classes: dict[type, None] = {}
        self.rules: set[int] = set()
        self.numbers: list[Scalar] = []
        self.marked: list[Any] = []
        self.new_arrays: list[tuple[Any, NDArray]] = []
        self.has_callbacks = self.has_padding = self.has_aux = self.has_numpy = False
        self.is_filter = self.is_tree = self.marks = self.restores = self.widens = False
        self.keeps_numpy = self.keeps_padded = self.has_kept = False
        self.visited: set[int] = set()

    def stands_for(self, theirs: Any, ours: Any) -> Any:
        self.theirs[id(ours)], self.ours[id(theirs)] = theirs, (theirs, ours)
        return theirs

    # Out

    def export(self, value: Any) -> Any:
        value = now.flow.narrow(value)
        if isinstance(value, Mixed) and self.widens and (self.mode == "jax" or is_jax(value.wide)):
            value = value.wide
        if isinstance(value, Mixed) and self.mode == "constant":
            for _, option in value.options:
                self.export(option)  # If one is refused, no branch would help.
        if self.mode != "keep" or (self.is_tree and _may_be_a_node(value)):
            value = now.flow.single(value)
        value = weak_types.as_jax_sees(value) if self.mode == "jax" else value
        _require_no_ref(value)
        if id(value) in self.theirs:
            return self.theirs[id(value)]
        if is_tracer(value) and self.mode == "constant":
            if constant_of(value) is None:
                raise needs_constant(value, "is passed to a function that needs a constant")
            return value.to_concrete_value()
        if isinstance(value, Symbolic):
            if self.mode == "keep" or (self.is_filter and _is_python_number(value)):
                return value
            if self.keeps_numpy and isinstance(value, (NDArray, Scalar)):
                return value
            if self.keeps_padded and isinstance(value, NDArray) and not value.is_fixed:
                self.has_kept = True
                return value
            return self._marked(self._array(value), value)
        if isinstance(value, Renewed):
            return value.kind()
        if isinstance(value, (iteration.Cursor, tables.View, sequences.Range)):
            items = list(map(self.export, iteration.items_of(value)))
            return iter(items) if isinstance(value, iteration.Cursor) else items
        if isinstance(value, prelude.Namespace):
            return self.export(calls.call(dict, value))
        if isinstance(value, types.FunctionType) or calls.is_compiled(value):
            return self._function(value)
        if type(value) is functools.partial:
            function, args, named = calls.parts_of_partial(value)
            function, args, named = self.callable(function), self.export(args), self.export(named)
            return self.stands_for(functools.partial(function, *args, **named), value)
        if isinstance(value, _CHANGING_UNSEEN) and value in now.outside:
            what = f"a look into a `{type(value).__name__}`, whose changes we cannot follow"
            raise Refusal(what, "Read it before the call, or through `tostatic.host_call`.")
        self._note_class(value if isinstance(value, type) else type(value))
        if interop.is_handle(value):
            return self._handle(value)
        if found := anatomy.parts(value):
            return found.assemble(list(map(self.export, found.children)))
        if anatomy.is_object(value) and not libraries.is_sentinel(value):
            clone = self.stands_for(anatomy.blank_maker(value)(), value)
            self.seen[id(clone)] = {}
            if isinstance(value, (jax.custom_jvp, jax.custom_vjp)):
                self._note_rules([now.heap.read(value, key) for key in ("jvp", "fwd", "bwd")])
            self._fill(clone, value, anatomy.fields(value))
            return clone
        return value

    def _note_class(self, kind: type) -> None:
        if storage.is_python_class(kind) and unconverted.is_users(kind):
            self.classes[kind] = None

    def _note_rules(self, rules: list[Any]) -> None:
        """JAX may call a custom derivative when staging is over, or keep what it has traced."""
        self.rules.update(id(rule) for rule in rules if rule in now.outside)
        unconverted.guard_reads(rules)

    def _handle(self, handle: Any) -> Any:
        if handle in now.outside:
            raise Refusal(
                f"`{now.outside.found[id(handle)].path}`, a linen module that is bound already",
                "Compile the function that calls its `apply` or `bind`.",
            )
        self.has_callbacks = True
        return handle

    def callable(self, value: Any) -> Any:
        """Export something that will be called, perhaps after its state has changed."""
        value = now.flow.single(value)
        owner = value.__self__ if type(value) is types.MethodType else value
        has_state = anatomy.is_object(owner) or isinstance(owner, jax.tree_util.Partial)
        # A tree's leaves stay our wrappers, which only converted calls can take.
        if self.is_tree or (has_state and type(owner) is not functools.partial):
            return callbacks.wrap(value, self)
        return self.export(value)

    def _function(self, function: Any) -> Any:
        if libraries.is_layer(function) and function.__name__ == "<lambda>":
            return self.stands_for(callbacks.wrap(function, self), function)
        if libraries.is_fixed(function) and not libraries.is_ours(function):
            return function
        if not isinstance(function, types.FunctionType) or not libraries.is_library(function):
            return self.stands_for(callbacks.wrap(function, self), function)
        # Linen's methods are converted when they are called.
        is_linens = hasattr(function, "method_handler_wrapped")
        if function not in now.outside or not function.__closure__ or is_linens:
            return function
        # A library's closure may hold the user's functions, arrays or settings.
        now.outside.bring_cells(function)
        cells = tuple(types.CellType() for _ in function.__closure__)
        clone = types.FunctionType(
            function.__code__, function.__globals__, None, function.__defaults__, cells
        )
        clone.__kwdefaults__ = function.__kwdefaults__
        self.stands_for(functools.update_wrapper(clone, function), function)
        with now.outside.as_constants():
            for cell, original in zip(cells, function.__closure__):
                held = now.heap.read(original, storage.CELL)
                storage.store(cell, storage.CELL, self.export(held))
        return clone

    def _fill(self, clone: Any, owner: Any, keys: Any) -> None:
        kind: Any = type(owner)
        with now.outside.as_constants(libraries.has_library_base(kind)):
            for key in keys:
                held: Any
                held = containers.as_items(owner) if key is CONTENTS else now.heap.read(owner, key)
                if _is_python_number(held) and flax_nnx.is_static(owner, key):
                    self.numbers.append(held)
                elif key != now.flow.RAISED_AT:
                    held = self.export(held)
                else:
                    continue
                self.seen[id(clone)][key] = held
                storage.store(clone, key, held)

    def _array(self, value: Symbolic) -> Any:
        if isinstance(value, NDArray) and isinstance(data := arrays.read(value), np.ndarray):
            data = data.copy()
            data.flags.writeable = False
            return self.stands_for(data, value)
        if self.mode == "constant" or not isinstance(value, (NDArray, Scalar, Ragged)):
            raise needs_constant(value, "is passed to a function that needs a constant")
        self.has_numpy = True
        if self.mode == "sample" and isinstance(value, (Scalar, NDArray)):
            return value.kind(1) if isinstance(value, Scalar) else np.ones(value.shape, value.dtype)
        if isinstance(value, Scalar):
            self.numbers.append(value)
            return _narrowed(value.data, value.kind in PYTHON_DTYPES, value)
        data = arrays.unragged(value) if isinstance(value, Ragged) else arrays.read(value)
        if isinstance(data, Padded):
            self.has_padding, data = True, origins.with_sizes_on_host(data)
            return data if isinstance(value, Ragged) else Padded(_narrowed(data.data), data.sizes)
        return _narrowed(data)

    def _marked(self, data: Any, value: Symbolic) -> Any:
        if isinstance(data, Padded):
            return Padded(self._marked(data.data, value), data.sizes)
        if not self.marks or not is_tracer(data) or isinstance(value, Ragged):
            return data
        own = dtypes.cast(data, data.dtype, data.weak_type)
        now.flow.marked[id(own)] = own, value
        self.marked.append(own)
        return own

    def push(self, since: int) -> None:
        """Let their objects see what ours have had written to them."""
        for place in now.heap.changed(since):
            if id(clone := self.theirs.get(id(place.owner))) in self.seen:
                self._fill(clone, place.owner, [place.key])

    # In

    def absorb(self, value: Any) -> Any:
        _require_no_ref(value)
        if isinstance(value, Padded) and id(value.data) in now.flow.marked:
            ours = now.flow.marked.pop(id(value.data))[1]
            if self.restores and _has_sizes(ours, value):
                return ours
        if id(value) in now.flow.marked:
            if self.restores:
                return now.flow.marked[id(value)][1]
            del now.flow.marked[id(value)]  # It has become a JAX array for good.
        if id(value) in self.ours:
            self._pull(value)
            return self.ours[id(value)][1]
        if isinstance(value, Record) or id(value) in now.heap.births:
            return value
        if (linen := interop.linen()) and linen.is_handle(value):
            linen.follow(value)
            return value
        if isinstance(value, np.ndarray):
            return self._new_array(value)
        if isinstance(value, Padded):
            return arrays.ragged(value)
        if libraries.is_renewed(type(value)):
            return Renewed(type(value))
        if isinstance(value, Iterator) and self.mode != "keep" and not anatomy.is_object(value):
            return iteration.Cursor(sequences.seq_of(self.absorb(tuple(_limited(value)))))  # type: ignore[arg-type]
        if not isinstance(value, types.FunctionType) and (found := anatomy.parts(value)):
            return found.assemble(list(map(self.absorb, found.children)))
        if type(value) is functools.partial:
            function, args, named = self.absorb((value.func, value.args, value.keywords))
            return calls.call(functools.partial, function, *args, **containers.as_items(named).data)
        if anatomy.is_object(value) and not libraries.is_sentinel(value):
            if isinstance(value, functools.partial):
                return value
            copy = now.heap.born(anatomy.blank_maker(value)())
            self.seen[id(self.stands_for(value, copy))] = {}
            self._pull(value)
            return copy
        return value

    def _new_array(self, value: Any) -> Any:
        if type(value) is not np.ndarray or value.dtype not in DTYPES:
            frozen = value.copy()
            frozen.flags.writeable = False
            return frozen
        array = arrays.new_array(value.copy("K"), writeable=value.flags.writeable)
        array.buffer.overlaps = arrays.may_overlap(value)
        self.new_arrays.append((self.stands_for(value, array), array))
        return array

    def _pull(self, theirs: Any) -> None:
        if id(theirs) in self.visited or id(theirs) not in self.seen:
            return
        self.visited.add(id(theirs))
        seen, ours = self.seen[id(theirs)], self.ours[id(theirs)][1]
        for key in dict.fromkeys([*storage.own_fields(theirs), *seen]):
            new, old = storage.load(theirs, key), seen.get(key, UNBOUND)
            may_differ = key is CONTENTS or new is not old or id(new) in self.seen
            value = self.absorb(new) if may_differ else None
            if not _unchanged(old, new):
                seen[key] = new
                now.heap.write(ours, key, value)

    def pull_all(self) -> None:
        self.visited.clear()
        for theirs, _ in list(self.ours.values()):
            self._pull(theirs)


def _may_be_a_node(value: Any) -> bool:
    options = [option for _, option in value.options] if isinstance(value, Choice) else []
    return any(x is None or isinstance(x, tuple) or anatomy.is_object(x) for x in options)


def _has_sizes(ours: Any, theirs: Padded) -> bool:
    return isinstance(ours, NDArray) and all(map(same, arrays.raw_sizes(ours.shape), theirs.sizes))


def _is_python_number(value: Any) -> bool:
    return isinstance(value, Scalar) and value.kind in PYTHON_DTYPES


def _require_no_ref(value: Any) -> None:
    if issubclass(type(value), (jax.Ref, jax.core.Tracer)) and isinstance(value, jax.Ref):
        raise Refusal(
            "a `jax.Ref`", "Keep an array in a variable or an attribute, and assign to it."
        )


def _unchanged(old: Any, new: Any) -> bool:
    if isinstance(old, Items) and isinstance(new, Items):
        return containers.same_items(old.data, new.data)
    return old is new or (libraries.is_renewed(type(new)) and old is not UNBOUND)


def _limited(iterator: Iterator[Any]) -> Iterator[Any]:
    for count, item in enumerate(iterator):
        if count > 10**6:
            raise Refusal("an iterator with no end", "Write it as a generator function.")
        yield item


def _narrowed(data: Any, weak: bool = False, number: Scalar | None = None) -> Any:
    """As JAX would take it under the user's own x64 setting."""
    with jax.enable_x64(now.x64):
        dtype = jax.dtypes.canonicalize_dtype(data.dtype)
    if number is not None and number.kind is int and not numbers.fits(number, dtype.type):
        with jax.enable_x64(True):
            fits = data == data.astype(dtype)
            check(fits, OverflowError, f"Python int {{}} too large to convert to {dtype}", data)
    return origins.from_host(numbers.converted(data, dtype, weak and dtype.kind != "b"))
