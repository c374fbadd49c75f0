"""xarray Datasets: each variable that holds measurements is smoothed, and the rest are passed on."""

from collections.abc import Callable, Hashable, Mapping
from typing import Any

import numpy as np

from .kinds import is_dataset, is_xarray

Arguments = dict[str, Any]
# The arguments of `gaussian_smooth` that may have a value for each axis.
PER_AXIS = ("sigma", "fwhm", "spacing", "mode")
BOUNDS_SUFFIXES = ("_bnds", "_bounds")


def smooth_variables(smooth: Callable[..., Any], arguments: Arguments) -> Any:
    """Call one of the smoothers for each variable of the Dataset ``arguments["y"]``."""
    dataset = arguments["y"]
    named = _named_variables(dataset, arguments)
    y = dataset.set_coords(named)
    if "x" in arguments:
        dims = [_sample_dimension(y, arguments)]
        arguments = arguments | {"axis": dims[0]}
    else:
        dims = _grid_dimensions(y, arguments)
        arguments = arguments | _by_dimension(arguments, dims)

    smoothed = {}
    for name in _measurements(y):
        if own := [dim for dim in dims if dim in y[name].dims]:
            try:
                smoothed[name] = smooth(**_for_variable(arguments, name, own) | {"y": y[name]})
            except (TypeError, ValueError) as error:
                kind = TypeError if isinstance(error, TypeError) else ValueError
                raise kind(f"in variable {name!r} of the Dataset: {error}") from error
    if not smoothed:
        raise ValueError(f"y has no variable of numbers to smooth along {dims}; it has {list(y.data_vars)}")
    if arguments.get("at") is None:
        return dataset.assign({name: result.variable for name, result in smoothed.items()})
    return dataset.drop_dims(dims).assign(smoothed)


def _named_variables(y: Any, arguments: Arguments) -> list[str]:
    """The data variables that serve as another argument, by name or in person."""
    names = []
    for key in ("x", "weights", "mask", "groups", "totals"):
        value: Any = arguments.get(key)
        for item in value if isinstance(value, list | tuple) else [value]:
            if isinstance(item, str) and item in y.data_vars:
                names.append(item)
            elif is_xarray(item) and item.name in y.data_vars and item.variable is y.variables[item.name]:
                names.append(item.name)
    return names


def _measurements(y: Any) -> list[Hashable]:
    """The data variables of numbers, less flags and those that describe the grid, as CF marks them."""
    of_the_grid = {
        name
        for variable in y.variables.values()
        for metadata in (variable.attrs, variable.encoding)
        for key in ("bounds", "climatology", "cell_measures", "coordinates")
        for name in str(metadata.get(key) or "").split()
    }
    return [
        name
        for name, variable in y.data_vars.items()
        if variable.dtype.kind in "iufc"
        and name not in of_the_grid
        and not str(name).endswith(BOUNDS_SUFFIXES)
        and not variable.attrs.keys() & {"flag_values", "flag_masks", "flag_meanings"}
    ]


def _sample_dimension(y: Any, arguments: Arguments) -> Hashable:
    x = arguments["x"]
    if "axis" in arguments and arguments["axis"] != 0:
        return _dimension(y, arguments["axis"], "axis")
    if isinstance(x, list | tuple) and x and isinstance(x[0], str) and x[0] in y.variables:
        x = x[0]
    if isinstance(x, str):
        if x not in y.variables and x not in y.dims:
            raise ValueError(f"x={x!r} names none of y's variables, {list(y.variables)}")
        x = y[x]
    shared: list[Hashable] = [dim for dim in y.dims if not is_xarray(x) or dim in x.dims]
    if len(shared) != 1:
        raise ValueError(f"y is a Dataset, so axis must name the dimension of its samples: {tuple(y.dims)}")
    return shared[0]


def _dimension(y: Any, dim: Hashable, argument: str) -> Hashable:
    if dim not in y.dims:
        raise ValueError(
            f"y is a Dataset, so {argument} must be among the names {tuple(y.dims)}; got {dim!r}"
        )
    return dim


def _grid_dimensions(y: Any, arguments: Arguments) -> list[Hashable]:
    axes = arguments.get("axes")
    width = arguments.get("sigma") if arguments.get("fwhm") is None else arguments["fwhm"]
    if axes is None and isinstance(width, Mapping):
        axes = list(width)
    if axes is None:
        axes = {dim for name in _measurements(y) for dim in y[name].dims}
        if len(axes) > 1:
            raise ValueError(
                f"y is a Dataset, so name the dimensions to smooth, among {tuple(y.dims)}, "
                "in axes or in a dict of widths"
            )
    mask = arguments.get("mask")
    if not (mask is None or isinstance(mask, str) or is_xarray(mask) or is_dataset(mask)):
        raise TypeError("y is a Dataset, so mask must be a DataArray or the name of a variable")
    given = axes if np.iterable(axes) and not isinstance(axes, str) else [axes]
    return [_dimension(y, dim, "axes") for dim in given]


def _by_dimension(arguments: Arguments, dims: list[Hashable]) -> Arguments:
    """Sequences as dicts, since a variable may have only some of the dimensions."""
    dicts = {}
    for key in PER_AXIS:
        value: Any = arguments.get(key)
        if hasattr(value, "keys"):
            dicts[key] = dict(value)
            if strangers := dicts[key].keys() - set(dims):
                raise ValueError(f"{key} has the keys {strangers}, but the smoothed dimensions are {dims}")
        elif isinstance(value, list | tuple) or getattr(value, "shape", None):
            values = list(value)
            if len(values) != len(dims):
                raise ValueError(f"{key} must be one value, or one for each of {dims}; got {value!r}")
            dicts[key] = dict(zip(dims, values, strict=True))
    return dicts


def _for_variable(arguments: Arguments, name: Hashable, dims: list[Hashable]) -> Arguments:
    """The arguments for one variable, which is smoothed along `dims`."""
    own = {} if "x" in arguments else {"axes": dims}
    for key, value in arguments.items():
        if is_dataset(value):
            if name not in value:
                raise ValueError(f"{key} is a Dataset without this variable")
            value = value[name]
        elif key in PER_AXIS and isinstance(value, dict):
            value = {dim: item for dim, item in value.items() if dim in dims}
        own.setdefault(key, value)
    return own
