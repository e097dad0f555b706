"""Rewrites Python so that a run-time object, the frame, decides what each construct does.

It knows Python's syntax and nothing of arrays or JAX, and may import only `base/` and `errors`.
"""
