"""Which axis holds the features: they differ from one another far more than samples do."""

import numpy as np

from .._backend.arrays import HostArray, to_host
from .scale import Scale

# How many times the spread of the features' levels exceeds that of the samples', where it shows.
CLEAR_RATIO = 2.0


def feature_axis(excerpt: HostArray, scale: Scale) -> int | None:
    """The axis of a host table along which features lie, or None if its values do not show it.

    This takes the row and column effects of one round of Tukey's median polish.
    """
    logs = to_host(scale.logs(excerpt))
    present = np.isfinite(logs)
    table = np.where(present, logs, np.nan)[np.ix_(present.any(axis=1), present.any(axis=0))]
    if min(table.shape) < 2:
        return None
    rows = np.nanmedian(table - np.nanmedian(table, axis=0), axis=1)
    columns = np.nanmedian(table - rows[:, None], axis=0)
    noise = _spread((table - rows[:, None] - columns)[np.isfinite(table)])
    spreads = [_spread(rows), _spread(columns)]
    for axis in (0, 1):
        # Two levels have no spread to speak of.
        if table.shape[axis] > 2 and spreads[axis] > max(CLEAR_RATIO * spreads[1 - axis], noise):
            return axis
    return None


def _spread(values: HostArray) -> float:
    """The range of the middle 80%. One odd sample does not widen it, and silent genes do not close it."""
    low = np.quantile(values, 0.1, method="higher")
    high = np.quantile(values, 0.9, method="lower")
    return float(abs(high - low))
