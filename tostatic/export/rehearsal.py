"""Tries a file before it is written. A compiled function can stage again, and a file cannot."""

from __future__ import annotations

from collections.abc import Sequence

import jax

from tostatic.base import dtypes
from tostatic.errors import Refusal, RunError
from tostatic.export.capture import Capture
from tostatic.export.decoding import decoded
from tostatic.export.encoding import encoded
from tostatic.export.loading import LoadedProgram
from tostatic.export.saved import STATE, SavedFile
from tostatic.runtime import write_back
from tostatic.runtime.steps import Run


def rehearse(captures: Sequence[Capture], file: SavedFile) -> None:
    """Refuse a file whose entry points would not take the examples, or each other's state."""
    for capture, name in zip(captures, file.entries):
        trial = LoadedProgram(decoded(*encoded(file)))
        entry, examples = (
            trial[name],
            capture.source.arguments(capture.prober(), capture.source.given),
        )
        try:
            arguments = entry.find(*examples, with_weights=False).kept
        except (TypeError, ValueError) as error:
            what = f"`{name}` for these examples, which the loaded program would not take: {error}"
            raise Refusal(what, "Give a `.copy()` of each array, or an `InputSpec`.") from None
        if not (writes := [write for write in entry.saved.plan.writes if write.key is not ...]):
            continue
        found = entry.find(capture.args, capture.kwargs)
        types = [(dtypes.sample_shape(x.type.shape), x.type.dtype) for x in capture.program.outputs]
        with jax.enable_x64(True):
            run = Run([jax.numpy.ones(*type) for type in types], found.kept)
        # The arguments may be the user's own objects.
        writes = [x for x in writes if x.owner == STATE or x.owner not in arguments]
        write_back.store_all(writes, [write.build(run) for write in writes], run)
        try:
            for other, capture in zip(file.entries, captures):
                trial[other].for_its_state(capture.args, capture.kwargs)
        except (RunError, ValueError) as error:
            raise Refusal(
                f"state that changes its form in `{name}`: {error.__cause__ or error}",
                "Give it the form that it will have, or call the function once before saving.",
            ) from None
