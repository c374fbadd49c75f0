"""The likelihoods for counts, each with its canonical link (McCullagh and Nelder 1989).

They are written for rates, which are counts over totals, with the totals among the weights.
"""

import math
from typing import ClassVar

from .._backend.arrays import Array, namespace
from .._backend.fusion import elementwise


class Family:
    highest: ClassVar[float]  # of the means; the lowest is 0

    def link(self, mean: Array) -> Array:
        raise NotImplementedError

    def mean(self, link: Array) -> Array:
        raise NotImplementedError

    def cumulant(self, link: Array, mean: Array) -> Array:
        """The log likelihood of a rate is rate·link − this."""
        raise NotImplementedError

    def variance(self, mean: Array) -> Array:
        """That of a row of weight 1, which is also the slope of `mean`."""
        raise NotImplementedError

    def deviance(self, rates: Array, means: Array) -> Array:
        """Of each row of weight 1."""
        raise NotImplementedError

    def score_limit(self, mean: Array, spread: Array, side: float) -> Array:
        """The mean, above or below, from which this one is √(spread·variance) away (Wilson 1927)."""
        root = namespace(mean).sqrt(spread * self.variance(mean) + 0.25 * spread * spread)
        return (mean + 0.5 * spread + side * root) / (1.0 + spread / self.highest)


class Poisson(Family):
    highest = math.inf

    def link(self, mean: Array) -> Array:
        return namespace(mean).log(mean)

    def mean(self, link: Array) -> Array:
        return namespace(link).exp(link)

    def cumulant(self, link: Array, mean: Array) -> Array:
        return mean

    def variance(self, mean: Array) -> Array:
        return mean

    @elementwise
    def deviance(self, rates: Array, means: Array) -> Array:
        return 2.0 * (_log_ratio(rates, means) - (rates - means))


class Binomial(Family):
    highest = 1.0

    @elementwise
    def link(self, mean: Array) -> Array:
        return namespace(mean).log(mean / (1.0 - mean))

    @elementwise
    def mean(self, link: Array) -> Array:
        return 1.0 / (1.0 + namespace(link).exp(-link))

    @elementwise
    def cumulant(self, link: Array, mean: Array) -> Array:
        xp = namespace(link)
        return xp.maximum(link, 0.0) + xp.log1p(xp.exp(-xp.abs(link)))

    @elementwise
    def variance(self, mean: Array) -> Array:
        return (1.0 - mean) * mean

    @elementwise
    def deviance(self, rates: Array, means: Array) -> Array:
        return 2.0 * (_log_ratio(rates, means) + _log_ratio(1.0 - rates, 1.0 - means))


def _log_ratio(rates: Array, means: Array) -> Array:
    """rates·log(rates / means), which is 0 for a rate of 0."""
    xp = namespace(rates)
    return xp.where(rates > 0, rates * xp.log(rates / means), 0.0)


FAMILIES: dict[str, Family] = {"poisson": Poisson(), "binomial": Binomial()}
