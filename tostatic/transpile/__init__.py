"""Rewrites Python so that a run-time object decides what each construct does.

This part knows Python's syntax, and nothing of arrays or JAX.
"""
