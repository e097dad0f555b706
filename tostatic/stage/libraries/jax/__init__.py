"""JAX: the trace that records its primitives, the rows for its functions, and the way to any code
that is not converted (`foreign.py`) and back (`callbacks.py`). It imports no other folder of
`libraries`.
"""
