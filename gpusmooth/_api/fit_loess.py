"""A LOESS fit that can be asked for more than its values."""

from collections.abc import Callable
from copy import copy, deepcopy
from functools import cached_property, partial, wraps
from typing import Any, Concatenate, Literal

import array_api_compat as compat
import numpy as np

from .._backend.arrays import Array, HostArray, namespace, to_device_of, to_host
from .._backend.context import Context
from .._backend.cuda import own_card
from .._data.arrays import as_array, as_floats, computed, to_type_of
from .._data.columns import Columns
from .._data.kinds import is_dask
from .._data.options import flag, one_of, positive_number
from .._data.table import Table
from .._execute.plan import Arguments, Plan, Returned, entry_point
from .._execute.run import plan_table, run
from .._execute.task import FIT, Task, workload
from .._inference import tasks
from .._inference.bands import band
from .._inference.select import automatic, selection_workload
from .._inference.tasks import FitStatus
from .._local.kernels import KernelName
from .._local.method import DEFAULT_SIGMA_RATIO, Extrapolation, Method, Noise
from .hints import ArrayLike, Auto, Axis, Container, Degree, Spans, Surface, Targets, Width
from .methods import DEFAULT_SPAN, checked_spans, loess_method, refuses


@entry_point
@refuses(at="pass it to the fit's predict, stderr or interval")
def fit_loess(
    x: ArrayLike,
    y: ArrayLike,
    *,
    span: Spans | Auto = DEFAULT_SPAN,
    neighbors: int | None = None,
    degree: Degree = 1,
    kernel: KernelName = "tricube",
    sigma_ratio: float = DEFAULT_SIGMA_RATIO,
    iterations: int = 0,
    weights: ArrayLike | None = None,
    normalize: bool = True,
    extrapolate: Extrapolation = "auto",
    surface: Surface = "exact",
    noise: Noise = "auto",
    paired: bool = False,
    axis: Axis = 0,
    device: str = "auto",
) -> Plan["LoessFit"]:
    """Fit every feature by LOESS, for predictions, standard errors, intervals and statistics.

    Parameters
    ----------
    x, y, span, neighbors, degree, kernel, sigma_ratio, iterations, weights, normalize, extrapolate, surface
        As in `loess`. The data are copied, so changing them later leaves the fit alone.
    noise : {"auto", "equal"}
        For standard errors, intervals and ``span="auto"``. ``"auto"`` takes the variance from the residuals
        near each target, and allows for serial correlation along one predictor. ``"equal"`` assumes
        independent rows of equal variance, as R does.
    paired, axis, device
        As in `loess`.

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
    x = _snapshot(x, "x")
    y = _snapshot(y, "y")
    weights = _snapshot(weights, "weights")
    table_at = partial(Table, x, y, weights=weights, paired=flag(paired, "paired"), axis=axis)
    table = table_at(None)
    method = loess_method(
        table, neighbors=neighbors, degree=degree, kernel=kernel, sigma_ratio=sigma_ratio,
        iterations=iterations, normalize=normalize, extrapolate=extrapolate, surface=surface, noise=noise,
    )  # fmt: skip
    spans = checked_spans(table, method, span)

    def fit(context: Context) -> LoessFit:
        chosen = automatic(table, method, context)[1] if spans is None else np.array(spans)
        return LoessFit(table_at, method, chosen, device)

    work = selection_workload(table, method) if spans is None else workload(table, method, spans)
    return plan_table(fit, table, work, device)


def _snapshot(value: Any, name: str) -> Any:
    if hasattr(type(value), "dims") and is_dask(getattr(value, "data", None)):
        return value.copy(data=computed(value.data)).compute()  # its coordinates may be lazy too
    if is_dask(value):
        return computed(value)
    return deepcopy(
        as_array(value, name) if compat.is_torch_array(value) or compat.is_jax_array(value) else value
    )


def _on_own_card(
    member: Callable[Concatenate["LoessFit", Arguments], Returned],
) -> Callable[Concatenate["LoessFit", Arguments], Returned]:
    @wraps(member)
    def on_own_card(fit: "LoessFit", /, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Returned:
        with own_card(fit._table.y.array):
            return member(fit, *args, **kwargs)

    return on_own_card


def _refuses_bare_share(interval: Callable[Arguments, Returned]) -> Callable[Arguments, Returned]:
    @wraps(interval)
    def checked(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Returned:
        if len(args) == 2 and isinstance(value := args[1], float) and 0 < value < 1 and "level" not in kwargs:
            raise ValueError(f"{value} could be a target or a level; pass at={value} or level={value}")
        return interval(*args, **kwargs)

    return checked


class LoessFit:
    """What `fit_loess` returns. Each member is computed when first asked for.

    Results have the array type, labels and device of y. Those with one value for each feature are
    plain numbers if y is a single feature. Statistics are those of R's
    ``loess(surface="direct", statistics="exact")``, and are NaN if the fit leaves no residual freedom.

    Attributes
    ----------
    span : one for each feature
        As given or chosen; None if `neighbors` was given instead.
    """

    def __init__(
        self, table_at: Callable[[Any], Table], method: Method, spans: HostArray, device: str
    ) -> None:
        """`table_at` gives the data with any targets."""
        self._table_at = table_at
        self._table = table_at(None)
        self._method = method
        self._spans = spans
        self._device = device
        self._outputs: dict[str, Array] = {}  # by name, of the tasks without targets that have run
        self._robust: dict[Method, Array] = {}
        if self._table.weights is not None:
            _ = self.fitted  # negative weights are found, and refused, only as they are read
        self.span: Container = (
            None if method.neighbors else self._table.labelled_features(spans.copy(), "span")
        )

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

    @cached_property
    def fitted(self) -> Container:
        """What `loess` returns."""
        return self.predict()

    @property
    @_on_own_card
    def residuals(self) -> Container:
        """y minus the fit, and NaN where a row is absent."""
        return self._labelled(self._table, self._kept(tasks.RESIDUALS, "residuals"))

    @property
    @_on_own_card
    def robust_weights(self) -> Container:
        """The weights of the last pass, from 0 for an outlier to 1, and NaN where a row is absent."""
        return self._labelled(self._table, 1.0 * self._last_weights(self._method))  # not our own copy

    @property
    @_on_own_card
    def status(self) -> Container:
        """For each feature, the sum of its `FitStatus` flags."""
        status = self._table.labelled_features(
            self._summary(tasks.STATUS, "status").astype(np.uint8), "status"
        )
        return FitStatus(int(status)) if isinstance(status, np.uint8) else status

    @property
    @_on_own_card
    def trace(self) -> Container:
        """For each feature, tr L, where L is the matrix that turns y into its fit."""
        return self._statistic("trace")

    @property
    @_on_own_card
    def enp(self) -> Container:
        """For each feature, the equivalent number of parameters, ΣL²."""
        return self._statistic("enp")

    @property
    @_on_own_card
    def residual_scale(self) -> Container:
        """For each feature, the estimated standard deviation of a row of weight 1."""
        return self._statistic("residual_scale")

    @property
    @_on_own_card
    def df(self) -> Container:
        """For each feature, the degrees of freedom of the t distribution behind R's intervals."""
        return self._table.labelled_features(self._freedom(), "df")

    @_on_own_card
    def predict(self, at: Targets | None = None) -> Container:
        """The fit at `at`, which is as in `loess` and by default x."""
        table = self._table_at(at)
        return self._labelled(table, self._run(FIT, table)["values"])

    @_on_own_card
    def derivative(self, at: Targets | None = None, *, per: Width | None = None) -> Container:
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
        return self._labelled(table, self._run(tasks.SLOPES, table)["slopes"] * length)

    @_on_own_card
    def stderr(self, at: Targets | None = None) -> Container:
        """The standard error of the fit at `at`."""
        table = self._table_at(at)
        if self._method.noise == "auto":
            return self._labelled(table, self._run(band(None, None), table)["half_width"])
        factors = self._run(tasks.STDERR_FACTORS, table)["stderr_factors"]
        return self._labelled(table, factors * self._along(self._scale(), factors))

    @_refuses_bare_share
    @_on_own_card
    def interval(
        self,
        at: Targets | None = None,
        level: float = 0.95,
        *,
        kind: Literal["confidence", "prediction"] = "confidence",
        weight: float = 1.0,
    ) -> tuple[Container, Container]:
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
        if positive_number(level, "level") >= 1:
            raise ValueError(f"level must lie between 0 and 1, like 0.95; got {level}")
        predicts = one_of(kind, "kind", ("confidence", "prediction")) == "prediction"
        weight, table = positive_number(weight, "weight"), self._table_at(at)
        if self._method.noise == "auto":
            found = self._run(band(float(level), weight if predicts else None), table)
        else:
            found = {"half_width": self._equal_half_width(table, level, 1 / weight if predicts else 0.0)}
        if self._method.interpolate or "values" not in found:
            found |= self._run(FIT, table)
        # In place, since a third array of this size would take a tenth of the time to allocate.
        low, high = as_floats(found["values"]), found["half_width"]
        low -= high
        high *= 2.0
        high += low
        return self._labelled(table, low), self._labelled(table, high)

    def _equal_half_width(self, table: Table, level: float, new_variance: float) -> Array:
        from scipy.special import stdtrit

        half = self._run(tasks.STDERR_FACTORS, table)["stderr_factors"]
        if new_variance:
            half = namespace(half).sqrt(half * half + new_variance)
        df, repeats = np.unique(self._freedom(), return_inverse=True)
        half *= self._along(stdtrit(df, (1 + level) / 2)[repeats] * self._scale(), half)
        return half

    def _alone(self, feature: int, x: Array, y: Array, weights: Array | None) -> "LoessFit":
        """The same fit of one feature, given its vectors."""
        table_at = partial(Table, x, y, weights=weights, paired=False, axis=0)
        return LoessFit(table_at, self._method, self._spans[[feature]], "cpu")

    def _run(self, task: Task, table: Table) -> dict[str, Array]:
        """The task's outputs as plain arrays."""
        method = self._method
        if task is not FIT and task is not tasks.RESIDUALS:
            # The interpolated surface stands in for the exact one, which alone has local polynomials.
            method = method._replace(interpolate=False)
        if not method.linear:
            # With the robustness weights, so that no request but the first goes through the refits.
            table = copy(table)
            table.robust = Columns(self._last_weights(method), table.axis)
        return self._execute(task, table, method)

    def _execute(self, task: Task, table: Table, method: Method) -> dict[str, Array]:
        work = workload(table, method, self._spans, task)
        return plan_table(partial(run, table, work, self._spans, task), table, work, self._device).execute()

    def _last_weights(self, method: Method) -> Array:
        if method not in self._robust:
            self._robust[method] = self._execute(tasks.ROBUST_WEIGHTS, self._table, method)["robust_weights"]
        return self._robust[method]

    def _kept(self, task: Task, name: str) -> Array:
        if name not in self._outputs:
            self._outputs |= self._run(task, self._table)
        return self._outputs[name]

    def _summary(self, task: Task, name: str) -> HostArray:
        """An output with one number for each feature, as a (features,) array."""
        return to_host(self._kept(task, name)).reshape(-1)

    def _statistic(self, name: str) -> Container:
        return self._table.labelled_features(self._summary(tasks.STATISTICS, name).copy(), name)

    def _scale(self) -> HostArray:
        return self._summary(tasks.STATISTICS, "residual_scale")

    def _freedom(self) -> HostArray:
        """δ₁² / δ₂."""
        first, rows = (self._summary(tasks.STATISTICS, name) for name in ("first_delta", "rows"))
        second, ratio = (self._summary(tasks.SECOND_DELTA, name) for name in ("second_delta", "delta_ratio"))
        second = np.where(np.isnan(second), rows - (2 - ratio) * (rows - first), second)
        return np.asarray(first**2 / second)

    def _along(self, numbers: HostArray, values: Array) -> Array:
        """Make (features,) host numbers broadcast against a result."""
        shaped = np.expand_dims(numbers.reshape(self._table.y.feature_shape), self._table.axis)
        return to_device_of(shaped, values)

    @staticmethod
    def _labelled(table: Table, values: Array) -> Container:
        return table.labelled(to_type_of(as_floats(values, table.single), table.y.array))
