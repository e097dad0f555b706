"""`save`: from functions to a file."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
import os
from collections.abc import Mapping, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from tostatic.api.input_specs import Sizes
from tostatic.api.xla_runner import is_swollen
from tostatic.base import jax_internals, limits
from tostatic.base.spec import InputSpec
from tostatic.errors import ConversionError, Refusal
from tostatic.export import container, ladder, targets
from tostatic.export.capture import Capture, EntryPoint
from tostatic.export.encoding import Encoder, encoded
from tostatic.export.nests import map_nest
from tostatic.export.rehearsal import rehearse
from tostatic.export.saved import SavedEntry, SavedFile
from tostatic.export.state import Binding, State
from tostatic.export.state_forms import Forms
from tostatic.ir import failures
from tostatic.runtime.interrupts import NEVER
from tostatic.stage.core import anatomy
from tostatic.stage.core.lessons import WHOLE_MASKS, Lessons
from tostatic.stage.loops import interrupts
from tostatic.stage.numbers import number_inputs

PLATFORMS = ("cpu", "cuda", "tpu")
_FORMATS = {".onnx": "onnx", ".mlir": "stablehlo"}
Key = tuple[str, int]  # The name of an entry point, and the number of a form of the state.
Sources = dict[Key, EntryPoint]


class _Unsettled(Exception):
    """A call may leave the state in a form for which there is no program yet."""


def save(
    function: object,
    path: str | os.PathLike[str],
    input_spec: object = None,
    *,
    platforms: Sequence[str] | None = None,
    gradients: bool = False,
    format: str | None = None,
    opset: int | None = None,
) -> None:
    """Write `function`, and the weights that it reads, to one file that runs without its source.

    function: something to call, or a dict of such entry points. `input_spec` is then a dict too.
    input_spec: a list of the arguments, or a dict of them by name. Each is a nest of `InputSpec`s,
        example arrays and plain values. By default, the one given to `to_static`.
    platforms: of "cpu", "cuda", "rocm" and "tpu". By default, all but "rocm".
    gradients: also save what `jax.grad` of the loaded program needs.
    format: "tostatic", which `load` reads, or "stablehlo" or "onnx", for other runtimes. By
        default, ONNX if `path` ends in .onnx, StableHLO for .mlir, and otherwise "tostatic".
    opset: the version of ONNX's operators, from 18, which is the default, to 26.
    """
    if format is None:
        format = _FORMATS.get(os.path.splitext(path)[1].lower(), "tostatic")
    if format not in ("tostatic", *targets.FORMATS):
        raise ValueError(f"format must be 'tostatic', 'stablehlo' or 'onnx', not {format!r}")
    if platforms is not None and not (platforms and set(platforms) <= {*PLATFORMS, "rocm"}):
        raise ValueError(f"platforms must be a list of cpu, cuda, rocm and tpu, not {platforms!r}")
    if opset is not None and (format != "onnx" or opset not in targets.OPSETS):
        span = f"from {targets.OPSETS[0]} to {targets.OPSETS[-1]}"
        raise ValueError(f"opset is for ONNX, and {span}, not {opset!r} for {format}")
    sources = _sources(function, input_spec)
    if format != "tostatic":
        if len(sources) > 1 or gradients or len(platforms or ()) > 1:
            raise ValueError(f"{format} holds one entry point, for one platform, without gradients")
        [source] = sources.values()
        capture = _portable(source, may_pad=format == "onnx")
        return targets.write(capture, path, format, (platforms or PLATFORMS)[0], opset)
    platforms = tuple(platforms or PLATFORMS)
    container.write(path, *encoded(_for_any_state(sources, _Options(platforms, gradients))))


@dataclasses.dataclass
class _Options:
    platforms: Sequence[str]
    gradients: bool
    forms: Forms = dataclasses.field(default_factory=Forms)


def _for_any_state(functions: dict[str, EntryPoint], options: _Options) -> SavedFile:
    while True:
        pairs = itertools.product(enumerate(options.forms.known), functions.items())
        sources = {(name, at): x.for_state(form) for (at, form), (name, x) in pairs}
        with contextlib.suppress(_Unsettled):
            return _for_any_size(sources, options)


def _portable(source: EntryPoint, may_pad: bool) -> Capture:
    try:
        return Capture(source, Lessons(), gradients=False, polls=False, is_portable=True)
    except ConversionError:
        if not (may_pad and source.size_names()):
            raise
    source.sizes = Sizes(room=limits.FIRST_ROOM)
    return _with_tight_masks(_portable(source, may_pad=False))


def _for_any_size(sources: Sources, options: _Options) -> SavedFile:
    """Symbolic sizes need no padding. An entry that they do not suit gets capacities."""
    try:
        return _stoppable(sources, options)
    except ConversionError:
        unsuited = [
            source
            for source in sources.values()
            if source.size_names() and (len(sources) == 1 or _fails(source, options))
        ]
        if not unsuited:
            raise
    for source in unsuited:
        source.sizes = Sizes(room=limits.FIRST_ROOM)
    return _stoppable(sources, options)


def _fails(source: EntryPoint, options: _Options) -> bool:
    """Whether an entry cannot be made by itself, whatever state it leaves."""
    polls = "cpu" in options.platforms
    with contextlib.suppress(ConversionError):
        lessons = Lessons(dropped={interrupts.HANDLE})
        return not _serialised(Capture(source, lessons, False, polls), options.platforms).size
    return True


def _stoppable(sources: Sources, options: _Options) -> SavedFile:
    with contextlib.suppress(ConversionError):
        return _entries(sources, Lessons(), options)
    # A handler of Ctrl-C often prints. The program then says that it has skipped that.
    return _entries(sources, Lessons(dropped={interrupts.HANDLE}), options)


def _entries(sources: Sources, lessons: Lessons, options: _Options) -> SavedFile:
    platforms, gradients = options.platforms, options.gradients
    polls = "cpu" in platforms
    captures = {name: Capture(x, lessons.copy(), gradients, polls) for name, x in sources.items()}
    _require_settled([*captures.values()], options.forms)
    captures = {name: _with_tight_masks(x) for name, x in captures.items()}
    try:
        strict = {name: x for name in captures if (x := captures[name].for_strict_callers())}
        return _together(captures, strict, platforms)
    except ConversionError as error:
        reason = str(error).partition("\n")[0]
    reasons = {key: reason for key, x in captures.items() if x.survey.asked.matters}
    return _together(captures, reasons, platforms)


def _require_settled(captures: Sequence[Capture], forms: Forms) -> None:
    """Only state that is read needs a form."""
    slots = State(captures).slots
    read = {
        (owner, key) for x in captures for owner, keys in x.survey.reads.items() for key in keys
    }
    calls = [
        (
            x.source.state,
            {slot: y for slot, y in x.leaves.items() if slot in slots and slot in read},
        )
        for x in captures
    ]
    try:
        if not forms.settle(calls):
            raise _Unsettled
    except Refusal as refusal:
        raise captures[0].source.error(refusal) from None


def _together(
    usual: dict[Key, Capture], strict: Mapping[Key, Capture | str], platforms: Sequence[str]
) -> SavedFile:
    """strict: what a caller gets whose error modes can raise, or why there is nothing."""
    captures = [*usual.values(), *(x for x in strict.values() if isinstance(x, Capture))]
    state = State(captures)
    captures = _with_open_types(
        [_with_open_numbers(x, state.constant_numbers(x)) for x in captures]
    )
    others = list(map(ladder.others, captures))
    state = State([*captures, *itertools.chain(*others)])
    saved = [_entry(x, state, platforms) for x in captures]
    for entry, rungs in zip(saved, others):
        for capture in rungs:
            with contextlib.suppress(ConversionError):  # A call that needs it will say so.
                entry.others.append(_entry(capture, state, platforms))
    by_key, checked = dict(zip(usual, saved)), iter(saved[len(usual) :])
    for key, other in strict.items():
        by_key[key].strict = other if isinstance(other, str) else next(checked)
    for (name, number), entry in by_key.items():
        entry.later = by_key.get((name, number + 1))
    entries = {name: entry for (name, number), entry in by_key.items() if not number}
    file = SavedFile(entries, state.weights, jax.__version__, state.untrained(captures))
    try:
        rehearse(captures, file)
    except Refusal as refusal:
        raise captures[0].source.error(refusal) from None
    return file


def _sources(function: object, input_spec: object) -> dict[str, EntryPoint]:
    if not isinstance(function, Mapping):
        source = EntryPoint(function, input_spec)
        return {source.name: source}
    specs = {} if input_spec is None else input_spec
    if not function or not all(isinstance(name, str) for name in function):
        raise TypeError("the entry points must be a dict from names to functions, and not empty")
    if not isinstance(specs, Mapping) or specs.keys() - function.keys():
        raise TypeError(f"input_spec must be a dict whose keys are among {list(function)}")
    return {name: EntryPoint(entry, specs.get(name)) for name, entry in function.items()}


def _with_tight_masks(capture: Capture) -> Capture:
    """What a mask selects has room for all that it might, unless that would make huge arrays."""
    if capture.staged.has_whole_masks and is_swollen(capture.program):
        (lessons := capture.lessons.copy()).dropped.add(WHOLE_MASKS)
        with contextlib.suppress(ConversionError):
            return capture.again(lessons)
    return capture


def _with_open_numbers(capture: Capture, paths: set[str]) -> Capture:
    """Python numbers in arguments and state become inputs, if the program can do with that."""
    if paths:
        lessons = capture.lessons.copy()
        lessons.varying |= paths
        with contextlib.suppress(ConversionError):
            return capture.again(lessons)
    return capture


def _with_open_types(captures: list[Capture]) -> list[Capture]:
    """State that a call may leave as any of several types must come in as any of them."""
    while True:
        taught = captures[0].lessons.copy()
        for capture in captures:
            number_inputs.foresee(taught, capture.survey.written, capture.survey.paths)
        if (taught.mixed, taught.long) == (captures[0].lessons.mixed, captures[0].lessons.long):
            return captures
        lessons = [
            dataclasses.replace(x.lessons.copy(), mixed=taught.mixed, long=taught.long)
            for x in captures
        ]
        captures = list(map(Capture.again, captures, lessons))


def _entry(capture: Capture, state: State, platforms: Sequence[str]) -> SavedEntry:
    plan, source, encoder = capture.plan, capture.source, Encoder()
    try:
        binding = Binding(capture, state)
        encoder.each((ending.flag, ending.build) for ending in plan.endings)
        encoder.each([binding.arguments, binding.weights, *(x.build for x in binding.writes)])
        for position in encoder.kept - binding.kept:
            found = capture.survey.found.get(id(capture.kept[position]))
            what = f"a result or a write that holds `{found.path if found else 'an array'}` itself"
            raise Refusal(what, "Use the arrays in it, or a copy.")
    except Refusal as refusal:
        raise source.error(refusal) from None
    return SavedEntry(
        input_spec=map_nest(_shown, source.specs),
        positional=source.positional,
        defaults=source.defaults,
        arguments=binding.arguments,
        weights=binding.weights,
        all_distinct=capture.survey.identity_matters,
        in_c_order=capture.depends_on_layout(),
        module=_serialised(capture, platforms),
        plan=dataclasses.replace(plan, writes=binding.writes),
        runs_unpolled=capture.runs_unpolled,
        weak_outputs=[i for i, x in enumerate(capture.program.outputs) if x.type.weak_type],
        questions=capture.survey.asked.questions,
        answers=binding.answers,
        rooms=binding.rooms,
        has_subnormals=capture.lowered.target.keeps_subnormals,
        least=capture.sizes.least,
        replaced=list(capture.replaced.items()),
    )


def _shown(leaf: object) -> object:
    is_object = anatomy.is_object(leaf) and not isinstance(leaf, InputSpec)
    return f"<{type(leaf).__name__}>" if is_object else leaf


def _serialised(capture: Capture, platforms: Sequence[str]) -> np.ndarray:
    gradients = not capture.is_final
    stopped = {id(probe) for probe, spec in capture.probes if spec.stop_gradient}
    stops = [id(value) in stopped for value in capture.inputs]
    flags = [NEVER] * capture.lowered.polls

    def run(*inputs: jax.Array) -> tuple[jax.Array, ...]:
        flag = _only_on_cpu(inputs[-1]) if flags else None
        inputs = tuple(jax.lax.stop_gradient(x) if stop else x for x, stop in zip(inputs, stops))
        status, outputs = capture.lowered(inputs, flag=flag)
        code, detail = failures.split_status(jnp.asarray(np.int64(0) if status is None else status))
        return code.astype(np.int32), detail, *outputs

    run.__name__ = capture.program.name
    types = [jax.ShapeDtypeStruct(x.type.shape, x.type.dtype) for x in capture.program.inputs]
    try:
        with jax.enable_x64(True), jax_internals.without_locations():
            exported = jax.export.export(jax.jit(run), platforms=platforms)(*types, *flags)
            return np.frombuffer(jax_internals.serialise(exported, int(gradients)), np.uint8)
    except Exception as error:
        target = f"for {', '.join(platforms)}" + " with gradients" * gradients
        advice = "Name only the `platforms` that have this operation, or give the sizes."
        raise capture.lowering_error(error, target, advice) from error


def _only_on_cpu(flag: jax.Array) -> jax.Array:
    """Other devices get a constant, and so pay nothing."""
    return lax.platform_dependent(flag, cpu=lambda x: x, default=jnp.zeros_like)
