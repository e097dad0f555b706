"""`load`, and the programs that it gives."""

from __future__ import annotations

import copy
import os
from collections.abc import Iterator, Mapping
from typing import Any

import jax
import numpy as np

from tostatic.errors import ArtifactError, ConversionError, Refusal
from tostatic.export import container, patterns
from tostatic.export.decoding import decoded
from tostatic.export.entry import Entry
from tostatic.export.saved import SavedFile


def load(path: str | os.PathLike[str]) -> LoadedProgram:
    """Read a file that `save` wrote. Nothing in it runs until the result is called."""
    name = os.fspath(path)
    with open(path, "rb") as file:
        try:
            return LoadedProgram(decoded(*container.read(file, name)))
        except (ArtifactError, OSError, MemoryError):
            raise
        except Exception as error:
            problem = f"{type(error).__name__}: {error!s:.200}"
            raise ArtifactError(f"{name} is malformed, though whole ({problem})") from error


class Weights(Mapping[str, Any]):
    """The weights and the state, by name. An array can be replaced by another of its type."""

    def __init__(self, state: dict[str, object]) -> None:
        self._state = state

    def __getitem__(self, name: str) -> Any:
        return self._state[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._state)

    def __len__(self) -> int:
        return len(self._state)

    def __setitem__(self, name: str, value: object) -> None:
        if isinstance(old := self._state[name], (np.ndarray, jax.Array)):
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
        trial = Weights(dict(self._state))
        for name, value in weights.items():
            trial[name] = value
        self._state.update(trial)


class LoadedProgram:
    """Calling it calls its first entry point. `program[name]` gives any of them."""

    def __init__(self, file: SavedFile) -> None:
        entries, state, jax_version = file
        self.state, self.weights, self.jax_version = state, Weights(state), jax_version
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
        other = copy.copy(self)
        other.weights = Weights(state := dict(self.state))
        other.weights.update(weights)
        other.state, other.entries = state, {k: x.on(state) for k, x in self.entries.items()}
        return other

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write it again, with its weights and state as they are now."""
        from tostatic.export.encoding import encoded  # It imports the compiler.

        entries = {name: entry.saved for name, entry in self.entries.items()}
        try:
            manifest, arrays = encoded(SavedFile(entries, self.state, self.jax_version))
        except Refusal as refusal:
            raise ConversionError(f"cannot export {refusal.what}. {refusal.advice}") from None
        container.write(path, manifest, arrays)
