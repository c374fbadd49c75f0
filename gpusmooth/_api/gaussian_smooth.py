"""Gaussian smoothing of signals, images and volumes on regular grids."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, get_args

import numpy as np

from .._backend.arrays import ALL, Array, HostArray
from .._backend.context import Context
from .._data.arrays import as_array
from .._data.coordinates import Ruler, is_duration
from .._data.kinds import is_dask, is_pandas, is_sparse, is_xarray
from .._data.labels import Labels, labels_of, unlabelled
from .._data.longitudes import CIRCLE
from .._data.options import given_width, one_of, positive_number, positive_numbers
from .._data.sparse import placeholder
from .._execute.plan import Plan, entry_point, lazy_plan, plan
from .._grid.band import Mode
from .._grid.containers import by_slabs, even_step, renormalized
from .._grid.longitudes import around_the_circle, closes_the_circle, continued, reaches_around
from .._grid.mask import read_mask, within
from .._grid.run import GridFilter
from .._grid.transpose import transposed
from .._local.kernels import FWHM_PER_SIGMA
from .hints import ArrayLike, Axis, Container, Values, WidthsByAxis
from .smoothers import kernel_smooth

MODES = get_args(Mode)


@entry_point
def gaussian_smooth(
    y: Values,
    *,
    sigma: WidthsByAxis | None = None,
    fwhm: WidthsByAxis | None = None,
    axes: Axis | Iterable[Axis] | None = None,
    spacing: WidthsByAxis | None = None,
    mode: Mode | Sequence[Mode] | Mapping[Any, Mode] = "renormalize",
    mask: ArrayLike | None = None,
    truncate: float | None = None,
    device: str = "auto",
) -> Plan[Container]:
    """Smooth a regular grid with a separable Gaussian.

    NaN, ±inf and masked cells are absent: the cells around them share their weight, and they get
    the smoothed value. A cell with nothing present within the kernel's reach is NaN.

    Parameters
    ----------
    y : array
        A grid of any dimension. It may be from pandas, polars, xarray or Dask, or sparse.
    sigma : float or time delta, or one per smoothed axis
        The standard deviation, in the units of `spacing`. 0 leaves an axis alone.
        A dict from axes to widths also chooses the axes. A time delta may be text, such as ``"3D"``.
    fwhm : float or time delta, or one per smoothed axis
        The full width at half maximum, instead of `sigma`.
    axes : int or str, or a sequence of them, optional
        The axes to smooth, by default all. The others index separate grids.
        A table that is labelled with names needs this, or a width for each axis.
    spacing : float, or one per smoothed axis, optional
        The distance between cells. By default it is 1, but the coordinates of a DataArray give it,
        as does a pandas index of times for a width that is a time delta. These may be uneven.
    mode : {"renormalize", "reflect", "nearest", "mirror", "wrap", "constant"}, or one per smoothed axis
        What lies beyond the edges. ``"renormalize"`` invents nothing; the rest are those of
        `scipy.ndimage`, with 0 as the constant. The axes that a dict leaves out get the default,
        under which longitudes have a period of 360.
    mask : array of bool, optional
        True for the cells to smooth. The others neither contribute nor get a value, and are NaN.
        It has the shape of `y` or of its smoothed axes, or names a coordinate.
    truncate : float, optional
        Cut the kernel at this many σ. By default it is cut below the precision of the dtype.
    device : {"auto", "cpu", "cuda", "cuda:0", ...}
        As in `loess`.

    Returns
    -------
    array
        With the shape, array type, labels and device of `y`. float32 stays float32; integers give
        float64. A sparse `y` gives a dense array, and a Dask one a lazy array.

    Examples
    --------
    >>> gaussian_smooth([10, 10, np.nan, 10], fwhm=2).round(6)
    array([10., 10., 10., 10.])
    """
    labels = labels_of(y)
    name, width = given_width("sigma", sigma, fwhm)
    width, spacing = (_by_dimension(value, y) for value in (width, spacing))
    chosen = _chosen_axes(labels, axes, width)
    widths = _per_axis(labels, width, name, chosen)
    steps = _per_axis(labels, spacing, "spacing", chosen)
    modes = _modes(labels, _by_dimension(mode, y), chosen)
    truncate = None if truncate is None else positive_number(truncate, "truncate")
    per_sigma = FWHM_PER_SIGMA if name == "fwhm" else 1.0

    sigmas: dict[int, float] = {}  # in cells
    uneven: list[Callable[..., Array]] = []  # each smooths one axis
    smoothed = []
    for axis, size, step in zip(chosen, widths, steps, strict=True):
        size, step, positions = _measured(labels, axis, size, step, name)
        if size == 0:
            continue
        smoothed.append(axis)
        size /= per_sigma
        longitudes = labels.longitudes(axis) if modes[axis] == "renormalize" else None
        if longitudes is not None and closes_the_circle(longitudes):
            modes[axis] = "wrap"
        elif longitudes is not None and positions is not None and reaches_around(positions, size, truncate):
            step = None  # the cells are not evenly spaced around the circle
        if step is not None:
            sigmas[axis] = size / step
            continue
        _check_uneven(axis, modes, truncate)
        if longitudes is None:
            uneven.append(partial(kernel_smooth, positions, bandwidth=size, axis=axis))
        else:
            uneven.append(partial(_smooth_longitudes, positions, size, axis))

    sigmas = {axis: cells for axis, cells in sigmas.items() if cells > 0}
    grid = GridFilter(sigmas, {axis: modes[axis] for axis in sigmas}, truncate)
    if mask is not None:
        mask = read_mask(labels, mask, chosen, smoothed)
    return _plan(labels, grid, uneven, mask, device)


def _plan(
    labels: Labels, grid: GridFilter, uneven: list[Callable[..., Array]], mask: Any, device: str
) -> Plan[Container]:
    y = labels.y

    def smooth(even: Callable[[Array], Array], device: str) -> Container:
        filters: list[Callable[[Array], Array]] = [partial(one_axis, device=device) for one_axis in uneven]
        if grid.sigmas or not uneven:
            filters.append(even)
        if mask is None:
            return labels.like_y(renormalized(y, filters))
        return labels.like_y(within(renormalized(within(y, mask), filters), mask))

    if is_dask(y):
        from .._data.dask import with_halos

        in_chunks = partial(
            with_halos, partial(_smooth_chunk, grid, device), radii=grid.radii(y), wrapped=grid.wrapped_axes()
        )
        return lazy_plan(partial(smooth, in_chunks, device))

    def job(context: Context) -> Container:
        return smooth(partial(_smooth_even, grid, context=context), context.option)

    def backward(upstream: Array, context: Context) -> Array:
        # Only a tensor has a gradient, and it has no uneven coordinates.
        return transposed(grid, y if mask is None else within(y, mask), upstream, context)

    planned = plan(job, placeholder(y) if is_sparse(y) else y, device, partial(grid.estimate, y))
    return planned._replace(transposed=backward)


def _modes(labels: Labels, mode: Any, axes: list[int]) -> dict[int, Mode]:
    if isinstance(mode, Mapping):
        named = {labels.axis_number(axis, "each key of mode") for axis in mode}
        mode = {**mode, **{axis: "renormalize" for axis in axes if axis not in named}}
    modes = _per_axis(labels, mode, "mode", axes)
    return {axis: one_of(one, "mode", MODES) for axis, one in zip(axes, modes, strict=True)}


def _check_uneven(axis: int, modes: dict[int, Mode], truncate: float | None) -> None:
    if modes[axis] != "renormalize" or "constant" in modes.values() or truncate is not None:
        raise ValueError(
            f"the coordinates along axis {axis} of y are unevenly spaced, so its mode and truncate must "
            "keep their defaults, and no mode can be 'constant'; to treat the cells as even, pass spacing"
        )


def _smooth_longitudes(longitudes: HostArray, sigma: float, axis: int, y: Any, device: str) -> Any:
    """Smooth an axis of longitudes that is not one even turn."""
    sigma = min(sigma, 2 * CIRCLE)  # from here on, the kernel is flat to rounding
    cells, positions = around_the_circle(longitudes, sigma)
    # A meridian that the grid holds twice, as 0° and 360°, counts once.
    _, meridian, counts = np.unique(longitudes % CIRCLE, return_inverse=True, return_counts=True)
    weights = 1 / counts[meridian][cells]
    y = y[(*[ALL] * axis, cells)]
    return kernel_smooth(
        positions, y, at=longitudes, bandwidth=sigma, weights=weights, axis=axis, device=device
    )


def _smooth_even(grid: GridFilter, y: Any, context: Context) -> Array:
    return by_slabs(grid, y, context) if is_sparse(y) else grid.smooth(y, context)


def _smooth_chunk(grid: GridFilter, device: str, chunk: Any) -> Container:
    return _plan(labels_of(as_array(chunk, "y")), grid, [], None, device).execute()


def _by_dimension(value: Any, y: Any) -> Any:
    """A Series that is labelled with a DataArray's dimensions is a dict, in whatever order."""
    named = is_xarray(y) and is_pandas(value) and hasattr(value, "keys") and set(value.keys()) & set(y.dims)
    return dict(value) if named else value


