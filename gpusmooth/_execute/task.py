"""What to compute from each block of a table, by default its fit; and how much work that is."""

import math
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np

from .._backend.arrays import HostArray
from .._backend.context import Context
from .._config import HOST_MEMORY
from .._data.table import Table
from .._engines.matrix import SmootherMatrix
from .._engines.protocol import EXACT_ROWS, Needs, Workload
from .._local.geometry import Geometry
from .._local.interpolate import interpolated_surface
from .._local.method import Method
from .._local.smoother import Block, Smoother, prepared

SAMPLED_ROWS = 256

# Returns an object with the task's outputs as attributes and, if any may be, its `doubtful` columns.
Worker = Callable[[Block], Any]
# An output has a value for each target, for each present row, or this many numbers for each feature.
Length = Literal["targets", "rows"] | int


class MatrixOf(Protocol):
    """The chosen engine: it makes the smoother matrix of a `prepared` geometry."""

    def __call__(self, geometry: Geometry, passes: int = 1) -> SmootherMatrix: ...


class Task(NamedTuple):
    prepare: Callable[[Geometry, MatrixOf], Worker]
    outputs: dict[str, Length]
    needs: Needs = None
    # Features share a geometry only if the smoother matrix that the task looks into is the same for all:
    # that with their prior weights, or with their robust ones too.
    inspects: Literal["prior", "robust"] | None = None
    candidates: int = 1  # how many widths it fits
    float64: bool = True  # whether the outputs are, even for float32 y
    backward: bool = False  # whether it reads the table's `upstream` gradient
    reads_sparse: bool = False  # whether, with one predictor, it can take a `SparseBlock`

    @property
    def uses_targets(self) -> bool:
        return self.backward or "targets" in self.outputs.values()

    @property
    def absent(self) -> float:
        """What an output holds for a row that is absent."""
        return 0.0 if self.backward else math.nan

    def can_share(self, work: Workload) -> bool:
        if self.inspects == "robust":
            return work.one_matrix
        return self.inspects is None or not work.own_weights


FIT = Task(
    lambda geometry, matrix_of: Smoother(geometry, matrix_of).fit, {"values": "targets"}, float64=False
)


def _transposed(geometry: Geometry, matrix_of: MatrixOf) -> Worker:
    ready = prepared(geometry)[0]
    matrix = interpolated_surface(ready, matrix_of, 1) if ready.method.interpolate else matrix_of(ready)

    def work(block: Block) -> SimpleNamespace:
        assert block.upstream is not None
        return SimpleNamespace(gradient=matrix.rmatmul(block.upstream))

    return work


TRANSPOSED = Task(_transposed, {"gradient": "rows"}, inspects="prior", float64=False, backward=True)


def workload(table: Table, method: Method, widths: HostArray, task: Task = FIT) -> Workload:
    """For features, or candidates, of these `widths`."""
    one_matrix = method.linear and not table.own_weights
    stays_sparse = task is FIT or (
        task.reads_sparse and method.predictors == 1 and table.most_rows > EXACT_ROWS
    )
    rows = table.y.rows if table.groups is None else int(table.groups.sizes.mean())
    return Workload(
        method,
        rows,
        max(table.targets, 1) if task.uses_targets and table.at else rows,
        table.fits,
        _window_share(table, method, rows, float(widths.sum()) / max(len(widths), 1)),
        own_weights=table.own_weights,
        float32=one_matrix and task is FIT and table.single,
        sparsity=table.y.sparsity() if one_matrix and stays_sparse and method.period is None else None,
        needs=task.needs,
        candidates=task.candidates,
        plain_fit=task is FIT,
    )


def _window_share(table: Table, method: Method, rows: int, width: float) -> float:
    """Roughly what share of the rows a typical window holds."""
    if method.bandwidth is None:
        share = width if method.neighbors is None else method.neighbors / rows
        return float(share * method.reach**method.predictors)
    sample = table.x.subset(np.arange(0, table.x.rows, -(-table.x.rows // SAMPLED_ROWS)))
    x = np.asarray(sample.read(slice(0, min(sample.count, table.predictors)), Context.host(HOST_MEMORY)))[0]
    x = np.sort(x[np.isfinite(x).all(axis=1)], axis=0)
    if len(x) == 0 or width == 0:
        return 1.0
    spreads = (x[3 * len(x) // 4] - x[len(x) // 4]).tolist()
    if method.period is not None:
        spreads = [
            min(spread, (length or math.inf) / 2)
            for spread, length in zip(spreads, method.period, strict=True)
        ]
    bandwidths = (x[-1] - x[0] + 1e-300).tolist() if method.relative else method.bandwidth
    reaches = [method.reach * width * bandwidth for bandwidth in bandwidths]
    return math.prod(reach / max(spread, reach) for reach, spread in zip(reaches, spreads, strict=True))
