"""The data of a scattered-data smoother, with its shapes checked against each other."""

from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from .._backend.arrays import Array
from .arrays import as_array, as_floats, is_single_precision
from .columns import Columns
from .coordinates import Ruler
from .options import axis_of

MOST_PREDICTORS = 64


def _check_labels(indexes: dict[str, Any]) -> None:
    """Rows are paired by position, which pandas objects with different indexes do not mean."""
    for (name, index), (other, other_index) in pairwise(indexes.items()):
        if not index.equals(other_index):
            raise ValueError(
                f"{name} and {other} label their samples differently; align them, or pass plain arrays"
            )


class Table:
    """`x`, `at` and `weights` have one column per predictor, or one per feature if marked as own."""

    def __init__(self, x: Any, y: Any, at: Any, weights: Any, paired: bool, axis: Any) -> None:
        given = {"y": y, "x": x, "weights": weights}
        y, x = as_array(y, "y"), as_array(x, "x", dates=True)
        if y.ndim == 0:
            raise ValueError(f"y must have an axis of samples; got the single value {y}")
        self.axis = axis_of(axis, "axis", y.ndim)
        self.single = is_single_precision(y)
        self.y = Columns(y, self.axis, partial(as_floats, single=self.single))
        if self.y.rows == 0:
            raise ValueError(f"y has no rows to smooth: its shape is {tuple(y.shape)} and axis is {axis}")
        self.paired = paired and y.ndim > 1
        self._check_x(x, paired)
        self.predictors: int = x.shape[1] if x.ndim == 2 and not paired else 1

        at = None if at is None else as_array(at, "at", dates=True)
        self.ruler = Ruler(x, at)
        self.x = Columns(x, self.axis if paired else 0, self.ruler)
        self.own_targets = at is not None and self.paired and at.ndim > 1
        self.at = None if at is None else self._targets(at)
        self.targets = (self.at or self.x).rows

        weights = None if weights is None else as_array(weights, "weights")
        self.own_weights = weights is not None and weights.ndim > 1
        self.weights = None if weights is None else self._weights(weights)
        along = {"y": self.axis, "x": self.axis * paired, "weights": self.axis * self.own_weights}
        _check_labels(
            {name: value.axes[along[name]] for name, value in given.items() if hasattr(value, "iloc")}
        )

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
                targets = Columns(at, self.axis, self.ruler)
                if targets.feature_shape == self.y.feature_shape:
                    return targets
            wanted = f"(m,), or that of y, {tuple(self.y.array.shape)}, with m along axis {self.axis}"
        elif (at.ndim == 1 and self.predictors == 1) or (at.ndim == 2 and at.shape[1] == self.predictors):
            return Columns(at, 0, self.ruler)
        else:
            wanted = (
                "(m,)" if self.predictors == 1 else f"(m, {self.predictors}), as x has that many predictors"
            )
        raise ValueError(f"at must have shape {wanted}; got {tuple(at.shape)}")

    def _weights(self, weights: Array) -> Columns:
        shape = tuple(self.y.array.shape)
        if tuple(weights.shape) not in ((self.y.rows,), shape):
            raise ValueError(
                f"weights must have shape ({self.y.rows},) or that of y, {shape}; got {tuple(weights.shape)}"
            )
        return Columns(weights, self.axis if self.own_weights else 0)

    def per_feature(self, numbers: Array, name: str) -> Array:
        """Spread one number, or flatten one per feature, to shape (features,)."""
        if numbers.shape not in ((), self.y.feature_shape):
            raise ValueError(
                f"{name} must be one number, or one per feature with shape {self.y.feature_shape}; "
                f"got shape {numbers.shape}"
            )
        return numbers.reshape(-1) if numbers.ndim else np.full(self.y.count, numbers)
