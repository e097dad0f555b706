"""`load`, and the programs that it gives."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import functools
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from tostatic.backends.xla import eager, emit, wide
from tostatic.base import jax_internals
from tostatic.base.checks import Failure, check_p
from tostatic.base.dtypes import is_tracer
from tostatic.errors import ArtifactError, ConversionError, Refusal, RunError
from tostatic.export import codec, container, patterns
from tostatic.runtime import (
    launching,
    placement,
    relay,
    storage,
    strictness,
    tracebacks,
    write_back,
)
from tostatic.runtime.interrupts import NEVER, Interrupts
from tostatic.runtime.steps import Run
from tostatic.runtime.storage import UNBOUND, UNREAD


@dataclasses.dataclass
class Saved:
    """One entry point, as the manifest has it. docs/export.md describes each field."""

    input_spec: dict
    positional: int
    defaults: dict
    arguments: list
    weights: list
    distinct: bool
    c_order: bool
    uses_jax: bool
    program: np.ndarray
    checks: list
    endings: list
    writes: list
    # Earlier versions lack some of these.
    polls: bool | None = None
    has_handlers: bool = False
    questions: Sequence[strictness.Question] = ()
    answers: int | None = None
    strict: Saved | str | None = None
    weak: Sequence[int] = ()


def encoded(entries: dict[str, Saved], weights: dict[str, Any]) -> tuple[dict[str, Any], list[Any]]:
    def fields(saved: Saved) -> dict[str, Any]:
        return {
            field: fields(value) if isinstance(value, Saved) else encoder.encode(value)
            for field, value in vars(saved).items()
        }

    encoder = codec.Encoder()
    manifest = {
        "weights": {name: encoder.encode(value) for name, value in weights.items()},
        "entries": {name: fields(saved) for name, saved in entries.items()},
    }
    return {"jax": jax.__version__, **manifest, "steps": encoder.steps}, encoder.arrays


def decoded(manifest: dict[str, Any], arrays: list[Any]) -> tuple[Any, ...]:
    decode = codec.Decoder(arrays, manifest["steps"]).decode
    programs = []

    def saved(fields: dict[str, Any]) -> Saved:
        made = Saved(**{name: decode(value) for name, value in fields.items() if name != "strict"})
        strict = fields.get("strict")
        made.strict = saved(strict) if isinstance(strict, dict) else strict
        programs.append(made.program)
        return made

    entries = {name: saved(fields) for name, fields in manifest["entries"].items()}
    if len(set(map(id, programs))) < len(programs):
        raise ValueError("two entry points have one program")
    return entries, {name: decode(x) for name, x in manifest["weights"].items()}, manifest["jax"]


def load(path: str | os.PathLike[str]) -> LoadedProgram:
    """Read a file that `save` wrote. Nothing in it runs until the result is called."""
    name = os.fspath(path)
    with open(path, "rb") as file:
        try:
            return LoadedProgram(*decoded(*container.read(file, name)))
        except (ArtifactError, OSError, MemoryError):
            raise
        except Exception as error:
            problem = f"{type(error).__name__}: {error!s:.200}"
            raise ArtifactError(f"{name} is malformed, though whole ({problem})") from error


def store(owner: Any, key: Any, value: Any) -> None:
    if key is None:
        storage.add_all(owner, value.data)
    elif value is not UNREAD:
        storage.store(owner, key, value)


def _call(exported: jax.export.Exported, weak: Sequence[int], *inputs: Any) -> list[Any]:
    """JAX 0.10 does not keep weak types in what it serialises."""
    code, detail, *outputs = exported.call(*inputs)
    for position in weak:
        type = jax.typeof(outputs[position]).update(weak_type=True)
        outputs[position] = emit.as_type(outputs[position], type)
    return [code, detail, *outputs]


def _is_sharded(value: Any) -> bool:
    return isinstance(value, jax.Array) and len(value.devices()) > 1


class Weights(Mapping[str, Any]):
    """The weights and the state, by name. An array can be replaced by another of its type."""

    def __init__(self, state: dict[str, Any]) -> None:
        self._state = state

    def __getitem__(self, name: str) -> Any:
        return self._state[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._state)

    def __len__(self) -> int:
        return len(self._state)

    def __setitem__(self, name: str, value: Any) -> None:
        if isinstance(old := self._state[name], (np.ndarray, jax.Array)):
            is_numpy = isinstance(old, np.ndarray)
            found, library = patterns.Found([None], {}), "numpy" if is_numpy else "jax"
            dtype = old.dtype if isinstance(old.dtype, np.dtype) else str(old.dtype)
            patterns.fit_array(name, dtype, old.shape, library, 0, 0, value, found)
            value = found.kept[0]
            if type(value) is np.ndarray:
                value = np.require(value, requirements=["C", "W"])
        self._state[name] = value

    def update(self, weights: Mapping[str, Any]) -> None:
        """Replace several. If one does not fit, none is replaced."""
        trial = Weights(dict(self._state))
        for name, value in weights.items():
            trial[name] = value
        self._state.update(trial)


class LoadedProgram:
    """Calling it calls its first entry point. `program[name]` gives any of them."""

    def __init__(self, entries: dict[str, Saved], state: dict[str, Any], jax_version: str) -> None:
        self.state, self.weights, self.jax_version = state, Weights(state), jax_version
        self.entries = {name: Entry(name, x, state, jax_version) for name, x in entries.items()}
        self._first, *_ = self.entries

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.entries[self._first](*args, **kwargs)

    def __getitem__(self, name: str) -> Entry:
        if name not in self.entries:
            raise KeyError(f"there is no entry point {name!r}, only {list(self.entries)}")
        return self.entries[name]

    def with_weights(self, weights: Mapping[str, Any]) -> LoadedProgram:
        """The same program with these weights replaced. They may be tracers, as in `jax.grad`."""
        other = copy.copy(self)
        other.weights = Weights(state := dict(self.state))
        other.weights.update(weights)
        other.state, other.entries = state, {k: x.on(state) for k, x in self.entries.items()}
        return other

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write it again, with its weights and state as they are now."""
        try:
            manifest, arrays = encoded({k: x.saved for k, x in self.entries.items()}, self.state)
        except Refusal as refusal:
            raise ConversionError(f"cannot export {refusal.what}. {refusal.advice}") from None
        container.write(path, {**manifest, "jax": self.jax_version}, arrays)


