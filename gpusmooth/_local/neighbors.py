"""Top-k for one predictor, where the q nearest rows are a run of the sorted ones."""

from .._backend.arrays import Array, gather, midway, namespace, positions, searchsorted
from .._backend.fusion import elementwise
from .geometry import Geometry, Tile
from .kernels import Windows, windows_of


class SortedSearch:
    """Gives the windows that `pipeline.TopK` does, by bisection instead of from all distances.

    It knows nothing of periods.
    """

    def __init__(self, geometry: Geometry) -> None:
        method, (x,), (at,) = geometry.method, geometry.x, geometry.at
        xp = namespace(at)
        bandwidths = geometry.bandwidths(qth_distance(geometry) if method.adaptive else xp.ones_like(at))
        if geometry.at is geometry.x:
            nearest = xp.zeros_like(at)
        else:
            above = xp.minimum(searchsorted(x, at), x.shape[1] - 1)
            below = xp.maximum(above - 1, 0)
            nearest = _nearer(at, gather(x, below), gather(x, above))
        self.every_window = windows_of(method.kernel, method.adaptive, bandwidths, nearest, geometry.at)

    def windows(self, tile: Tile, distances: Array) -> Windows:
        return Windows(*(gather(field, tile.targets) for field in self.every_window))


def qth_distance(geometry: Geometry) -> Array:
    """(g, m). The q nearest rows move one to the right as the target passes midway from x[i] to x[i + q]."""
    (x,), (at,) = geometry.x, geometry.at
    xp = namespace(at)
    rows = x.shape[1]
    q = geometry.column(geometry.neighbors)
    if isinstance(q, int) and geometry.present is None:
        midpoints = midway(x[:, : rows - q], x[:, q:])
    else:
        beyond = positions(rows, x)[None, :] + q
        midpoints = midway(x, gather(x, xp.minimum(beyond, rows - 1)))
        midpoints = xp.where(beyond < geometry.column(geometry.counts), midpoints, xp.inf)
    first = searchsorted(midpoints, at)
    return farther_end(at, gather(x, first), gather(x, first + (q - 1)))


@elementwise
def farther_end(at: Array, low: Array, high: Array) -> Array:
    """The distance from a target to the farther of two rows, `low` and `high`."""
    return namespace(at).maximum(at - low, high - at)


@elementwise
def _nearer(at: Array, one: Array, other: Array) -> Array:
    xp = namespace(at)
    return xp.minimum(xp.abs(one - at), xp.abs(other - at))
