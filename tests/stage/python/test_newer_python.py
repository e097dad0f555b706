"""What Python has gained or changed since 3.11. `.ci/run` runs this on the newest one."""

import functools
import importlib.util
import itertools
import math
import sys
import textwrap

import jax
import numpy as np
import pytest

from tostatic import ProgramTranslator, to_static

# Each is text, because an older Python cannot parse some. It gets a vector, with two signs.
HEADER = "import copy, dataclasses, functools, heapq, math, operator\nimport numpy as np\n"
EXPRESSIONS = {
    (3, 11): [  # Where plain Python has no such keyword, the error must be the same.
        "list(map(operator.mul, x, x[::-1], strict=True))",
        "list(map(operator.mul, x, x[x > 0], strict=True))",
        "functools.reduce(operator.add, x[x > 0], initial=10.0)",
        "heapq.nsmallest(2, x.tolist())",
        "[(z + 2.0, 2.0 - z, z - 2, 2 * z) for z in [complex(x[0], -0.0)]]",
    ],
    (3, 12): ["sum([0.1] * 10) == 1", "sum([1e100, float(x[0]), -1e100])"],
    (3, 14): [
        "functools.partial(operator.sub, functools.Placeholder, 1.0)(x)",
        "functools.partial(pow, functools.Placeholder, 2)()",
        "jax_map(functools.partial(operator.sub, functools.Placeholder, x[0]), [1.0, 2.0])",
        "[(z * 2.0, 2 * z, z / 2.0, z + 1.0, 1.0 - z) for z in [complex(x[0], math.inf)]]",
        "float.from_number(x[0]), complex.from_number(x[1])",
        "float.from_number('1')",
        "operator.is_none(x if x[0] > 0 else None), operator.is_not_none(x)",
    ],
    (3, 15): [
        "[*row for row in (x, x[x > 0])]",
        "sum(*row for row in (x, x * 2, -x) if row[0] > 0)",
        "sorted({*pair for pair in ((1, 2), (2, int(x[0])))})",
        "{**part for part in ({'a': x[0], 'b': 1}, {'a': x[1]})}",
        "{**part for part in ([('a', x)],)}",
        "(lambda: [{**d for d in [{1: x}]}, list(*r for r in [x])])()",
        "math.fmax(x[0], math.nan), math.fmin(x[0], x[1]), math.signbit(x[0])",
    ],
}
PROGRAMS = {
    (3, 13): {
        "replace": """
            @dataclasses.dataclass(frozen=True)
            class Point:
                x: float
                y: float

            def f(x):
                return copy.replace(Point(1.0, 2.0), y=x[0]).y
        """,
    },
    (3, 14): {
        "max-heap": """
            def f(x):
                heap = [1.0, 0.5, 2.0]
                heapq.heapify_max(heap)
                for value in x:
                    heapq.heappush_max(heap, float(value))
                taken = heapq.heappop_max(heap), heapq.heappushpop_max(heap, 0.0)
                return taken, heapq.heapreplace_max(heap, -9.0), heap
        """,
        "placeholder from outside": """
            class Subclass(functools.partial):
                pass

            LESS_ONE = functools.partial(operator.sub, functools.Placeholder, 1.0)
            HALF = Subclass(operator.truediv, functools.Placeholder, 2.0)

            def f(x):
                return HALF(LESS_ONE(x))
        """,
    },
    (3, 15): {
        "frozendict": """
            RATES = frozendict(up=2.0, down=np.array([1.0, 2.0, 3.0]))

            def f(x):
                made = frozendict({"x": x[0]}, sign=1) if x[0] > 0 else frozendict(x=x[1], sign=-1)
                read = RATES["up" if x[0] > 0 else "down"], RATES.get("no"), "up" in RATES
                merged = made | RATES, {"a": 1} | made, dict(**made), made == dict(made)
                return read, merged, len(RATES), list(RATES), [*made.items()]
        """,
        "lazy import": """
            lazy import numpy.linalg as la
            lazy import colorsys
            lazy import no_such_module

            def f(x):
                return la.norm(x), colorsys.ONE_THIRD if x[0] > 0 else no_such_module.value
        """,
    },
}
for version, expressions in EXPRESSIONS.items():
    sources = {text: f"def f(x):\n    return {text}\n" for text in expressions}
    PROGRAMS[version] = PROGRAMS.get(version, {}) | sources


