"""A cheap stand-in for the fit in one predictor: exact at some rows, and straight between them."""

import numpy as np

from .._backend.arrays import Array, HostArray, gather, namespace, searchsorted, to_device_of, to_host
from .geometry import Geometry
from .neighbors import SortedSearch

# Not a simple fraction, so that on evenly spaced x rounding does not decide which rows are vertices.
FIRST_MARK = 0.381966


class Polyline:
    """From values at its (g, v) `vertices` to the geometry's targets. Those beyond the rows are vertices."""

    def __init__(self, geometry: Geometry, in_window: HostArray | float) -> None:
        """Each geometry has about that many vertices in a window."""
        (x,), (at,) = geometry.x, geometry.at
        xp, vertices = namespace(x), _spaced_rows(geometry, np.broadcast_to(in_window, geometry.counts.shape))
        if geometry.at is not geometry.x:
            beyond = (at < x[:, :1]) | (at > x[:, -1:])
            ends = to_device_of(np.flatnonzero(to_host(xp.any(beyond, axis=0))), x)
            vertices = xp.sort(
                xp.concat([vertices, gather(xp.where(beyond, at, x[:, :1]), ends)], axis=1), axis=1
            )
        self.vertices = vertices
        # Each target lies this `share` of the way from its `left` vertex to the next.
        self.left = searchsorted(vertices, at, "right") - 1
        low = gather(vertices, self.left)
        high = gather(vertices, xp.minimum(self.left + 1, vertices.shape[1] - 1))
        self.share = xp.where(at > low, (at - low) / (high - low), 0.0)[..., None]
        # A target on a vertex takes the rise of 0 that follows the last, so that no NaN beside it spreads.
        self._cell = xp.where(at > low, self.left, vertices.shape[1] - 1)

    def __call__(self, values: Array) -> Array:
        """(g, m, k) from (g, v, k)."""
        xp = namespace(values)
        rises = xp.concat([values[:, 1:, :] - values[:, :-1, :], xp.zeros_like(values[:, :1, :])], axis=1)
        line = gather(rises, self._cell)
        line *= self.share
        line += gather(values, self.left)
        return line


def _spaced_rows(geometry: Geometry, in_window: HostArray) -> Array:
    """The (g, v) x of the first and the last row, and of one after each equal share of a window."""
    xp, (x,) = namespace(geometry.x[0]), geometry.x
    scale = SortedSearch(geometry.at_rows()).every_window.scale
    steps = x[:, 1:] - x[:, :-1]
    shares = steps * scale[:, 1:] * geometry.column(in_window / (2 * geometry.method.kernel.fwhm))
    # A window of one x has a scale of 0.
    shares = xp.where(steps > 0, xp.where(scale[:, 1:] > 0, xp.minimum(shares, 1.0), 1.0), 0.0)
    travelled = xp.cumulative_sum(shares, axis=1, include_initial=True)
    marks = np.arange(-1, int(to_host(xp.max(travelled))) + 2) + FIRST_MARK
    rows = searchsorted(travelled, xp.broadcast_to(to_device_of(marks, x), (x.shape[0], len(marks))))
    return gather(x, xp.minimum(rows, x.shape[1] - 1))
