"""The calls that NumPy's tables are tried with, compiled to kernels.

By default a sample runs. With `TOSTATIC_LONG=1`, every call does, in every variant.
"""

import contextlib
import random
import runpy
from unittest import mock

import numpy as np
import pytest

from tests.backends.kernel.scale import as_if_large
from tests.long_tier import LONG
from tests.numpy import test_against_numpy as tables
from tests.numpy.table_harness import CAPACITY, Compiled
from tostatic import ConversionError, InternalError, to_static
from tostatic.backends.kernel import costs

WAYS = {
    "as it is": contextlib.nullcontext,
    "as if large": as_if_large,
    "by routines": lambda: mock.patch.object(costs, "prefers_routine", lambda *_: True),
}


def in_a_kernel(name, text, path):
    """What stands in for the harness's class."""

    class InKernel(Compiled):
        def __init__(self, function, call, values, padded=()):
            self.function, self.call, self.faults = function, call, set()
            self.padded, self.shared = set(padded) & set(values), set(values)
            first, _, rest = text.partition(", ")
            is_method = name.startswith("ndarray.") and first in values
            callee = (
                f"{first}.{name.partition('.')[2]}({rest})" if is_method else f"function({text})"
            )
            lines = [
                f"def f({', '.join(['size', *values])}):",
                *(f"    {key} = {key}[:size]" for key in sorted(self.padded)),
                f"    return {callee}, {{{', '.join(f'{key!r}: {key}' for key in values)}}}",
            ]
            path.write_text("\n".join(lines))
            self.compiled = to_static(runpy.run_path(path, {"function": function, "np": np})["f"])

        def __call__(self, values):
            given = {
                key: np.copy(x) if isinstance(x, np.ndarray) else x for key, x in values.items()
            }
            size = max((len(given[key]) for key in self.padded), default=0)
            for key in self.padded:
                given[key] = np.full((CAPACITY, *given[key].shape[1:]), 99, given[key].dtype)
                given[key][:size] = values[key]
            try:
                return self.compiled(np.int64(size), **given)
            except InternalError:
                raise
            except ConversionError:
                raise Refused from None

    return InKernel


class Refused(BaseException):
    """The tables' own tests say what must compile."""


def cases():
    rng, variants = random.Random(0), [x for x in ("f8", "padded", *tables.VARIANTS) if x != "f2"]
    calls = [(name, text) for name, text in tables._calls() if name not in ("ndarray", "iinfo")]
    if LONG:
        return [
            (*call, x, rng.choice(list(WAYS))) for call in calls for x in dict.fromkeys(variants)
        ]
    return [
        (*call, rng.choice(variants), rng.choice(list(WAYS))) for call in rng.sample(calls, 150)
    ][:100]


@pytest.mark.parametrize(("name", "text", "variant", "way"), cases())
def test_a_kernel_does_what_numpy_does(name, text, variant, way, tmp_path, monkeypatch):
    monkeypatch.setattr(tables, "Compiled", in_a_kernel(name, text, tmp_path / "call.py"))
    with WAYS[way](), contextlib.suppress(Refused):
        tables.run(name, text, variant)