def needs(*version):
    return pytest.mark.skipif(sys.version_info < version, reason=f"needs Python {version}")


def outcome(function, *args):
    try:
        return repr(function(*args))
    except (TypeError, ValueError, OverflowError, ImportError) as error:
        return type(error)


@pytest.mark.parametrize(
    "source",
    [
        pytest.param(source, id=name, marks=needs(*version))
        for version, sources in PROGRAMS.items()
        for name, source in sources.items()
    ],
)
def test_a_program(source, tmp_path):
    def load():
        spec = importlib.util.spec_from_file_location("program", path)
        spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
        module.jax_map = jax.tree.map
        return module.f

    (path := tmp_path / "program.py").write_text(HEADER + textwrap.dedent(source))
    compiled, rewritten = to_static(load()), ProgramTranslator().get_func(load())
    for x in np.array([[3.0, 4.0, 1.0], [-1.0, 2.0, -2.0]]):
        assert outcome(compiled, x) == outcome(rewritten, x) == outcome(load(), x)
    assert len(compiled.programs) == 1
    compile(compiled.code, "<code>", "exec")


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_what_binds_on_a_class_is_what_would_bind_plain():
    class Scale:
        def apply(self, x):
            return x * 2

    def count(*args):
        return len(args)

    for inner in (Scale().apply, functools.partial(count), count):
        holder = type("Holder", (), {"plain": inner, "compiled": to_static(inner)})()
        assert outcome(holder.compiled, np.ones(1)) == outcome(holder.plain, np.ones(1))


@needs(3, 15)
def test_frozen_dicts_of_one_form_share_a_program():
    import builtins

    compiled = to_static(lambda weights: weights["w"] * 2)
    for value in (1.0, 2.0):
        assert compiled(builtins.frozendict(w=np.full(1, value))) == value * 2
    assert len(compiled.programs) == 1


@needs(3, 13)
def test_a_fused_multiply_add_rounds_once():
    def fused(row):
        return math.fma(row[0], row[1], row[2])

    rng, compiled = np.random.default_rng(0), to_static(fused)
    x, y = rng.normal(size=(2, 300)) * 10.0 ** rng.integers(-70, 70, (2, 300))
    near = -x * y * rng.choice([1, 1 + 2**-52, 2**-53, 2.0**53, 1e-90, 1e90], 300)
    odd = [0.0, -0.0, 1.5, -1e308, 1e308, math.inf, math.nan]
    ties = [(1 + 2**-26, 1 + 2**-27, z) for z in (1e-300, -1e-300, 2**-52)]
    for row in np.array([*zip(x, y, near), *itertools.product(odd, repeat=3), *ties]):
        assert outcome(compiled, row) == outcome(fused, row), row
    assert len(compiled.programs) == 1
    as_array = to_static(lambda row: np.float64(fused(row)), arrays="numpy")
    assert jax.grad(as_array)(jax.numpy.array([2.0, 3.0, 4.0])).tolist() == [3, 2, 1]


def test_functions_that_newer_jax_keeps_whole_go_beneath_transformations():
    def halved(x):
        while x.sum() > 1:
            x = jax.numpy.frexp(x[jax.numpy.searchsorted(x, x)])[0] * x
        return x.sum()

    x, compiled = jax.numpy.array([1.0, 2.0, 3.0]), to_static(halved)
    assert jax.jit(compiled)(x) == jax.vmap(compiled)(x[None])[0] == pytest.approx(halved(x))
    for gradient in (jax.grad(compiled), jax.jit(jax.grad(compiled))):
        np.testing.assert_allclose(gradient(x), jax.grad(halved)(x), rtol=1e-5)
