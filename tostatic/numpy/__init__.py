"""NumPy's and SciPy's meaning for run-time values, as tables of rules. `apply.py` is the way in.

A rule computes values with JAX, and NumPy itself gives the dtypes and errors. This folder may
import `sizes/` and `base/`, and never `stage/` or `runtime/`.
"""
