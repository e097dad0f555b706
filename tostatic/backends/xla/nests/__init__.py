"""Loops that work on parts of large arrays, beneath `grad` and `vmap`.

JAX's own rules go through the whole array on each trip of such a loop. So a nest of loops stays a
Program, held by one primitive (`primitive.py`). Each transformation makes another Program of it,
and only the last is given to XLA's passes.
"""
