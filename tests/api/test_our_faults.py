"""A failure in any stage of the compiler is an `InternalError`, which says whose fault it is."""

import jax
import numpy as np
import pytest

import tostatic
from tostatic import InternalError, to_static

STAGES = {
    "transpiler": "tostatic.transpile.convert._compile",
    "staging": "tostatic.stage.libraries.numpy.numpy_calls._call",
    "passes": "tostatic.passes.pipeline.run_passes",
    "lowering": "tostatic.backends.xla.emit.evaluate",
}


def fresh():
    """Conversions are remembered by code object."""

    def halved(x):
        while np.abs(x) > 1:
            x = x / 2
        return x

    halved.__code__ = halved.__code__.replace()
    return halved


@pytest.fixture(params=STAGES)
def broken(request, monkeypatch):
    def fail(*_, **__):
        raise KeyError("a slip")

    monkeypatch.setattr(STAGES[request.param], fail)
    if request.param == "lowering":
        monkeypatch.setattr("tostatic.backends.kernel.emit.emit", fail)


def check(call):
    with pytest.raises(InternalError) as caught:
        call()
    assert isinstance(caught.value, tostatic.ConversionError)
    for words in ("compiler failed (KeyError: 'a slip')", "fault is tostatic's", __file__):
        assert words in str(caught.value)


def test_a_call(broken):
    check(lambda: to_static(fresh())(np.float64(9)))


def test_beneath_a_transformation(broken):
    check(lambda: jax.grad(to_static(fresh(), arrays="numpy"))(9.0))


def test_saving(broken, tmp_path):
    check(lambda: tostatic.save(fresh(), tmp_path / "file", [np.float64(9)]))


def test_without_full_graph_it_runs_as_plain_python(broken):
    with pytest.warns(UserWarning, match="compiler failed"):
        assert to_static(fresh(), full_graph=False)(np.float64(4)) == 1


def test_a_refusal_is_not_our_fault():
    with pytest.raises(tostatic.ConversionError) as caught:
        to_static(lambda x: exec("x"))(np.ones(2))
    assert not isinstance(caught.value, InternalError)


def test_xla_cannot_compile_it():
    target = jax.ffi.ffi_call("no_such_target", jax.ShapeDtypeStruct((), np.float32))
    with pytest.raises(InternalError, match="compiler failed.*no_such_target"):
        to_static(lambda x: target(x))(jax.numpy.ones(()))
