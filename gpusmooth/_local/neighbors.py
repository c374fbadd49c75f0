"""Top-k for one predictor, where the q nearest rows are a run of the sorted ones."""

from .._backend.arrays import Array, gather, namespace, positions, searchsorted
from .geometry import Geometry, Tile
from .kernels import Windows, windows_of


class SortedSearch:
    """Gives the windows that `pipeline.TopK` does, by bisection instead of from all distances.

    It knows nothing of periods.
    """

    def __init__(self, geometry: Geometry) -> None:
        method, (x,), (at,) = geometry.method, geometry.x, geometry.at
        xp = namespace(at)
        bandwidths = geometry.bandwidths(_qth_distance(geometry) if method.adaptive else xp.ones_like(at))
        if geometry.at is geometry.x:
            nearest = xp.zeros_like(at)
        else:
            above = xp.minimum(searchsorted(x, at), x.shape[1] - 1)
            below = xp.maximum(above - 1, 0)
            nearest = xp.minimum(xp.abs(gather(x, above) - at), xp.abs(gather(x, below) - at))
        self.every_window = windows_of(method.kernel, method.adaptive, bandwidths, nearest, geometry.at)

    def windows(self, tile: Tile, distances: Array) -> Windows:
        return Windows(*(gather(field, tile.targets) for field in self.every_window))


def _qth_distance(geometry: Geometry) -> Array:
    """(g, m). The q nearest rows move one to the right as the target passes midway from x[i] to x[i + q]."""
    (x,), (at,) = geometry.x, geometry.at
    xp = namespace(at)
    rows = x.shape[1]
    q = geometry.column(geometry.neighbors)
    if isinstance(q, int) and geometry.present is None:
        midpoints = 0.5 * x[:, : rows - q] + 0.5 * x[:, q:]
    else:
        beyond = positions(rows, x)[None, :] + q
        midpoints = 0.5 * x + 0.5 * gather(x, xp.minimum(beyond, rows - 1))
        midpoints = xp.where(beyond < geometry.column(geometry.counts), midpoints, xp.inf)
    first = searchsorted(midpoints, at)
    return xp.maximum(at - gather(x, first), gather(x, first + (q - 1)) - at)
