"""For mypy, which also fails if a call that is marked here as wrong passes."""

import datetime
from typing import assert_type

import numpy as np

import gpusmooth as gs
from gpusmooth import plot
from gpusmooth.sklearn import KernelRegressor, LoessRegressor


def right(x: np.ndarray, y: np.ndarray) -> None:
    gs.loess(x, y, at=[0.5], span="auto", kernel="cosine", degree=2, extrapolate="nan")
    gs.loess("order", y, span=np.ones(3), axis="time")
    gs.loess(range(9), [1.0] * 9, span=1)
    gs.kernel_smooth(x, y, bandwidth=datetime.timedelta(3))
    gs.gaussian_smooth(y, sigma={"lat": 2.0}, mode="wrap", axes=range(2))
    assert_type(gs.fit_loess(x, y, iterations=3), gs.LoessFit)
    assert_type(gs.select_span(x, y, criterion="gcv"), gs.SpanSelection)
    plot.spans(x, y, degree=2)
    result = gs.correct_drift(y, "order", None, x, log_base=2, protect=["a", "b"], kernel="cosine", span=0.5)
    assert_type(result, gs.DriftCorrection)
    assert_type(result.report, gs.DriftReport)
    result.corrected[:, result.keep(rsd=None)].mean()
    plot.drift_overview(result, y, x, None)
    gs.normalize_cyclic(y, log_base=None, method="affy", weights=x, axis="gene")


def wrong(x: np.ndarray, y: np.ndarray) -> None:
    gs.loess(x, y, kernel="nonsense")  # type: ignore[arg-type]
    gs.loess(x, y, degre=2)  # type: ignore[call-arg]
    gs.loess(x, y, degree=3)  # type: ignore[arg-type]
    gs.loess(x, y, span="automatic")  # type: ignore[arg-type]
    gs.loess(x, 3.0)  # type: ignore[arg-type]
    gs.kernel_smooth(x, y, bandwidth=1, kernel="nonsense")  # type: ignore[arg-type]
    gs.gaussian_smooth(y, sigma=1, mode="periodic")  # type: ignore[arg-type]
    gs.fit_loess(x, y, degre=2)  # type: ignore[call-arg]
    gs.fit_loess(x, y).interval(kind="tolerance")  # type: ignore[arg-type]
    gs.select_span(x, y, degre=2)  # type: ignore[call-arg]
    gs.select_bandwidth(x, y, criterion="aic")  # type: ignore[arg-type]
    gs.correct_drift(y, x, x, kernel="nonsense")  # type: ignore[arg-type]
    gs.correct_drift(y, x, x, log_base="linear")  # type: ignore[arg-type]
    gs.correct_drift(y, x)  # type: ignore[call-arg]
    gs.correct_drift(y, x, x).keep(rds=20)  # type: ignore[call-arg]
    gs.normalize_cyclic(y, method="slow")  # type: ignore[arg-type]
    plot.spans(x, y, degre=2)  # type: ignore[call-arg]
    LoessRegressor(kernel="nonsense")  # type: ignore[arg-type]
    KernelRegressor(degree=3)  # type: ignore[arg-type]
