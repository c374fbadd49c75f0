"""polars Series and DataFrames, which have names for their columns and no index."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import polars as pl

from .._backend.arrays import Array, HostArray, to_host
from .arrays import as_array, as_floats, stack_columns
from .groups import Groups
from .kinds import is_polars
from .labels import Labels, named_columns, unlabelled

NUMPY_INTEGERS = (pl.Int8, pl.Int16, pl.Int32, pl.Int64, pl.UInt8, pl.UInt16, pl.UInt32, pl.UInt64)


def values_of(value: Any, name: str, predictors: bool) -> Any:
    """`predictors` may be times, and keep every digit of their integers."""
    if isinstance(value, pl.Series):
        return _column(value, exact=predictors)
    if set(value.dtypes) in ({pl.Float64}, {pl.Float32}):
        return value.to_numpy()
    columns = [(column.name, _column(column, exact=predictors)) for column in value]
    return stack_columns(columns, name, predictors) if columns else np.empty(value.shape)


def _column(column: Any, exact: bool) -> Any:
    dtype = column.dtype
    if dtype in NUMPY_INTEGERS or dtype == pl.Boolean:
        if not column.null_count():
            return column.to_numpy()
        if exact and dtype != pl.Boolean:
            return np.ma.MaskedArray(column.fill_null(0).to_numpy(), column.is_null().to_numpy())
    elif dtype.is_float() or dtype.is_temporal():
        return column.to_numpy()  # dates in a time zone come in UTC
    elif not (dtype.is_numeric() or dtype == pl.Null):
        return np.fromiter(column.to_list(), object, len(column))
    return column.cast(pl.Float64).to_numpy()


def _series(name: str, values: Any) -> Any:
    return pl.Series(name, np.ascontiguousarray(values), nan_to_null=True)


def _frame(names: list[str], values: Any) -> Any:
    return pl.DataFrame([_series(name, column) for name, column in zip(names, values.T, strict=True)])


def _group_columns(groups: Groups) -> Any:
    labels = (one if is_polars(one) else one.tolist() for one in groups.labels)
    return pl.DataFrame([pl.Series(str(name), one) for name, one in zip(groups.names, labels, strict=True)])


class PolarsLabels(Labels):
    """Columns that arguments name play the part of pandas' index: they are no features, and are passed on."""

    def __init__(self, y: Any, axis: Any, x: Any, paired: bool, x_name: str, keys: tuple[Any, ...]) -> None:
        self._whole = y
        self._x_name = x_name
        self._keys = named_columns(y, keys)
        self._x_columns = named_columns(y, (x,)) and ([x] if isinstance(x, str) else list(x))
        super().__init__(y.drop(self._keys) if self._keys else y, axis, x, paired, x_name)

    def axis_number(self, axis: Any, name: str) -> int:
        if isinstance(axis, str):
            axis = {"rows": 0, "index": 0, "columns": 1}.get(axis, axis)
        return super().axis_number(axis, name)

    def _named(self, names: list[Hashable], argument: str) -> Any:
        columns = getattr(self._whole, "columns", [])
        for name in names:
            if name not in columns:
                raise ValueError(f"{argument}={name!r} names none of y's columns")
            if name not in self._keys:
                raise ValueError(
                    f"{argument}={name!r} names a column of y, but only {self._x_name} can; "
                    f"pass y.drop({name!r}) and {argument}=y[{name!r}]"
                )
        if self.axis != 0:
            raise ValueError(f"{argument} names a column of y, so the samples must lie along axis 0")
        return self._whole.select(names) if len(names) > 1 else self._whole[names[0]]

    def features(self, value: Any, name: str) -> Any:
        if isinstance(value, pl.DataFrame) and value.height == 1 and self.axis == 0:
            return self._unlabel(value, name, [None, 1])[0]  # as `per_feature` made it
        return super().features(value, name)

    def predictors(self, value: Any, name: str) -> Any:
        if isinstance(value, pl.DataFrame) and value.shape == (1, 1):
            return self.features(value, name)  # the width of the only feature
        return super().predictors(value, name)

    def _arranged(self, value: Any, name: str, axes: list[Any]) -> Any:
        if is_polars(value) and len(value.shape) == 2 and axes[1] == 1:
            return value.drop(self._keys, strict=False)
        return value

    def like_y(self, result: Array, at: Any = None) -> Any:
        if result.ndim == 1:
            return _series(self.container.name, result)
        if at is not None and self.axis == 1:
            return self.with_rows(result, self._target_names(at, result.shape[1]), "at")
        labelled = _frame(self.container.columns, result)
        if at is None and self._keys:
            return self._in_order(self._whole.select(self._keys), labelled)
        return self._in_order(self._target_columns(at), labelled) if self._x_columns else labelled

    def like_y_by_group(self, result: Array, at: Any, groups: Groups) -> Any:
        group, target = np.indices(result.shape[:2]).reshape(2, -1)
        keys = _group_columns(groups)[group]
        if self._x_columns:
            keys = keys.hstack(self._target_columns(at)[target])
        return self._in_order(keys, self._features(np.reshape(result, (len(group), -1)), None))

    def per_group(self, values: Array, groups: Groups, name: str | None) -> Any:
        return self._in_order(_group_columns(groups), self._features(values, name))

    def _from_groups(self, value: Any, example: Any, groups: Groups, name: str) -> Any:
        keys = _group_columns(groups)
        if value.height == 1 < keys.height:
            return self.features(value, name)
        if not (is_polars(value) and value.columns == example.columns and value[keys.columns].equals(keys)):
            raise ValueError(f"{name} must have the columns {example.columns}, and the groups of y in order")
        return np.reshape(unlabelled(value.drop(keys.columns), name), (-1, *self._feature_shape))

    def _features(self, values: Array, name: str | None) -> Any:
        """A frame of values that have one row for each group, or for each of its targets."""
        if self.axis != 0:
            raise ValueError("with groups, the samples of a polars DataFrame must lie along axis 0")
        if isinstance(self.container, pl.Series):
            return _frame([name or self.container.name], np.reshape(values, (-1, 1)))
        return _frame(self.container.columns, values)

    def _in_order(self, keys: Any, features: Any) -> Any:
        """Side by side: columns that y lacks, then the others where y has them."""
        place = {name: i for i, name in enumerate(getattr(self._whole, "columns", features.columns))}
        both = keys.hstack(features)
        return both.select(sorted(both.columns, key=lambda name: place.get(name, -1)))

    def _target_names(self, at: Any, count: int) -> HostArray:
        targets = _on_host(at)
        return targets if targets.ndim == 1 else np.arange(count)

    def _target_columns(self, at: Any) -> Any:
        """The targets, with the names and time zones of x."""
        targets = _on_host(at)
        if targets.dtype.kind in "mM":
            targets = targets.astype(np.result_type(targets.dtype, f"{targets.dtype.kind}8[us]"))
        columns = []
        for column in _frame(self._x_columns, targets.reshape(len(targets), len(self._x_columns))):
            dtype = self._whole.schema[column.name]
            if zone := getattr(dtype, "time_zone", None):
                column = column.dt.replace_time_zone("UTC").dt.convert_time_zone(zone)
            if dtype.is_temporal() and column.cast(dtype).cast(column.dtype).equals(column):
                column = column.cast(dtype)
            columns.append(column)
        return pl.DataFrame(columns)

    def only_target(self, labelled: Any) -> Any:
        if isinstance(labelled, pl.Series):
            return labelled.to_numpy()[0]
        return labelled if self.axis == 0 else labelled.to_series()

    def per_feature(self, values: Array, name: str) -> Any:
        if values.ndim == 0:
            return values
        return _frame(self.container.columns, values[None]) if self.axis == 0 else _series(name, values)

    def with_rows(self, values: Array, rows: Array, name: str) -> Any:
        if values.ndim == 1:
            return _series(self.container.name, values)
        names = self.container.columns if self.axis == 0 else [str(row) for row in to_host(rows)]
        if len(set(names)) < len(names):
            raise ValueError(f"{name} repeats a value, so it cannot name the columns of a polars DataFrame")
        return _frame(names, values)


def _on_host(at: Any) -> HostArray:
    targets = to_host(as_array(unlabelled(at, "at"), "at", dates=True))
    return np.asarray(as_floats(targets)) if np.ma.is_masked(targets) else np.asarray(targets)
