"""Compile ordinary NumPy and JAX code, with its own control flow, to XLA.

The compiler is imported when one of its names is first asked for, so that a process which only
loads and runs a saved file does without it.
"""

import importlib as _importlib
import typing as _typing

import jax as _jax

from tostatic.api.switch import enable_to_static
from tostatic.base.spec import InputSpec, host_call, loop_options
from tostatic.errors import ArtifactError, ConversionError, InternalError, RunError, ToStaticError
from tostatic.export.loading import LoadedProgram, load
from tostatic.ir.program import Program

__all__ = [
    "ArtifactError",
    "ConversionError",
    "InputSpec",
    "InternalError",
    "LoadedProgram",
    "Program",
    "ProgramTranslator",
    "RunError",
    "StaticFunction",
    "ToStaticError",
    "enable_to_static",
    "host_call",
    "ignore_module",
    "load",
    "loop_options",
    "not_to_static",
    "ops",
    "register_op",
    "save",
    "set_verbosity",
    "to_static",
]

if _typing.TYPE_CHECKING:
    from tostatic import ops
    from tostatic.api.custom_ops import register_op
    from tostatic.api.function import StaticFunction, to_static
    from tostatic.api.translator import (
        ProgramTranslator,
        ignore_module,
        not_to_static,
        set_verbosity,
    )
    from tostatic.export.saving import save
else:  # A type checker that saw `__getattr__` would accept any name.
    _COMPILER = {
        "api.function": ["StaticFunction", "to_static"],
        "api.translator": ["ProgramTranslator", "ignore_module", "not_to_static", "set_verbosity"],
        "api.custom_ops": ["register_op"],
        "export.saving": ["save"],
        "ops": [],  # Importing a submodule binds its name.
    }

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'tostatic' has no attribute {name!r}")
        # All at once, so that no import happens while staging; and outside the caller's trace.
        with _jax.core.eval_context():
            for path, names in _COMPILER.items():
                module = _importlib.import_module(f"tostatic.{path}")
                for each in names:
                    globals().setdefault(each, getattr(module, each))
        return globals()[name]

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