class Entry:
    """One function of a loaded program. input_spec: what it was saved for, by parameter."""

    def __init__(self, name: str, saved: Saved, state: dict[str, Any], jax_version: str) -> None:
        self.name, self.saved, self.state, self._jax_version = name, saved, state, jax_version
        self.input_spec, self._patterns = saved.input_spec, codec.pairs(saved.arguments)
        self._positional = list(self._patterns)[: saved.positional]
        program = bytearray(memoryview(saved.program))  # type: ignore[arg-type]
        with self._reading():
            self._exported = jax.export.deserialize(program)
            self.platforms, self.has_gradients = self._exported.platforms, self._exported.has_vjp()
        call = functools.partial(_call, self._exported, saved.weak)
        self._jitted, self._stoppable = jax.jit(call), eager.stoppable(call)
        self._memo = eager.Memo()
        self._loops = saved.polls is not False and jax_internals.has_loops(self._exported)
        strict = saved.strict
        self._strict = (
            Entry(name, strict, state, jax_version) if isinstance(strict, Saved) else None
        )

    def on(self, state: dict[str, Any]) -> Entry:
        """The same program, with other weights and state."""
        other = copy.copy(self)
        other.state, other._strict = state, self._strict and self._strict.on(state)
        return other

    @contextlib.contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            raise ArtifactError(
                f"`{self.name}` was saved with JAX {self._jax_version!s:.40}, and the installed "
                f"JAX {jax.__version__} cannot read it ({type(error).__name__}: {error!s:.200})"
            ) from error

    @functools.cached_property
    def _device(self) -> Any:
        """As for a compiled function, a program with only NumPy's arrays runs on the CPU."""
        here = jax.export.default_export_platform()
        if here in self.platforms and (self.saved.uses_jax or here == "cpu"):
            return None
        if "cpu" in self.platforms:
            return jax.local_devices(backend="cpu")[0]
        if here not in self.platforms:
            raise RunError(f"`{self.name}` was saved for {list(self.platforms)}, not for {here}")

    @functools.cached_property
    def _is_on_cpu(self) -> bool:
        return bool(self._device) or jax.default_backend() == "cpu"

    @functools.cached_property
    def _may_fail(self) -> bool:
        errors = (error for error, *_ in self.saved.checks)
        return any(self._is_on_cpu or error is not KeyboardInterrupt for error in errors)

    def find(
        self, args: Sequence[Any], kwargs: dict[str, Any], with_weights: bool = True
    ) -> patterns.Found:
        """The program's inputs for a call, or an error that says what does not fit."""
        given = dict(zip(self._positional, args), **kwargs)
        is_each_once, given = len(given) == len(args) + len(kwargs), self.saved.defaults | given
        if given.keys() != self._patterns.keys() or not is_each_once:
            raise TypeError(
                f"`{self.name}` takes {list(self._patterns)}, but was given {len(args)} by "
                f"position and {list(kwargs)} by keyword"
            )
        found = patterns.Found([None] * len(self._exported.in_avals), {})
        if self.saved.polls:
            found.inputs[-1] = NEVER
        if self.saved.answers is not None:
            found.inputs[self.saved.answers] = strictness.answers(self.saved.questions)
        for name, pattern in self._patterns.items():
            pattern(given[name], found)
        for value, path in found.mutable if self.saved.c_order else ():
            if type(value) is np.ndarray and not value.flags.c_contiguous:
                raise ValueError(
                    f"`{path}` must be C-contiguous, because `{self.name}` writes to an array that "
                    "is a view or a copy, depending on the order in memory"
                )
        try:
            for name, pattern in self.saved.weights if with_weights else ():
                pattern(self.state.get(name, UNBOUND), found)
        except (TypeError, ValueError) as error:
            raise RunError(f"the state no longer fits the saved program: {error}") from error
        if self.saved.writes or self.saved.distinct:
            self._require_apart(found)
        return found

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if launching.is_forked:
            raise RunError(f"cannot run `{self.name}` {launching.FORKED}. {launching.SPAWN}")
        if self.saved.strict and not strictness.is_lax(strictness.callers_strictness()):
            if self._strict:
                return self._strict(*args, **kwargs)
            raise RunError(
                f"`{self.name}` cannot follow your `np.errstate` or your filters of warnings "
                f"({self.saved.strict!s:.300}). Call it under the default ones."
            )
        found, saved = self.find(args, kwargs), self.saved
        if jax_internals.is_tracing():
            return self._traced(found)
        arrays = (owner for owner, key, _ in saved.writes if key is ...)
        before = {x: write_back.snapshot_array(found.kept[x], found.inputs) for x in arrays}
        if not (self._loops and self._is_on_cpu):
            return self._finish(self._launch(self._jitted, found.inputs), found.kept, before)
        # Its own polls are for one device.
        if not saved.polls or (placement.matters() and any(map(_is_sharded, found.inputs))):
            return self._finish(self._launch(self._stoppable, found.inputs), found.kept, before)
        with Interrupts(saved.has_handlers) as interrupts:
            inputs = [*found.inputs[:-1], interrupts.flag]
            results = relay.wait(interrupts, functools.partial(self._launch, self._jitted, inputs))
            if saved.has_handlers:  # A failure overwrites the number that they have taken.
                code, taken = map(int, results[:2])
                interrupts.taken = len(interrupts.raised) if code else taken
            return self._finish(results, found.kept, before)

    def _finish(self, results: Sequence[Any], kept: Any, before: dict[int, Any]) -> Any:
        (code, detail, *outputs), saved = results, self.saved
        run = Run(outputs, kept, before=before)
        if self._may_fail and (code := int(np.asarray(code))):
            error, message, where, is_late = saved.checks[code - 1]
            if is_late is not None:
                self._write(run, [x for x in saved.writes if is_late or x[1] is ...])
            if error is RunError and where:
                message += f'\n  File "{where.file}", line {where.line}, in {where.function}'
            failure = Failure(error, message).exception(int(np.asarray(detail)))
            raise failure.with_traceback(tracebacks.maker(where)())
        reached = (x for x in saved.endings if len(saved.endings) == 1 or x[0](run))
        _, build, failure = next(reached)
        result = build(run)
        self._write(run, saved.writes)
        if failure:
            raise result
        return result

    def _launch(self, program: Callable[..., Any], inputs: list[Any]) -> Any:
        if launching.is_watched():
            with launching.unwatched():
                return self._launch(program, inputs)
        with jax.enable_x64(True):
            placed = inputs if self._device is None else jax.device_put(inputs, self._device)
            try:
                results = program(*placed)
                # An accelerator's queue is worth keeping full, and it allocates at once.
                own = inputs[: len(inputs) - bool(self.saved.polls)]
                if self._is_on_cpu or self._may_fail or launching.reads_callers_memory(own):
                    results[0].block_until_ready()
                return results
            except Exception as error:
                if launching.is_out_of_memory(error):
                    raise launching.out_of_memory(error) from None
                # JAX reads the module only now.
                with self._reading():
                    self._exported.mlir_module()
                raise

    def _write(self, run: Run, writes: Sequence[Any]) -> None:
        for owner, key, value in [(owner, key, build(run)) for owner, key, build in writes]:
            if key is ...:
                write_back.store_array(run.kept[owner], run.before[owner], value)
            else:
                store(self.state if owner is None else run.kept[owner], key, value)

    def _require_apart(self, found: patterns.Found) -> None:
        """The program was staged for objects that are distinct."""
        written = {id(found.kept.get(x)) for x, _, _ in self.saved.writes if x is not None}
        for position, (target, path) in enumerate(found.mutable):
            is_filled = id(target) in written and type(target) is np.ndarray
            if id(target) in written or self.saved.distinct:
                for other, name in found.mutable[:position] + found.mutable[position + 1 :]:
                    overlaps = is_filled and type(other) is np.ndarray
                    if other is target or (overlaps and np.shares_memory(other, target)):
                        raise ValueError(f"`{path}` must not share memory with `{name}`")

    def _traced(self, found: patterns.Found) -> Any:
        """Beneath the caller's `jit` or `grad`, a failure is a `check`, and nothing is written."""
        saved = self.saved
        returning = [build for _, build, failure in saved.endings if not failure]
        if saved.writes or len(returning) != 1:
            raise ConversionError(
                f"cannot transform `{self.name}`, which writes to its arguments or state, or "
                "returns values of several kinds. Save an entry point that only returns arrays."
            )
        with jax.enable_x64(True):
            inputs = [x.copy() if isinstance(x, np.ndarray) else x for x in found.inputs]
            if self._loops and eager.is_possible():
                code, detail, *outputs = wide.call_jitted(self._jitted, inputs, self._memo)
            else:
                code, detail, *outputs = self._jitted(*inputs)
            detail = detail.astype(np.int32)
        run = Run(outputs, found.kept)
        for number, (error, message, _, _) in enumerate(saved.checks, 1):
            if error is not KeyboardInterrupt:
                check_p.bind(code != number, detail, failure=Failure(error, message))
        for flag, _, failure in saved.endings:
            if failure and failure[0] is not KeyboardInterrupt:
                ok = ~raised if is_tracer(raised := flag(run)) else np.bool_(not raised)
                check_p.bind(ok, np.int32(0), failure=Failure(*failure))
        try:
            return returning[0](run)
        except Refusal as refusal:
            raise ConversionError(f"cannot compile {refusal.what}. {refusal.advice}") from None
