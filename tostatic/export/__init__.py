"""Saved files. `schema.py` is the format, and `container.py` its bytes. The reading side
(`loading`, `entry`, `decoding`, `patterns`) imports only `runtime/`, what lies below that, and the
back end's primitives for Ctrl-C and gradients. The writing side (`saving`, `capture`, `state`,
`encoding`, `targets`, `onnx/`) may import the reading side, the compiler and `api/`.
"""
