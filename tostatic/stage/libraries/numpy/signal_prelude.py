"""The steps at which NumPy and SciPy signal, in Python that is converted like the user's.

Each is staged before the function that it stands for, and only for what it signals.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from numpy import ndarray

from tostatic.base.numpy_internals import NAN_FUNCTIONS_MODULE, source_of_method
from tostatic.stage.core import callees
from tostatic.stage.numbers import signalling

callees.prelude(__name__)

Axis = int | None
DType = type | None


def _nan_average(a: ndarray, axis: Axis, dtype: DType, where: bool) -> tuple[ndarray, ndarray]:
    count = np.sum(~np.isnan(a), axis, keepdims=True, where=where)
    total: ndarray = np.nansum(a, axis, dtype, keepdims=True, where=where)
    with np.errstate(divide="ignore", invalid="ignore"):
        return (total / count).astype(np.result_type(total, 1.0)), count


def _nan_mean(
    a: ndarray, axis: Axis = None, dtype: DType = None, *_: object, where: bool = True, **__: object
) -> None:
    if (_nan_average(a, axis, dtype, where)[1] == 0).any():
        signalling.warn("Mean of empty slice", RuntimeWarning, "")


def _nan_variance(
    a: ndarray,
    axis: Axis = None,
    dtype: DType = None,
    out: object = None,
    ddof: float = 0,
    *_: object,
    where: bool = True,
    correction: float | None = None,
    **__: object,
) -> None:
    mean, count = _nan_average(a, axis, dtype, where)
    gaps = np.where(np.isnan(a) | np.logical_not(where), 0, np.subtract(a, mean))
    np.sum(gaps * gaps.conj(), axis)
    if (count <= (ddof if correction is None else correction)).any():
        signalling.warn("Degrees of freedom <= 0 for slice.", RuntimeWarning, "")


def _median(a: ndarray, axis: Axis = None, *_: object, **__: object) -> None:
    if not np.size(a):
        np.mean(a, axis)
    elif np.size(a, axis) % 2 == 0:
        half = np.size(a, axis) // 2
        np.mean(np.take(np.sort(a, axis), half - np.arange(2), axis), axis)


def _nan_median(a: ndarray, axis: Axis = None, *_: object, **__: object) -> None:
    if not np.size(a):
        _nan_mean(a, axis)
    elif np.isnan(a).all(axis).any():
        signalling.warn("All-NaN slice encountered", RuntimeWarning, NAN_FUNCTIONS_MODULE)


def _nan_quantile(a: ndarray, q: ndarray, axis: Axis = None, *_: object, **__: object) -> None:
    _nan_median(a, axis)


def _round(a: ndarray, decimals: int = 0, *_: object, **__: object) -> None:
    if decimals and np.asarray(a).dtype.kind == "f":
        scale, unscale = (np.multiply, np.divide) if decimals > 0 else (np.divide, np.multiply)
        unscale(np.rint(scale(a, 10.0 ** abs(decimals))), 10.0 ** abs(decimals))


def _covariance(
    m: ndarray,
    y: ndarray | None = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: float | None = None,
    **_: object,
) -> None:
    rows = [np.atleast_2d(x if rowvar else np.transpose(x)) for x in (m, y) if x is not None]
    x = np.concatenate(rows) * np.float64(1)
    centre = x.mean(1)[:, None]
    freedom = x.shape[1] - (int(not bias) if ddof is None else ddof)
    if freedom <= 0:
        signalling.warn("Degrees of freedom <= 0 for slice", RuntimeWarning, "")
    x = x - centre
    np.multiply(np.dot(x, x.T.conj()), np.divide(1, max(freedom, 0)))


def _histogram(
    a: ndarray,
    bins: int = 10,
    range: tuple[float, float] | None = None,
    density: object = None,
    weights: ndarray | None = None,
) -> None:
    if density:
        counts, edges = np.histogram(a, bins, range, weights=weights)
        np.divide(counts / np.diff(edges), counts.sum())


def _polyfit(
    x: ndarray,
    y: ndarray,
    deg: int,
    rcond: float | None = None,
    full: bool = False,
    w: ndarray | None = None,
    **_: object,
) -> None:
    x = np.asarray(x) + 0.0
    powers = np.vander(x, deg + 1) if w is None else np.vander(x, deg + 1) * np.asarray(w)[:, None]
    powers = powers / np.sqrt((powers * powers).sum(0))
    rcond = len(x) * np.finfo(x.dtype).eps if rcond is None else rcond
    if np.linalg.matrix_rank(powers, rtol=rcond) != deg + 1:
        signalling.warn("Polyfit may be poorly conditioned", np.exceptions.RankWarning, "")


def _softmax(x: ndarray, axis: Axis = None) -> None:
    powers = np.exp(np.subtract(x, np.max(x, axis, keepdims=True)))
    np.divide(powers, np.sum(powers, axis, keepdims=True))


def _log_of_sum(a: ndarray, axis: Axis = None, *_: object, **__: object) -> None:
    with np.errstate(divide="ignore", invalid="ignore"):
        np.exp(np.subtract(a, np.max(np.multiply(a, 1.0), axis, keepdims=True, initial=-np.inf)))


def _conditioning(a: ndarray, *_: object, **__: object) -> None:
    a = np.asarray(a) * 1.0
    with np.errstate(all="ignore"):
        rcond = 1 / (np.abs(a).sum(-2).max(-1) * np.abs(np.linalg.inv(a)).sum(-2).max(-1))
    if np.any(rcond < np.finfo(a.dtype).eps):
        signalling.warn("An ill-conditioned matrix detected", _linalg_warning(), "")


def _singularity(a: ndarray, *_: object, **__: object) -> None:
    if np.any(np.linalg.slogdet(a)[0] == 0):
        signalling.warn(
            "A diagonal number is exactly zero. Singular matrix.", _linalg_warning(), ""
        )


def _linalg_warning() -> type[Warning]:
    import scipy.linalg

    return scipy.linalg.LinAlgWarning


_AS_WRITTEN = """mean var std average ptp nansum nanprod nancumsum nancumprod nanmax nanmin
    diff gradient trapezoid unwrap corrcoef polyval polyder polyadd polysub vander
    sinc isclose allclose outer angle linalg.norm linalg.vector_norm linalg.matrix_norm
    linalg.matrix_power linalg.outer"""
# By the function's name. None stands for NumPy's own Python source.
STEPS: dict[str, Callable[..., object] | None] = {
    **{f"np.{name}": None for name in _AS_WRITTEN.split()},
    **{f"ndarray.{name}": source_of_method(name) for name in ("mean", "var", "std")},
    **dict.fromkeys(["np.round", "np.around", "ndarray.round"], _round),
    "np.nanmean": _nan_mean,
    "np.nanvar": _nan_variance,
    "np.nanstd": _nan_variance,
    "np.median": _median,
    "np.nanmedian": _nan_median,
    "np.nanquantile": _nan_quantile,
    "np.nanpercentile": _nan_quantile,
    "np.cov": _covariance,
    "np.histogram": _histogram,
    "np.polyfit": _polyfit,
    "scipy.special.softmax": _softmax,
    "scipy.special.log_softmax": _log_of_sum,
    "scipy.special.logsumexp": _log_of_sum,
    "scipy.linalg.solve": _conditioning,
    "scipy.linalg.inv": _conditioning,
    "scipy.linalg.lu_factor": _singularity,
}
