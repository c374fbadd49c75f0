"""Coordinates that the CF conventions mark as longitudes, which repeat every 360 degrees."""

from typing import Any

import numpy as np

from .._backend.arrays import HostArray, to_host
from .arrays import as_floats
from .kinds import is_labelled, is_pandas, is_xarray

CIRCLE = 360.0
UNITS = ("degrees_east", "degree_east", "degrees_E", "degree_E", "degreesE", "degreeE")
# The key in the `attrs` of a frame of named coordinates, with a flag for each that is a longitude.
MARK = "gpusmooth longitudes"


def is_longitude(coordinate: Any) -> bool:
    return is_xarray(coordinate) and str(coordinate.attrs.get("units")) in UNITS


def longitude_columns(x: Any) -> list[int]:
    """Which predictors are longitudes, in x as the user passed or named it."""
    if not is_labelled(x):
        return []
    if is_pandas(x):
        return np.flatnonzero(getattr(x, "attrs", {}).get(MARK, [])).tolist()
    return [0] if is_longitude(x) and x.ndim == 1 else []


def on_one_turn(x: Any, at: Any, columns: list[int]) -> tuple[HostArray, HostArray | None]:
    """Renumber these columns of x and the targets, so that 359° and 1° are 2° apart."""
    x = np.array(as_floats(to_host(x)))
    at = None if at is None else np.array(as_floats(to_host(at)))
    for column in columns:
        own = x.reshape(len(x), -1)[:, column]
        if (start := _seam(own)) is None:
            continue
        for values in (x, at):
            if values is not None and (values.ndim == 1 or column < values.shape[1]):
                view = values if values.ndim == 1 else values[:, column]
                view[...] = _east_of(view, start)
    return x, at


def spans_half_a_turn(x: HostArray, column: int) -> bool:
    """After `on_one_turn`. If not, no way round the back of the circle is the shorter one."""
    own = x.reshape(len(x), -1)[:, column]
    known = own[np.isfinite(own)]
    return bool(known.size and np.ptp(known) > CIRCLE / 2)


def _seam(longitudes: HostArray) -> float | None:
    """Where to cut the circle so that no neighbours are parted: the middle of the widest gap.

    None if there are no longitudes, or if they run on for more than one turn.
    """
    known = np.unique(longitudes[np.isfinite(longitudes)])
    if len(known) == 0 or known[-1] - known[0] > CIRCLE:
        return None
    gaps = np.diff(known, prepend=known[-1] - CIRCLE)
    # Among gaps that differ only by rounding, the first keeps the numbers as they are.
    widest = int(np.argmax(gaps >= 0.99 * gaps.max()))
    return float(known[widest] - gaps[widest] / 2)


def _east_of(longitudes: HostArray, start: float) -> HostArray:
    """The same places, numbered from `start` to `start` + 360."""
    with np.errstate(invalid="ignore"):  # an infinite one is a gap, and stays one
        return np.asarray(longitudes - CIRCLE * np.floor((longitudes - start) / CIRCLE))
