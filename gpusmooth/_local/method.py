"""What to compute, apart from the data."""

import math
from typing import Any, Literal, NamedTuple

import numpy as np

from .._backend.arrays import HostArray
from .kernels import GAUSSIAN_CUT, Kernel

Extrapolation = Literal["auto", "polynomial", "constant", "nan"]
Noise = Literal["auto", "equal"]
FamilyName = Literal["gaussian", "poisson", "binomial"]
# Options that an engine gets only if it lists them among its `options`.
RareOption = Literal["period", "min_bandwidth", "family"]
DEFAULT_SIGMA_RATIO = 0.4


def neighbors_in_span(span: Any, rows: Any) -> Any:
    """floor(span·rows), for numbers or arrays. As in R, a product just below a whole number is it."""
    return (span * rows + 1e-5) // 1


class Method(NamedTuple):
    """The options of `loess` or, if there is a `bandwidth`, of `kernel_smooth`.

    Each feature also has a width: its span, or else a factor on the bandwidth.
    """

    kernel: Kernel
    degree: int
    predictors: int
    bandwidth: tuple[float, ...] | None = None  # for each predictor
    relative: bool = False  # whether that is a share of each feature's own range of x
    neighbors: int | None = None  # instead of a span
    sigma_ratio: float = 1.0
    iterations: int = 0
    normalize: bool = False
    extrapolate: Extrapolation = "polynomial"
    interpolate: bool = False
    noise: Noise = "equal"  # for standard errors and for choosing a width
    period: tuple[float | None, ...] | None = None  # for each predictor, if any wraps
    min_bandwidth: float | None = None
    family: FamilyName = "gaussian"

    @property
    def rare_options(self) -> set[RareOption]:
        used: dict[RareOption, bool] = {
            "period": self.period is not None and self.predictors > 1,  # one is `unrolled` for any engine
            "min_bandwidth": self.min_bandwidth is not None,
            "family": self.family != "gaussian",
        }
        return {option for option in used if used[option]}

    @property
    def adaptive(self) -> bool:
        """Whether each target's bandwidth is the distance to its q-th nearest row."""
        return self.bandwidth is None

    @property
    def on_a_line(self) -> bool:
        """Whether each window is a run of the sorted rows."""
        return self.predictors == 1 and self.period is None

    @property
    def linear(self) -> bool:
        """Whether the fit is a matrix, which does not depend on y, times y."""
        return self.iterations == 0 and self.family == "gaussian"

    @property
    def damps(self) -> bool:
        """Whether higher terms are damped at targets far from the rows."""
        return self.extrapolate == "auto" and self.degree > 0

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

    def in_unit(self, ticks: float) -> "Method":
        """With its lengths measured in a unit of which the present one has that many."""
        return self._replace(
            bandwidth=self.bandwidth
            if self.relative
            else self.bandwidth and tuple(h * ticks for h in self.bandwidth),
            period=self.period and tuple(length and length * ticks for length in self.period),
            min_bandwidth=self.min_bandwidth and self.min_bandwidth * ticks,
        )

    def wanted_neighbors(self, rows: Any, span: Any) -> Any:
        return neighbors_in_span(span, rows) if self.neighbors is None else float(self.neighbors)

    def neighbor_counts(self, rows: HostArray, span: HostArray) -> HostArray:
        """The q of features with that many `rows` present: as wanted, if it is enough and they have it."""
        wanted = self.wanted_neighbors(rows, span) if self.adaptive else rows
        counts: HostArray = np.minimum(np.maximum(wanted, self.fewest_neighbors), rows)
        return counts.astype(np.int64)
