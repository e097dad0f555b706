"""Every attribute by which we steer XLA's CPU compiler. It ignores those that it does not know.

What `in_place.py` expects of its buffers shows only in the compiled text, which
its tests read.
"""

from __future__ import annotations

from typing import Any, TypeVar

from jax.experimental.xla_metadata import set_xla_metadata
from jax.extend.mlir import ir
from jax.extend.mlir.dialects import func
from jax.interpreters import mlir

T = TypeVar("T")


def as_small_call(results: T) -> T:
    """The results of a jitted call, which XLA is then to compile as one function."""
    return set_xla_metadata(results, xla_cpu_small_call="true", inlineable="false")


def opaque_call(context: mlir.LoweringRuleContext, *values: ir.Value, count: int = 1) -> Any:
    """Lowers to a call that gives the first `count` values, and that XLA does not see into."""
    types, module = [value.type for value in values], context.module_context
    with ir.InsertionPoint(module.module.body):
        identity: Any = func.FuncOp("fence", (types, types[:count]), visibility="private")  # type: ignore[call-arg]
    module.symbol_table.insert(identity)
    with ir.InsertionPoint(identity.add_entry_block()):
        func.ReturnOp(list(identity.arguments)[:count])
    call = func.CallOp(types[:count], ir.FlatSymbolRefAttr.get(identity.name.value), list(values))
    attributes: Any = {"inlineable": ir.StringAttr.get("false")}
    call.attributes["mhlo.frontend_attributes"] = ir.DictAttr.get(attributes)
    return call.results
