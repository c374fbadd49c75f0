"""The one place where an engine is chosen: the one with the least estimated time.

The estimates are nanoseconds on one core, or on a large GPU. Only their ratios matter, and only roughly.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, NamedTuple

from .._backend.device import log
from .._config import settings
from .._core.covered import COVERED_ROWS, CoveredEngine
from .._core.engine import Engine, Exact, Job
from .._core.method import Method
from .._core.running import RUNNING_ROWS, RunningEngine
from .._core.solve import pairs
from .._core.tiled import TiledEngine
from .task import EXACT_ROWS, SMOOTH, Task

if TYPE_CHECKING:
    from .._compiled.engine import CompiledEngine

# Jobs that the array code finishes this fast never wait for numba.
SMALL_JOB_SECONDS = 0.02
# Vertices of the interpolated surface per window.
VERTICES = 10


class Choice(NamedTuple):
    engine: Exact
    seconds: float


def compiled_engine(job: Job) -> "CompiledEngine":
    from .._compiled.engine import CompiledEngine

    return CompiledEngine(job)


def gpu_engine(job: Job) -> Engine:
    from .._compiled.gpu_engines import GpuEngine

    return GpuEngine(job)


def operator_engine(job: Job) -> Engine:
    from .._compiled.gpu_engines import OperatorEngine

    return TiledEngine(job) if job.slopes else OperatorEngine(job)


LOOPS = (compiled_engine, gpu_engine)


@cache
def numba_installed() -> bool:
    return find_spec("numba") is not None


@cache
def why_no_numba() -> str | None:
    """Import numba, which takes a while, and say what keeps it from compiling."""
    try:
        from .._compiled.cpu import compiler_is_disabled
    except Exception as error:
        reason = f"{type(error).__name__}: {error}"
    else:
        if not compiler_is_disabled():
            return None
        reason = "NUMBA_DISABLE_JIT is set"
    log.info("not using numba (%s)", reason)
    return reason


def uses_numba(seconds: float) -> bool:
    """For work that would take array code so long. Until numba is imported, it is taken to work."""
    compiled = settings.get().compiled
    if compiled != "auto":
        return compiled
    broken = why_no_numba.cache_info().currsize and why_no_numba()
    return seconds >= SMALL_JOB_SECONDS and numba_installed() and not broken


def load_numba() -> bool:
    """Whether it works. If not, `uses_numba` turns False, unless the settings insist."""
    reason = why_no_numba()
    if reason is not None and settings.get().compiled is True:
        raise ImportError(f"compiled=True needs a working numba ({reason}). Install the fast extra")
    return reason is None


@dataclass(frozen=True)
class Work:
    """The size of one feature's fit."""

    method: Method
    rows: int
    targets: int
    share: float  # of the rows, in a window
    on_host: bool = True
    on_cupy: bool = False
    task: Task = SMOOTH

    @property
    def window(self) -> float:
        return min(self.share, 1.0) * self.rows

    @property
    def fits(self) -> float:
        """Local fits over all passes."""
        if self.method.interpolate:
            return (1 + self.method.iterations) * self.rows * VERTICES / max(self.window, VERTICES)
        return self.task.fits * self.targets + self.method.iterations * self.rows

    def measuring(self, by_loops: bool = False) -> float:
        """What a task that looks at the operator spends on each geometry. Long series are sampled."""
        if self.task.needs is None or (by_loops and self.task.needs == "leverages"):
            return 0.0
        targets = self.targets if self.rows <= EXACT_ROWS or self.method.predictors > 1 else 1000
        host, device = (0.5, 0.005) if by_loops and self.task.needs == "measures" else (8, 0.5)
        host = 2 if by_loops and self.task.needs == "tiles" else host
        return self.task.fits * targets * (self.window + 32) * (host if self.on_host else device)

    @property
    def handling(self) -> float:
        """Reading, writing, robust weights and blending."""
        cells = self.task.fits * (self.targets + self.rows) + self.rows * self.method.iterations
        return cells * (2 + 8 * self.method.interpolate)

    @property
    def searching(self) -> float:
        """Finding one target's neighbours, which only several predictors make slow."""
        return min(10.0 * self.rows, 4000.0) * (self.method.predictors > 1)

    @property
    def gpu_loops(self) -> bool:
        return self.on_cupy and self.method.predictors == 1 and settings.get().compiled is not False

    def weigher(self, seconds: float) -> Callable[..., Any] | None:
        """For several predictors, the compiled weights, if they would take array code so many `seconds`."""
        if not (self.on_host and self.method.predictors > 1 and uses_numba(seconds) and load_numba()):
            return None
        from .._compiled.engine import compiled_weights

        return compiled_weights

    def shared_engine(self, own_weights: bool) -> Exact:
        plain = not (own_weights or self.method.iterations or self.method.interpolate)
        return operator_engine if plain and self.gpu_loops else TiledEngine

    def shared_seconds(self, features: int, own_weights: bool) -> float:
        """One geometry, and matrix products over the features."""
        method = self.method
        if method.iterations and self.task.fits > 1:  # one robust fit, then plain ones
            parts = replace(self, task=SMOOTH), replace(self, method=replace(method, iterations=0))
            return sum(part.shared_seconds(features, own_weights) for part in parts)
        products = len(pairs(method.terms)) + method.terms if own_weights or method.iterations else 1
        if not self.on_host:
            setup, weight = (3e6, 0.35) if self.shared_engine(own_weights) is TiledEngine else (1e6, 0.02)
            per_fit = 250 + (self.window + 128) * (weight + 3.6e-5 * products * features)
            return 1e-9 * (
                setup + self.measuring() + self.fits * per_fit + 0.004 * products * features * self.handling
            )
        per_pair = 4 * products + 0.035 * products * features
        setup = (
            2e5 * products + self.measuring() + self.fits * ((self.window + 32) * per_pair + self.searching)
        )
        return 1e-9 * (setup + features * (self.handling + 2 * (products - 1) * self.fits))

    def own_windows(self, features: int) -> Choice:
        """The best engine that treats each feature by itself."""
        method, window = self.method, self.window
        if not self.on_host:
            each = self.fits * (
                1.3e-3 * min(window, 8000) if self.gpu_loops else 0.2 * method.terms * self.rows
            )
            seconds = 1e-9 * (1e6 + features * (each + self.measuring(self.gpu_loops) + 0.05 * self.handling))
            return Choice(gpu_engine if self.gpu_loops else TiledEngine, seconds)
        per_fit: dict[Exact, float] = {
            TiledEngine: 60 * method.terms + (window + 16) * (2 + method.predictors) + self.searching
        }
        if method.predictors == 1:
            # Running sums pass over all the rows, however few the targets.
            sparse = max(1.0, self.rows * (1 + method.iterations) / max(self.fits, 1))
            if method.kernel.compact:
                per_fit[RunningEngine] = (500 + 4e6 / (window + 1)) * sparse
            else:
                per_fit[CoveredEngine] = 3 * COVERED_ROWS + 100 * sparse
            by_arrays = self.fits * min(per_fit.values()) + self.measuring()
            if uses_numba(1e-9 * features * by_arrays):
                direct = 0.2 * window if method.kernel.compact else 0.8 * window
                linear = 0.2 * RUNNING_ROWS * sparse if method.kernel.compact else 2500 + 25 * sparse
                per_fit = {compiled_engine: 10 + min(direct, linear)}
        engine = min(per_fit, key=per_fit.__getitem__)
        each = self.fits * per_fit[engine] + self.measuring(engine in LOOPS) + 4 * self.handling
        return Choice(engine, 1e-9 * features * each)

    def shares_windows(self, features: int, own_weights: bool, all_features: int) -> bool:
        """Whether features with the same rows should share one geometry, in a table of `all_features`."""
        own = self.own_windows(all_features)
        one_product = not (own_weights or self.method.iterations)
        if one_product and own.engine is TiledEngine and features == all_features:
            return True
        if features == 1 < all_features and self.method.predictors > 1:
            return False  # the same tiles, but one feature at a time
        to_beat = own.seconds
        if own.engine is compiled_engine and settings.get().compiled == "auto":
            to_beat = max(to_beat, SMALL_JOB_SECONDS)
        return self.shared_seconds(features, own_weights) < to_beat * features / all_features
