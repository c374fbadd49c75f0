"""Which features are fitted together, and by which engine: the one with the least estimated time."""

from collections.abc import Iterator
from functools import cache, lru_cache
from importlib.util import find_spec
from typing import Literal, NamedTuple

import numpy as np

from .. import _tuning as tuning
from .._backend.arrays import HostArray
from .._config import Settings, settings
from .._engines import ENGINES
from .._engines.columns import NumbaColumns
from .._engines.numba import NumbaLoops
from .._engines.protocol import Engine, Workload
from .._engines.tiles import OwnTiles
from .._local.method import Method
from .device import Estimate
from .plan import log
from .task import Task


class Gaps(NamedTuple):
    """For each feature of a table."""

    counts: HostArray  # the rows present
    patterns: HostArray  # a 64-bit hash of which are absent; 0 if it has every row that has an x and a weight


class Group(NamedTuple):
    """Features that go to one engine."""

    engine: Engine
    work: Workload
    features: HostArray  # ascending
    # "unknown": nobody has looked, and features that turn out to have gaps are left undone.
    # "same": all have those of the first. "as weights": they differ, but windows do not depend on them.
    # "left in": they differ, and y goes to the engine with them.
    # "own": each feature gets a geometry of its own.
    gaps: Literal["unknown", "same", "as weights", "left in", "own"]


class Choice(NamedTuple):
    engine: Engine
    seconds: float


def best_engine(work: Workload, *, shared: bool) -> Choice:
    """Among those for one shared geometry, or those for one each."""
    least_seconds = tuning.NUMBA_LEAST_SECONDS
    if _is_one_series(work):
        lost = lost_without_numba.get(_without_widths(work.method), 0.0)
        least_seconds *= lost < tuning.NUMBA_REPAID_SECONDS
    return _best_engine(work, shared, settings.get(), _numba_may_work(), least_seconds)


# For each method, the seconds that numba would have saved on single series so far. None of those may be worth
# waiting for it, and yet a loop over them is. Infinite once the wait is over.
lost_without_numba: dict[Method, float] = {}


def _is_one_series(work: Workload) -> bool:
    if work.features > 1 or work.rows < tuning.NUMBA_LEAST_ROWS or not work.plain_fit:
        return False
    return not work.method.rare_options and NumbaLoops.supports(work)


def _chosen(group: Group) -> Group:
    """Keep count of what is `lost_without_numba`."""
    engine, work = group.engine, group.work
    if _is_one_series(work) and not settings.get().engines and settings.get().compiled == "auto":
        saved = engine.seconds(work) - NumbaLoops.seconds(work) - 1e-9 * tuning.SHARED_SETUP_NS
        lost = np.inf if engine is NumbaLoops else max(saved, 0.0)
        key = _without_widths(work.method)
        lost_without_numba[key] = lost_without_numba.get(key, 0.0) + lost
    return group


def _without_widths(method: Method) -> Method:
    """They need no compilation of their own."""
    return method._replace(bandwidth=method.bandwidth and (), neighbors=None)


# Choosing the device and then the groups asks the same, which would add a tenth to a small call.
@lru_cache(16)
def _best_engine(
    work: Workload, shared: bool, chosen: Settings, numba_may_work: bool, least_seconds: float
) -> Choice:
    able = {
        engine.name: engine
        for engine in ENGINES
        if engine.shared is shared
        and work.method.rare_options.issubset(engine.options)
        and engine.supports(work)
    }
    for name in chosen.engines:
        if name in able:
            return Choice(able[name], 0.0)
    best = None
    for engine in able.values():
        if engine.compiler is not None and (chosen.compiled is False or chosen.engines):
            continue
        seconds = engine.seconds(work)
        if engine.compiler == "numba" and chosen.compiled == "auto":
            if not numba_may_work:
                continue
            seconds = max(seconds, least_seconds)
        if best is None or seconds < best.seconds:
            best = Choice(engine, seconds)
    assert best is not None  # the tiles support everything
    return best


def estimate(work: Workload, *, paired: bool) -> Estimate:
    """For choosing the device, as if the table had no gaps."""

    def seconds(work: Workload) -> float:
        kinds = [False] if paired else [False, True]
        return min(best_engine(work, shared=shared).seconds for shared in kinds)

    cpu_seconds = seconds(work)
    gpu_seconds = seconds(work._replace(device="cuda")) if cpu_seconds > tuning.GPU_CALL_SECONDS else np.inf
    return Estimate(cpu_seconds, gpu_seconds, work.targets * work.features)


def optimistic_group(work: Workload, widths: HostArray) -> Group | None:
    """All features as one product, if that pays. Looking for gaps first would add a tenth to its time."""
    if not (work.one_matrix and (widths == widths[0]).all()):
        return None
    return _shared_group(work, work, np.arange(len(widths)), "unknown")


