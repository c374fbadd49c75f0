"""The engines that run the scalar loops on a GPU, for one predictor."""

import math
from dataclasses import replace
from functools import cached_property

from .._backend.arrays import ALL, Array, empty, gather, matmul_into, to_device_of, to_host
from .._core.digest import digest
from .._core.engine import Fit, Job
from .._core.line import line_tiles, line_windows
from .._core.tile import Tile, TileSize, stack
from .._core.tiled import DEVICE_TARGETS
from . import kernels
from .gpu import launch
from .specialise import Variant

THREADS = 128
# A digest pays for windows of more rows than this, in jobs of more pairs than this.
WIDE, MANY_PAIRS = 8000, 5e9
# Launching a product takes as long as this many multiplications, and working out a weight as this many.
LAUNCH_COST, WEIGHT_COST = 1e9, 600


class GpuEngine:
    """Direct sums over each window, for one column per geometry."""

    diagnoses = True

    def __init__(self, job: Job) -> None:
        self._job = job
        sample, method, (x,) = job.sample, job.method, job.sample.x
        self._sizes = [
            to_device_of(size, x) for size in (sample.count, sample.neighbors, sample.widths(method))
        ]
        window = job.share * x.shape[1]
        self._digests = window > WIDE and window * job.at[0].size > MANY_PAIRS and job.diagnostic != "squares"

    def fit(self, y: Array, prior: Array | None, robust: Array | None) -> Fit:
        job, method, prior = self._job, self._job.method, self._job.sample.weights
        (x,), (at,) = job.sample.x, job.at
        # Stand-ins have weights.
        weighted = self._digests or prior is not None or robust is not None
        weights = prior = job.context.xp.ones_like(x[:1, :]) if prior is None else prior
        if robust is not None:
            weights = robust[..., 0] if job.sample.weights is None else prior * robust[..., 0]
        runs = digest(x, y[..., 0], weights) if self._digests else empty((0, 0, 0, 0), x)
        values, slopes = empty(at.shape, x), empty((len(at), at.shape[1] * job.two_outputs), x)
        variant = Variant(
            method.kernel, method.degree, method.adaptive, weighted, self._digests, job.diagnostic
        )
        arrays = (x, y[..., 0], weights, prior, runs, *self._sizes, at, values, slopes)
        launch(kernels.fit_targets, variant, -(-values.size // THREADS), THREADS, *arrays)
        return job.fit_of(values, slopes)


class OperatorEngine:
    """Plain fits of one geometry. One kernel writes the operator's tiles, which take array code seventy."""

    diagnoses = False

    def __init__(self, job: Job) -> None:
        self._job = job
        self._host_x = to_host(job.sample.x[0])
        self._host_at = self._host_x if job.at is job.sample.x else to_host(job.at[0])

    @cached_property
    def _stacks(self) -> list[Tile]:
        """Planned on the host, and only now that the GPU is busy reading the first block."""
        job, x, at = self._job, self._host_x, self._host_at
        sample = replace(job.sample, x=(x,))
        windows = line_windows(sample, at, job.method, at is x)
        size = TileSize(
            job.context.batch(4 * 8, math.inf),
            LAUNCH_COST / (WEIGHT_COST + job.columns),
            DEVICE_TARGETS,
            False,
        )
        return stack(line_tiles(sample, at, windows, size), x.shape[1], size.pairs, LAUNCH_COST / WEIGHT_COST)

    def fit(self, y: Array, prior: Array | None, robust: Array | None) -> Fit:
        job, sample, method = self._job, self._job.sample, self._job.method
        (x,), (at,) = sample.x, job.at
        variant = Variant(method.kernel, method.degree, method.adaptive, sample.weights is not None, False)
        weights = x if sample.weights is None else sample.weights
        geometry = x[0], weights[0], sample.neighbors, sample.widths(method), at[0]
        values = empty((1, at.shape[1], y.shape[2]), y)
        for tile in self._stacks:
            targets = tile.target_index()
            operators = empty((len(targets), tile.rows.width, targets.shape[1]), y)
            arrays = (*geometry, targets, tile.rows.starts, operators)
            launch(kernels.write_operators, variant, -(-targets.size // kernels.WARP), kernels.WARP, *arrays)
            for part, within in tile.parts():
                matmul_into(values, (ALL, part.targets, ALL), operators.mT[within], gather(y, part.rows))
        return Fit(values)
