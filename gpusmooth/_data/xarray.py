"""The labels of DataArrays: dimension names, coordinates and attributes."""

from collections.abc import Hashable
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from .._backend.arrays import Array
from .arrays import as_array
from .groups import Groups
from .kinds import is_dask, is_xarray
from .labels import PREDICTORS, Labels, unlabelled
from .longitudes import MARK, is_longitude
from .pandas import group_index, predictor_names, target_index


def _column(coordinate: Any, name: str) -> Any:
    if coordinate.dtype.kind in "iuf":
        return np.asarray(as_array(unlabelled(coordinate, name), name))
    return coordinate.to_index().array


def _for_each_group(example: Any, values: Array, groups: Groups) -> Any:
    """Labelled as the `example` is, behind a dimension of groups."""
    index = group_index(groups)
    dim = index.name if index.nlevels == 1 and index.name not in example.dims else "group"
    labelled = xr.DataArray(values, example.coords, (dim, *example.dims), example.name, example.attrs)
    if index.nlevels == 1:
        return labelled.assign_coords({dim: index.rename(dim)})
    return labelled.assign_coords(xr.Coordinates.from_pandas_multiindex(index, dim))


class XarrayLabels(Labels):
    _named_dims: tuple[Hashable, ...] | None = None  # of an x given as several names

    @property
    def axis(self) -> int:
        """The dimension that x runs along. The default `axis`, 0, gives way to it."""
        given, dims = super().axis, self.container.dims
        if self.paired or self._x_dims is None:
            return given
        shared = [dims.index(dim) for dim in self._x_dims if dim in dims]
        if given in shared:
            return given
        if len(shared) != 1 or self._given_axis != 0:
            raise ValueError(
                f"x has dimensions {self._x_dims}, but the samples of y lie along {dims[given]!r}"
                if shared
                else f"x has dimensions {self._x_dims}, and y has none of them: {dims}"
            )
        return int(shared[0])

    @property
    def _x_dims(self) -> tuple[Hashable, ...] | None:
        return self.given_x.dims if is_xarray(self.given_x) else self._named_dims

    def axis_number(self, axis: Any, name: str) -> int:
        dims = self.container.dims
        if not isinstance(axis, Integral) and axis in dims:
            return int(dims.index(axis))
        if isinstance(axis, str):
            raise ValueError(f"{name} must name one of y's dimensions, {dims}; got {axis!r}")
        return super().axis_number(axis, name)

    def _named(self, names: list[Hashable], argument: str) -> Any:
        y = self.container
        for name in names:
            if name not in y.coords and name not in y.dims:
                raise ValueError(f"{argument}={name!r} names none of y's coordinates, {list(y.coords)}")
        first, *others = found = [y[name] for name in names]
        if not others:
            return first
        if first.ndim != 1 or any(other.dims != first.dims for other in others):
            seen = {coordinate.name: coordinate.dims for coordinate in found}
            raise ValueError(f"the coordinates in {argument} must run along one dimension; got {seen}")
        self._named_dims = first.dims
        frame = pd.DataFrame({one.name: _column(one, argument) for one in found}, y.get_index(first.dims[0]))
        frame.attrs[MARK] = [is_longitude(one) for one in found]
        return frame

    def _runs_along_samples(self, value: Any) -> bool:
        if is_xarray(value):
            return bool(value.dims == (self.container.dims[self.axis],))
        return super()._runs_along_samples(value)

    def _arranged(self, value: Any, name: str, axes: list[Any]) -> Any:
        if not is_xarray(value):
            return value
        y = self.container
        wanted = [None if axis in (None, PREDICTORS) else y.dims[axis] for axis in axes]
        if axes == [None, PREDICTORS]:
            theirs = [dim for dim in self._x_dims or () if dim != y.dims[self.axis] and dim in value.dims]
            wanted[1] = theirs[0] if theirs else value.dims[1]
        free = [dim for dim in value.dims if dim not in wanted]
        if len(free) != wanted.count(None):
            needed = tuple("any" if dim is None else dim for dim in wanted)
            raise ValueError(f"{name} must have dimensions among {needed}; got {value.dims}")
        order = [free.pop(0) if dim is None else dim for dim in wanted]
        absent = {dim: y.sizes[dim] for dim in order if dim not in value.dims}
        return value.expand_dims(absent).transpose(*order)

    def longitudes(self, axis: int) -> Any:
        y = self.container
        if y.dims[axis] in y.coords and is_longitude(y[y.dims[axis]]):
            return self.coordinate(axis, timed=False)
        return None

    def coordinate(self, axis: int, timed: bool) -> Any:
        y = self.container
        if y.dims[axis] not in y.coords or isinstance(y.get_index(y.dims[axis]), pd.MultiIndex):
            return None
        values = unlabelled(y[y.dims[axis]], "y's coordinate")
        return None if values.dtype.kind in "SUT" or isinstance(next(iter(values), ""), str) else values

    def like_y(self, result: Any, at: Any = None) -> Any:
        y = self.container
        if at is None:
            labelled = y.copy(deep=False, data=result)
            # The input's encoding might pack the result into integers when it is saved.
            labelled.encoding = {}
        else:
            dim, coordinates = self._targets_dimension(at)
            dims = [dim if axis == self.axis else old for axis, old in enumerate(y.dims)]
            labelled = xr.DataArray(result, self._feature_coordinates(), dims, y.name, dict(y.attrs))
            labelled = labelled.assign_coords(coordinates)
        if is_dask(result) and any(value.chunks for value in labelled.coords.values()):
            # xarray expects lazy coordinates to be cut where the data are.
            return labelled.chunk(dict(zip(labelled.dims, result.chunks, strict=True)))
        return labelled

    def like_y_by_group(self, result: Any, at: Any, groups: Groups) -> Any:
        return _for_each_group(self.like_y(result[0], at), result, groups)

    def per_group(self, values: Array, groups: Groups, name: str | None) -> Any:
        example = self.per_feature(values[0, ...], name or self.container.name)
        return _for_each_group(
            example if name else example.assign_attrs(self.container.attrs), values, groups
        )

    def _targets_dimension(self, at: Any) -> tuple[Hashable, dict[Hashable, Any]]:
        """What the dimension of the targets is called, and the coordinates along it."""
        y, x = self.container, self.given_x
        dim, coordinates = y.dims[self.axis], {}
        if is_xarray(at):
            if at.ndim > 1:
                at = self._arranged(at, "at", self._target_axes())
            dim = at.dims[self.axis if self.paired and at.ndim > 1 else 0]
            coordinates = {name: value for name, value in at.coords.items() if value.dims == (dim,)}
        if self.paired and np.ndim(at) > 1:
            return dim, coordinates
        index, names = target_index(at, x), predictor_names(x)
        if index.nlevels == 1 and names and not is_xarray(at) and names[0] not in y.dims:
            dim = names[0]
        taken = {*coordinates, *self._feature_coordinates()}
        for level, name in enumerate(names or [dim] * (index.nlevels == 1)):
            if name not in taken:
                attributes = dict(y[name].attrs) if names and name in y.coords else {}
                attributes.pop("bounds", None)  # those were of the samples
                coordinates[name] = (dim, index.get_level_values(level), attributes)
        return dim, coordinates

    def _feature_coordinates(self) -> Any:
        y = self.container
        along_samples = [name for name, value in y.coords.items() if y.dims[self.axis] in value.dims]
        return y.coords.to_dataset().drop_vars(along_samples).coords

    def only_target(self, labelled: Any) -> Any:
        dropped = super().only_target(labelled)
        for name, coordinate in labelled.coords.items():
            if coordinate.size == 1 and getattr(coordinate.dtype, "tz", None) and not dropped[name].ndim:
                # Indexing turns a date in a time zone into a naive one.
                date = np.array(coordinate.to_index()[0], object)
                dropped.coords[name] = xr.Variable((), date, coordinate.attrs, fastpath=True)
        return dropped

    def per_feature(self, values: Array, name: str) -> Any:
        dims = [dim for axis, dim in enumerate(self.container.dims) if axis != self.axis]
        return xr.DataArray(values, self._feature_coordinates(), dims, name)

    def with_rows(self, values: Array, rows: Array, name: str) -> Any:
        dims = [name if axis == self.axis else dim for axis, dim in enumerate(self.container.dims)]
        return xr.DataArray(values, self._feature_coordinates(), dims).assign_coords({name: rows})