def _chosen_axes(labels: Labels, axes: Any, width: Any) -> list[int]:
    if axes is None:
        one_width = not isinstance(width, Mapping | list | tuple) and np.ndim(width) == 0
        if one_width and labels.y.ndim > 1 and (named := labels.named_axes()):
            others = tuple(axis for axis in range(labels.y.ndim) if axis not in named) or (0,)
            raise ValueError(
                f"axis {named[0]} of y is labelled with names, and smoothing all axes would blend them; "
                f"pass the axes to smooth, such as axes={others}"
            )
        axes = list(width) if isinstance(width, Mapping) else range(labels.y.ndim)
    given = axes if np.iterable(axes) and not isinstance(axes, str) else [axes]
    chosen = [labels.axis_number(axis, "axes") for axis in given]
    if len(set(chosen)) < len(chosen):
        raise ValueError(f"axes must name each axis once; got {axes!r} for y with {labels.y.ndim} dimensions")
    return chosen


def _per_axis(labels: Labels, value: Any, name: str, axes: list[int]) -> list[Any]:
    """Spread one value over the axes. Values stay as they are, since numbers and times may mix."""
    if isinstance(value, Mapping):
        by_number = {labels.axis_number(axis, f"each key of {name}"): item for axis, item in value.items()}
        if len(by_number) < len(value) or set(by_number) != set(axes):
            raise ValueError(f"{name} must have one key for each smoothed axis, {axes}; got {list(value)}")
        return [by_number[axis] for axis in axes]
    shape = (len(value),) if isinstance(value, list | tuple | range) else getattr(value, "shape", ())
    if tuple(shape) not in ((), (len(axes),)):
        raise ValueError(
            f"{name} must be one value, or one per smoothed axis ({len(axes)}); got shape {shape}"
        )
    return list(value) if shape else [value] * len(axes)


