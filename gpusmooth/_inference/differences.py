"""A bound on the noise's serial correlation, from differences between neighbouring rows."""

from collections.abc import Sequence
from functools import reduce
from operator import add, and_, mul

from .._backend.arrays import Array, clipped, gather, namespace, searchsorted
from .._backend.fusion import elementwise
from .._data.arrays import as_floats
from .._local.geometry import Geometry
from .serial import in_serial_order, sum_of_products, tied_with_next
from .statistics import row_count

# Third differences remove any signal that is locally quadratic.
ORDER = 3
# The log of their variance at lag 2 over that at lag 1 has a standard error of this over √rows.
RATIO_ERROR = 2.5


class DifferenceBound:
    """The most correlation that the data's finest differences bear out.

    A signal that a pilot fit cannot follow makes its residuals look correlated. But it hardly enters
    high-order differences, whose variance at lag 2 is that at lag 1 for independent noise, and up to twice
    that for AR(1). These are divided differences (Gasser, Sroka and Jennen-Steinmetz 1986, Biometrika
    73:625), so x need not be evenly spaced. Those with tied rows or padding are left out.
    """

    def __init__(self, geometry: Geometry, *, by_rank: bool = False) -> None:
        """On uneven x the bound can fall short. `by_rank` it does not, but removes less of a signal."""
        geometry, self._order = in_serial_order(geometry)
        if by_rank:
            geometry = geometry._replace(x=(as_floats(searchsorted(geometry.x[0], geometry.x[0])),))
        xp, tied = namespace(geometry.x[0]), tied_with_next(geometry)
        edge = xp.zeros_like(tied[:, :1])
        tied = xp.concat([edge, tied, edge], axis=1)
        single = ~(tied[:, :-1] | tied[:, 1:])
        if geometry.present is not None:
            single &= geometry.present
        self._near, self._far = (_Differences(geometry, single, lag) for lag in (1, 2))
        self._rows = row_count(geometry)[:, None, None]

    def __call__(self, y: Array, errors: float = 1.0, otherwise: float = 0.0) -> Array:
        """(g, 1, k), that many standard `errors` above the estimate.

        It is `otherwise` where the differences hold no AR(1) noise, or too few rows are free of ties.
        """
        y = gather(y, self._order)
        ratio = self._far.variance(y) / self._near.variance(y)
        return _bound(ratio, self._far.count, self._rows, errors, otherwise)


@elementwise
def _bound(ratio: Array, count: Array, rows: Array, errors: float, otherwise: float) -> Array:
    xp = namespace(ratio)
    error = xp.exp(RATIO_ERROR / xp.sqrt(count))
    # The ratio for AR(1) is close to 2 − (1 − φ)^1.7. Far above 2, the differences hold signal alone.
    bound = 1.0 - clipped(2.0 - ratio * error**errors, 0.0, 1.0) ** (1 / 1.7)
    return xp.where((ratio < 2.0 * error**3) & (4 * count > rows), bound, otherwise)


class _Differences:
    """Those between rows `lag` apart, of which all are `usable`."""

    def __init__(self, geometry: Geometry, usable: Array, lag: int) -> None:
        xp, x = namespace(usable), geometry.x[0]
        self._parts = [slice(lag * i, x.shape[1] - lag * (ORDER - i)) for i in range(ORDER + 1)]
        weights = None if geometry.weights is None else self._shifted(geometry.weights)
        counted, *factors = _factors(self._shifted(x), weights, self._shifted(usable))
        self._factors = [factor[..., None] for factor in factors]
        self.count = xp.sum(counted, axis=1)[:, None, None]

    def _shifted(self, array: Array) -> list[Array]:
        return [array[:, part, ...] for part in self._parts]

    def variance(self, y: Array) -> Array:
        differences = _weighted_sum(self._factors, self._shifted(y))
        return sum_of_products(differences, differences) / self.count


@elementwise
def _factors(
    x: Sequence[Array], weights: Sequence[Array] | None, usable: Sequence[Array]
) -> tuple[Array, ...]:
    """1 where the difference over these rows counts, and then each row's factor, for a variance of 1."""
    xp = namespace(x[0])
    unit = 1.0 / (x[-1] - x[0])
    factors = [1.0 / reduce(mul, ((own - other) * unit for other in x if other is not own)) for own in x]
    variances = [factor * factor for factor in factors]
    if weights is not None:
        variances = [variance / weight for variance, weight in zip(variances, weights, strict=True)]
    size = xp.sqrt(reduce(add, variances))
    counts = reduce(and_, usable) & xp.isfinite(size)
    return as_floats(counts), *(xp.where(counts, factor / size, 0.0) for factor in factors)


@elementwise
def _weighted_sum(factors: Sequence[Array], values: Sequence[Array]) -> Array:
    total: Array = reduce(add, map(mul, factors, values))
    return total
