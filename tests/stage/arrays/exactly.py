"""Compares more of an array than `tests/agreement.py` does: its class and its attributes too."""

import numpy as np

from tostatic import to_static


def described(value):
    if isinstance(value, (np.ndarray, np.generic)):
        array = np.asarray(value)
        items = np.round(array, 9) if array.dtype.kind in "fc" else array
        is_writeable = isinstance(value, np.ndarray) and value.flags.writeable
        extra = described(getattr(value, "__dict__", None)) if value is not np.ma.masked else None
        return type(value), array.dtype, array.shape, repr(items.tolist()), is_writeable, extra
    if isinstance(value, (list, tuple)):
        return type(value), *map(described, value)
    if isinstance(value, dict):
        return {key: described(item) for key, item in value.items()}
    return repr(value)


def same(function, calls, programs=1):
    """`calls()` gives fresh tuples of arguments, which are compared afterwards too."""
    compiled = to_static(function)
    for plain_args, args in zip(calls(), calls(), strict=True):
        wanted, got = function(*plain_args), compiled(*args)
        for position, pair in enumerate(zip(got, wanted, strict=True)):
            assert described(pair[0]) == described(pair[1]), position
        assert described(args) == described(plain_args)
    assert len(compiled.programs) <= programs


def normals(*shapes, count=2):
    def calls():
        rng = np.random.default_rng(0)
        return [tuple(rng.normal(size=shape) for shape in shapes) for _ in range(count)]

    return calls
