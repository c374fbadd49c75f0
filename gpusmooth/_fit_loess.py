"""A LOESS fit that can be asked for more than its values."""

from collections.abc import Callable
from copy import copy, deepcopy
from dataclasses import replace
from functools import wraps
from typing import Any, Concatenate

import array_api_compat as compat
import numpy as np

from ._backend.arrays import Array, namespace, to_device_of, to_host
from ._backend.cuda import Arguments, Returned, on_card_of, own_card
from ._containers.run import smooth_in_memory
from ._core.method import Method
from ._data.arrays import as_floats, computed, to_type_of
from ._data.columns import Columns
from ._data.kinds import is_dask
from ._data.options import flag, one_of, positive_number
from ._data.table import Table
from ._inference import tasks
from ._inference.tasks import FitStatus
from ._methods import DEFAULT_SPAN, checked_spans, loess_method, window_share
from ._scatter.run import smooth_table
from ._scatter.task import SMOOTH, Task
from ._select import automatic


@on_card_of("y")
def fit_loess(
    x: Any,
    y: Any,
    *,
    span: Any = DEFAULT_SPAN,
    weights: Any = None,
    paired: bool = False,
    axis: int | str = 0,
    device: str = "auto",
    **options: Any,
) -> "LoessFit":
    """Fit every feature by LOESS, for predictions, standard errors, intervals and statistics.

    Parameters
    ----------
    x, y, span, weights, paired, axis, device, **options
        As in `loess`, without `at`. The data are copied, so changing them later leaves the fit alone.

    Returns
    -------
    LoessFit

    Examples
    --------
    >>> x = np.linspace(0, 1, 100)
    >>> y = np.sin(3 * x)[:, None] + np.random.default_rng(0).normal(0, 0.1, (100, 3))
    >>> fit = fit_loess(x, y, span=0.5)
    >>> fit
    LoessFit(100 rows × 3 features, span=0.5, degree=1, kernel='tricube', iterations=0)
    >>> low, high = fit.interval([0.25, 0.75])
    >>> low.shape, fit.residual_scale.round(1)
    ((2, 3), array([0.1, 0.1, 0.1]))
    """
    if "at" in options:
        raise TypeError("fit_loess takes no at; pass it to the fit's predict, stderr or interval")
    x, y, weights = map(_snapshot, (x, y, weights))
    return LoessFit(x, y, weights, flag(paired, "paired"), axis, span, device, options)


def _snapshot(value: Any) -> Any:
    if hasattr(type(value), "dims") and is_dask(getattr(value, "data", None)):
        return value.copy(data=computed(value.data)).compute()  # its coordinates may be lazy too
    if is_dask(value):
        return computed(value)
    return deepcopy(value.detach() if compat.is_torch_array(value) else value)


