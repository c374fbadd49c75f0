"""What becomes of targets beyond a feature's range of x."""

import math

from .._backend.arrays import Array, namespace, positions
from .geometry import Box, Geometry, fitted_box


def held_within(geometry: Geometry) -> Box | None:
    """The box beyond which the fit keeps its value at the edge, or None if it is held nowhere."""
    rule = geometry.method.extrapolate
    if rule in ("constant", "nan"):
        return fitted_box(geometry)
    if rule == "polynomial" or geometry.extent is None:
        return None
    xp = namespace(geometry.x[0])
    # Only where the feature stops short. Targets beyond the table's end are ones that the caller asked for.
    return tuple(
        (xp.where(low > first, low, -math.inf), xp.where(high < last, high, math.inf))
        for (low, high), (first, last) in zip(fitted_box(geometry), geometry.extent, strict=True)
    )


def hide_outside(values: Array, outside: Array | None, geometry: Geometry) -> Array:
    """NaN at the targets that were moved into the box, if the method asks for that."""
    if outside is None or geometry.method.extrapolate != "nan":
        return values
    return namespace(values).where(outside, math.nan, values)


def hold_columns(geometry: Geometry, prior: Array, values: Array) -> tuple[Array, Array | None]:
    """For columns on one geometry, whose gaps are (1, n, k) `prior` weights of 0.

    Return the (1, m, k) values held at each column's ends, or else which columns need a geometry of their
    own for that. It is enough to look the ends up if they are among the targets.
    """
    xp, rule = namespace(values), geometry.method.extrapolate
    periods = geometry.method.period or [None] * len(geometry.x)
    if rule == "polynomial" or None not in periods:
        return values, None
    present = prior > 0
    if len(geometry.x) == 1 and geometry.at[0] is geometry.x[0] and rule != "nan":
        counted = xp.astype(present, xp.uint8)
        first = xp.argmax(counted, axis=1, keepdims=True)
        last = present.shape[1] - 1 - xp.argmax(xp.flip(counted, axis=1), axis=1, keepdims=True)
        row = positions(present.shape[1], values)[:, None]
        for beyond, end in ((row < first, first), (row > last, last)):
            values = xp.where(beyond, xp.take_along_axis(values, end, axis=1), values)
        return values, None
    reached = [
        xp.any(present & (x == end)[..., None], axis=(0, 1))
        for x, ends, period in zip(geometry.x, fitted_box(geometry), periods, strict=True)
        for end in ends
        if period is None
    ]
    return values, ~xp.all(xp.stack(reached), axis=0)
