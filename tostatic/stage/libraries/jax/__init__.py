"""JAX: the trace that records its primitives, the rows for its functions, and the way to any code
that is not converted (`foreign.py`) and back (`callbacks.py`). It imports no other folder of
`libraries`.
"""

from tostatic.stage.core import protocol

protocol.adapts_later("jax.experimental.pallas", f"{__name__}.pallas_calls")
protocol.adapts_later("absl.logging", f"{__name__}.absl_logging")
