"""The data of a scattered-data smoother, with its shapes checked against each other."""

import math
from collections.abc import Callable, Sized
from copy import copy
from functools import partial
from typing import Any

import array_api_compat as compat
import numpy as np

from .._backend.arrays import ALL, Array, HostArray, namespace
from .arrays import as_array, as_floats, is_single_precision, loaded, to_type_of
from .columns import Columns
from .coordinates import Ruler
from .counts import rates, times_totals
from .groups import Groups
from .kinds import is_dask, is_labelled, is_sparse, is_xarray
from .labels import labels_of, unlabelled
from .longitudes import is_longitude, longitude_columns, on_one_turn, spans_half_a_turn
from .sparse import SparseColumns
from .text import is_text, read_times
from .zones import calendar_date, zones_of

MOST_PREDICTORS = 64


def _columns(array: Any, axis: int, convert: Callable[[Array], Array] = as_floats) -> Columns:
    if is_sparse(array):
        return SparseColumns(array, axis, convert)
    if is_dask(array):
        # Only its shape is needed here, since each chunk gets a table of its own.
        array = np.broadcast_to(np.zeros((), array.dtype), array.shape)
    return Columns(array, axis, convert)


def _example(array: Any) -> Any:
    return np.zeros(1, array.dtype) if is_dask(array) else array


def _is_scalar(at: Any) -> bool:
    if hasattr(at, "ndim"):
        return bool(at.ndim == 0)
    return isinstance(at, str) or not isinstance(at, Sized)


def _as_vector(scalar: Any) -> Any:
    scalar = unlabelled(scalar, "at")
    if compat.is_array_api_obj(scalar) and not isinstance(scalar, str):
        return scalar[None]
    return [scalar]


def _check_units(x: Any, at: Any) -> None:
    """DataArrays state their units in an attribute."""
    if is_xarray(x) and is_xarray(at) and not (is_longitude(x) and is_longitude(at)):
        ours = x.attrs.get("units")
        theirs = at.attrs.get("units")
        if ours and theirs and ours != theirs:
            raise ValueError(f"x has the units {ours!r} and at has {theirs!r}; convert at to those of x")


