"""`loess` and `kernel_smooth` as scikit-learn regressors, for pipelines and model selection."""

import warnings
from copy import deepcopy
from typing import Any, Self

import numpy as np

from ._api.hints import ArrayLike, Auto, Container, Degree, Spans, Surface, Widths
from ._api.methods import DEFAULT_SPAN, is_auto
from ._api.select import select_span
from ._api.smoothers import kernel_smooth, loess
from ._api.widths import sigma_to_fwhm
from ._backend.arrays import HostArray
from ._data.arrays import as_array, as_floats, loaded
from ._data.extras import needs_extra
from ._data.kinds import is_labelled, is_sparse
from ._data.labels import labels_of
from ._data.options import one_of, whole_number
from ._data.presence import is_present
from ._data.table import Table
from ._data.wrappers import unwrapped
from ._local.kernels import KERNELS, KernelName
from ._local.method import DEFAULT_SIGMA_RATIO, Extrapolation, Method

with needs_extra("sklearn"):
    from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
    from sklearn.exceptions import UndefinedMetricWarning
    from sklearn.metrics import r2_score
    from sklearn.utils.validation import check_array, check_is_fitted, validate_data

__all__ = ["KernelRegressor", "LoessRegressor"]

# The bandwidth of a constant predictor, which must not decide distances. It still fits a time delta.
UNBOUNDED = 1e7


