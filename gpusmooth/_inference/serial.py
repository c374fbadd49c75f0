"""Serial correlation of the noise along one predictor, modelled as AR(1) from each present row to the next.

Smoothing and correlated errors are reviewed by Opsomer, Wang and Yang 2001, Stat Sci 16:134.
"""

from .._backend.arrays import (
    ALL,
    Array,
    Index,
    clipped,
    column_dots,
    dot,
    gather,
    namespace,
    searchsorted,
    to_host,
)
from .._backend.fusion import elementwise
from .._local.geometry import Geometry

MOST_CORRELATION = 0.95
# A fit is not taken to have absorbed more than this share of the noise's variance.
MOST_ABSORBED = 0.8
# The correlation and the absorbed share depend on each other, and are found by this many alternations.
FIXED_POINT_STEPS = 3


@elementwise
def chance_correlation(rows: Array) -> Array:
    """Two standard errors of the estimate. Up to this, residuals do not show a correlation."""
    return 2.0 / namespace(rows).sqrt(rows)


@elementwise
def variance_inflation(correlation: Array, window: Array) -> Array:
    """The sum of a row's correlations with the `window` rows around it, itself included.

    An average over those rows has about that many times the variance that independence would give it.
    """
    side = 0.5 * namespace(correlation).maximum(window - 1.0, 0.0)
    return 1.0 + 2.0 * correlation * (1.0 - correlation**side) / (1.0 - correlation)


@elementwise
def absorbed_share(correlation: Array, if_independent: Array) -> Array:
    """How much of the noise's variance goes into a fit, and so is missing from its residuals."""
    share = if_independent * variance_inflation(correlation, 1.0 / if_independent)
    return namespace(share).minimum(share, namespace(share).maximum(if_independent, MOST_ABSORBED))


@elementwise
def noise_correlation(of_residuals: Array, if_independent: Array) -> Array:
    """At least 0, from the residuals of a fit that would absorb that share of independent noise."""

    def with_absorbed(share: Array) -> Array:
        """What the fit absorbs is missing from the products as from the squares."""
        return clipped(share + (1.0 - share) * of_residuals, 0.0, MOST_CORRELATION)

    correlation = with_absorbed(if_independent)
    for _ in range(FIXED_POINT_STEPS):
        correlation = with_absorbed(absorbed_share(correlation, if_independent))
    return correlation


def sum_of_products(left: Array, right: Array) -> Array:
    """(g, 1, k), from (g, n, k) arrays."""
    if left.shape[2] == 1:
        return dot(left[..., 0], right[..., 0])[:, None, None]
    return column_dots(left, right)[:, None, :]


@elementwise
def replicated(first: Array, further: Array) -> Array:
    """The correlation at lag 1, or higher if AR(1) would understate the `further` ones among replicates."""
    xp, total = namespace(first), first + further
    # Over all lags, AR(1) sums to φ / (1 − φ).
    return xp.where(total > 0, xp.maximum(first, total / (1.0 + total)), first)


@elementwise
def shown_correlation(of_residuals: Array, absorbed: Array, rows: Array) -> Array:
    """The noise's, from that of a fit's residuals; 0 if chance would explain it."""
    correlation = noise_correlation(of_residuals, absorbed)
    return namespace(correlation).where(correlation > chance_correlation(rows), correlation, 0.0)


@elementwise
def _correlation(products: Array, squares: Array) -> Array:
    return namespace(products).where(squares > 0, products / squares, -1.0)


def in_serial_order(geometry: Geometry) -> tuple[Geometry, Index]:
    """Rows that were wrapped onto one turn, as they follow each other in the given x; and that order."""
    if geometry.turns is None or geometry.method.period is None:
        return geometry, ALL
    xp, weights = namespace(geometry.turns), geometry.weights
    x = geometry.x[0] + geometry.turns * geometry.method.period[0]
    if geometry.present is not None:
        x = xp.where(geometry.present, x, xp.max(x, axis=1, keepdims=True))
    order = xp.argsort(x, axis=1, stable=True)  # which leaves padding at the end
    return geometry._replace(
        x=(gather(x, order),), weights=None if weights is None else gather(weights, order)
    ), order


def tied_with_next(geometry: Geometry) -> Array:
    """(g, n − 1): whether a row's one predictor equals that of the next row. Padding is no tie."""
    (x,) = geometry.x
    tied: Array = x[:, 1:] == x[:, :-1]
    return tied if geometry.present is None else tied & geometry.present[:, 1:]


class Autocorrelation:
    """The correlation of each residual with a later one."""

    def __init__(self, geometry: Geometry) -> None:
        geometry, self._order = in_serial_order(geometry)
        xp, x = namespace(geometry.x[0]), geometry.x[0]
        self._geometry = geometry
        self._ties: tuple[Array, Array] | None = None
        if len(geometry.x) == 1 and to_host(xp.any(tied_with_next(geometry))):
            ends = xp.minimum(searchsorted(x, x, "right"), geometry.column(geometry.counts))
            self._ties = searchsorted(x, x), ends

    def __call__(self, residuals: Array, squares: Array, lag: int = 1) -> Array:
        """(g, 1, k), and −1 if there is none to see, as with several predictors.

        The `residuals` are those of rows of weight 1, and 0 on padding. `squares` is their sum of squares.
        """
        xp = namespace(residuals)
        if len(self._geometry.x) > 1:
            return -xp.ones_like(squares)
        return _correlation(self._products(gather(residuals, self._order), lag), squares)

    def with_replicates(self, residuals: Array, squares: Array) -> Array:
        """At lag 1, or higher if AR(1) would understate an error that all rows of one x share."""
        xp, first = namespace(residuals), self(residuals, squares)
        if self._ties is None:
            return first
        residuals = gather(residuals, self._order)
        means, size = self._run_means(residuals)
        beyond_first = (size * means * means - residuals * residuals) * (0.5 - 1.0 / size)
        return replicated(first, xp.sum(beyond_first, axis=1, keepdims=True) / squares)

    def _products(self, residuals: Array, lag: int) -> Array:
        """Rows of equal x have no order, so this is the mean over all their orders."""
        if self._ties is None:
            return sum_of_products(residuals[:, lag:, :], residuals[:, :-lag, :])
        means, size = self._run_means(residuals)
        spread = residuals - means
        # The share of a run's ordered pairs that are that far apart.
        pairs = namespace(size).where(size > lag, (size - lag) / (size * (size - 1.0)), 0.0)
        return sum_of_products(means[:, lag:, :], means[:, :-lag, :]) - sum_of_products(
            spread * pairs, spread
        )

    def _run_means(self, residuals: Array) -> tuple[Array, Array]:
        """For each row, the mean of the rows with its x, and their number."""
        assert self._ties is not None
        xp, (starts, ends), present = namespace(residuals), self._ties, self._geometry.present
        running = xp.cumulative_sum(residuals, axis=1, include_initial=True)
        size = xp.astype(ends - starts, xp.float64)[..., None]
        means = (gather(running, ends) - gather(running, starts)) / size
        return means if present is None else xp.where(present[..., None], means, 0.0), size
