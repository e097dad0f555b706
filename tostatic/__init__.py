"""Compile ordinary NumPy and JAX code, with its own control flow, to XLA."""

from tostatic import ops
from tostatic.api.custom_ops import register_op
from tostatic.api.function import StaticFunction, to_static
from tostatic.api.switch import enable_to_static
from tostatic.api.translator import ProgramTranslator, ignore_module, not_to_static, set_verbosity
from tostatic.base.spec import InputSpec, host_call, loop_options
from tostatic.errors import ArtifactError, ConversionError, InternalError, RunError, ToStaticError
from tostatic.export.loading import LoadedProgram, load
from tostatic.export.saving import save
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