class _LocalRegressor(MultiOutputMixin, RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """A local fit has no coefficients, so fitting keeps the data and predicting does the work."""

    def _smooth(self, at: Any) -> Container:
        raise NotImplementedError

    def _choose_window(self) -> None:
        raise NotImplementedError

    def _predictors(self, X: Any, reset: bool) -> Any:
        values = unwrapped(X, "X")
        X = X if is_labelled(X) else values
        if (
            isinstance(values, np.ndarray)
            and values.ndim == 2
            and (values.dtype.kind in "mM" or np.ma.isMaskedArray(values))
        ):
            # scikit-learn's checks would lose units, time zones and masks.
            return validate_data(self, X, reset=reset, skip_check_array=True)
        return validate_data(self, X, reset=reset, ensure_all_finite="allow-nan")

    def _keep(self, X: Any, y: Any, weights: Any) -> Self:
        if y is None:
            raise ValueError(f"{type(self).__name__} requires y to be passed, but the target y is None")
        predictors = self._predictors(X, reset=True)
        y = y if is_labelled(y) else unwrapped(y, "y")
        if not (is_labelled(y) or np.ma.isMaskedArray(y)):
            y = check_array(y, accept_sparse=True, ensure_2d=False, ensure_all_finite=False, input_name="y")
        labels = labels_of(y, 0, X if is_labelled(X) else None, x_name="X")
        if not is_sparse(labels.y) and not np.isfinite(labels.y).any():
            raise ValueError("y holds only NaN or infinity, so there is nothing to fit")
        weights = labels.samples(weights, "weights", or_like_y=True)
        if weights is not None and not (as_array(weights, "weights") != 0).any():
            raise ValueError("the sample weights are all zero, so there is nothing to fit")
        self.X_, self.y_ = deepcopy(predictors), labels.y.copy()
        self.weights_ = None if weights is None else as_array(weights, "weights").copy()
        self._choose_window()
        self._smooth(self.X_[:0])  # checks the parameters, at no targets
        return self

    def predict(self, X: ArrayLike) -> Container:
        """Evaluate the fit.

        Parameters
        ----------
        X : array, shape (m, d)
            Where to evaluate it.

        Returns
        -------
        ndarray, shape (m,) or (m, outputs)
        """
        check_is_fitted(self)
        return self._smooth(self._predictors(X, reset=False))

    def score(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Return R², averaged over the outputs, on the cells where `X` and `y` are present.

        Parameters
        ----------
        X : array, shape (m, d)
        y : array, shape (m,) or (m, outputs)
        sample_weight : array, shape (m,), optional

        Returns
        -------
        float
            NaN, with a warning, if one of those cells has no prediction, as when its window is empty.
            Leaving such cells out would favour a model for predicting less.
        """
        labels = labels_of(y, 0, X, x_name="X")
        weights = labels.samples(sample_weight, "sample_weight")
        truth, fit = (
            np.asarray(as_floats(values)).reshape(len(values), -1)
            for values in (loaded(labels.y), self.predict(X))
        )
        if truth.shape != fit.shape:
            raise ValueError(f"y must have shape {fit.shape}, as the prediction does; got {truth.shape}")
        table = Table(self._predictors(X, reset=False), truth, None, weights, False, 0)
        rows = np.all(is_present(table.ruler(table.x.array)), axis=1)
        if table.weights is not None:
            weights = np.asarray(as_floats(table.weights.array))
            rows &= np.asarray(is_present(weights=weights))
            weights = np.where(rows, weights, 0.0)
        present = np.isfinite(truth) & rows[:, None]
        if missed := np.count_nonzero(present & ~np.isfinite(fit)):
            message = f"R² is undefined, as {missed} of {present.sum()} cells have no prediction"
            warnings.warn(message, UndefinedMetricWarning, stacklevel=2)
            return float("nan")
        # A cell at the mean adds to neither sum of squares. R² needs two cells that are present.
        mean = np.ma.filled(np.ma.average(np.ma.MaskedArray(truth, ~present), axis=0, weights=weights), 0)
        truth, fit = np.where(present, truth, mean), np.where(present, fit, mean)
        scored = present.sum(axis=0) > 1
        return float(r2_score(truth[:, scored], fit[:, scored], sample_weight=weights))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags


class LoessRegressor(_LocalRegressor):
    """Local polynomial regression over each target's nearest rows, for any number of outputs.

    Parameters
    ----------
    span : float, one per output, or "auto", optional
        The share of the rows in each window. By default it is 0.3, or as much more as the
        polynomial needs on a small table; if all its rows are too few, the degree is lowered.
    neighbors, degree, kernel, sigma_ratio, iterations, normalize, extrapolate, surface, device
        As in `gpusmooth.loess`.

    Attributes
    ----------
    X_, y_, weights_ : array
        Copies of the training data.
    n_features_in_ : int
    feature_names_in_ : ndarray of str
        Only if the columns of `X` had names.
    span_, degree_
        As given or chosen.

    Examples
    --------
    >>> X = np.arange(20)[:, None]
    >>> LoessRegressor(span=0.5).fit(X, np.hstack([2 * X, 1 - X])).predict([[4.5]]).round(6)
    array([[ 9. , -3.5]])
    """

    def __init__(
        self,
        span: Spans | Auto | None = None,
        *,
        neighbors: int | None = None,
        degree: Degree = 1,
        kernel: KernelName = "tricube",
        sigma_ratio: float = DEFAULT_SIGMA_RATIO,
        iterations: int = 0,
        normalize: bool = True,
        extrapolate: Extrapolation = "auto",
        surface: Surface = "exact",
        device: str = "auto",
    ) -> None:
        self.span, self.neighbors, self.degree = span, neighbors, degree
        self.kernel, self.sigma_ratio, self.iterations = kernel, sigma_ratio, iterations
        self.normalize, self.extrapolate, self.surface, self.device = normalize, extrapolate, surface, device

    def fit(self, X: ArrayLike, y: ArrayLike, weights: ArrayLike | None = None) -> Self:
        """Keep the training data.

        Parameters
        ----------
        X : array, shape (n, d)
        y : array, shape (n,) or (n, outputs)
            It may have gaps, or be sparse.
        weights : array, shape (n,) or that of `y`, optional
            Prior weights. They are not called ``sample_weight``, which means repeating rows:
            a repeated row would also narrow its windows.

        Returns
        -------
        self
        """
        return self._keep(X, y, weights)

    def _choose_window(self) -> None:
        rows, predictors = self.X_.shape
        kernel = KERNELS[one_of(self.kernel, "kernel", KERNELS)]
        degrees = range(whole_number(self.degree, "degree", 0, 2) + 1)
        fewest = [Method(kernel, degree, predictors).fewest_neighbors for degree in degrees]
        if rows < fewest[0]:
            raise ValueError(f"n_samples={rows} is too few: a window needs {fewest[0]} rows")
        self.span_ = self.span
        self.degree_: int = self.degree
        if self.span is None and self.neighbors is None:
            self.degree_ = max(degree for degree in degrees if fewest[degree] <= rows)
            self.span_ = max(DEFAULT_SPAN, fewest[self.degree_] / rows)
        elif is_auto(self.span) and self.neighbors is None:
            names = ("degree", "kernel", "sigma_ratio", "iterations", "normalize", "device")
            options = {name: getattr(self, name) for name in names}
            self.span_ = select_span(self.X_, self.y_, weights=self.weights_, **options).span

    def _smooth(self, at: Any) -> Container:
        options = {**self.get_params(), "span": self.span_, "degree": self.degree_}
        return loess(self.X_, self.y_, at=at, weights=self.weights_, **options)


class KernelRegressor(_LocalRegressor):
    """Nadaraya-Watson or local polynomial regression in a fixed window, for any number of outputs.

    Parameters
    ----------
    bandwidth : float or time delta, one per predictor, or "auto", optional
        σ for the Gaussian kernel and the radius for the others, in the units of `X`.
        Without `fwhm`, the default is Scott's rule: a Gaussian's σ is each predictor's standard
        deviation times n^(−1 / (d + 4)), and other kernels have the same FWHM.
    fwhm, kernel, degree, extrapolate, device
        As in `gpusmooth.kernel_smooth`.

    Attributes
    ----------
    X_, y_, weights_ : array
        Copies of the training data.
    n_features_in_ : int
    feature_names_in_ : ndarray of str
        Only if the columns of `X` had names.
    bandwidth_
        As given, or by Scott's rule.

    Examples
    --------
    >>> KernelRegressor(bandwidth=2).fit([[0], [1], [50], [51]], [5, 5, 7, 7]).predict([[3], [60]]).round(6)
    array([5., 7.])
    """

    def __init__(
        self,
        bandwidth: Widths | Auto | None = None,
        *,
        fwhm: Widths | None = None,
        kernel: KernelName = "gaussian",
        degree: Degree = 0,
        extrapolate: Extrapolation = "auto",
        device: str = "auto",
    ) -> None:
        self.bandwidth, self.fwhm, self.kernel = bandwidth, fwhm, kernel
        self.degree, self.extrapolate, self.device = degree, extrapolate, device

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Keep the training data.

        Parameters
        ----------
        X : array, shape (n, d)
        y : array, shape (n,) or (n, outputs)
            It may have gaps, or be sparse.
        sample_weight : array, shape (n,), optional
            How many rows each one counts as.

        Returns
        -------
        self
        """
        return self._keep(X, y, sample_weight)

    def _choose_window(self) -> None:
        self.bandwidth_ = self.bandwidth
        if self.bandwidth is None and self.fwhm is None:
            table = Table(self.X_, self.y_, None, self.weights_, False, 0)
            kernel = KERNELS[one_of(self.kernel, "kernel", KERNELS)]
            self.bandwidth_ = table.ruler.as_given(sigma_to_fwhm(_scott(table)) / kernel.fwhm)

    def _smooth(self, at: Any) -> Container:
        options = {**self.get_params(), "bandwidth": self.bandwidth_}
        x = self.X_
        if self.weights_ is not None:
            # A row that counts as no rows must not widen the table's range either.
            unused = (np.reshape(self.weights_, (len(x), -1)) == 0).all(axis=1, keepdims=True)
            x = np.ma.masked_where(np.broadcast_to(unused, x.shape), x)
        return kernel_smooth(x, self.y_, at=at, weights=self.weights_, **options)


def _scott(table: Table) -> HostArray:
    """Each predictor's σ, from the rows that are present for any output."""
    x, y = np.asarray(table.ruler(table.x.array)), table.arrays[1]
    counts = np.all(is_present(x), axis=1, keepdims=True)
    counts = counts if is_sparse(y) else counts & np.asarray(is_present(as_floats(y))).reshape(len(x), -1)
    if table.weights is not None:
        weights = np.asarray(as_floats(table.weights.array)).reshape(len(x), -1)
        counts = np.where(is_present(weights=weights), weights, 0.0) * counts
    counts = counts.max(axis=1).astype(np.float64)
    x, counts = x[counts > 0], counts[counts > 0]
    if len(x) == 0:
        return np.ones(table.predictors)
    # Dividing by the largest keeps sums and squares in range.
    extent, shares = np.ptp(x, axis=0), counts / counts.max()
    x = (x - x[0]) / np.where(extent > 0, extent, 1.0)
    deviation = extent * np.sqrt(np.average((x - np.average(x, 0, shares)) ** 2, 0, shares))
    # Weights that sum to less than the number of rows are shares rather than counts.
    log_rows = max(np.log(counts.max()) + np.log(shares.sum()), np.log(len(x)))
    return np.where(deviation > 0, deviation * np.exp(-log_rows / (table.predictors + 4)), UNBOUNDED)
