"""Back ends: each turns a Program into something that runs inside a JAX trace.

`interface.py` says what callers may rely on, and each folder is one back end with its own passes
and tricks. They may import `passes/`, `ir/`, `runtime/` and `base/`, and never `stage/`.
"""
