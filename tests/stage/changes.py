"""Calls before and after a change of state, for scenarios."""

import numpy as np

from tostatic import ToStaticError


class Holder:
    def __init__(self, **fields):
        vars(self).update(fields)


def vector():
    return np.array([1.0, 2.0, 3.0])


def outcome(function, *args):
    try:
        return function(*args)
    except ToStaticError:
        raise
    except BaseException as error:
        return type(error).__name__


def around(compiled, f, change, *args):
    """One call before `change`, and one after."""
    f, args = compiled(f), args or (vector(),)
    first = f(*args)
    change()
    return first, outcome(f, *args)


def within(compiled, f, context):
    """Calls before, inside and after a `with`."""
    f = compiled(f)
    first = f(vector())
    with context:
        second = outcome(f, vector())
    return first, second, f(vector())


def with_nans():
    return np.array([1.0, np.nan, 3.0, np.nan])
