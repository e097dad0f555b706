"""Calls into SciPy's Python. `scipy_calls.py` chooses the means for each, and the preludes are
Python that is converted in a function's place. It may import `libraries/numpy/` and all
that that does, but never SciPy, which is optional.
"""
