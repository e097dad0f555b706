"""Calls into NumPy and its like. `numpy_callees.py` has the rows, `numpy_calls.py` stages a call,
and the preludes are Python that is converted in a function's place. It may import
`tostatic/numpy/`, `libraries/jax/`, `libraries/stdlib/` and the folders before `libraries/`.
"""
