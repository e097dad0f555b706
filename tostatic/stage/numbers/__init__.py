"""Numbers while staging: scalars and indices, numbers whose type differs by path, JAX's weak types
and NumPy's error modes. It may import `core` and `objects`, and nothing else of `stage`.
"""
