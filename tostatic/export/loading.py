"""`load`, and the programs that it gives."""

from __future__ import annotations

import io
import os
from collections.abc import Iterator, Mapping, Sequence, Set
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np

from tostatic.errors import ArtifactError, ConversionError, Refusal
from tostatic.export import container, patterns
from tostatic.export.decoding import decoded
from tostatic.export.entry import Entry
from tostatic.export.saved import SavedEntry, SavedFile


def load(path: str | os.PathLike[str]) -> LoadedProgram:
    """Read a file that `save` wrote. Nothing in it runs until the result is called."""
    with open(path, "rb") as file:
        return _read(file, os.fspath(path))


def _read(file: io.BufferedIOBase, name: str) -> LoadedProgram:
    try:
        return LoadedProgram(decoded(*container.read(file, name)))
    except (ArtifactError, OSError, MemoryError):
        raise
    except Exception as error:
        problem = f"{type(error).__name__}: {error!s:.200}"
        raise ArtifactError(f"{name} is malformed, though whole ({problem})") from error


class Weights(Mapping[str, Any]):
    """The weights and the state, by name. An array can be replaced by another of its type.

    changing: the names of state whose form calls may change. The next call checks those.
    """

    def __init__(
        self, state: dict[str, object], untrained: Sequence[str], changing: Set[str]
    ) -> None:
        self._state, self._untrained, self._changing = state, untrained, changing

    def _of(self, state: dict[str, object]) -> Weights:
        return Weights(state, self._untrained, self._changing)

    @property
    def trained(self) -> dict[str, Any]:
        """The arrays of floats that an optimizer is to change."""
        arrays = {k: x for k, x in self.items() if isinstance(x, (np.ndarray, jax.Array))}
        floats = {k: x for k, x in arrays.items() if jnp.issubdtype(x.dtype, jnp.inexact)}
        return {name: x for name, x in floats.items() if name not in self._untrained}

    @property
    def state(self) -> dict[str, Any]:
        """All the others: statistics, counters, keys, and whatever a call changes."""
        trained = self.trained
        return {name: x for name, x in self.items() if name not in trained}

    def __getitem__(self, name: str) -> Any:
        return self._state[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._state)

    def __len__(self) -> int:
        return len(self._state)

    def __setitem__(self, name: str, value: object) -> None:
        old = self._state[name]
        if isinstance(old, (np.ndarray, jax.Array)) and name not in self._changing:
            is_numpy = isinstance(old, np.ndarray)
            found, library = patterns.Found([None], {}), "numpy" if is_numpy else "jax"
            dtype = old.dtype if isinstance(old.dtype, np.dtype) else str(old.dtype)
            patterns.fit_array(name, dtype, old.shape, library, 0, 0, value, found)
            value = found.kept[0]
            if type(value) is np.ndarray:
                value = np.require(value, requirements=["C", "W"])
        self._state[name] = value

    def update(self, weights: Mapping[str, object]) -> None:
        """Replace several. If one does not fit, none is replaced."""
        trial = self._of(dict(self._state))
        for name, value in weights.items():
            trial[name] = value
        self._state.update(trial)


class LoadedProgram:
    """Calling it calls its first entry point. `program[name]` gives any of them."""

    def __init__(self, file: SavedFile) -> None:
        entries, state, jax_version, self._untrained = file
        self.state, self.jax_version = state, jax_version
        changing = {name for entry in entries.values() for name in _changing(entry)}
        self.weights = Weights(state, self._untrained, changing.intersection(self._untrained))
        self.entries = {name: Entry(name, x, state, jax_version) for name, x in entries.items()}
        self._first, *_ = self.entries

    def __call__(self, /, *args: object, **kwargs: object) -> Any:
        return self.entries[self._first](*args, **kwargs)

    def __getitem__(self, name: str) -> Entry:
        if name not in self.entries:
            raise KeyError(f"there is no entry point {name!r}, only {list(self.entries)}")
        return self.entries[name]

    def with_weights(self, weights: Mapping[str, object]) -> LoadedProgram:
        """The same program with these weights replaced. They may be tracers, as in `jax.grad`."""
        vars(other := object.__new__(LoadedProgram)).update(vars(self))
        other.weights = self.weights._of(state := dict(self.state))
        other.weights.update(weights)
        other.state, other.entries = state, {k: x.on(state) for k, x in self.entries.items()}
        return other

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write it again, with its weights and state as they are now."""
        container.write(path, *self._encoded())

    def __reduce__(self) -> tuple[Any, ...]:
        container.write_to(file := io.BytesIO(), *self._encoded())
        return _from_bytes, (file.getvalue(),)

    def _encoded(self) -> tuple[container.Manifest, list[container.Array]]:
        from tostatic.export.encoding import encoded  # It imports the compiler.

        entries = {name: entry.saved for name, entry in self.entries.items()}
        try:
            return encoded(SavedFile(entries, self.state, self.jax_version, self._untrained))
        except Refusal as refusal:
            raise ConversionError(f"cannot export {refusal.what}. {refusal.advice}") from None


def _changing(entry: SavedEntry) -> Iterator[str]:
    for name, pattern in cast(Sequence[tuple[str, Any]], entry.weights):
        is_open = pattern.func is patterns.fit_array and str in map(type, pattern.args[2])
        if is_open or entry.later:
            yield name


def _from_bytes(data: bytes) -> LoadedProgram:
    return _read(io.BytesIO(data), "a pickled program")
