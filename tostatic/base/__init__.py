"""What every part needs and none owns: limits, input specs, checks, and helpers for jaxprs.

Whatever is private to JAX, NumPy or CPython is reached through that library's `*_internals.py`
here, and through nothing else. This folder may import only `errors`.
"""
