"""Subclasses of `np.ndarray`, made inside the function and passed to it."""

import copy
import functools

import numpy as np
import pytest

from tests.agreement import refuses
from tests.long_tier import long_only
from tests.stage.arrays.exactly import normals, same


class Measured(np.ndarray):
    """Its generation shows how often NumPy has called its hook."""

    def __new__(cls, values, unit="m", scale=1.0):
        made = np.asarray(values).view(cls)
        made.unit, made.scale = unit, scale
        return made

    def __array_finalize__(self, parent):
        self.unit, self.scale = getattr(parent, "unit", None), getattr(parent, "scale", 1.0)
        self.generation = getattr(parent, "generation", 0) + 1

    @property
    def first(self):
        return self[0]

    @first.setter
    def first(self, value):
        self[0] = value

    @functools.cached_property
    def doubled(self):
        return self.first * 2


def test_results_have_the_class_and_the_attributes_that_numpy_gives():
    def f(x, m):
        a, m = Measured(x, "s", x[0]), Measured(m)
        made = a + 1, x * a, a.sum(), a.mean(), a[1:], a[0], a[a > 0], m.T.ravel(), copy.copy(a)
        return *made, np.concatenate([a, a]), np.asarray(a), np.asanyarray(a) is a, np.diff(m)

    same(f, normals(3, (3, 3)))


@long_only
def test_many_functions_of_an_instance():
    def f(a, m):
        return [
            *(a @ a, a == a, np.float64(2) * a, a.std(), np.mean(m, 0), np.copy(a), a.astype("f4")),
            *(np.stack([a, a]), np.where(a > 0, a, 0), np.zeros_like(a), np.dot(m, a), a.tolist()),
            *(np.linalg.norm(a), np.linalg.inv(m), np.sort(a), a.argsort(), a.argmax(), list(m)),
            *(np.clip(a, 0, 1), np.cross(a, a), a.real, np.median(a), np.split(a, 3), divmod(a, 2)),
            *(np.tile(a, 2), a.view(), np.trace(m), np.unique(a), vars(a), hasattr(a, "mask")),
        ]

    same(f, lambda: [tuple(map(Measured, args)) for args in normals(3, (3, 3))()])


def test_the_callers_instance_is_written_to_and_handed_back():
    def f(a, b):
        before = a
        a += b
        b += a
        a.first, a.count = 4 * a.scale, 3
        del a.unit
        picked = a if b[0] > 0 else a * 2
        return before is a, picked is a, picked, a.doubled, f"{a!r}"

    def calls():
        return [(Measured(np.ones(3), scale=2.0), np.full(3, b)) for b in (1.0, -9.0)]

    same(f, calls)


@long_only
def test_instances_pass_through_a_run_time_loop():
    def f(x):
        position, speed, path = Measured(x, "km"), 0, []
        while np.linalg.norm(position) < 5:
            speed = speed + 0.1 * position
            position = position + speed
            path.append(position)
        return position, speed, path

    same(f, normals(3))


class Unit(np.ndarray):
    def __new__(cls, values):
        scaled = values / np.linalg.norm(values)
        return super().__new__(cls, scaled.shape, float, scaled)

    def __array_wrap__(self, array, context=None, return_scalar=False):
        made = super().__array_wrap__(array, context, return_scalar)
        made.made_by = context and context[0].__name__
        return made

    def __getitem__(self, key):
        return -super().__getitem__(key)

    def __mul__(self, other):
        return super().__mul__(other) if np.ndim(other) == 0 else np.dot(self, other)

    def __getattr__(self, name):
        if name not in ("x", "y"):
            raise AttributeError(name)
        return self["xy".index(name)]


class Powers(np.ndarray):
    def __array_ufunc__(self, ufunc, method, *inputs, **options):
        powers = [getattr(x, "power", 0) for x in inputs]
        if "out" in options:
            options["out"] = tuple(map(np.asarray, options["out"]))
        result = super().__array_ufunc__(ufunc, method, *map(np.asarray, inputs), **options)
        made = np.asarray(result).view(Powers)
        made.power = sum(powers) if ufunc is np.multiply else powers[0]
        return made

    def __array_function__(self, function, types, args, kwargs):
        if function is np.concatenate:
            return NotImplemented
        return super().__array_function__(function, types, args, kwargs)


def test_what_a_class_overrides_is_called():
    def f(x):
        u, p = Unit(x), x.view(Powers)
        p.power = 1
        square = p * p
        square += p
        try:
            np.concatenate([p, p])
        except TypeError:
            return u + 1, u.mean(), u * 2, u * x, u.y, list(u), square, np.sum(p), x * p

    same(f, normals(3))


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
def test_matrices():
    def f(covariance, x):
        state = np.asmatrix(x).T
        step = np.matrix([[1, 0.1], [0, 1]])
        for _ in range(40):
            covariance = step * covariance * step.T * 0.5 + np.eye(2)
            state = state - covariance.I * state * 0.1
        return state, covariance**2, covariance[:, 1], covariance.sum(0), covariance.A1

    same(f, lambda: [(np.matrix(m), x) for m, x in normals((2, 2), 2)()])


class Points(np.ndarray):
    def __array_finalize__(self, parent):
        self.dimension = self.shape[1] if self.ndim > 1 else self.size


def test_a_hook_may_note_the_sizes_of_arrays_that_numpy_makes_on_its_way():
    def f(m):
        points = m.view(Points)
        return points[0].dot(points[1]), np.unique(points, axis=0), points.mean(0)

    same(f, normals((3, 2)))


def masked_calls():
    return [(np.ma.masked_less(a, k), x) for (a, x), k in zip(normals((3, 4), (3, 4))(), (0, 9))]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_masked_arrays():
    def f(a, x):
        a[0, 0], a[1] = np.ma.masked, x[1]
        made = np.ma.masked_where(x > 0, x)
        return a * made, np.sqrt(a).filled(0), a.mean(0), a[2, 0] is np.ma.masked, a[2].sum()

    same(f, masked_calls)


@long_only
def test_many_functions_of_masked_arrays():
    def f(a, x):
        whole = np.ma.array(x)
        return a.std(), a > 0, a / a, np.ma.median(a), a.compressed(), whole.mask, whole.max(1)

    same(f, masked_calls)


class Slotted(np.ndarray):
    __slots__ = ("unit",)


def test_what_cannot_be_followed_is_refused():
    x = np.ones(3)
    refuses(lambda x: x.view(Slotted), x, match="no `__slots__`")
    refuses(lambda x: np.arange(3).astype("m8[s]").view(Measured), x, match="view")
    refuses(lambda x: np.apply_along_axis(sum, 0, Measured(x)), x, match="subclass")