def _on_own_card(
    member: Callable[Concatenate["LoessFit", Arguments], Returned],
) -> Callable[Concatenate["LoessFit", Arguments], Returned]:
    @wraps(member)
    def on_own_card(fit: "LoessFit", /, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Returned:
        with own_card(fit._table.y.array):
            return member(fit, *args, **kwargs)

    return on_own_card


class LoessFit:
    """What `fit_loess` returns. All but the fit itself is computed when first asked for.

    Results have the array type, labels and device of y. Those with one value for each feature are
    plain numbers if y is a single feature. Statistics are those of R's
    ``loess(surface="direct", statistics="exact")``, and are NaN if the fit leaves no residual freedom.

    Attributes
    ----------
    fitted : array, shaped like y
        What `loess` returns.
    span : one for each feature
        As given or chosen; None if `neighbors` was given instead.
    """

    def __init__(
        self,
        x: Any,
        y: Any,
        weights: Any,
        paired: bool,
        axis: Any,
        span: Any,
        device: str,
        options: dict[str, Any],
    ) -> None:
        self._data, self._device, self._options = (x, y, weights, paired, axis), device, options
        self._table = table = self._table_at(None)
        self._method = method = loess_method(table, **options)
        spans = checked_spans(table, method, span)
        self._spans = automatic(table, method, device)[1] if spans is None else np.array(spans)
        self._share = window_share(table, method, self._spans)
        self._known: dict[Task, Array] = {}
        self._robust: dict[Method, Array] = {}
        self.fitted = self.predict()
        self.span = None if method.neighbors else table.labelled_features(self._spans.copy(), "span")

    def __repr__(self) -> str:
        method, count, spans = self._method, self._table.y.count, np.unique(self._spans)
        ends = spans[[0, -1][: len(spans)]]
        window = (
            f"neighbors={method.neighbors}"
            if method.neighbors
            else "span=" + " to ".join(f"{s:.3g}" for s in ends)
        )
        return (
            f"LoessFit({self._table.y.rows:,} rows × {count:,} feature{'s' * (count != 1)}, {window}, "
            f"degree={method.degree}, kernel={method.kernel.name!r}, iterations={method.iterations})"
        )

    @property
    @_on_own_card
    def residuals(self) -> Any:
        """y minus the fit, and NaN where a row is absent."""
        return self._labelled(self._table, self._kept(tasks.RESIDUALS))

    @property
    @_on_own_card
    def robust_weights(self) -> Any:
        """The weights of the last pass, from 0 for an outlier to 1, and NaN where a row is absent."""
        return self._labelled(self._table, 1.0 * self._last_weights(self._method))  # not our own copy

    @property
    @_on_own_card
    def status(self) -> Any:
        """For each feature, the sum of its `FitStatus` flags."""
        status = self._table.labelled_features(self._summary(tasks.STATUS).astype(np.uint8), "status")
        return FitStatus(int(status)) if isinstance(status, np.uint8) else status

    @property
    @_on_own_card
    def trace(self) -> Any:
        """For each feature, tr L, where L is the matrix that turns y into its fit."""
        return self._table.labelled_features(self._summary(tasks.STATISTICS, tasks.TRACE), "trace")

    @property
    @_on_own_card
    def enp(self) -> Any:
        """For each feature, the equivalent number of parameters, ΣL²."""
        return self._table.labelled_features(self._summary(tasks.STATISTICS, tasks.ENP), "enp")

    @property
    @_on_own_card
    def residual_scale(self) -> Any:
        """For each feature, the estimated standard deviation of a row of weight 1."""
        return self._table.labelled_features(self._scale(), "residual_scale")

    @property
    @_on_own_card
    def df(self) -> Any:
        """For each feature, the degrees of freedom of the t distribution behind its intervals."""
        return self._table.labelled_features(self._freedom(), "df")

    @_on_own_card
    def predict(self, at: Any = None) -> Any:
        """The fit at `at`, which is as in `loess` and by default x."""
        table = self._weighted(self._table_at(at), self._method)
        return table.labelled(smooth_in_memory(table, self._method, self._spans, self._share, self._device))

    @_on_own_card
    def derivative(self, at: Any = None, *, per: Any = None) -> Any:
        """The slope of the local polynomial at `at`, for one predictor. NaN where a window has one x.

        It is the change in y `per` this length of x: by default 1, and a time delta if x holds times.
        """
        if self._method.predictors > 1 or self._method.degree == 0:
            raise ValueError(
                "derivative needs one predictor and degree 1 or 2; this fit has "
                f"{self._method.predictors} and degree {self._method.degree}"
            )
        table = self._table_at(at)
        length = positive_number(float(table.ruler.length(1 if per is None else per, "per")), "per")
        return self._labelled(table, self._run(tasks.SLOPES, table) * length)

    @_on_own_card
    def stderr(self, at: Any = None) -> Any:
        """The standard error of the fit at `at`."""
        table = self._table_at(at)
        norms = self._run(tasks.OPERATOR_NORMS, table)
        return self._labelled(table, norms * self._along(self._scale(), norms))

    @_on_own_card
    def interval(
        self, at: Any = None, level: float = 0.95, *, kind: str = "confidence", weight: float = 1.0
    ) -> tuple[Any, Any]:
        """The lower and upper ends of pointwise intervals at `at`.

        Parameters
        ----------
        at : array, optional
            As in `loess`.
        level : float
            The share of intervals that should cover, between 0 and 1.
        kind : {"confidence", "prediction"}
            Whether to cover the curve, or a new observation.
        weight : float
            The prior weight of that observation.
        """
        from scipy.special import stdtrit

        if isinstance(at, float):
            raise ValueError(
                f"at must be an array of targets; got {at}. If that is the level, pass level={at}"
            )
        if positive_number(level, "level") >= 1:
            raise ValueError(f"level must lie between 0 and 1, like 0.95; got {level}")
        predicts = one_of(kind, "kind", ("confidence", "prediction")) == "prediction"
        weight, table = positive_number(weight, "weight"), self._table_at(at)
        half = self._run(tasks.OPERATOR_NORMS, table)
        if predicts:
            half = namespace(half).sqrt(half * half + 1 / weight)
        df, repeats = np.unique(self._freedom(), return_inverse=True)
        half *= self._along(stdtrit(df, (1 + level) / 2)[repeats] * self._scale(), half)
        fit = self._run(SMOOTH, table)
        return self._labelled(table, fit - half), self._labelled(table, fit + half)

    def _alone(self, feature: int, x: Array, y: Array, weights: Array | None) -> "LoessFit":
        """The same fit of one feature, given its vectors."""
        return LoessFit(x, y, weights, False, 0, self._spans[feature], "cpu", self._options)

    def _table_at(self, at: Any) -> Table:
        x, y, weights, paired, axis = self._data
        return Table(x, y, at, weights, paired, axis)

    def _run(self, task: Task, table: Table) -> Array:
        """The result as a plain array."""
        # The interpolated surface stands in for the exact one, which alone has local polynomials.
        method = (
            self._method if task in (SMOOTH, tasks.RESIDUALS) else replace(self._method, interpolate=False)
        )
        return self._compute(task, self._weighted(table, method), method)

    def _compute(self, task: Task, table: Table, method: Method) -> Array:
        return smooth_table(table, method, self._spans, self._share, self._device, task, plain=True)

    def _last_weights(self, method: Method) -> Array:
        if method not in self._robust:
            self._robust[method] = self._compute(tasks.ROBUST_WEIGHTS, self._table, method)
        return self._robust[method]

    def _weighted(self, table: Table, method: Method) -> Table:
        """With the robustness weights, so that no request but the first goes through the refits."""
        if method.iterations:
            table = copy(table)
            table.robust = Columns(self._last_weights(method), table.axis)
        return table

    def _kept(self, task: Task) -> Array:
        if task not in self._known:
            self._known[task] = self._run(task, self._table)
        return self._known[task]

    def _summary(self, task: Task, number: int = 0) -> Array:
        """One of a task's numbers, as a (features,) host array."""
        return to_host(self._kept(task)).take(number, axis=self._table.axis).reshape(-1)

    def _scale(self) -> Array:
        return self._summary(tasks.STATISTICS, tasks.SCALE)

    def _freedom(self) -> Array:
        """δ₁² / δ₂."""
        delta, rows = (self._summary(tasks.STATISTICS, number) for number in (tasks.DELTA, tasks.ROWS))
        second, ratio = (self._summary(tasks.SECOND_DELTAS, number) for number in range(2))
        return delta**2 / np.where(np.isnan(second), rows - (2 - ratio) * (rows - delta), second)

    def _along(self, numbers: Array, values: Array) -> Array:
        """Make (features,) host numbers broadcast against a result."""
        shaped = np.expand_dims(numbers.reshape(self._table.y.feature_shape), self._table.axis)
        return to_device_of(shaped, values)

    @staticmethod
    def _labelled(table: Table, values: Array) -> Any:
        return table.labelled(to_type_of(as_floats(values, table.single), table.y.array))