class Table:
    """`x`, `at` and `weights` have one column per predictor, or one per feature if marked as own.

    The arguments may be in any container. A Dask `y` is computed, unless the table may be `lazy`:
    its columns then have shapes but no values, and `arrays` holds what is to be cut into chunks.

    With a `family` for counts, `y` holds rates, and `weights` include the totals.

    A scalar `at` is held as a vector of one target, and `labelled` drops that axis.
    """

    def __init__(
        self,
        x: Any,
        y: Any,
        at: Any,
        weights: Any,
        paired: bool,
        axis: Any,
        *,
        groups: Any = None,
        family: str = "gaussian",
        totals: Any = None,
        lazy: bool = False,
    ) -> None:
        self.labels = labels = labels_of(y, axis, x, paired, keys=(x, groups, weights, totals))
        self._given_at, self.axis, self.lazy = at, labels.axis, lazy and is_dask(labels.y)
        y = self._ready(labels.y, "y", own=True)
        self.single = is_single_precision(y)
        self.y = _columns(y, self.axis, partial(as_floats, single=self.single))
        if self.y.rows == 0:
            raise ValueError(f"y has no rows to smooth: its shape is {tuple(y.shape)} and axis is {axis}")
        self.paired = paired and y.ndim > 1
        x = as_array(labels.x, "x", dates=True, bulk=True)
        self._check_x(x, paired)
        self.predictors: int = x.shape[1] if x.ndim == 2 and not paired else 1
        x = x if self.lazy and self.paired and is_dask(x) else loaded(x)

        self.scalar_target = False
        if at is not None:
            at = self._read_targets(at)
        self.circles: list[int] = []  # the predictors that are longitudes, and must wrap
        if longitudes := longitude_columns(labels.given_x):
            Ruler(x, at)  # refuses targets that are no numbers
            x, at = on_one_turn(x, at, longitudes)
            self.circles = [column for column in longitudes if spans_half_a_turn(x, column)]
        self.ruler = Ruler(_example(x), _example(at))
        self.x = _columns(x, self.axis if paired else 0, self.ruler)
        self.own_targets = at is not None and self.paired and at.ndim > 1
        self.at = None if at is None else self._targets(at)
        self.targets = (self.at or self.x).rows

        weights, self.weights = self._like_weights(weights, "weights")
        totals, total_columns = self._like_weights(totals, "totals")
        self.own_weights = any(array is not None and array.ndim > 1 for array in (weights, totals))
        self.family = family
        if family != "gaussian":
            self.y = rates(self.y, total_columns, family)
            self.weights = times_totals(self.weights, total_columns) if total_columns else self.weights
        elif totals is not None:
            raise ValueError("totals is for counts, so it needs family='poisson' or family='binomial'")
        if not (groups is None or isinstance(groups, Groups)):
            groups = Groups.of(labels.group_columns(groups), self.y.rows)
        self.groups: Groups | None = groups
        self.robust: Columns | None = None  # the weights of a robust fit's last pass, once they are known
        self.upstream: Columns | None = None  # for a backward pass, the gradient at the targets
        self.arrays = x, y, at, weights, totals

    @property
    def fits_shape(self) -> tuple[int, ...]:
        """There is a fit for each feature of each group."""
        return (
            self.y.feature_shape if self.groups is None else (len(self.groups.sizes), *self.y.feature_shape)
        )

    @property
    def fits(self) -> int:
        return math.prod(self.fits_shape)

    @property
    def most_rows(self) -> int:
        """In one fit."""
        return self.y.rows if self.groups is None else int(self.groups.sizes.max())

    @property
    def _stacks_groups(self) -> bool:
        """Whether results at the targets have a leading axis of groups."""
        return self.groups is not None and self.at is not None

    def _read_targets(self, at: Any) -> Any:
        """`at` as an array. What labels the result is kept as `_given_at`."""
        labels = self.labels
        _check_units(labels.given_x, at)
        self.scalar_target = _is_scalar(at)
        if self.scalar_target:
            self._given_at = at = _as_vector(at)
        values = labels.targets(at)
        if is_text(values):
            values = read_times(values, "at", zones_of(labels.given_x), calendar_date(labels.x))
            if not (hasattr(at, "axes") or is_xarray(at)):
                self._given_at = values
            at = values
        values = as_array(values, "at", dates=True, bulk=self.lazy and self.paired)
        values = values if is_dask(values) and values.ndim > 1 else loaded(values)
        are_dates = getattr(values.dtype, "kind", "") == "M" and values.size > 0
        if are_dates and bool(zones_of(labels.given_x)) != bool(zones_of(at)):
            raise TypeError("only one of x and at has a time zone; give one to both, or to neither")
        return values

    def _ready(self, array: Any, name: str, own: bool) -> Any:
        """Compute a Dask array, unless it can be cut into the same chunks as a lazy y."""
        if is_dask(array) and not (self.lazy and own):
            return as_array(array.compute(), name, bulk=True)
        return array

    def at_rows(self) -> "Table":
        """Without its targets."""
        table = copy(self)
        table.at = None
        table.own_targets = False
        table.scalar_target = False
        table.targets = self.y.rows
        return table

    def with_upstream(self, gradient: Array) -> "Table":
        """Given the gradient with respect to a `labelled` result."""
        table = copy(self)
        axis = self.axis + self._stacks_groups
        if self.scalar_target:
            gradient = namespace(gradient).expand_dims(gradient, axis=axis)
        table.upstream = Columns(gradient, axis)
        return table

    def own_columns(self) -> dict[str, Columns]:
        """The attributes that have a column for each feature."""
        own = {"y": True, "x": self.paired, "at": self.own_targets, "weights": self.own_weights}
        own["robust"] = self.robust is not None
        own["upstream"] = self.upstream is not None
        return {name: getattr(self, name) for name in own if own[name]}

    def with_columns(self, blocks: dict[str, Array], axis: int = 0) -> "Table":
        """With these attributes replaced by blocks that were read from them, whose rows lie along `axis`."""
        table = copy(self)
        table.axis = axis
        for name, block in blocks.items():
            setattr(table, name, Columns(block, axis, partial(as_floats, single=self.single and name == "y")))
        return table

    def labelled(self, result: Array) -> Any:
        """Put a result with one row per target into the container of y."""
        if self.groups is not None and self.scalar_target:
            return self.labels.per_group(result[(ALL,) * (1 + self.axis) + (0, ...)], self.groups, None)
        if self.groups is not None and self.at is not None:
            return self.labels.like_y_by_group(result, self._given_at, self.groups)
        labelled = self.labels.like_y(result, self._given_at)
        return self.labels.only_target(labelled) if self.scalar_target else labelled

    def labelled_features(self, values: HostArray, name: str) -> Any:
        """Put (fits,) host values into the container of y. For a single fit, return a number."""
        values = values.reshape(self.fits_shape)
        if values.ndim == 0:
            return values[()]
        stays = isinstance(self.y.array, np.ndarray) or values.dtype.kind == "m"
        typed = values if stays else to_type_of(values, self.y.array)
        if self.groups is None:
            return self.labels.per_feature(typed, name)
        return self.labels.per_group(typed, self.groups, name)

    def along_targets(self, numbers: HostArray) -> HostArray:
        """Make (fits,) numbers broadcast against a result."""
        numbers = numbers.reshape(self.fits_shape)
        if self.groups is None or self._stacks_groups:
            return np.expand_dims(numbers, self.axis + self._stacks_groups)
        return np.moveaxis(numbers[self.groups.numbers], 0, self.axis)

    def _check_x(self, x: Array, paired: bool) -> None:
        seen = f"x has shape {tuple(x.shape)} and y has shape {tuple(self.y.array.shape)}"
        if paired:
            if x.shape != self.y.array.shape:
                raise ValueError(f"with paired=True, x must have the shape of y; {seen}")
        elif x.ndim not in (1, 2) or x.shape[0] != self.y.rows or 0 in x.shape:
            raise ValueError(
                f"x must have shape ({self.y.rows},) or ({self.y.rows}, predictors) to match axis "
                f"{self.axis} of y; {seen}. If the samples lie along another axis of y, pass it as axis"
            )
        elif x.ndim == 2 and x.shape[1] > MOST_PREDICTORS:
            raise ValueError(
                f"x may have at most {MOST_PREDICTORS} predictors; {seen}. "
                "If each feature has its own x, pass paired=True"
            )

    def _targets(self, at: Array) -> Columns:
        if self.own_targets:
            if at.ndim == self.y.array.ndim:
                targets = _columns(at, self.axis, self.ruler)
                if targets.feature_shape == self.y.feature_shape:
                    return targets
            wanted = f"(m,), or that of y, {tuple(self.y.array.shape)}, with m along axis {self.axis}"
        elif (at.ndim == 1 and self.predictors == 1) or (at.ndim == 2 and at.shape[1] == self.predictors):
            return Columns(at, 0, self.ruler)
        else:
            wanted = (
                "(m,)" if self.predictors == 1 else f"(m, {self.predictors}), as x has that many predictors"
            )
        seen = "a single value" if self.scalar_target else tuple(at.shape)
        raise ValueError(f"at must have shape {wanted}; got {seen}")

    def _like_weights(self, value: Any, name: str) -> tuple[Any, Columns | None]:
        """An argument with a number for each row or for each cell, as an array and as columns."""
        if value is None:
            return None, None
        array = as_array(self.labels.samples(value, name, or_like_y=True), name, bulk=True)
        array = self._ready(array, name, own=array.ndim > 1)
        shape = tuple(self.y.array.shape)
        if tuple(array.shape) not in ((self.y.rows,), shape):
            raise ValueError(
                f"{name} must have shape ({self.y.rows},) or that of y, {shape}; got {tuple(array.shape)}"
            )
        return array, _columns(array, self.axis if array.ndim > 1 else 0)

    def unlabelled_widths(self, value: Any, name: str) -> Any:
        """Unlabel an argument that has a value for each feature, or for each of its groups too."""
        if self.groups is None or not is_labelled(value):
            return self.labels.features(value, name)
        return self.labels.features_by_group(value, self.groups, name)

    def per_feature(self, numbers: HostArray, name: str) -> HostArray:
        """Spread one number, or one per feature, to shape (fits,)."""
        if numbers.shape not in ((), self.y.feature_shape, self.fits_shape):
            by_group = "" if self.groups is None else f", or per group too with shape {self.fits_shape}"
            raise ValueError(
                f"{name} must be one number, or one per feature with shape {self.y.feature_shape}{by_group}; "
                f"got shape {numbers.shape}"
            )
        spread = np.empty(self.fits_shape)
        spread[...] = numbers
        return spread.reshape(-1)
