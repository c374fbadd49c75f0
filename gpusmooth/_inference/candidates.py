"""The windows that are tried when the caller names none."""

import numpy as np

from .._backend.arrays import Array, to_host
from .._core.method import Method
from .._inputs.table import Table

# Near its minimum the error is flat, so steps of about 1.5 lose only a few percent. They do not depend
# on n, so that a feature with gaps has the candidates that it would have without those rows.
LADDER = np.array(
    [
        *(float(f"{step}e{power}") for power in range(-10, -1) for step in (1, 1.5, 2, 3, 4.5, 7)),
        *(0.1, 0.15, 0.2, 0.3, 0.4, 0.55, 0.75, 1.0),
    ]
)


def least_neighbors(method: Method) -> int:
    """Twice the fewest rows that work, which is well clear of interpolating them."""
    return max(2 * method.fewest_neighbors, 6)


def default_spans(method: Method, rows: int) -> Array:
    spans = LADDER[:-1]
    return np.append(spans[method.wanted_neighbors(rows, spans) >= least_neighbors(method)], 1.0)


def default_bandwidths(table: Table, method: Method) -> tuple[tuple[float, ...], Array]:
    """The widest bandwidth for each predictor, and ascending factors on it up to 1."""
    x = table.ruler(to_host(table.x.array)).reshape(-1, table.predictors)
    ordered = np.sort(x[np.isfinite(x).all(axis=1)], axis=0)
    widest, lowest = [], 1.0
    for axis in ordered.T:
        gaps = np.diff(axis)
        if not gaps.any():
            widest.append(1.0)
            continue
        # Where x is dense, the half maximum should enclose a few rows, or else one set of replicates.
        extent, rows = float(axis[-1] - axis[0]), min(least_neighbors(method) // 2, len(axis) - 1)
        crowded = np.quantile(axis[rows:] - axis[:-rows], 0.25) * (len(axis) / rows) ** (
            1 - 1 / len(ordered.T)
        )
        lowest = min(lowest, max(crowded, 0.5 * np.median(gaps[gaps > 0])) / extent / 2)
        widest.append(extent / method.kernel.fwhm * 2)
    return tuple(widest), LADDER[np.searchsorted(LADDER, lowest * (1 - 1e-9)) :]
