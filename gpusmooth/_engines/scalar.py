"""What the engines that run `loops` have in common, on a CPU or a GPU."""

from abc import ABC, abstractmethod

from .._backend.arrays import Array
from .._local.geometry import Fit
from .loops.specialise import Variant
from .matrix import SmootherMatrix


class ScalarLoops(SmootherMatrix, ABC):
    """For one predictor and a geometry for each feature. A loop gives each target a value and one extra."""

    shared = False

    @abstractmethod
    def run_loops(
        self, variant: Variant, y: Array, robust: Array | None, *, extra: bool
    ) -> tuple[Array, Array]:
        """The (g, m) values for (g, n) y and robust weights, and the variant's `extra` if it is wanted."""

    def _run(
        self, variant: Variant, y: Array | None, robust: Array | None, extra: bool
    ) -> tuple[Array, Array]:
        rows = self.context.xp.ones_like(self.geometry.x[0]) if y is None else y[..., 0]
        values, extras = self.run_loops(
            variant, rows, None if robust is None else robust[..., 0], extra=extra
        )
        return values[..., None], extras[..., None]

    def fit(
        self,
        y: Array,
        robust: Array | None = None,
        prior: Array | None = None,
        *,
        slopes: bool = False,
        leverage: bool = False,
    ) -> Fit:
        variant = Variant.of(self.geometry.method)
        if leverage and not slopes:
            values, leverages = self._run(variant._replace(extra="leverage"), y, robust, extra=True)
            return Fit(values, leverage=leverages)
        values, found_slopes = self._run(variant, y, robust, extra=slopes)
        return Fit(values, found_slopes if slopes else None)

    def squared_matmul(self, variances: Array | None, robust: Array | None = None) -> Fit:
        variant = Variant.of(self.geometry.method)._replace(squared=True)
        values, leverages = self._run(variant, variances, robust, extra=True)
        return Fit(values, leverage=leverages)

    def fit_variance(self, variances: Array) -> tuple[Array, Array]:
        variant = Variant.of(self.geometry.method)._replace(squared=True, extra="freedom")
        return self._run(variant, variances, None, extra=True)

    def dropped_terms(self, robust: Array | None = None) -> Array:
        variant = Variant.of(self.geometry.method)._replace(extra="dropped")
        return self._run(variant, None, robust, extra=True)[1]
