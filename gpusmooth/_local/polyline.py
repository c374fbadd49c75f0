"""A cheap stand-in for the fit in one predictor: exact at evenly spaced rows, and straight between them."""

import numpy as np

from .._backend.arrays import Array, HostArray, gather, namespace, searchsorted, to_device_of, to_host
from .geometry import Geometry


class Polyline:
    """From values at its (g, v) `vertices` to the geometry's targets. Those beyond the rows are vertices."""

    def __init__(self, geometry: Geometry, in_window: HostArray | int) -> None:
        """Each geometry has about that many vertices in a window."""
        (x,), (at,) = geometry.x, geometry.at
        xp, last = namespace(x), geometry.counts[:, None] - 1
        step = np.maximum(_window_rows(geometry) // in_window, 1)[:, None]
        ranks = np.minimum(step * np.arange((last // step).max() + 2), last)
        vertices = gather(x, to_device_of(ranks, x))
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


def _window_rows(geometry: Geometry) -> HostArray:
    """(g,). For a fixed bandwidth, those within the half maximum where the rows are rather sparse."""
    if geometry.method.adaptive:
        return geometry.neighbors
    xp, (x,) = namespace(geometry.x[0]), geometry.x
    half = geometry.column(geometry.bandwidth_factors() * geometry.method.kernel.fwhm / 2)
    held = xp.minimum(searchsorted(x, x + half), geometry.column(geometry.counts)) - searchsorted(x, x - half)
    if geometry.present is not None:
        held = xp.where(geometry.present, held, x.shape[1])
    return to_host(geometry.row_at(xp.sort(held, axis=1), geometry.counts // 4))[:, 0]
