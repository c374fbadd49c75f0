"""The residuals from which the noise is estimated."""

from typing import NamedTuple

import numpy as np

from .._backend.arrays import Array, clipped, gather, is_host, namespace, positions
from .._backend.fusion import elementwise
from .._local.geometry import Fit, Geometry
from .._local.kernels import KERNELS
from .._local.robust import CUTOFF_MEDIANS, mean_over_rows, median_over_rows
from .._local.smoother import Block, Smoother, either
from .statistics import row_count

# A row of leverage h keeps about (1 − h) to this power of its variance in its residual, for every kernel.
KEPT_POWER = 1.25
# A δ₁ below this share of n is rounding: the fit passes through every row.
INTERPOLATING = 1e-9
# A robustness cutoff below this share of the mean residual says nothing about the noise.
COLLAPSED = 1e-4
# The slope is about 0.75 for normal noise. On discrete data it can pass through 0, and blow up the scale.
LEAST_SLOPE = 0.25
# The pilot's windows, for a line: at least this many rows, and this many times the root of their number.
PILOT_ROWS = 20
PILOT_ROOTS = 2.5
CLIPPED_MEDIANS = 4.0
# Scattered outliers would give a run of rejected rows this long, or longer, in one feature of so many.
RUN_ODDS = 1000.0
LEAST_RUN = 3


class Absorption(NamedTuple):
    """How much of independent noise a fit takes up, and so how much is left in its residuals."""

    leverage: Array  # (g, n, 1): the diagonal of L
    kept: Array  # (g, n, 1): the share of each row's variance that stays in its residual
    absorbed: Array  # (g, 1, 1): the mean share that does not
    rows: Array  # (g, 1, 1)

    @classmethod
    def of(cls, geometry: Geometry, diagonal: Array) -> "Absorption":
        leverage = clipped(diagonal, 0.0, 1.0)[..., None]
        kept = (1.0 - leverage) ** KEPT_POWER
        rows = row_count(geometry)[:, None, None]
        return cls(leverage, kept, namespace(kept).sum(1.0 - kept, axis=1, keepdims=True) / rows, rows)


def standardised(block: Block) -> tuple[Block, Array]:
    """Without its offset, and divided by a (g, 1, k) unit so that squares cannot overflow; and that unit."""
    xp, (low, offset, high) = namespace(block.y), block.range_and_offset()
    unit = xp.maximum(high - offset, offset - low)
    unit = xp.where(unit > 0, unit, 1.0)
    if is_host(offset) and not xp.any(offset):  # as for counts, which would only be copied
        return block._replace(y=block.y / unit, offset=offset), unit
    y = block.y - offset
    y /= unit
    return block._replace(y=y, offset=offset / unit), unit


def weighted_sum(values: Array, weights: Array | None) -> Array:
    """Sum (g, n, k) values with (g, n) weights into (g, 1, k)."""
    if weights is None:
        return namespace(values).sum(values, axis=1, keepdims=True)
    return weights[:, None, :] @ values


def squared_residuals(smoother: Smoother, block: Block, *, leverage: bool = False) -> tuple[Array, Fit]:
    """The (g, n, k) squares, and their fit, whose values they have overwritten.

    After robust passes they are those of R's pseudo-values, in which outliers have been drawn in.
    """
    y = block.y
    robust, doubtful = smoother.robust_weights(block)
    fit = smoother.at_rows.fit(y, robust, leverage=leverage)
    if robust is not None:
        y = _pseudo_values(smoother.geometry, block, fit.values, robust)
        fit = smoother.at_rows.fit(y)._replace(doubtful=either(doubtful, fit.doubtful))
    return _squared_in_place(fit.values, y), fit


@elementwise
def _squared_in_place(fit: Array, y: Array) -> Array:
    fit -= y
    fit *= fit
    return fit


def at_unit_weight(geometry: Geometry, residuals: Array) -> Array:
    """The (g, n, k) residuals that rows of prior weight 1 would have, and so 0 on padding."""
    if geometry.weights is None:
        return residuals
    return residuals * namespace(residuals).sqrt(geometry.weights)[..., None]


def _sizes(geometry: Geometry, residuals: Array) -> Array:
    return namespace(residuals).abs(at_unit_weight(geometry, residuals))


def pilot_geometry(geometry: Geometry, narrowing: float = 1.0) -> Geometry:
    """With windows that are narrow enough to follow peaks, yet wide enough to outvote outliers."""
    wanted = np.maximum(PILOT_ROWS, PILOT_ROOTS * np.sqrt(geometry.counts)) * max(
        geometry.method.terms / 2, 1
    )
    neighbors = np.minimum((wanted / narrowing).astype(np.int64), geometry.counts)
    method = geometry.method
    if not method.adaptive:
        method = method._replace(kernel=KERNELS["tricube"], bandwidth=None, relative=False, normalize=True)
    return geometry.at_rows()._replace(method=method, neighbors=neighbors)


