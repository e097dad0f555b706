"""Python's own meaning for bools, ints, floats and complex numbers that are known only at run time.

`python_numbers.apply` is the way in, for operators, builtins, `math` and `cmath`. It may import
`numpy/`, `sizes/` and `base/`, and none of them imports it.
"""
