"""The launcher of the scalar loops on the CPU, through numba."""

import hashlib
import math
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numba.core import cgutils
from numba.extending import intrinsic

from .._backend.arrays import Array, slices
from .._core.engine import Fit, Job
from .._core.running import RUNNING_ROWS
from .specialise import Variant, specialise
from .sweep import SCRATCH_WIDTH
from .walk import LANES_LENGTH

# Only sums over rows may be reordered, which is what lets them vectorise. NaN keeps its meaning.
REORDERED = {"moments", "fit_carefully", "sweep"}
TARGETS_PER_THREAD = 2000


@cache
def _source_digest() -> str:
    package = Path(__file__).parents[1]
    sources = sorted([*package.glob("_compiled/*.py"), *package.glob("_core/*.py")])
    return hashlib.sha256(b"".join(source.read_bytes() for source in sources)).hexdigest()[:12]


def _stack_lanes(typing_context: Any) -> Any:
    """Room on the stack. Unlike an array it overlaps no input, so the sums can stay in registers."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        room = cgutils.alloca_once(builder, context.get_data_type(numba.float64), size=LANES_LENGTH)
        room.align = 64
        return room

    return numba.types.CPointer(numba.float64)(), generate


@cache
def _loops(variant: Variant) -> Any:
    def jit(function: Any) -> Any:
        flags = {"contract", "reassoc", "nsz"} if function.__name__ in REORDERED else {"contract"}
        options: dict[str, Any] = {"fastmath": flags, "error_model": "numpy", "nogil": True, "_nrt": False}
        if function.__name__ != "fit_features":
            return numba.njit(
                function, no_cpython_wrapper=True, no_cfunc_wrapper=True, forceinline=True, **options
            )
        # numba's disk cache goes by name, and sees neither the bound values nor edits to helpers.
        label = "_".join(str(int(value)) for value in variant[1:])
        function.__qualname__ = f"{variant.kernel.name}_{label}_{_source_digest()}"
        dispatcher = numba.njit(function, **options)
        with suppress(RuntimeError):  # raised where no folder is writable
            dispatcher.enable_caching()
        return dispatcher

    return specialise(variant, jit, math.hypot, UNSIGNED=np.uint64, NEW_LANES=intrinsic(_stack_lanes))[
        "fit_features"
    ]


def _input(array: Array, dtype: Any = np.float64) -> Array:
    """One dtype, layout and flag for every input, since each other combination is another compilation."""
    repeated = array.ndim == 2 and array.strides[0] == 0
    view = np.ascontiguousarray(array[:1] if repeated else array, dtype).view()
    view.flags.writeable = False
    return view


class CompiledEngine:
    """For one predictor and one column per geometry."""

    def __init__(self, job: Job) -> None:
        self._job = job
        sample, method = job.sample, job.method
        width = (
            sample.stretch(method)
            if method.bandwidth is None
            else np.full(len(sample.count), method.bandwidth)
        )
        self._x, self._at = _input(sample.x[0]), _input(job.at[0])
        self._sizes = _input(sample.count, np.int64), _input(sample.neighbors, np.int64), _input(width)
        self._running = (
            method.kernel.compact and not method.interpolate and sample.neighbors.max() >= RUNNING_ROWS
        )

    def fit(self, y: Array, prior: Array | None, robust: Array | None) -> Fit:
        job, method, prior = self._job, self._job.method, self._job.sample.weights
        weighted = prior is not None or method.iterations > 0
        if prior is None:
            prior = np.ones((1, y.shape[1] if weighted else 0))
        weights = prior if robust is None else prior * robust[..., 0]
        loops = _loops(Variant(method.kernel, method.degree, method.adaptive, weighted, bool(self._running)))
        inputs = (self._x, _input(y[..., 0]), _input(weights), _input(prior), *self._sizes, self._at)
        groups, targets = job.at[0].shape
        values, slopes = np.empty((groups, targets)), np.empty((groups, targets if job.slopes else 0))

        def run(part: slice) -> None:
            group = min(part.stop - part.start, job.place.batch(4 * 8 * SCRATCH_WIDTH, math.inf))
            scratch = np.empty((group if self._running else 0, SCRATCH_WIDTH))
            loops(*inputs, values, slopes, part.start, part.stop, scratch)

        share = max(-(-targets // job.place.threads), TARGETS_PER_THREAD) if groups == 1 else targets
        job.place.map(run, slices(targets, share))
        return Fit(values[..., None], slopes[..., None] if job.slopes else None)
