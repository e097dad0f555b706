"""Compiled code of SciPy's and NumPy's is called by the program, with real values."""

import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import fft, linalg, ndimage, signal, sparse, spatial, special, stats
from scipy.sparse.linalg import splu
from scipy.spatial.transform import Rotation

import tostatic
from tests.agreement import agree, refuses
from tests.long_tier import later
from tostatic import ConversionError, host_call, to_static
from tostatic.runtime.library_calls import is_same

B, A = signal.butter(3, 0.2)
PLACES = np.random.default_rng(0).normal(size=(50, 2))
TREE = spatial.KDTree(PLACES)
FACTORS = splu(sparse.csc_array(PLACES[:2]))


def normals(*shapes, count=3):
    def calls():
        rng = np.random.default_rng(0)
        return [tuple(rng.normal(size=shape) for shape in shapes) for _ in range(count)]

    return calls


def hosted(function, *args):
    ops = to_static(function).get_program(*args).body.walk()
    return [str(op.attrs["function"]) for op in ops if op.name == "host_call"]


def test_sizes_writes_and_orders(either_way):
    def f(x, image):
        kept = x[x > -0.5]
        blurred = np.zeros_like(image)
        same = ndimage.gaussian_filter(image, 1.0, output=blurred) is blurred
        for _ in range(3):
            image += 0.1 * ndimage.laplace(image)
        peaks, about = signal.find_peaks(x, height=0)
        turned = linalg.blas.dgemm(1.0, image.T, image)
        parts = signal.lfilter(B, A, kept) + kept, fft.rfft(kept), special.jv(2, x)
        return parts, same, blurred, x[peaks], about, turned, turned.flags.f_contiguous

    agree(f, normals(300, (4, 5)))


def test_sizes_that_change_between_calls_share_a_program():
    def calls():
        return [(np.sin(np.arange(n, dtype=float)),) for n in (20, 31, 47, 150, 400, 33)]

    agree(lambda x: (signal.lfilter(B, A, x) - x, fft.rfft(x)), calls, programs=2)


def test_a_new_kind_of_result_repeats_no_effect(either_way):
    def f(m, counts):
        counts += 1
        print("before", np.random.default_rng(1).integers(9))
        return linalg.sqrtm(m)  # Complex if an eigenvalue is negative.

    agree(f, lambda: [(np.diag([1.0, x]), np.zeros(2)) for x in (4.0, -4.0, 9.0)])


def test_exceptions_and_warnings_that_are_errors(either_way):
    def solved(bands):
        return linalg.solve_banded((1, 1), bands, np.ones(4))

    def careful(bands):
        try:
            return solved(bands)
        except linalg.LinAlgError:
            return np.zeros(4)

    def calls():
        return [(np.arange(12.0).reshape(3, 4) * k,) for k in (1, 0, 2)]

    agree(solved, calls)
    agree(careful, calls)
    with warnings.catch_warnings(action="error"), pytest.raises(UserWarning, match="nperseg"):
        to_static(lambda x: signal.welch(x, nperseg=64))(np.ones(8))


def test_objects_stay_on_the_host(either_way):
    def f(points, turn):
        for _ in range(3):
            distances, nearest = spatial.KDTree(points).query(points, k=2)
            points += 0.1 * (points - points[nearest[:, 1]])
        statistic, _ = stats.pearsonr(*points.T)
        rotation = Rotation.from_rotvec(turn)
        turn *= 2
        return distances, statistic, (rotation * rotation).as_matrix(), TREE.query(points)[1]

    agree(f, normals((9, 2), 3))


def test_each_call_has_its_own_object_and_a_change_is_made_once():
    def calls():
        rng = np.random.default_rng(0)
        return [(spatial.KDTree(rng.normal(size=(9, 2))), rng.normal(size=(5, 2))) for _ in "abc"]

    def f(tree, points):
        mesh = spatial.Delaunay(points, incremental=True)
        mesh.add_points(points + 9)
        return tree.query(points), mesh.npoints, FACTORS.solve(points[0])

    compiled = to_static(f)
    for args in calls():
        np.testing.assert_equal(compiled(*args), f(*args))
    assert len(compiled.programs) == 1