def _measured(labels: Labels, axis: int, width: Any, step: Any, name: str) -> tuple[float, float | None, Any]:
    """An axis' width and step in one unit. An uneven axis has no step, but the positions of its cells."""
    timed = is_duration(width)
    if not timed:
        width = as_array(unlabelled(width, name), name, dates=True)
        timed = getattr(width.dtype, "kind", "") == "m"
    if not timed:
        width = _single(width, name, or_zero=True)
    coordinate = labels.coordinate(axis, timed) if step is None and (timed or width) else None
    if coordinate is None:
        if timed:
            raise TypeError(
                f"{name} is a time delta, which needs times along axis {axis} of y and no spacing; "
                f"otherwise pass a number, not {width!r}"
            )
        step = 1.0 if step is None else _single(step, "spacing")
        return width, step, None
    where = f"the coordinate along axis {axis} of y"
    coordinate = as_array(coordinate, where, dates=True)
    ruler = Ruler(coordinate, None, where)
    width, positions = _single(ruler.length(width, name), name, or_zero=True), np.asarray(ruler(coordinate))
    if labels.longitudes(axis) is not None:
        positions = continued(positions)
    return width, even_step(positions, coordinate.dtype) if width else 1.0, positions


def _single(value: Any, name: str, or_zero: bool = False) -> float:
    number = positive_numbers(value, name, or_zero)
    if number.ndim:
        raise ValueError(f"{name} must be one number, or one per smoothed axis; got {value!r} for one axis")
    return float(number)
