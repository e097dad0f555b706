"""A compiled function goes wherever a plain one does."""

import abc
import copy
import inspect
import pickle

import numpy as np
import pytest

from tostatic import ConversionError, to_static

X = np.array([1.0, -2.0])


@to_static
def doubled(x, *, factor=2):
    """Twice as much."""
    return x * factor


def undecorated(x):
    return x + 1


class Scaler:
    def __init__(self, factor):
        self.factor, self.calls = factor, 0

    def __call__(self, x):
        self.calls += 1
        return x * self.factor

    def reset(self):
        self.calls = 0

    @to_static
    def apply(self, x):
        """Scale it."""
        return x * self.factor

    @to_static
    @staticmethod
    def negated(x):
        return -x

    @classmethod
    @to_static
    def named(cls, x):
        return x * len(cls.__name__)


def test_name_docstring_and_signature():
    assert (doubled.__name__, doubled.__doc__) == ("doubled", "Twice as much.")
    assert str(inspect.signature(doubled)) == "(x, *, factor=2)"
    assert "return x * factor" in inspect.getsource(doubled)
    method = Scaler(2).apply
    assert (method.__name__, method.__doc__) == ("apply", "Scale it.")
    assert str(inspect.signature(method)) == "(x)"


def test_methods_of_every_kind():
    a, b = Scaler(np.float64(2)), Scaler(np.float64(3))
    Scaler.apply.rollback()
    assert (a.apply(X)[0], b.apply(X)[0], Scaler.apply(b, X)[0]) == (2, 3, 3)
    assert len(Scaler.apply.programs) == 1
    assert (a.negated(X)[0], Scaler.negated(X)[0]) == (-1, -1)
    assert (a.named(X)[0], Scaler.named(X)[0]) == (6, 6)
    assert a.apply == a.apply != b.apply
    assert len({a.apply, a.apply, b.apply}) == 2
    assert a.apply.rollback()(X)[0] == 2


def test_an_abstract_method_stays_abstract():
    class Base(abc.ABC):
        @to_static
        @abc.abstractmethod
        def step(self): ...

    with pytest.raises(TypeError, match="abstract"):
        Base()


def test_a_wrapped_object_keeps_its_attributes():
    inner = Scaler(2.0)
    wrapped = to_static(inner)
    assert wrapped(X)[0] == 2
    wrapped.factor = 5.0
    assert wrapped(X)[0] == inner.factor == 5
    assert wrapped.calls == inner.calls == 2
    wrapped.reset()
    assert inner.calls == 0
    del wrapped.calls
    assert not hasattr(inner, "calls")
    assert wrapped.rollback() is inner


def test_compiled_code_reaches_those_attributes_too():
    @to_static
    def use(model, x):
        model.factor = model.factor + 1
        result = model(x)
        model.reset()
        return result

    wrapped = to_static(Scaler(2.0))
    assert [use(wrapped, X)[0] for _ in range(3)] == [3, 4, 5]
    assert (wrapped.factor, wrapped.calls) == (5, 0)


def test_a_wrapped_object_on_a_class_does_not_bind():
    class Holder:
        scale = to_static(Scaler(2.0))

    assert Holder().scale(X)[0] == 2
    assert to_static(lambda holder, x: holder.scale(x))(Holder(), X)[0] == 2


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_copies(clone):
    assert clone(doubled) is doubled
    assert clone(to_static(undecorated))(X)[0] == 2

    original = to_static(Scaler(2.0))
    original(X)
    twin = clone(original)
    twin.factor = 3.0
    assert (twin(X)[0], original(X)[0], twin.calls) == (3, 2, 2)

    scaler = Scaler(2.0)
    method = clone(scaler.apply)
    scaler.factor = 9.0
    assert method(X)[0] == 2

    with pytest.raises(ConversionError, match="abacus"):
        clone(to_static(Scaler(2.0), device="abacus"))(X)


def test_multiprocessing(python):
    source = """
        import multiprocessing, numpy as np, tostatic

        @tostatic.to_static
        def steps(n):
            count = 0
            while n != 1:
                n, count = n // 2 if n % 2 == 0 else 3 * n + 1, count + 1
            return count

        def programs(_):
            return len(steps.programs)

        if __name__ == "__main__":
            steps(np.int64(6))
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                print(pool.map(steps, np.array([6, 27])), pool.map(programs, [0]))
    """
    assert python(source) == "[8, 111] [1]\n"