def test_a_sparse_matrix_that_is_built_inside():
    def f(x):
        matrix = sparse.coo_array((x**2, ([0, 1, 2], [2, 0, 1]))).tocsr() + 3 * sparse.eye_array(3)
        return (matrix.T @ matrix).toarray(), matrix.nnz, sparse.csgraph.shortest_path(matrix)

    agree(f, normals(3))


def test_an_object_never_misses_a_write():
    def stale(points):
        tree = spatial.KDTree(points)
        points += 1
        return tree.query(points)

    def older(points):
        PLACES[0] = points[0]
        return TREE.query(points)

    def attribute(points):
        hull = spatial.ConvexHull(points)
        hull.equations[0] = 0
        return hull.equations

    (points,) = normals((9, 2))()[0]
    refuses(stale, points, match="the `KDTree` that was made of it")
    refuses(older, points, match="attributes or arrays the function changes")
    refuses(attribute, points, match="something else may refer to")


def test_a_routine_that_draws_is_neither_tried_nor_repeated():
    def f(x):
        return x + stats.gamma.rvs(2.0, size=2) + np.random.rand()

    results = []
    for run in (f, to_static(f)):
        np.random.seed(0)
        results.append([run(np.ones(2)) for _ in range(2)])
    np.testing.assert_array_equal(*results)


def test_the_users_python_never_runs_on_the_host():
    def f(x):
        return ndimage.generic_filter(x, lambda window: window.max(), 3)

    refuses(f, np.ones(5), match="a function or an object of your own")


@pytest.mark.parametrize("name", ["norm", *later("expon", "laplace", "uniform")])
def test_a_distribution_is_converted(name):
    def f(x):
        return getattr(stats, name).logpdf(x, x[0], 2.0)

    agree(f, lambda: [*normals(5)(), (np.array([0, np.nan, np.inf, -np.inf, 1]),)])
    assert not hosted(f, np.ones(5))


def test_it_is_marked_and_refused_by_name(tmp_path):
    @to_static
    def f(x):
        return signal.lfilter(B, A, x)

    text = f.explain(np.ones(4))
    assert "host |" in text and "Calls of the host: lfilter (line" in text
    with pytest.raises(ConversionError, match="`lfilter`"):
        tostatic.save(f, tmp_path / "f.tostatic", [np.ones(4)])
    with pytest.raises(ConversionError, match="`lfilter`"):
        jax.jit(f)(jnp.ones(4))


def test_host_call_learns_each_form_and_is_called_once(either_way):
    def report(x):
        print("asked")
        if x[0] < 0:
            return None
        return {"kept": x[x > 0], "label": f"{x[1]:.1f}", "values": x.tolist(), "pair": (1, x[0])}

    def f(x):
        if (found := host_call(report, x)) is None:
            return -1
        return found["kept"].sum(), found["label"] == "0.4", sum(found["values"]), found["pair"]

    agree(f, normals(10, count=6))


def test_host_call_loses_no_write_and_no_change():
    state = {"calls": 0, "buffer": np.zeros(2)}

    def bump():
        state["calls"] += 1
        return 1.0

    def fresh(x):
        made = host_call(np.zeros, 2)
        made += x
        return made

    def shared(x):
        lent = host_call(lambda: state["buffer"]) if x[0] > 0 else np.zeros(2)
        lent += x

    agree(fresh, normals(2))
    refuses(shared, np.ones(2), match="something else may refer to")
    with pytest.raises(tostatic.RunError, match="changed during `bump`"):
        to_static(lambda x: x * state["calls"] + host_call(bump))(np.ones(2))


def test_a_write_to_a_large_array_is_noticed_to_the_bit():
    before = np.zeros((300, 200)).T
    before[0, 0] = np.nan
    assert is_same(before, after := before.copy("K"))
    after[5, 7] = -0.0
    assert not is_same(before, after)
