"""A fit that can be asked for more than its values."""

from collections.abc import Callable
from copy import copy
from functools import cached_property, partial, wraps
from typing import Any, Concatenate, Literal, NamedTuple

import numpy as np

from .._backend.arrays import Array, HostArray, namespace, to_device_of, to_host
from .._backend.cuda import own_card
from .._data.arrays import as_floats, to_type_of
from .._data.columns import Columns
from .._data.options import one_of, positive_number
from .._data.table import Table
from .._execute.plan import Arguments, Returned
from .._execute.run import plan_table, run, summaries
from .._execute.task import FIT, Task, workload
from .._inference import tasks
from .._inference.bands import band
from .._inference.candidates import ranges_and_finest
from .._inference.counts import DISPERSION, count_band
from .._inference.tasks import FitStatus
from .._inference.trend import combined, trend_task, tried_widths
from .._local.method import Method
from .hints import Container, Targets, Width


class TrendTest(NamedTuple):
    """What a fit's `test` found. Each field has a value for each feature, which without data is NaN."""

    statistic: Container  # about 1 without a trend
    pvalue: Container
    qvalue: Container  # Benjamini and Hochberg's, over all features and groups


def _range_of(values: HostArray) -> str:
    distinct = np.unique(values)
    ends = distinct[[0, -1][: len(distinct)]]
    if ends.dtype.kind == "m":
        return " to ".join(f"{days:.3g} days" for days in ends / np.timedelta64(1, "D"))
    return " to ".join(f"{end:.3g}" for end in ends)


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
    """What `fit_loess` and `fit_kernel` return. Each member is computed when first asked for.

    Results have the array type, labels and device of y. Those with one value for each feature are
    plain numbers if y is a single feature, and with `groups` have a row for each. Statistics are those of R's
    ``loess(surface="direct", statistics="exact")``, and are NaN if the fit leaves no residual freedom.
    """

    def __init__(
        self,
        table_at: Callable[[Any], Table],
        table: Table,
        method: Method,
        widths: HostArray,
        device: str,
        *,
        chosen: bool,
    ) -> None:
        """`table_at` gives the `table` with any targets. The `widths` were given, or else `chosen`."""
        self._table_at = table_at
        self._table = table
        self._method = method
        self._widths = widths
        self._device = device
        self._chosen = chosen
        self._outputs: dict[str, Array] = {}  # by name, of the tasks without targets that have run
        self._robust: dict[Method, Array] = {}
        if table.weights is not None or self._has_counts:
            self._execute(tasks.READ, table, method)

    def __repr__(self) -> str:
        method, table = self._method, self._table
        if method.neighbors:
            window = f"neighbors={method.neighbors}"
        elif method.adaptive:
            window = f"span={_range_of(self._widths)}"
        elif method.relative:
            window = "bandwidth='auto'"
        else:
            window = f"bandwidth={_range_of(table.ruler.as_given(self._given_bandwidths()))}"
        groups = "" if table.groups is None else f" in {len(table.groups.sizes):,} groups"
        features = f"{table.y.count:,} feature{'s' * (table.y.count != 1)}"
        last = f"family={method.family!r}" if self._has_counts else f"iterations={method.iterations}"
        return (
            f"LoessFit({table.y.rows:,} rows{groups} × {features}, "
            f"{window}, degree={method.degree}, kernel={method.kernel.name!r}, {last})"
        )

    @cached_property
    @_on_own_card
    def span(self) -> Container:
        """For each feature, as given or chosen. None if there are `neighbors` or a bandwidth instead."""
        if self._method.neighbors or not self._method.adaptive:
            return None
        return self._table.labelled_features(self._widths.copy(), "span")

    @cached_property
    @_on_own_card
    def bandwidth(self) -> Container:
        """For each feature of a `fit_kernel` with one predictor, as given or chosen. Otherwise None."""
        method, table = self._method, self._table
        if method.adaptive or method.predictors > 1:
            return None
        lengths = self._given_bandwidths()
        if method.relative:
            work = workload(table, method, self._widths)
            measure = partial(ranges_and_finest, table, method)
            ranges, _ = plan_table(measure, table, work, self._device).execute()
            lengths = lengths * np.where(ranges > 0, ranges, 1.0)
        return table.labelled_features(table.ruler.as_given(lengths), "bandwidth")

    @cached_property
    def fitted(self) -> Container:
        """What `loess` or `kernel_smooth` returns."""
        return self.predict()

    @property
    @_on_own_card
    def residuals(self) -> Container:
        """y minus the fit, for counts as rates, and NaN where a row is absent."""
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
        """For each feature, the estimated standard deviation of a row of weight 1.

        For counts, it is the root of the dispersion: 1 if they vary as their family says.
        """
        if self._has_counts:
            return self._table.labelled_features(
                np.sqrt(self._summary(DISPERSION, "dispersion")), "residual_scale"
            )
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
        if self._has_counts:
            return self._labelled(table, self._run(count_band(None), table)["stderr"])
        if self._method.noise == "auto":
            return self._labelled(
                table, self._run(band(None, None, values=table.at is None), table)["half_width"]
            )
        factors = self._run(tasks.STDERR_FACTORS, table)["stderr_factors"]
        return self._labelled(table, factors * to_device_of(table.along_targets(self._scale()), factors))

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
            Whether to cover the curve, or a new observation. Counts have only the first.
        weight : float
            The prior weight of that observation.
        """
        if positive_number(level, "level") >= 1:
            raise ValueError(f"level must lie between 0 and 1, like 0.95; got {level}")
        predicts = one_of(kind, "kind", ("confidence", "prediction")) == "prediction"
        weight, table = positive_number(weight, "weight"), self._table_at(at)
        if self._has_counts:
            if predicts:
                raise ValueError(f"family={self._method.family!r} does not go with kind='prediction'")
            found = self._run(count_band(float(level)), table)
            return self._labelled(table, found["low"]), self._labelled(table, found["high"])
        if self._method.noise == "auto":
            # The band's own fit is exact, and has made a sparse y dense.
            values = table.at is None or not (self._method.interpolate or table.y.sparsity())
            found = self._run(band(float(level), weight if predicts else None, values=values), table)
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

    @_on_own_card
    def test(self) -> TrendTest:
        """Test each feature for a trend: its fitted curve against a flat mean.

        The test holds its level under the fit's `noise`. An automatic span or bandwidth was chosen to suit
        the data, so a few fixed ones are tested instead, and their p-values combined.
        """
        method, table = self._method._replace(interpolate=False), self._table
        widths, factors = self._widths, np.ones(1)
        if self._chosen:
            widths = np.ones(table.fits)
            factors = tried_widths(1.0 if method.adaptive else 1.0 / method.kernel.fwhm, table.most_rows)
        task = trend_task(factors)
        # Its own fits are plain least squares, whatever this one is.
        plain = method._replace(family="gaussian", iterations=0)
        work = workload(table, plain, widths * factors.mean(), task)._replace(method=method)
        found = plan_table(partial(summaries, table, work, widths, task), table, work, self._device).execute()
        return TrendTest(*map(table.labelled_features, combined(found), TrendTest._fields))

    @property
    def _has_counts(self) -> bool:
        return self._method.family != "gaussian"

    def _given_bandwidths(self) -> HostArray:
        """In the caller's terms, in which that of a truncated Gaussian is still its σ."""
        lengths = np.outer(self._widths, self._method.bandwidth or ()).reshape(-1)
        return lengths / (self._method.kernel.truncate or 1.0)

    def _equal_half_width(self, table: Table, level: float, new_variance: float) -> Array:
        from scipy.special import stdtrit

        half = self._run(tasks.STDERR_FACTORS, table)["stderr_factors"]
        if new_variance:
            half = namespace(half).sqrt(half * half + new_variance)
        df, repeats = np.unique(self._freedom(), return_inverse=True)
        half *= to_device_of(table.along_targets(stdtrit(df, (1 + level) / 2)[repeats] * self._scale()), half)
        return half

    def _alone(self, fit: int, x: Array, y: Array, weights: Array | None) -> "LoessFit":
        """One of the fits, given its vectors as the table reads them: for counts, rates and their weights."""
        table_at = partial(Table, x, y, weights=weights, paired=False, axis=0)
        return LoessFit(
            table_at, table_at(None), self._method, self._widths[[fit]], "cpu", chosen=self._chosen
        )

    def _run(self, task: Task, table: Table) -> dict[str, Array]:
        """The task's outputs as plain arrays."""
        method = self._method
        if task is not FIT and task is not tasks.RESIDUALS:
            # The interpolated surface stands in for the exact one, which alone has local polynomials.
            method = method._replace(interpolate=False)
        if method.iterations:
            # With the robustness weights, so that no request but the first goes through the refits.
            table = copy(table)
            table.robust = Columns(self._last_weights(method), table.axis)
        return self._execute(task, table, method)

    def _execute(self, task: Task, table: Table, method: Method) -> dict[str, Array]:
        if table.ruler.timed:  # targets can make the unit finer
            method = method.in_unit(float(table.ruler.length(self._table.ruler.as_given(np.ones(())), "x")))
        work = workload(table, method, self._widths, task)
        return plan_table(partial(run, table, work, self._widths, task), table, work, self._device).execute()

    def _last_weights(self, method: Method) -> Array:
        if method not in self._robust:
            self._robust[method] = self._execute(tasks.ROBUST_WEIGHTS, self._table, method)["robust_weights"]
        return self._robust[method]

    def _kept(self, task: Task, name: str) -> Array:
        if name not in self._outputs:
            self._outputs |= self._run(task, self._table)
        return self._outputs[name]

    def _summary(self, task: Task, name: str) -> HostArray:
        """An output with one number for each feature, as a (fits,) array."""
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

    @staticmethod
    def _labelled(table: Table, values: Array) -> Container:
        return table.labelled(to_type_of(as_floats(values, table.single), table.y.array))
