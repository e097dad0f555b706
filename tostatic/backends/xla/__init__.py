"""XLA's back end: turns a Program into JAX's primitives. `lowering.lower` is the way in.

Here are the loop that can be differentiated, and all that makes XLA round, store and loop as plain
code does. It may import `passes/`, `ir/`, `runtime/` and `base/`, and never `stage/`.
"""
