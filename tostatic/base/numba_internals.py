"""Every use of what is private to Numba. It asks Numba's own objects, and so imports nothing."""

from __future__ import annotations

import collections
import re
import sys
import warnings
from collections.abc import Mapping, Sequence
from types import FunctionType
from typing import Any

import numpy as np

Dispatcher = Any  # What `numba.jit` gives.
Type = Any  # One of Numba's.
Signature = Any  # It has `args` and `return_type`.


def dispatcher_class() -> type:
    return sys.modules["numba.core.registry"].CPUDispatcher


def vectorized_class() -> type:
    return sys.modules["numba.np.ufunc.dufunc"].DUFunc


def prange() -> type:
    return sys.modules["numba"].prange


def dispatcher_of(vectorized: Any) -> Dispatcher:
    """What compiles the function for one element."""
    return vectorized._dispatcher


def signature(
    dispatcher: Dispatcher, callee: object, args: Sequence[object], kwargs: Mapping[str, object]
) -> Signature | None:
    """How Numba types this call of these real values, if it can. It compiles what it must."""
    context, type_of = dispatcher.targetdescr.typing_context, sys.modules["numba"].typeof
    context.refresh()
    named = {name: type_of(value) for name, value in kwargs.items()}
    given = tuple(map(type_of, args))
    return context.resolve_function_type(context.resolve_value_type(callee), given, named)


def is_jitable(dispatcher: Dispatcher, function: object) -> bool:
    """Whether Numba compiles this function's own source, and no `overload` in its place."""
    found = dispatcher.targetdescr.typing_context.resolve_value_type(function)
    makers = [getattr(x, "_overload_func", None) for x in getattr(found, "templates", [None])]
    return all(getattr(x, "__qualname__", "").startswith("register_jitable.") for x in makers)


def helper_for(dispatcher: Dispatcher, function: object, typed: Signature) -> Dispatcher | None:
    """What has compiled a jitable function for these types."""
    templates = dispatcher.targetdescr.typing_context.resolve_value_type(function).templates
    made = (x for template in templates for x, _ in template._impl_cache.values() if x)
    return next((x for x in made if typed.args in x.overloads), None)


def joined_types(dispatcher: Dispatcher, typed: Signature) -> dict[tuple[str, int], Type | None]:
    """For the variables whose type widens where paths join, the type that each line reads.

    That is None if the line reads several. The name "" stands for a conditional expression.
    """
    state = _inferred(dispatcher, typed)
    steps = [x for block in state.func_ir.blocks.values() for x in block.body]
    joins = [x for x in steps if getattr(getattr(x, "value", None), "op", None) == "phi"]
    unliteral, read = sys.modules["numba"].types.unliteral, collections.defaultdict(set)

    def type_of(var: Any) -> Type:
        return unliteral(state.typemap[var.name])

    widened = set()
    for join in joins:
        given = [x for x in join.value.incoming_values if getattr(x, "name", 0) in state.typemap]
        if any(type_of(x) != type_of(join.target) for x in given):
            widened.add(join.target.unversioned_name)
        for var in given if join.target.is_temp else ():
            read["", var.loc.line].add(type_of(join.target))
    for step in (x for x in steps if x not in joins):
        for var in step.list_vars():
            is_read = var is not getattr(step, "target", None) or type(step).__name__ != "Assign"
            if is_read and not var.is_temp and var.unversioned_name in widened:
                read[var.unversioned_name, step.loc.line].add(type_of(var))
    return {key: None if others else first for key, (first, *others) in read.items()}


def _inferred(dispatcher: Dispatcher, typed: Signature) -> Any:
    """The state of Numba's compiler once it has typed the function, before it makes code."""
    core, target = sys.modules["numba.core"], dispatcher.targetdescr
    flags = core.compiler.Flags()
    flags.nrt = True
    contexts = target.typing_context, target.target_context
    state = core.compiler.Compiler(
        *contexts, None, typed.args, None, flags, dispatcher.locals
    ).state
    state.func_id = core.bytecode.FunctionIdentity.from_function(dispatcher.py_func)
    state.lifted = ()
    with core.compiler_lock.global_compiler_lock, core.targetconfig.ConfigStack().enter(flags):
        core.untyped_passes.ExtractByteCode().run_pass(state)
        core.compiler.DefaultPassBuilder.define_untyped_pipeline(state).run(state)
        core.typed_passes.NopythonTypeInference().run_pass(state)
    return state


def is_from_disk(compiled: Any) -> bool:
    return not hasattr(compiled.type_annotation, "blocks")


def compiles_alike(dispatcher: Dispatcher, compiled: Any, function: FunctionType) -> bool:
    """Whether `function`, compiled now in the same way, has the constants of one of `overloads`."""
    twin = dispatcher.__class__(function, dispatcher.locals, dict(dispatcher.targetoptions))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # It has given them once.
        try:
            twin.compile(compiled.signature)
        except sys.modules["numba.core.errors"].NumbaError:
            return False
    return _constants(next(iter(twin.overloads.values()))) == _constants(compiled)


def _constants(compiled: Any) -> set[str]:
    """The arrays in its code, and its instructions without their names."""
    text = str(compiled.library._get_module_for_linking())
    arrays = re.findall(r"^@\.const\.array\.data\S* = .*?(c\".*\"|zeroinitializer)", text, re.M)
    steps = re.sub(r'[@%!#]("[^"]*"|[\w.$-]+)|;.*', "", "\n".join(re.findall(r"^  .*", text, re.M)))
    return {*arrays, *map(" ".join, re.findall(r"^ +(?:= )?(\w+)(.*)", steps, re.M))}


def dtype_of(kind: Type) -> np.dtype[Any] | None:
    """That of a number, or of an array's items."""
    types = sys.modules["numba"].types
    kind = kind.dtype if isinstance(kind, types.Array) else types.unliteral(kind)
    return np.dtype(kind.name) if isinstance(kind, (types.Number, types.Boolean)) else None


def item_types(kind: Type, count: int) -> list[Type]:
    """For a tuple or a list of this type."""
    return list(getattr(kind, "types", [kind.dtype] * count if hasattr(kind, "dtype") else ()))


def if_present(kind: Type) -> Type:
    """The type of a value that is not None."""
    return kind.type if isinstance(kind, sys.modules["numba"].types.Optional) else kind


def frozen_variables(compiled: Any) -> dict[str, object]:
    """The globals and free variables of one of `overloads`. One from the disk has lost them."""
    blocks = getattr(compiled.type_annotation, "blocks", {}).values()
    values = (x.value for block in blocks for x in block.body if type(x).__name__ == "Assign")
    found = {x.name: x.value for x in values if type(x).__name__ in ("Global", "FreeVar")}
    # A function that calls itself may have been compiled before its name was bound.
    return {name: x for name, x in found.items() if type(x).__name__ != "UndefinedType"}


def is_copied(array: np.ndarray) -> bool:
    """Whether Numba freezes the contents of this global array, and not only its address."""
    return array.flags.forc and array.nbytes <= 10**6