def shared_groups(
    work: Workload, widths: HostArray, task: Task, gaps: Gaps, features: HostArray
) -> Iterator[Group]:
    """Those of the `features` that gain by sharing a geometry, the largest groups first."""
    work = work._replace(features=len(features), sparsity=None)
    features = features[gaps.counts[features] > 0]
    kinds: list[tuple[HostArray, Literal["same", "as weights"]]] = [(features, "same")]
    if work.plain_fit and work.method.linear and not (work.method.adaptive or work.method.relative):
        gapped = gaps.patterns[features] != 0
        kinds = [(features[~gapped], "same"), (features[gapped], "as weights")]
    for some, kind in kinds:
        keys = widths[some].view(np.int64) ^ (gaps.patterns[some] if kind == "same" else 0)
        order = np.argsort(keys)
        edges = np.flatnonzero(np.concatenate([[True], np.diff(keys[order]) != 0, [True]]))
        for i in np.argsort(-np.diff(edges)):
            alike = np.sort(some[order[edges[i] : edges[i + 1]]])
            own = work._replace(features=len(alike), own_weights=work.own_weights or kind == "as weights")
            group = _shared_group(own, work, alike, kind) if alike.size and task.can_share(own) else None
            if group is None:
                break
            yield group


def _shared_group(
    work: Workload, whole: Workload, features: HostArray, gaps: Literal["unknown", "same", "as weights"]
) -> Group | None:
    """These features on one geometry, if that beats their share of giving the `whole` one each."""
    shared, own = best_engine(work, shared=True), best_engine(whole, shared=False)
    gains = shared.seconds < own.seconds * work.features / whole.features
    if shared.seconds and own.seconds:  # neither was asked for by name
        if work.method.family != "gaussian":
            gains = work.features > 1  # their likelihoods can then be summed over a few points
        elif own.engine is OwnTiles and work.one_matrix and work.features == whole.features:
            gains = True  # the same tiles, with less to do for each
        elif work.features == 1 < whole.features and work.method.predictors > 1:
            gains = False  # the same tiles, but without company
    if not gains:
        return None
    if not _compiler_works(shared.engine):
        return _shared_group(work, whole, features, gaps)
    return _chosen(Group(shared.engine, work, features, gaps))


def gapped_group(work: Workload, widths: HostArray, gaps: Gaps, features: HostArray) -> Group | None:
    """Features whose gaps differ, side by side on the table's rows, if that beats a geometry for each.

    Those rows must all be usable, and be the targets.
    """
    features = features[(2 * gaps.counts[features] > work.rows) & (widths[features] == widths[features[0]])]
    if not (features.size and work.one_matrix) or work.method.relative:
        return None
    share = 1 - float(gaps.counts[features].mean()) / work.rows
    work = work._replace(features=len(features), sparsity=None)
    gapped, own = work._replace(gap_share=share), best_engine(work, shared=False)
    if not (share and NumbaColumns.supports(gapped)) or work.method.rare_options:
        return None
    if named := settings.get().engines:
        gains = NumbaColumns.name in named
    else:
        gains = own.engine.compiler == "numba" and NumbaColumns.seconds(gapped) < own.engine.seconds(work)
    return (
        Group(NumbaColumns, gapped, features, "left in") if gains and _compiler_works(NumbaColumns) else None
    )


def own_group(work: Workload, features: HostArray) -> Group:
    work = work._replace(features=len(features))
    engine = best_engine(work, shared=False).engine
    return (
        _chosen(Group(engine, work, features, "own"))
        if _compiler_works(engine)
        else own_group(work, features)
    )


def should_compile(numpy_seconds: float) -> bool:
    """Whether work that is estimated to take NumPy this long goes to numba."""
    compiled = settings.get().compiled
    if compiled != "auto":
        return compiled
    return numpy_seconds >= tuning.NUMBA_LEAST_SECONDS and _numba_may_work() and _why_no_numba() is None


@cache
def _numba_installed() -> bool:
    return find_spec("numba") is not None


def _numba_may_work() -> bool:
    """Importing it takes a while, so until an engine needs it, it is taken to work."""
    return _numba_installed() and not (_why_no_numba.cache_info().currsize and _why_no_numba())


@cache
def _why_no_numba() -> str | None:
    try:
        from .._engines.loops.with_numba import compiler_is_disabled
    except Exception as error:
        reason = f"{type(error).__name__}: {error}"
    else:
        if not compiler_is_disabled():
            return None
        reason = "NUMBA_DISABLE_JIT is set"
    log.info("not using numba (%s)", reason)
    return reason


def _compiler_works(engine: Engine) -> bool:
    """If it does not, `best_engine` passes that engine over from now on."""
    if engine.compiler != "numba" or (reason := _why_no_numba()) is None:
        return True
    if settings.get().compiled is True or settings.get().engines:
        raise ImportError(f"compiled=True needs a working numba ({reason}). Install the fast extra")
    return False
