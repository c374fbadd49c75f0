"""The data of a scattered-data smoother, with its shapes checked against each other."""

from collections.abc import Callable, Sized
from copy import copy
from functools import partial
from typing import Any

import array_api_compat as compat
import numpy as np

from .._backend.arrays import Array, HostArray, namespace
from .arrays import as_array, as_floats, is_single_precision, loaded, to_type_of
from .columns import Columns
from .coordinates import Ruler
from .kinds import is_dask, is_sparse, is_xarray
from .labels import labels_of, unlabelled
from .longitudes import is_longitude, longitude_columns, on_one_turn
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

    A scalar `at` is held as a vector of one target, and `labelled` drops that axis.
    """

    def __init__(
        self, x: Any, y: Any, at: Any, weights: Any, paired: bool, axis: Any, *, lazy: bool = False
    ) -> None:
        self.labels = labels = labels_of(y, axis, x, paired)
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
        if longitudes := longitude_columns(labels.given_x):
            Ruler(x, at)  # refuses targets that are no numbers
            x, at = on_one_turn(x, at, longitudes)
        self.ruler = Ruler(_example(x), _example(at))
        self.x = _columns(x, self.axis if paired else 0, self.ruler)
        self.own_targets = at is not None and self.paired and at.ndim > 1
        self.at = None if at is None else self._targets(at)
        self.targets = (self.at or self.x).rows

        if weights is not None:
            weights = as_array(labels.samples(weights, "weights", or_like_y=True), "weights", bulk=True)
            weights = self._ready(weights, "weights", own=weights.ndim > 1)
        self.own_weights = weights is not None and weights.ndim > 1
        self.weights = None if weights is None else self._weights(weights)
        self.robust: Columns | None = None  # the weights of a robust fit's last pass, once they are known
        self.upstream: Columns | None = None  # for a backward pass, the gradient at the targets
        self.arrays = x, y, at, weights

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
        if self.scalar_target:
            gradient = namespace(gradient).expand_dims(gradient, axis=self.axis)
        table.upstream = Columns(gradient, self.axis)
        return table

    def own_columns(self) -> dict[str, Columns]:
        """The attributes that have a column for each feature."""
        own = {"y": True, "x": self.paired, "at": self.own_targets, "weights": self.own_weights}
        own["robust"] = self.robust is not None
        own["upstream"] = self.upstream is not None
        return {name: getattr(self, name) for name in own if own[name]}

    def with_columns(self, blocks: dict[str, Array]) -> "Table":
        """The table of some features, given (rows, features) blocks that were read from `own_columns`."""
        table = copy(self)
        table.axis = 0
        for name, block in blocks.items():
            setattr(table, name, Columns(block, 0, partial(as_floats, single=self.single and name == "y")))
        return table

    def labelled(self, result: Array) -> Any:
        """Put a result with one row per target into the container of y."""
        labelled = self.labels.like_y(result, self._given_at)
        return self.labels.only_target(labelled) if self.scalar_target else labelled

    def labelled_features(self, values: HostArray, name: str) -> Any:
        """Put (features,) host values into the container of y. For a single feature, return a number."""
        values = values.reshape(self.y.feature_shape)
        if values.ndim == 0:
            return values[()]
        stays = isinstance(self.y.array, np.ndarray) or values.dtype.kind == "m"
        return self.labels.per_feature(values if stays else to_type_of(values, self.y.array), name)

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
                "If each feature has its own x, pass paired=True to loess"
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

    def _weights(self, weights: Array) -> Columns:
        shape = tuple(self.y.array.shape)
        if tuple(weights.shape) not in ((self.y.rows,), shape):
            raise ValueError(
                f"weights must have shape ({self.y.rows},) or that of y, {shape}; got {tuple(weights.shape)}"
            )
        return _columns(weights, self.axis if self.own_weights else 0)

    def per_feature(self, numbers: HostArray, name: str) -> HostArray:
        """Spread one number, or flatten one per feature, to shape (features,)."""
        if numbers.shape not in ((), self.y.feature_shape):
            raise ValueError(
                f"{name} must be one number, or one per feature with shape {self.y.feature_shape}; "
                f"got shape {numbers.shape}"
            )
        return numbers.reshape(-1) if numbers.ndim else np.full(self.y.count, numbers)
