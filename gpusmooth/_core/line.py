"""Neighbourhoods for one predictor, where every window is a run of the sorted rows."""

import math

import numpy as np

from .._backend.arrays import ALL, Array, Runs, gather, namespace, positions, searchsorted, slices, to_host
from .kernels import window_shapes
from .method import Method
from .sample import Sample
from .tile import Tile, TileSize, Windows

# Rows this few are not worth cutting into bands.
SHORT_ROWS = 40


def line_windows(sample: Sample, at: Array, method: Method, at_rows: bool = False) -> Windows:
    """The windows of (g, m) targets, found by search instead of from all distances."""
    xp, (x,) = namespace(at), sample.x
    h = _neighbor_distance(sample, at) if method.adaptive else xp.ones_like(at)
    h *= sample.column(sample.widths(method))
    if at_rows:
        nearest = xp.zeros_like(at)
    else:
        above = xp.minimum(searchsorted(x, at), x.shape[1] - 1)
        below = xp.maximum(above - 1, 0)
        nearest = xp.minimum(xp.abs(gather(x, above) - at), xp.abs(gather(x, below) - at))
    return Windows(nearest, *window_shapes(method.kernel, method.adaptive, h, nearest, xp.abs(at)))


def _neighbor_distance(sample: Sample, at: Array) -> Array:
    """The q nearest rows move one to the right whenever the target passes the midpoint of x[i], x[i + q]."""
    xp, (x,) = namespace(at), sample.x
    rows, q = x.shape[1], sample.column(sample.neighbors)
    if isinstance(q, int) and sample.real is None:
        midpoints = 0.5 * x[:, : rows - q] + 0.5 * x[:, q:]
    else:
        beyond = positions(rows, x)[None, :] + q
        midpoints = 0.5 * x + 0.5 * gather(x, xp.minimum(beyond, rows - 1))
        midpoints = xp.where(beyond < sample.column(sample.count), midpoints, xp.inf)
    start = searchsorted(midpoints, at)
    return xp.maximum(at - gather(x, start), gather(x, start + (q - 1)) - at)


def line_tiles(sample: Sample, at: Array, windows: Windows, size: TileSize) -> list[Tile]:
    """Cut sorted targets into tiles, each with the band of rows that its windows cover."""
    (groups, rows), targets = sample.x[0].shape, at.shape[1]
    # Finding the bands means waiting for a device, which only a large geometry repays.
    small = rows * targets * (groups if size.on_host else 1) <= size.overhead
    if (small and (groups * rows * targets <= size.pairs or not size.on_host)) or rows <= SHORT_ROWS:
        return [Tile(part, ALL) for part in slices(targets, size.pairs // (groups * rows))]

    # Longer tiles have fewer fixed costs, but more of their band lies outside each window.
    step = math.sqrt(size.overhead * targets / (groups * rows))
    if not size.on_host:
        step = size.targets * max(round(step / size.targets), 1)
    elif groups == 1:
        # A tile an eighth of a window long wastes little.
        typical = float(windows.reach.mean() / (at[0, -1] - at[0, 0]))
        step = max(step, size.targets, min(0.25 * typical * targets, 8 * size.targets))
    return _banded(sample, at, windows, size, min(8 * math.ceil(step / 8), targets))


def _banded(sample: Sample, at: Array, windows: Windows, size: TileSize, step: int) -> list[Tile]:
    xp, (x,) = namespace(at), sample.x
    (groups, rows), targets = x.shape, at.shape[1]
    count = -(-targets // step)
    padded = xp.minimum(positions(count * step, x), targets - 1)
    # The margin keeps rounding from cutting off a row that the weights would include.
    reach = windows.reach * (1 + 1e-9)
    low = xp.min(xp.reshape(gather(at - reach, padded), (groups, count, step)), axis=2)
    high = xp.max(xp.reshape(gather(at + reach, padded), (groups, count, step)), axis=2)
    first = searchsorted(x, low)
    last = xp.minimum(searchsorted(x, high, "right"), sample.column(sample.count))
    starts, widths = to_host(xp.stack([first[0, :], xp.max(last - first, axis=0)]))
    fitting = max(size.pairs // (groups * max(int(np.median(widths)), 1)), 1)
    if size.on_host and 2 * fitting <= step:
        # Most tiles would be cut up anyway, and each part needs only its own band.
        return _banded(sample, at, windows, size, max(fitting, step // 4))

    tiles = []
    for i, (start, width) in enumerate(zip(starts.tolist(), np.maximum(widths, 1).tolist(), strict=True)):
        band: slice | Runs
        if groups == 1:
            start = min(start, rows - width)
            band = slice(start, start + width)
        else:
            band = Runs(xp.minimum(first[:, i], rows - width), width)
        for part in slices(min(step, targets - i * step), size.pairs // (groups * width)):
            tiles.append(Tile(slice(i * step + part.start, i * step + part.stop), band))
    return tiles
