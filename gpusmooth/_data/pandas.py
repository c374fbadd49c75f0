"""The labels of Series and DataFrames."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd

from .._backend.arrays import Array, to_host
from .arrays import as_array
from .kinds import is_labelled, is_pandas, is_polars, is_xarray
from .labels import Labels, unlabelled
from .pandas_values import nullable_like

AXES = {"index": 0, "columns": 1}


def predictor_names(x: Any) -> list[Hashable]:
    """One name for each predictor, or none at all."""
    if isinstance(x, pd.DataFrame | pd.MultiIndex):
        return list(x.columns if x.ndim == 2 else x.names)
    if is_polars(x):
        return list(x.columns) if len(x.shape) == 2 else [x.name] * bool(x.name)
    return [x.name] if is_labelled(x) and x.ndim == 1 and x.name is not None else []


def target_index(at: Any, x: Any) -> Any:
    """The values of (m,) or (m, d) targets as an index, named after the predictors in `x`."""
    at = at.data if is_xarray(at) else at
    if is_polars(at):
        at = at.to_list() if getattr(getattr(at, "dtype", None), "time_zone", None) else unlabelled(at, "at")
    if isinstance(at, pd.MultiIndex):
        index = at
    elif isinstance(at, pd.DataFrame):
        index = pd.MultiIndex.from_frame(at)
    elif is_pandas(at):
        index = pd.Index(at)
    elif np.ndim(at) == 1 and getattr(at, "dtype", np.dtype(object)) == np.dtype(object):
        index = pd.Index(list(at))  # which keeps time zones and calendars
    else:
        values = to_host(as_array(at, "at", dates=True))
        values = values.astype(np.float32) if values.dtype == np.float16 else values  # which no index holds
        # A Series turns masked cells into gaps.
        levels = [pd.Index(pd.Series(level)) for level in np.atleast_2d(values.T)]
        index = pd.MultiIndex.from_arrays(levels) if len(levels) > 1 else levels[0]
    names = predictor_names(x)
    return index.set_names(names) if len(names) == index.nlevels else index


def _counts_cells(index: Any) -> bool:
    """Whether numbers go in steps of 1, or are row numbers that sorting or joining has left in no order."""
    steps = np.diff(index.to_numpy(np.float64, na_value=np.nan))
    if (steps > 0).all() or (steps < 0).all():
        return bool((np.abs(steps) == 1).all())
    return bool(index.dtype.kind != "f")


class PandasLabels(Labels):
    def axis_number(self, axis: Any, name: str) -> int:
        return super().axis_number(AXES.get(axis, axis) if isinstance(axis, str) else axis, name)

    def _named(self, names: list[Hashable], argument: str) -> Any:
        index = self.container.axes[self.axis]
        for name in names:
            if name not in index.names:
                is_column = self.container.ndim == 2 and name in self.container.columns
                raise ValueError(
                    f"{argument}={name!r} is a name, but y's samples have the levels {list(index.names)}"
                    + is_column * f"; to take it from the columns, pass y.set_index({name!r})"
                )
        levels = pd.DataFrame({name: index.get_level_values(name).array for name in names}, index)
        return levels if len(names) > 1 else levels[names[0]]

    def coordinate(self, axis: int, timed: bool) -> Any:
        index = self.container.axes[axis]
        if timed:
            return unlabelled(index, "y's index")
        if index.dtype.kind in "iuf" and not _counts_cells(index):
            raise ValueError(
                f"axis {axis} of y is labelled with numbers that do not count its cells, so the width "
                "could be in either unit. Pass spacing=1 for cells, or the labels' step as spacing. "
                "If they are uneven, pass them to kernel_smooth as x"
            )
        return None

    def like_y(self, result: Array, at: Any = None) -> Any:
        y, axes = self.container, list(self.container.axes)
        if at is not None:
            axes[self.axis] = self._targets_index(at, result.shape[self.axis])
        nullable = nullable_like(result, y.dtypes.unique().tolist() if y.ndim == 2 else [y.dtype])
        if y.ndim == 1:
            labelled = pd.Series(nullable[0] if nullable else result, *axes, name=y.name, copy=False)
        elif nullable:
            labelled = pd.DataFrame(dict(enumerate(nullable)), axes[0], copy=False)
            labelled.columns = axes[1]
        else:
            labelled = pd.DataFrame(result, *axes, copy=False)
        labelled.attrs = y.attrs
        return labelled

    def _targets_index(self, at: Any, count: int) -> Any:
        own = self.paired and np.ndim(at) > 1
        if is_pandas(at) and hasattr(at, "axes"):
            return at.axes[self.axis * own]
        if own:
            return pd.RangeIndex(count)
        return target_index(at, None if self.paired else self.given_x)

    def only_target(self, labelled: Any) -> Any:
        return labelled.iloc[:, 0] if self.axis else labelled.iloc[0]

    def per_feature(self, values: Array, name: str) -> Any:
        if self.container.ndim == 1:
            return values
        return pd.Series(values, self.container.axes[1 - self.axis], name=name, copy=False)

    def with_rows(self, values: Array, rows: Array, name: str) -> Any:
        axes = list(self.container.axes)
        axes[self.axis] = pd.Index(rows, name=name)
        if values.ndim == 1:
            return pd.Series(values, *axes, name=self.container.name, copy=False)
        return pd.DataFrame(values, *axes, copy=False)
