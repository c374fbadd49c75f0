"""The residuals of a long sparse table, which are never written out.

The fit at the rows is B·F, for the sparse matrix B of a `Polyline` and the fit F at its vertices. So every
sum of products of residuals is one over the stored values of y, and a few with small matrices.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from .._backend.arrays import HostArray
from .._local.geometry import Geometry
from .._local.polyline import Polyline


class SparseResiduals(NamedTuple):
    """y − B·F, or any sums of its rows."""

    y: Any  # (n, k), CSR
    blend: Any  # B: (n, v), CSR
    fit: HostArray  # F: (v, k)

    @classmethod
    def of(cls, y: Any, polyline: Polyline, fit: HostArray) -> "SparseResiduals":
        return cls(y, _blend(polyline, lambda share: [1.0 - share, share], [0, 1], len(fit)), fit)

    def combined(self, rows: Any) -> "SparseResiduals":
        """A sparse matrix times these."""
        return SparseResiduals(rows @ self.y, rows @ self.blend, self.fit)

    def part(self, rows: slice) -> "SparseResiduals":
        return SparseResiduals(self.y[rows], self.blend[rows], self.fit)

    def products(self, other: "SparseResiduals", factors: HostArray) -> HostArray:
        """(k,): the sum over the rows of these times the `other` times (n,) factors."""
        ours, theirs = (one.blend.T.multiply(factors).tocsr() for one in (self, other))
        mixed = (ours @ other.y).toarray()
        mixed += mixed if other is self else (theirs @ self.y).toarray()
        of_fit = (self.fit * (ours @ other.blend @ self.fit - mixed)).sum(axis=0)
        return np.asarray(factors @ self.y.multiply(other.y) + of_fit)

    def squares(self, polyline: Polyline) -> tuple[Any, Any, HostArray]:
        """Their squares as S + M·G, for sparse S and M and a small G."""
        y, fit = self.y, self.fit
        rows, left = np.repeat(np.arange(y.shape[0]), np.diff(y.indptr)), np.asarray(polyline.left)[0]
        following = np.concatenate([fit[1:], fit[-1:]])
        places = left[rows] * fit.shape[1] + y.indices
        fitted = fit.take(places) + np.asarray(polyline.share)[0, rows, 0] * (following - fit).take(places)
        stored = sparse.csr_array((y.data * (y.data - 2.0 * fitted), y.indices, y.indptr), y.shape)
        terms = _blend(
            polyline, lambda s: [(1.0 - s) ** 2, s * s, 2.0 * s * (1.0 - s)], [0, 1, len(fit)], 2 * len(fit)
        )
        return stored, terms, np.concatenate([fit * fit, fit * following])

    def correlation_sums(self, geometry: Geometry, weights: HostArray) -> tuple[HostArray, HostArray]:
        """The sums behind `Autocorrelation`: that at lag 1, and the further one among replicates."""
        roots = np.sqrt(weights)
        _, runs, sizes = np.unique(np.asarray(geometry.x[0])[0], return_inverse=True, return_counts=True)
        if len(sizes) == len(runs):
            adjacent = self.part(slice(1, None)).products(self.part(slice(-1)), roots[1:] * roots[:-1])
            return adjacent, np.zeros_like(adjacent)
        sums = self.combined(sparse.csr_array((roots, (runs, np.arange(len(runs))))))

        def within_runs(factors: HostArray) -> HostArray:
            """The products of different rows of one run."""
            return sums.products(sums, factors) - self.products(self, factors[runs] * weights)

        between = sums.part(slice(1, None)).products(sums.part(slice(-1)), 1.0 / (sizes[1:] * sizes[:-1]))
        return between + within_runs(1.0 / sizes), within_runs(0.5 - 1.0 / sizes)


def _blend(polyline: Polyline, entries: Any, offsets: list[int], columns: int) -> Any:
    """A row for each target, with the `entries` for its share at these `offsets` from its left vertex."""
    share, left = np.asarray(polyline.share)[0, :, 0], np.asarray(polyline.left)[0]
    places = np.minimum(left[:, None] + offsets, columns - 1)
    starts = len(offsets) * np.arange(len(left) + 1)
    return sparse.csr_array(
        (np.stack(entries(share), axis=1).ravel(), places.ravel(), starts), (len(left), columns)
    )
