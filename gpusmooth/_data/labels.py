"""Taking the labels off a call's arguments, and putting them on its results."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from .._backend.arrays import ALL, Array, HostArray
from .arrays import as_array, refuse_collections
from .groups import Groups
from .kinds import is_labelled, is_pandas, is_polars, is_xarray
from .options import axis_of
from .text import is_date, is_duration_text, is_number
from .wrappers import refuse_names

# Stands for the second axis of x and at, which is none of y's.
PREDICTORS = -1
# A longer list of text is data.
MOST_NAMES = 64


def labels_of(
    y: Any, axis: Any = 0, x: Any = None, paired: bool = False, x_name: str = "x", keys: tuple[Any, ...] = ()
) -> "Labels":
    """The labels of `y`, whose samples lie along `axis` at `x`. Errors call that `x_name`.

    Columns of a data frame that the `keys` name are no features, and are passed on to results.
    """
    if type(y) is np.ndarray:
        return Labels(y, axis, x, paired, x_name)
    if is_pandas(y) and hasattr(y, "axes"):
        from .pandas import PandasLabels

        return PandasLabels(y, axis, x, paired, x_name, keys)
    if is_xarray(y):
        from .xarray import XarrayLabels

        return XarrayLabels(y, axis, x, paired, x_name)
    if is_polars(y):
        from .polars import PolarsLabels

        return PolarsLabels(y, axis, x, paired, x_name, keys or (x,))
    refuse_collections(y, "y")
    refuse_names(y)
    return Labels(y, axis, x, paired, x_name)


def unlabelled(value: Any, name: str, predictors: bool = True) -> Any:
    """The values in a pandas, polars or xarray object. Anything else is returned as it is."""
    if not is_labelled(value):
        return value
    if is_polars(value):
        from . import polars

        return polars.values_of(value, name, predictors)
    if is_xarray(value):
        value = _xarray_values(value, name)
    if is_pandas(value):
        from .pandas_values import values_of

        return values_of(value, name, predictors)
    return value


def _xarray_values(array: Any, name: str) -> Any:
    if array.dtype.kind not in "iuf":
        # Time zones, periods and categories survive only in the index.
        return array.to_index() if array.dims == (array.name,) and array.name in array.coords else array.data
    # Among the attributes, these mean that the file's gaps have not been decoded.
    keys = array.attrs.keys() & {"_FillValue", "missing_value"}
    for fill in [fill for key in keys for fill in np.ravel(array.attrs[key])]:
        if not isinstance(fill, str) and not np.isnan(fill):
            floats = array if array.dtype.kind == "f" else array.astype(np.float64)
            array = floats.where(floats != floats.dtype.type(fill))
    return array.data


def _indexes(value: Any) -> list[Any]:
    """Per axis, a pandas index, a list of names or None. A bare index is data, and has no labels."""
    if not is_labelled(value):
        return []
    if is_xarray(value):
        return [value[dim].to_index() if dim in value.coords else None for dim in value.dims]
    if is_polars(value):
        return [None, value.columns] if len(value.shape) == 2 else [None]
    return list(getattr(value, "axes", []))


def _are_equal(ours: Any, theirs: Any) -> bool:
    if isinstance(ours, list) or isinstance(theirs, list):
        return list(ours) == list(theirs)
    return bool(ours.equals(theirs))


def _are_names(x: Any) -> bool:
    """Whether it lists names of coordinates, rather than values, which may be text too."""
    if not (isinstance(x, list | tuple) and x and all(isinstance(item, str) for item in x)):
        return False
    return not any(all(map(is_value, x)) for is_value in (is_number, is_date, is_duration_text))


def named_columns(frame: Any, keys: tuple[Any, ...]) -> list[str]:
    """Those columns of a data frame that some of the `keys` name, in its order."""
    lists = [
        [key] if isinstance(key, str) else key for key in keys if isinstance(key, str) or _are_names(key)
    ]
    names = {name for each in lists for name in each if len(each) <= MOST_NAMES}
    return [name for name in getattr(frame, "columns", ()) if name in names] if names else []


def _is_text(label: Any) -> bool:
    return isinstance(label, str) or (isinstance(label, tuple) and any(map(_is_text, label)))


def _first_difference(ours: Any, theirs: Any) -> str:
    if len(ours) != len(theirs):
        return f"{len(ours)} labels against {len(theirs)}"
    pairs = enumerate(zip(ours, theirs, strict=True))
    differences = (f"{a!r} against {b!r} at position {i}" for i, (a, b) in pairs if str(a) != str(b))
    return next(differences, " against ".join(str(getattr(one, "dtype", "text")) for one in (ours, theirs)))


class Labels:
    """Those of a plain `y`, which has none; subclasses serve pandas, polars and xarray.

    `y`, `x` and `axis` hold the arguments without labels or names; a sparse or Dask `y` is still that.
    Arrays are paired by position below this layer, so every labelled argument that passes through must
    agree with those before it.
    """

    def __init__(self, y: Any, axis: Any, x: Any, paired: bool, x_name: str) -> None:
        self.container, self.paired, self._given_axis = y, paired, axis
        self.y = as_array(unlabelled(y, "y", predictors=False), "y", bulk=True)
        if self.y.ndim == 0:
            raise ValueError(f"y must have an axis to smooth along; got the single value {self.y}")
        # Only x can be several names. Elsewhere a list of text is data, such as each sample's batch.
        found = self._named(list(x), x_name) if _are_names(x) else None
        self.given_x = self._look_up(x, x_name) if found is None else found
        self._seen = {number: ("y", index) for number, index in enumerate(_indexes(y)) if index is not None}
        self.x = self.samples(self.given_x, x_name, or_like_y=paired)

    @property
    def axis(self) -> int:
        return self.axis_number(self._given_axis, "axis")

    def axis_number(self, axis: Any, name: str) -> int:
        return axis_of(axis, name, self.y.ndim)

    def samples(self, value: Any, name: str, or_like_y: bool = False) -> Any:
        """Unlabel an argument that has a value or a row per sample, or that names a coordinate of y."""
        value = self._look_up(value, name)
        if not is_labelled(value):
            return value
        if or_like_y and not self._runs_along_samples(value):
            return self._unlabel(value, name, list(range(self.y.ndim)))
        return self._unlabel(value, name, [self.axis, PREDICTORS][: len(value.shape)])

    def features(self, value: Any, name: str) -> Any:
        """Unlabel an argument that has one value per feature."""
        if not is_labelled(value) or len(value.shape) == 0:
            return unlabelled(value, name)
        return self._unlabel(value, name, [axis for axis in range(self.y.ndim) if axis != self.axis])

    def group_columns(self, groups: Any) -> list[Any]:
        """The columns that `groups` is or names, still in their containers."""
        names_several = (
            is_labelled(self.container) and _are_names(groups) and len(groups) < self.y.shape[self.axis]
        )
        columns = [self._look_up(one, "groups") for one in (groups if names_several else [groups])]
        for column in columns:
            if is_labelled(column) and len(column.shape) == 1:
                self._aligned(column, "groups", [self.axis])
        return columns

    def features_by_group(self, value: Any, groups: Groups, name: str) -> Any:
        """Unlabel an argument that has one value per feature, or that is labelled as by `per_group`."""
        zeros: HostArray = np.zeros((len(groups.sizes), *self._feature_shape))
        example = self.per_group(zeros, groups, name)
        if not is_labelled(example):
            return self.features(value, name) if len(value.shape) < self.y.ndim else unlabelled(value, name)
        if len(value.shape) != len(example.shape):
            return self.features(value, name)
        return self._from_groups(value, example, groups, name)

    def _from_groups(self, value: Any, example: Any, groups: Groups, name: str) -> Any:
        for ours, theirs in zip(_indexes(example), _indexes(value), strict=True):
            if ours is not None and theirs is not None and not _are_equal(ours, theirs):
                raise ValueError(
                    f"{name} does not have the groups and features of y ({_first_difference(ours, theirs)})"
                )
        return unlabelled(value, name)

    @property
    def _feature_shape(self) -> tuple[int, ...]:
        return tuple(size for axis, size in enumerate(self.y.shape) if axis != self.axis)

    def predictors(self, value: Any, name: str) -> Any:
        """Unlabel an argument that has one value per predictor."""
        if not is_labelled(value) or len(value.shape) != 1:
            return unlabelled(value, name)
        return self._unlabel(value, name, [PREDICTORS])

    def targets(self, at: Any) -> Any:
        """Unlabel `at`, whose rows are new and so agree with nothing."""
        if not is_labelled(at) or len(at.shape) < 2:
            return unlabelled(at, "at")
        return self._unlabel(at, "at", self._target_axes())

    def cells(self, value: Any, name: str, axes: list[int]) -> Any:
        """Unlabel an argument that has a value for each cell of y, or of its `axes`."""
        value = self._look_up(value, name)
        if not is_labelled(value):
            return value
        by_name = is_xarray(value) and is_xarray(self.container)
        if by_name or len(value.shape) == self.y.ndim:
            axes = list(range(self.y.ndim))
        return self._unlabel(value, name, axes)

    def longitudes(self, axis: int) -> Any:
        """Those of a grid's cells along `axis`, if it has any."""
        return None

    def coordinate(self, axis: int, timed: bool) -> Any:
        """Where a grid's cells lie along `axis`, if its width is in those units. `timed` widths are times."""
        return None

    def named_axes(self) -> list[int]:
        """The axes whose cells have names, and so need not be neighbours."""
        indexes = enumerate(_indexes(self.container))
        return [n for n, index in indexes if index is not None and len(index) > 1 and _is_text(index[0])]

    def feature_index(self) -> Any:
        """The labels of the features, if they lie along one axis that has any."""
        indexes = _indexes(self.container)
        return indexes[1 - self.axis] if len(indexes) == 2 else None

    def like_y(self, result: Array, at: Any = None) -> Any:
        """Label a result that has the shape of y or, given `at` as the user passed it, those targets."""
        return result

    def like_y_by_group(self, result: Array, at: Any, groups: Groups) -> Any:
        """As `like_y` at targets, for a result with a leading axis of groups."""
        return result

    def per_group(self, values: Array, groups: Groups, name: str | None) -> Any:
        """As `per_feature`, with a leading axis of groups. Without a `name`, it keeps that of y."""
        return values

    def only_target(self, labelled: Any) -> Any:
        """Drop the axis of targets from a result of `like_y` that has just one."""
        if labelled.ndim == 1:
            return labelled[0]
        return labelled[(*[ALL] * self.axis, 0, ...)]

    def per_feature(self, values: Array, name: str) -> Any:
        """Label a result that has the shape of y without its axis of samples."""
        return values

    def with_rows(self, values: Array, rows: Array, name: str) -> Any:
        """Label a result that has the shape of y with other `rows`, such as batches, for its samples."""
        return values

    def _named(self, names: list[Hashable], argument: str) -> Any:
        """The coordinate of y with this name, or a DataFrame of several."""
        return None

    def _look_up(self, value: Any, argument: str) -> Any:
        if isinstance(value, str):
            if (found := self._named([value], argument)) is None:
                raise TypeError(
                    f"{argument}={value!r} is a name, which needs y to be from pandas, polars or xarray"
                )
            return found
        return value

    def _runs_along_samples(self, value: Any) -> bool:
        return len(value.shape) == 1

    def _target_axes(self) -> list[int | None]:
        if not self.paired:
            return [None, PREDICTORS]
        return [None if axis == self.axis else axis for axis in range(self.y.ndim)]

    def _arranged(self, value: Any, name: str, axes: list[Any]) -> Any:
        """`value` with its axes in the order of `axes`, where their names tell."""
        return value

    def _unlabel(self, value: Any, name: str, axes: list[Any]) -> Any:
        return unlabelled(self._aligned(value, name, axes), name)

    def _aligned(self, value: Any, name: str, axes: list[Any]) -> Any:
        """`axes` says which axis of y each axis of `value` runs along."""
        value = self._arranged(value, name, axes)
        for axis, index in zip(axes, _indexes(value), strict=False):
            if axis is None or index is None:
                continue
            owner, known = self._seen.setdefault(axis, (name, index))
            if not _are_equal(known, index):
                what = "predictors" if axis == PREDICTORS else "samples" if axis == self.axis else "features"
                raise ValueError(
                    f"{owner} and {name} label their {what} differently ({_first_difference(known, index)}); "
                    "align them, or pass plain arrays"
                    + (len(known) != len(index) and axis == self.axis)
                    * ". If the samples lie along another axis of y, pass it as axis"
                )
        return value
