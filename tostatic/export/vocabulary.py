"""All that a file can name. docs/export.md says what each means.

It is frozen: `tests/export/version3.names` pins each name, and the parameters of what is ours.
To add to it is to make a new version of the format.
"""

from __future__ import annotations

import builtins
import collections
import operator
import types
from typing import Any

import jax
import numpy as np

from tostatic.errors import RunError
from tostatic.export import patterns
from tostatic.export.container import DTYPES
from tostatic.ir.program import Location
from tostatic.runtime import steps
from tostatic.runtime.storage import CONTENTS, UNBOUND, UNREAD


def _from(owner: Any, names: str, prefix: str = "") -> dict[str, Any]:
    return {prefix + name: getattr(owner, name) for name in names.split()}


# Those of Python 3.11, so that it reads what a later Python has written.
_EXCEPTIONS = """ArithmeticError AssertionError AttributeError BaseException BaseExceptionGroup
    BlockingIOError BrokenPipeError BufferError BytesWarning ChildProcessError
    ConnectionAbortedError ConnectionError ConnectionRefusedError ConnectionResetError
    DeprecationWarning EOFError EncodingWarning Exception ExceptionGroup FileExistsError
    FileNotFoundError FloatingPointError FutureWarning GeneratorExit ImportError ImportWarning
    IndentationError IndexError InterruptedError IsADirectoryError KeyError KeyboardInterrupt
    LookupError MemoryError ModuleNotFoundError NameError NotADirectoryError NotImplementedError
    OSError OverflowError PendingDeprecationWarning PermissionError ProcessLookupError
    RecursionError ReferenceError ResourceWarning RuntimeError RuntimeWarning StopAsyncIteration
    StopIteration SyntaxError SyntaxWarning SystemError SystemExit TabError TimeoutError TypeError
    UnboundLocalError UnicodeDecodeError UnicodeEncodeError UnicodeError UnicodeTranslateError
    UnicodeWarning UserWarning ValueError Warning ZeroDivisionError"""
STEPS = {
    **_from(steps, "constant output kept apply choice once number numpy_array ragged box"),
    **_from(steps, "read_only tuple_of items rows instance exception traceback view_or_copy"),
    **_from(patterns, "fit_array fit_number fit_constant fit_object given"),
}
# The classes that a stand-in may derive from.
BASES = (
    *(types.SimpleNamespace, tuple, list, dict, set),
    *(collections.defaultdict, collections.OrderedDict, collections.deque),
)
NAMES: dict[str, Any] = {
    # Text.
    **_from(steps, "concatenate fill"),
    **_from(builtins, "str repr ascii format chr bin oct hex"),
    **_from(operator, "add mod mul getitem"),
    **_from(str, "format join strip lstrip rstrip ljust rjust center zfill upper lower", "str."),
    **_from(str, "title capitalize replace __add__ __mod__ __str__ __repr__ __format__", "str."),
    # Containers.
    **_from(steps, "looked_up table"),
    # Views.
    **_from(steps, "view_by"),
    **_from(np, "reshape real imag diag diagonal broadcast_to", "numpy."),
    **_from(np, "ravel squeeze expand_dims split array_split hsplit vsplit dsplit", "numpy."),
    **_from(np, "asarray ascontiguousarray transpose swapaxes moveaxis flip rot90", "numpy."),
    **_from(np.ndarray, "diagonal reshape ravel squeeze transpose swapaxes view", "numpy.ndarray."),
    "numpy.sliding_window_view": np.lib.stride_tricks.sliding_window_view,
    # Classes.
    **_from(builtins, "bool int float complex slice range"),
    **{kind.__name__: kind for kind in (*BASES, RunError, Location)},
    **{f"numpy.{name}": dtype.type for name, dtype in DTYPES.items()},
    **_from(builtins, _EXCEPTIONS),
    "numpy.ndarray": np.ndarray,
    "numpy.LinAlgError": np.linalg.LinAlgError,
    "method": types.MethodType,
    "jax.Array": jax.Array,
    # Markers.
    "contents": CONTENTS,
    "unbound": UNBOUND,
    "unchanged": UNREAD,
    "ellipsis": ...,
}
