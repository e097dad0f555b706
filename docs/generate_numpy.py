"""Writes docs/numpy.md from the tables. It needs SciPy: `python docs/generate_numpy.py`."""

from __future__ import annotations

import pathlib
import textwrap
from collections.abc import Iterable
from typing import Any

import numpy as np
import scipy.linalg
import scipy.special

from tostatic.numpy import scipy_rules
from tostatic.numpy.apply import QUERIES, ROWS, SELECTIONS
from tostatic.numpy.rules import Refused, Rule

PAGE = pathlib.Path(__file__).with_name("numpy.md")
HOMES: dict[str, Any] = {
    "np": np,
    "np.linalg": np.linalg,
    "np.fft": np.fft,
    "ndarray": np.ndarray,
    "scipy.special": scipy.special,
    "scipy.linalg": scipy.linalg,
}
# These take Python functions or give Python objects, so the stager serves them and no table does.
STAGED = {
    "np": [
        "apply_along_axis",
        "array2string",
        "array_repr",
        "array_str",
        "fromfunction",
        "isfortran",
        "may_share_memory",
        "nditer",
        "shares_memory",
        "save",
        "savetxt",
        "savez",
        "vectorize",
    ],
    "ndarray": ["item", "setflags", "tolist"],
}

TEXT = """\
# NumPy and SciPy

<!-- Written by docs/generate_numpy.py from the tables in tostatic/numpy. -->

A call with a run-time argument gives the library's own dtype, shape, values and exception type. It
is served by the first of these means that can:

1. A rule of ours, for the functions [listed below](#supported).
2. The library's Python source, which is converted like your own.
3. A call that the program makes [on the host](#on-the-host), with real values.

Otherwise it is refused, with a `ConversionError` that names it. SciPy is optional.

Run-time values are bools, integers, floats up to `float64`, and complex numbers up to `complex128`.
For a rule, axes and options must be constants.

## Supported

A name in **bold** takes only arrays of a fixed size. The others also take one whose size is known
only at run time, such as `x[mask]`, but for a few calls, which then go to the host: the vectors of
`np.linalg.svd`, a complete `qr`, and iterative methods such as `scipy.special.exp1`.

Many of NumPy's functions are written in Python. If the tables do not serve a call of one, its
source is compiled like your own. So `np.piecewise`,
`np.split` at run-time positions and the functions of `np.polynomial` compile too. `reshape`,
`insert`, `pad` and `fft` take a run-time shape, position, width or length. The usual calls of
`partition`, `argpartition`, `fill_diagonal`, `tri`, `tril_indices`, `triu_indices` and the rest of
`np.fft` take a run-time size. The `assert_` functions of `np.testing` run on the host each time.

{supported}

Ufuncs take `out=`, `where=`, `dtype=` and `casting=`. NumPy's also have `reduce`, `accumulate`,
`reduceat`, `outer` and `at`, except `power.reduceat` and `power.at`.

## Memory

`strides`, `flags`, `base`, `np.shares_memory` and `np.may_share_memory` tell what they do in NumPy,
at run-time sizes too. A call whose arrays are laid out otherwise compiles again. You can assign to
`shape` and `flat`, and make an array of your own read-only. `sliding_window_view` and `as_strided`
give views, and take run-time sizes. These are refused:

- The layout of an array that has another on each path, or that may be a view, as after `reshape`
  to a size that depends on values; and of a field of records that the function has made.
- A write through a view whose items may repeat, and strides that leave the array that was passed
  in. If that depends on values, it is a `RunError`.
- Assigning to `strides` or `dtype`, to the flags of the caller's array, or to the shape of one that
  is picked at run time.
- Any use of `data`, `ctypes` or an address, other than to compare two.

## Subclasses

An instance of your own subclass of `ndarray` can be made inside, passed in and returned, with its
attributes. Its methods, properties and operators are converted, and so are `__array_finalize__`,
`__array_wrap__`, `__array_ufunc__` and `__array_function__`, which run when NumPy would run them.
`np.matrix` and `np.ma` compile in the same way, from NumPy's source. Masked arrays in a run-time
loop are slow to compile.

Its dtype must be a number's, and its class must have no `__slots__`. `np.vectorize`,
`np.apply_along_axis` and calls on the host take only `np.asarray` of it.

## Dates and durations

Arrays and scalars of `datetime64` and `timedelta64` take arithmetic, comparisons, casts between all
units, indexing, stores, joins, sorts and reductions, with NaT. Other functions, such as
`np.busday_count`, run on the host. Turning a run-time one into Python's own `datetime` or `int`,
comparing it with a `datetime`, or using it as a key is refused: use `.astype(np.int64)`. So is
`"now"`.

## Records

Structured arrays and `np.recarray` can be made, indexed, written to, joined, compared and sorted.
Fields and items are views, as in NumPy. A field may be an array, a date or records again. One of
text is carried along, and can be sorted by or given a constant, but not read. Records with a field
of objects are refused.

`save` refuses subclasses, dates and records among the arguments and the results.

## SciPy's solvers

A solver and your function become one program. You get SciPy's results, counts of evaluations,
warnings and errors.

- `optimize`: `minimize` with Nelder-Mead, Powell, BFGS, CG, L-BFGS-B or SLSQP; `minimize_scalar`,
  `fmin`, `fminbound`, `least_squares`, `curve_fit`, `leastsq`, `fsolve`, `root`, `root_scalar`,
  `newton`, `brentq`, `brenth`, `ridder`, `bisect` and `fixed_point`.
- `integrate`: `odeint`; `solve_ivp` with any method, events, `t_eval` and dense output; `quad`,
  `dblquad`, `quad_vec` and `fixed_quad`.
- `sparse.linalg`: `cg`, `gmres`, `bicgstab`, `minres` and `lsqr`, on arrays, sparse matrices and a
  `LinearOperator`.

In any loop, the program itself multiplies a CSR, CSC, COO or DIA matrix with dense arrays, and
evaluates `interp1d`, `CubicSpline`, `PchipInterpolator`, `PPoly`, `BSpline` and
`RegularGridInterpolator`. The limits:

- The steps of L-BFGS-B and SLSQP, factorisations and most fitting of splines are made
  [on the host](#on-the-host), and so is a kernel's product of a vector with one of your matrices
  that has over 32,767 entries. Your function never is.
- The class `ode`, `quad` with a `weight` and other compiled code that calls your function are
  refused. Use `odeint`, or a weight in the integrand. So are `odeint` and LSODA with a banded
  Jacobian, a shortest step, or over 2,048 unknowns.
- With BFGS and CG, a `jac` that refills one array spoils SciPy's own search. That is a `RunError`.
- A first call takes from one second to over twenty: see [Performance](performance.md#scipy).
- A sum that is added in another order can move a gradient by differences in its eighth digit. A
  solver may then take a step more or less, and end elsewhere within its tolerance.
- What SciPy leaves undefined differs: the unused parts of the arrays that `full_output` gives, the
  rows of `odeint` after a failure, and the count of iterations if a bracket ends on a root.
  LSODA's interpolants have a term for every order, some of them zero. An event of
  `solve_ivp` gets an array in its first call too, though `y0` is a list.

## On the host

The program calls the rest of NumPy's pure functions, and SciPy's compiled code, where they stand:
`cdist`, `lfilter`, `ndimage`, `scipy.fft`, most of `scipy.special`, LAPACK and so on. So does a
function of SciPy's whose source would need one of those, or cannot be converted. `explain` marks
each such call with `host`.

- It takes the time that it takes in plain code, and about a microsecond more. That is up to 40 for
  one that makes or uses an object, draws, or gives results of several dtypes. Without a kernel it
  is more.
- It may write to its arrays, raise, and give results whose sizes depend on values. Staging tries it
  on stand-ins first, unless it may draw or print. If a real result is of a new kind, the function
  compiles again, and the call goes on with no effect repeated.
- An object that it makes, such as a `KDTree`, a `Rotation` or a test's result, stays on the host,
  and its attributes and methods are such calls too. So are those of one that you pass in.
- It is never given your own functions or objects, which it would run as plain Python.
- `save` refuses it by name, and so do `jit`, `grad` and `vmap`.

Two things are refused, since the host has copies: a write to an array that such an object holds,
and the use of an object after a write to an array that it was made of, and refers to.

The tables have no rule for these. Those that depend on memory or files, or call Python, are refused
unless their source compiles. The others run on the host.

| a function... | names |
| --- | --- |
{refused}

Where there is [no kernel](performance.md#what-runs-a-program), `scipy.special` raises `RunError`
outside the range in which JAX's method is right: `beta`, `betaln` and `polygamma` need finite
arguments above 0, `zeta` needs finite `x > 1` and `q > 0`, `comb` a finite `N`, and `gammainc`,
`gammaincc` and `betainc` parameters up to 1e5. [Differences from Python](differences.md) says where
a result may differ.

## Floating-point errors and warnings

What would raise in plain NumPy raises here, at the same step, with the same type and mostly the
same message. An in-place operation has written by then. Warnings that NumPy would only show are
not shown.

```python
import numpy as np

from tostatic import to_static


@to_static
def inverses(x):
    try:
        with np.errstate(divide="raise"):
            return 1 / x
    except FloatingPointError as error:
        return str(error)


print(inverses(np.array([2.0, 4.0])), inverses(np.array([2.0, 0.0])))
```

```text
[0.5  0.25] divide by zero encountered in divide
```

| Setting | Inside the function or around the call |
| --- | --- |
| `np.errstate`, `np.seterr`, `np.geterr` | Honoured |
| The modes `"call"`, `"log"` and `"print"` | Refused at a step that may set that flag |
| Filters that make errors of warnings | Honoured, by category, message, module and line |
| `record=True`; an error filter with `append=True` | Refused inside the function |

Each setting of the caller's that can raise, such as `-W error` or pytest's `filterwarnings`, has a
program of its own. What `np.seterr` leaves set reaches the caller when the call ends.

Under NumPy's default modes and filters the program has no tests at all. Otherwise each step that
may set a flag is followed by one, so the function takes longer to compile and to run. JAX code
and Python's own numbers are subject to no mode. A [saved program](export.md#loaded-programs)
follows its function's settings and its caller's, and not those under which it was saved.

A program has no flags, so they are told from the operands and the result. Where those do not tell,
the call raises `RunError`:

- With `under="raise"`, a result that is exactly a subnormal number. NumPy would go on, and XLA
  may flush it to zero.
- A complex function or quotient that is not finite, away from its poles, if `invalid` raises and
  `over` has not.
- A NaN or an infinity that appears inside a function whose steps we do not follow, such as
  `linspace`, `percentile`, `cross`, `fft` or `det`. With `under="raise"`, an operand of one that is
  so small that its square underflows.

Some flags depend on the processor, or on the order of the terms in a sum, and are left open: an
underflow inside a function whose result is an ordinary number (`np.sin` of a tiny `float32`), an
overflow in a sum or a product that also holds NaN or infinity, and an underflow in one term of a
product of matrices.
"""


