"""Counts out of totals, read as rates whose weights are the totals.

That is the same likelihood, so gaps, weights and blocks need nothing of their own for counts.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from .._backend.arrays import Array, HostArray, Index, namespace, to_host
from .._backend.context import Context
from .columns import Columns
from .presence import lowest_weight, refuse_negative


class DerivedColumns(Columns):
    """Columns that are worked out from others as they are read. They have the shape and device of `like`."""

    def __init__(self, like: Columns, function: Callable[..., Array], *sources: Columns | None) -> None:
        self._like = like
        self._function = function
        self._sources = sources
        self.array = like.array
        self.feature_shape = like.feature_shape
        self.rows = like.rows
        self.count = like.count

    def is_on(self, context: Context) -> bool:
        return self._like.is_on(context)

    def read(self, features: Index, context: Context, rows: Array | None = None) -> Array:
        return self._function(
            *(
                source and source.read(features if source.feature_shape else slice(0, 1), context, rows)
                for source in self._sources
            )
        )

    def subset(self, rows: HostArray) -> Columns:
        sources = [source and source.subset(rows) for source in self._sources]
        like = sources[self._sources.index(self._like)]
        assert like is not None
        return DerivedColumns(like, self._function, *sources)


def rates(counts: Columns, totals: Columns | None, family: str) -> Columns:
    return DerivedColumns(counts, partial(_checked_rates, family), counts, totals)


def times_totals(weights: Columns | None, totals: Columns) -> Columns:
    like = weights if weights and weights.feature_shape else totals
    return DerivedColumns(like, _checked_weights, weights, totals)


def _checked_rates(family: str, counts: Array, totals: Array | None) -> Array:
    """A total of 0 gives no finite rate, and so a gap."""
    xp = namespace(counts)
    if (example := _example(counts, counts < 0)) is not None:
        raise ValueError(
            f"with family={family!r}, y must hold counts, which are not negative; got {example:g}"
        )
    with np.errstate(divide="ignore", invalid="ignore"):
        found = counts if totals is None else counts / totals
    if family == "binomial" and (example := _example(found, found > 1)) is not None:
        trials = "totals, which is 1 by default" if totals is None else "totals"
        count = _example(xp.where(xp.isfinite(found), counts, xp.nan), found == example)
        raise ValueError(
            f"with family='binomial', y must not exceed its trials in {trials}; "
            f"got {count:g} out of {(count or 0) / example:g}"
        )
    return found


def _checked_weights(weights: Array | None, totals: Array) -> Array:
    if (example := _example(totals, totals < 0)) is not None:
        raise ValueError(f"totals must not be negative; got {example:g}. Use 0 to leave a row out")
    if weights is None:
        return totals
    refuse_negative(float(to_host(lowest_weight(weights))))
    return weights * totals


def _example(values: Array, wrong: Array) -> float | None:
    """One of the values that are `wrong`, if there is one. Infinite ones are gaps."""
    if not to_host(namespace(values).any(wrong)):
        return None
    found = to_host(values)[to_host(wrong & namespace(values).isfinite(values))]
    return float(found[0]) if found.size else None
