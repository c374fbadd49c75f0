"""A fast method checks its own pivots, and hands the targets that it cannot trust to a slower one."""

from collections.abc import Callable, Sequence

import numpy as np

from .._backend.arrays import Array, HostArray, put_rows, take_rows, to_host
from .._local.geometry import Fit
from .matrix import SmootherMatrix
from .protocol import Engine

Outputs = Sequence[Array | None]


def hand_over(
    matrix: SmootherMatrix,
    engine: Engine,
    outputs: Outputs,
    unsound: HostArray,
    compute: Callable[[SmootherMatrix, slice], Outputs],
) -> None:
    """Overwrite the (g, m) `unsound` targets of (g, m, k) outputs, in one predictor.

    `compute` gives the same outputs from the engine's matrix for one geometry, and the slice that selects it.
    """
    geometry, context = matrix.geometry, matrix.context
    for i in np.flatnonzero(unsound.any(axis=1)).tolist():
        one, places = slice(i, i + 1), np.flatnonzero(unsound[i])
        at, repeats = np.unique(to_host(geometry.at[0][i, :])[places], return_inverse=True)
        other = matrix.at_other_targets(engine, i, at)
        for output, exact in zip(outputs, compute(other, one), strict=True):
            if output is not None and exact is not None:
                put_rows(output[i, ...], context.put(places), take_rows(exact[0, ...], context.put(repeats)))


def refit(
    matrix: SmootherMatrix, engine: Engine, fit: Fit, unsound: HostArray, y: Array, robust: Array | None
) -> None:
    """`hand_over` for a fit in which all columns of a geometry have the same weights."""

    def compute(other: SmootherMatrix, one: slice) -> Outputs:
        own = None if robust is None else robust[one, ...]
        exact = other.fit(y[one, ...], own, slopes=fit.slopes is not None, leverage=fit.leverage is not None)
        return exact[:3]

    hand_over(matrix, engine, fit[:3], unsound, compute)
