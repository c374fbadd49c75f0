"""What to compute, apart from the data."""

import math
from dataclasses import dataclass

import numpy as np

from .._backend.arrays import Array
from .kernels import GAUSSIAN_CUT, Kernel


@dataclass(frozen=True)
class Method:
    """LOESS and kernel regression differ only in whether `bandwidth` is given.

    If it is, each feature's span is a factor on it.
    """

    kernel: Kernel
    degree: int
    predictors: int
    bandwidth: tuple[float, ...] | None = None
    relative: bool = False  # whether the bandwidth is a share of each feature's own range of x
    neighbors: int | None = None
    sigma_ratio: float = 1.0
    iterations: int = 0
    normalize: bool = False
    extrapolate: str = "polynomial"
    interpolate: bool = False

    @property
    def adaptive(self) -> bool:
        return self.bandwidth is None

    @property
    def terms(self) -> int:
        return math.comb(self.predictors + self.degree, self.degree)

    @property
    def fewest_neighbors(self) -> int:
        # On evenly spaced x, one row on each side lies at the bandwidth.
        return self.terms + 2 * self.kernel.vanishes

    @property
    def reach(self) -> float:
        """How many bandwidths a window extends from a target amid the data."""
        return 1.0 if self.kernel.compact else self.sigma_ratio * math.sqrt(GAUSSIAN_CUT)

    def wanted_neighbors(self, rows: Array, span: Array) -> Array:
        return np.floor(span * rows + 1e-5) if self.neighbors is None else float(self.neighbors)

    def neighbor_counts(self, rows: Array, span: Array) -> Array:
        """The q of features with `rows` present, as a NumPy array."""
        wanted = self.wanted_neighbors(rows, span) if self.adaptive else rows
        return np.minimum(np.maximum(wanted, self.fewest_neighbors), rows).astype(np.int64)
