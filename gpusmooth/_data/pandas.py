"""The labels of Series and DataFrames."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd

from .._backend.arrays import Array, to_host
from .arrays import as_array
from .groups import Groups
from .kinds import is_labelled, is_pandas, is_polars, is_xarray
from .labels import Labels, named_columns, unlabelled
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


def group_index(groups: Groups) -> Any:
    levels = [pd.Index(labels.to_list() if is_polars(labels) else labels) for labels in groups.labels]
    levels = [level.infer_objects() for level in levels]
    if len(levels) == 1:
        return levels[0].rename(groups.names[0])
    return pd.MultiIndex.from_arrays(levels, names=groups.names)


class PandasLabels(Labels):
    def __init__(self, y: Any, axis: Any, x: Any, paired: bool, x_name: str, keys: tuple[Any, ...]) -> None:
        self._whole = y
        self._keys = [name for name in named_columns(y, keys) if name not in y.index.names]
        if self._keys and axis not in (0, -2, "index"):
            self._keys = []
        super().__init__(y.drop(columns=self._keys) if self._keys else y, axis, x, paired, x_name)

    def axis_number(self, axis: Any, name: str) -> int:
        return super().axis_number(AXES.get(axis, axis) if isinstance(axis, str) else axis, name)

    def _named(self, names: list[Hashable], argument: str) -> Any:
        index = self.container.axes[self.axis]
        for name in names:
            if name not in index.names and name not in self._keys:
                is_column = self.container.ndim == 2 and name in self.container.columns
                raise ValueError(
                    f"{argument}={name!r} is a name, but y's samples have the levels {list(index.names)}"
                    + is_column * f"; to take it from the columns, pass y.set_index({name!r})"
                    + (not is_column and self.container.ndim == 2) * ", and no column has that name"
                )
        found = [self._whole[name] if name in self._keys else index.get_level_values(name) for name in names]
        levels = pd.DataFrame({name: one.array for name, one in zip(names, found, strict=True)}, index)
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
        if at is not None:
            return self._with_samples(result, self._targets_index(at, result.shape[self.axis]))
        labelled = self._with_samples(result, self.container.axes[self.axis])
        for name in self._keys:
            labelled.insert(self._whole.columns.get_loc(name), name, self._whole[name].array)
        return labelled

    def like_y_by_group(self, result: Array, at: Any, groups: Groups) -> Any:
        outer, inner = group_index(groups), self._targets_index(at, result.shape[1 + self.axis])
        outer, inner = outer.repeat(len(inner)), inner[np.tile(np.arange(len(inner)), len(outer))]
        levels = [index.get_level_values(i) for index in (outer, inner) for i in range(index.nlevels)]
        return self._with_samples(
            np.concatenate(list(np.asarray(result)), self.axis), pd.MultiIndex.from_arrays(levels)
        )

    def per_group(self, values: Array, groups: Groups, name: str | None) -> Any:
        if name is None:
            return self._with_samples(values.T if self.axis else values, group_index(groups))
        if values.ndim == 1:
            return pd.Series(values, group_index(groups), name=name, copy=False)
        return pd.DataFrame(values, group_index(groups), self.container.axes[1 - self.axis], copy=False)

    def _with_samples(self, result: Array, index: Any) -> Any:
        y, axes = self.container, list(self.container.axes)
        axes[self.axis] = index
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