def winsorised(pilot: Smoother, block: Block) -> tuple[Block, Array | None]:
    """With outliers drawn in, so that plain fits of every span can be compared; and the doubtful columns.

    Each span's own robust fit would not do: a wide one looks good by rejecting a peak, and a
    narrow one by finding so little noise that it rejects ordinary rows.
    """
    xp, fit = namespace(block.y), pilot.fit(block)
    residuals = block.y - fit.values
    sizes = _sizes(pilot.geometry, residuals)
    limit = CLIPPED_MEDIANS * median_over_rows(pilot.geometry, sizes)
    y = xp.where(sizes > limit, fit.values + residuals * (limit / sizes), block.y)
    return block._replace(y=y), fit.doubtful


def has_collapsed(geometry: Geometry, block: Block, residuals: Array) -> Array:
    """(g, 1, k): whether a robust fit passes through most rows and rejects the rest."""
    sizes = _sizes(geometry, residuals)
    return _collapsed(geometry, block, sizes, CUTOFF_MEDIANS * median_over_rows(geometry, sizes))


def _collapsed(geometry: Geometry, block: Block, sizes: Array, cutoff: Array) -> Array:
    usual = mean_over_rows(geometry, sizes)
    collapsed: Array = (cutoff < COLLAPSED * usual) & (usual > block.rounding(geometry))
    return collapsed


def removes_signal(geometry: Geometry, y: Array, robust: Array) -> Array:
    """(g, 1, 1): whether the rows that (g, n, 1) `robust` weights reject look like signal, not outliers."""
    removed = _flattens_to_commonest_value(geometry, y, robust)
    return removed if len(geometry.x) > 1 else removed | _rejects_a_run(geometry, robust)


def _flattens_to_commonest_value(geometry: Geometry, y: Array, robust: Array) -> Array:
    """Most rows have one value, as in sparse counts, and the weights move the mean over halfway to it."""
    xp = namespace(y)
    y = y - xp.min(y, axis=1, keepdims=True)
    offsets = y - median_over_rows(geometry, y)
    mostly_tied = mean_over_rows(geometry, xp.astype(offsets == 0, xp.float64)) > 0.5
    sizes = xp.abs(offsets)
    left = mean_over_rows(geometry, sizes * robust) / mean_over_rows(geometry, robust)
    removed: Array = mostly_tied & (2.0 * left < mean_over_rows(geometry, sizes))
    return removed


def _rejects_a_run(geometry: Geometry, robust: Array) -> Array:
    """Rejected rows follow each other along x for longer than chance explains, as at a peak."""
    xp = namespace(robust)
    rejected = xp.astype(robust == 0, xp.float64)
    share = mean_over_rows(geometry, rejected)
    rows = row_count(geometry)[:, None, None]
    length = xp.maximum(xp.ceil(xp.log(RUN_ODDS * rows) / -xp.log(xp.minimum(share, 0.99))), LEAST_RUN)
    if geometry.present is not None:
        rejected = xp.where(geometry.present[..., None], rejected, 0.0)
    running = xp.cumulative_sum(rejected[..., 0], axis=1, include_initial=True)
    ends = xp.minimum(
        positions(robust.shape[1], robust) + xp.astype(length[..., 0], xp.int64), robust.shape[1]
    )
    longest = xp.max(gather(running, ends) - running[:, :-1], axis=1)[:, None, None]
    in_a_run: Array = longest >= length
    return in_a_run


def _pseudo_values(geometry: Geometry, block: Block, fit: Array, robust: Array) -> Array:
    """NaN for a feature whose fit `has_collapsed`."""
    xp = namespace(fit)
    residuals = block.y - fit
    sizes = _sizes(geometry, residuals)
    cutoff = CUTOFF_MEDIANS * median_over_rows(geometry, sizes)
    collapsed = _collapsed(geometry, block, sizes, cutoff)
    sizes *= xp.where(cutoff > 0, 1.0 / cutoff, 0.0)
    # The mean slope of the bisquare's influence function.
    slope = mean_over_rows(geometry, xp.where(robust > 0, xp.sqrt(robust) * (1.0 - 5.0 * sizes * sizes), 0.0))
    return fit + robust * residuals / xp.where(collapsed, xp.nan, xp.maximum(slope, LEAST_SLOPE))
