"""Has small test programs take the paths that large arrays do."""

import contextlib
from unittest import mock

from tostatic.backends.kernel import arrays, masks, memory, threads


@contextlib.contextmanager
def as_if_large():
    """Every array is on the heap and freed early, and every loop is shared among threads."""
    with (
        mock.patch.multiple(memory, _SMALL=-1, _WORTH_FREEING=0, _FRESH_PAGES=0),
        mock.patch.object(threads, "_GRAIN", 1),
        mock.patch.object(arrays, "_CACHED", 0),
        mock.patch.object(masks, "_LONG", 0),
    ):
        yield
