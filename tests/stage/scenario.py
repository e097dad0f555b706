"""A scenario makes its own calls, changes things between them, and returns what it has seen.

It is given `to_static` or a decorator that does nothing, and must see the same either way.
"""


def scenario(function):
    function.refusal = None
    return function


def refused(text):
    """The compiled run must raise a `ToStaticError` that holds this text."""

    def mark(function):
        function.refusal = text
        return function

    return mark
