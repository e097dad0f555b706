"""Guards for what a program learns by importing, or by looking at a class or a function."""

from __future__ import annotations

import contextlib
import importlib
import inspect
import types

from tostatic.errors import Refusal
from tostatic.ir.program import Location
from tostatic.runtime import changes
from tostatic.stage.core import (
    attempts,
    bridges,
    calls,
    exceptions,
    flow,
    heap,
    outside,
    provenance,
)
from tostatic.stage.core.attempts import guards
from tostatic.stage.core.callees import serves
from tostatic.stage.core.protocol import of
from tostatic.stage.objects import attributes

_LOOKUP = "__getattribute__"


def require_same_import(module: str, names: tuple[str, ...], package: str | None) -> None:
    """Each call imports again, as plain code does: a package may be installed, or mocked."""
    with attempts.suspended():
        outside.require_answer(changes.imports, None, module, names, package)


@serves(importlib.import_module)
def _import_module(name: object, package: object = None) -> object:
    given = bridges.constant((name, package))
    require_same_import(given[0], (), given[1])
    with attempts.suspended():
        module = exceptions.natively(importlib.import_module, *given)
    return outside.adopt(module, given[0])


def require_same_names(owner: object) -> None:
    """For `dir`."""
    outside.require_answer(dir, owner if outside.has(owner) else attributes.class_of(owner))


def require_same_defaults(function: object) -> None:
    function = getattr(function, "__func__", function)
    if isinstance(function, types.FunctionType):
        for name in ("__defaults__", "__kwdefaults__"):
            source, what = guards.constant(function).attribute(name), function.__qualname__
            guards.identical_while_alive(source, getattr(function, name), f"{what}.{name}")


def require_same_label(kind: type) -> None:
    """For text that shows a class, or an instance that names it."""
    outside.require_answer(changes.name_of_class, kind)


def require_quiet_lookups() -> None:
    """Our every `isinstance` asks an object for its `__class__`, and guards for its `__dict__`."""
    born = [birth.owner for birth in heap.journal.births.values()]
    owners = [*born, *(found.value for found in outside.objects.found.values())]
    for kind, owner in {type(owner): owner for owner in owners}.items():
        hook = inspect.getattr_static(kind, _LOOKUP)
        if isinstance(hook, types.FunctionType) and provenance.is_users(hook):
            for name in ("__class__", "__dict__"):
                _require_no_effect(hook, owner, name)


def _require_no_effect(hook: types.FunctionType, owner: object, name: str) -> None:
    lines, outside.writes.lines = outside.writes.lines, {}
    with flow.Trial() as trial:
        with contextlib.suppress(Refusal, flow.Dead):
            flow.block(lambda _: calls.call(of(owner).special(_LOOKUP), name), "exceptions")
        writes = [x for x in heap.changed(trial.moment) if x.key is not heap.KNOWN]
        calls_host = any(op.name == "host_call" for op in trial.region.block.walk())
        trial.abandon()
    if writes or calls_host or outside.writes.lines:
        code = hook.__code__
        raise Refusal(
            f"`{hook.__qualname__}`, whose effects we would set off by asking for `{name}`",
            'Leave special names out of those, with `if not name.startswith("__")`.',
            location=Location(code.co_filename, code.co_firstlineno, code.co_name),
        )
    outside.writes.lines = lines