def rows_by_name() -> Iterable[tuple[str, str, Any]]:
    """Each function's home, name and row. Any other row than a `Rule` takes run-time sizes."""
    rows = {**dict.fromkeys(QUERIES), **ROWS, **dict.fromkeys(SELECTIONS.keys() - ROWS.keys())}
    by_identity = {id(function): row for function, row in rows.items()}
    for prefix, home in HOMES.items():
        found = dict.fromkeys(STAGED.get(prefix, ())) | scipy_rules.ROWS.get(prefix, {})
        for name, function in vars(home).items():
            if id(function) in by_identity and prefix not in scipy_rules.ROWS:
                found[name] = by_identity[id(function)]
        yield from ((prefix, name, found[name]) for name in sorted(found))


def page() -> str:
    supported: dict[str, list[str]] = {}
    refused: dict[str, list[str]] = {}
    for prefix, name, row in rows_by_name():
        if isinstance(row, Refused):
            refused.setdefault(row.reason, []).append(f"`{prefix}.{name}`")
        else:
            fixed = isinstance(row, Rule) and not row.any_size
            supported.setdefault(prefix, []).append(f"**`{name}`**" if fixed else f"`{name}`")
    return TEXT.format(
        supported="\n\n".join(
            f"### `{prefix}`\n\n{textwrap.fill(' '.join(names), 100)}"
            for prefix, names in supported.items()
        ),
        refused="\n".join(f"| {why} | {' '.join(names)} |" for why, names in refused.items()),
    )


if __name__ == "__main__":
    PAGE.write_text(page())
