"""The rules that tell a table's scale from its values. Each takes an excerpt of the table, on the host."""

import math

import numpy as np

from .._backend.arrays import HostArray
from .scale import Scale

# No logarithm of a measurement is larger, in base 2 or above.
LARGEST_LOG = 64.0
# A value this many widths of the bulk away from it is a slip or a code, not a measurement.
WILD = 20.0
# The log of a count of 1 or 2 stays under this, and so next to the zeros.
LOG_OF_FEW = 1.6
# Quantiles between which an exponential tail rises in equal steps.
LADDER = (0.5, 0.9, 0.98, 0.996)
# Fewer values than this say nothing about their tail.
FEWEST_FOR_TAIL = 20


def scale_of_intensities(excerpt: HostArray, log_base: float | str | None) -> Scale:
    """The scale for `correct_drift`, whose report depends on the base, so that logs must be declared."""
    highest = _highest(excerpt)
    if log_base is None:
        return Scale(None)
    if isinstance(log_base, str):
        if highest > LARGEST_LOG or not _nonzero(excerpt).size:
            return Scale(None)
        raise ValueError(
            f"y may be logged or not, as its values reach only {highest:.3g}. "
            "Pass log_base: the base of its logs, such as 2, or None for linear values"
        )
    if highest * math.log(log_base) > LARGEST_LOG:
        raise ValueError(
            f"log_base is given, but y holds values up to {highest:.3g}, which no logarithm reaches; "
            "pass log_base=None for linear values"
        )
    return Scale(log_base, zeros_stand_apart(excerpt))


def scale_of_expression(excerpt: HostArray, log_base: float | str | None) -> Scale:
    """The scale for `normalize_cyclic`. Logs are used as they are, since their base does not matter."""
    if log_base is None:
        return Scale(None)
    if log_base == "auto":
        values = _nonzero(excerpt)
        positive = values.size > 0 and values.min() > 0
        if _highest(excerpt) > LARGEST_LOG or (positive and (values == np.round(values)).all()):
            return Scale(None)
        if positive and (values.max() <= 1 or _has_long_tail(values) or _scatter_follows_level(excerpt)):
            raise ValueError(
                f"y looks like proportions or other small linear values (up to {values.max():.3g}), but "
                "could be logs. Pass log_base: None for linear values, or the base of its logs, such as 2"
            )
    return Scale(math.e, zeros_stand_apart(excerpt))


def zeros_stand_apart(excerpt: HostArray) -> bool:
    """Whether zeros among these logs would be codes for missing values, as no measured value comes near."""
    sizes = np.abs(_nonzero(excerpt))
    if not sizes.size:
        return False
    nearest, middle = np.quantile(sizes, [0.002, 0.5])
    return bool(nearest > max(LOG_OF_FEW, middle / 4))


def _nonzero(excerpt: HostArray) -> HostArray:
    return np.extract(np.isfinite(excerpt) & (excerpt != 0), excerpt)


def _highest(excerpt: HostArray) -> float:
    """The largest value that is not wild."""
    values = _nonzero(excerpt)
    if not values.size:
        return 0.0
    low, high = np.quantile(values, [0.01, 0.99], method="nearest")
    return float(values[values <= high + WILD * (high - low)].max())


def _has_long_tail(values: HostArray) -> bool:
    """Whether positive values have a much longer tail than an exponential one, which logs do not."""
    if values.size < FEWEST_FOR_TAIL:
        return False
    middle, upper, tail, top = np.quantile(values, LADDER)
    step = upper - middle
    return bool(top > 6 * middle and tail - upper > 1.5 * step and top - upper > 4 * step)


def _scatter_follows_level(excerpt: HostArray) -> bool:
    """Whether the highest genes, well above the rest, scatter in proportion to their level.

    Linear values do, also where their tail is short. Taking logs is meant to stop it.
    """
    genes = np.ma.masked_invalid(excerpt)
    genes = genes[(genes > 0).filled(False).sum(axis=1) > 1]
    if len(genes) < FEWEST_FOR_TAIL:
        return False
    table = np.stack([genes.mean(axis=1).filled(), genes.std(axis=1).filled()])
    table = table[:, np.argsort(table[0])]
    tenth = len(genes) // 10
    upper = table[:, len(genes) // 2 :]
    level_ratio, scatter_ratio = np.median(upper[:, -tenth:], axis=1) / np.median(upper[:, :-tenth], axis=1)
    return bool(level_ratio > 2 and scatter_ratio > level_ratio**0.8)
