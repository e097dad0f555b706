"""Makes padded arrays whose padding would spoil any result that it reached, and trims them."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tostatic.base.checks import check_p
from tostatic.errors import ProgramError
from tostatic.numpy.operand import Operand
from tostatic.sizes.padded import Padded

QUICK = {"xla_backend_optimization_level": 0}


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield


def size(n):
    with jax.enable_x64(True):
        return jnp.asarray(n, np.int64)


def padded(array, *capacities, sizes=None):
    """`array` with a run-time size on each leading axis whose capacity is not None."""
    array = np.asarray(array)
    capacities += (None,) * (array.ndim - len(capacities))
    shape = [n if capacity is None else capacity for n, capacity in zip(array.shape, capacities)]
    garbage = {"f": np.nan, "c": np.nan, "b": True}.get(array.dtype.kind, 99)
    buffer = np.full(shape, garbage, array.dtype)
    buffer[tuple(map(slice, array.shape))] = array
    sizes = sizes or [n if c is None else size(n) for n, c in zip(array.shape, capacities)]
    return Padded(jnp.asarray(buffer), tuple(sizes))


def operand(array, *capacities):
    data = padded(array, *capacities) if capacities else jnp.asarray(array)
    return Operand(data, "array" if np.ndim(array) else "scalar")


def trimmed(value):
    if isinstance(value, (tuple, list)):
        return [trimmed(item) for item in value]
    if isinstance(value, Operand):
        return trimmed(value.data)
    if not isinstance(value, Padded):
        return np.asarray(value)
    for n, capacity in zip(value.sizes, value.data.shape, strict=True):
        assert (
            n == capacity if isinstance(n, int) else n.dtype == np.int64 and 0 <= int(n) <= capacity
        )
    return np.asarray(value.data)[tuple(slice(int(n)) for n in value.sizes)]


def outcome(function, *args):
    """The trimmed result, or the type of the exception."""
    try:
        return trimmed(function(*args))
    except ProgramError as error:
        return type(error.exception)
    except (IndexError, ValueError, TypeError, ZeroDivisionError) as error:
        return type(error)


def assert_same(actual, expected):
    if isinstance(expected, type) or isinstance(actual, type):
        assert actual is expected
    elif isinstance(expected, list):
        for pair in zip(actual, expected, strict=True):
            assert_same(*pair)
    else:
        rtol = 1e-5 if expected.dtype == np.float32 else 1e-10
        np.testing.assert_allclose(actual, expected, rtol=rtol, atol=rtol, strict=True)


def compiled(function):
    """`function`, compiled once for each set of capacities, with its checks raised on the host.

    Like the compiler, it sees only the checks that stand outside `jit` and control flow.
    """
    programs = {}

    def split(tree):
        """Size objects appear once among the inputs, however many arrays share them."""
        leaves, structure = jax.tree.flatten(tree, lambda x: isinstance(x, Operand))
        inputs = {}

        def slot(x):
            if isinstance(x, Operand):
                return functools.partial(
                    lambda data, values: Operand(data(values), x.kind), slot(x.data)
                )
            if isinstance(x, Padded):
                data, sizes = slot(x.data), list(map(slot, x.sizes))
                return lambda values: Padded(data(values), tuple(n(values) for n in sizes))
            if not isinstance(x, jax.Array):
                return lambda values: x
            at = inputs.setdefault(id(x), (len(inputs), x))[0]
            return lambda values: values[at]

        slots = list(map(slot, leaves))
        rebuild = lambda values: structure.unflatten(make(values) for make in slots)  # noqa: E731
        return [x for _, x in inputs.values()], rebuild

    def build(inputs, rebuild_args):
        rebuilds, x64 = [], jax.config.jax_enable_x64

        def flat(*values):
            with jax.enable_x64(x64):
                outputs, rebuild = split(function(*rebuild_args(values)))
            rebuilds.append(rebuild)
            return outputs

        with jax.enable_x64(True):
            closed = jax.make_jaxpr(flat)(*inputs)
        checks = [eqn for eqn in closed.jaxpr.eqns if eqn.primitive is check_p]
        jaxpr = closed.jaxpr.replace(
            eqns=[eqn for eqn in closed.jaxpr.eqns if eqn.primitive is not check_p],
            outvars=[var for eqn in checks for var in eqn.invars] + list(closed.jaxpr.outvars),
            debug_info=closed.jaxpr.debug_info._replace(result_paths=None),
        )
        assert not any(eqn.effects for eqn in jaxpr.eqns)
        run = jax.jit(
            functools.partial(jax.core.eval_jaxpr, jaxpr, closed.consts), compiler_options=QUICK
        )
        return run, [eqn.params["failure"] for eqn in checks], rebuilds[0]

    def call(*args):
        inputs, rebuild_args = split(args)
        key = tuple(map(jax.typeof, inputs))
        if key not in programs:
            programs[key] = build(inputs, rebuild_args)
        run, failures, rebuild = programs[key]
        with jax.enable_x64(True):
            outputs = run(*inputs)
        for failure, ok, detail in zip(failures, outputs[::2], outputs[1::2]):
            if not ok:
                raise failure.exception(int(detail))
        return rebuild(outputs[2 * len(failures) :])

    return call
