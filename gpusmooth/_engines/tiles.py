"""The two generic engines, which are `SmootherMatrix` as it is and support everything."""

from typing import get_args

from .. import _tuning as tuning
from .._backend.context import Context
from .._config import HOST_MEMORY
from .._local.ldl import lower_triangle
from .._local.method import RareOption
from .matrix import SmootherMatrix
from .protocol import (
    Blocking,
    Workload,
    blocking_for_own_windows,
    gpu_own_windows_seconds,
    own_windows_seconds,
)


def search_ns(work: Workload) -> float:
    """Finding one target's neighbours, which only several predictors make slow."""
    if work.method.predictors == 1:
        return 0.0
    return min(tuning.SEARCH_ROW_NS * work.rows, tuning.SEARCH_TARGET_NS)


def _overheads_ns(work: Workload) -> float:
    """Of the many small tiles along one predictor. A short series has just one."""
    banded = work.method.predictors == 1 and work.rows * work.targets > tuning.TILE_START_PAIRS
    return banded * work.local_fits / work.passes * work.candidates * tuning.TILE_TARGET_NS


def tile_rows(work: Workload) -> float:
    """The rows that a tile of targets reaches on the CPU. In many predictors that is all of them."""
    root = 1 / work.method.predictors
    if root == 1:
        return work.window + tuning.TILE_MARGIN_ROWS
    # Across a tile: its own side, and at each end half a window and the margin for its diagonal.
    side = work.window**root + tuning.TILE_TARGETS**root * (1 + work.method.predictors**0.5 / 2)
    return min(float(side ** (1 / root)), work.rows)


def products_in_a_pass(work: Workload) -> int:
    """On one geometry: L·y, or else every moment."""
    return 1 if work.one_matrix else len(lower_triangle(work.method.terms)) + work.method.terms


def gpu_shared_seconds(work: Workload, setup_ns: float, weight_ns: float) -> float:
    columns = products_in_a_pass(work) * work.features
    pair_ns = weight_ns + tuning.GPU_PRODUCT_PAIR_NS * columns
    if work.method.predictors == 1:
        fit_ns = tuning.GPU_TARGET_NS + (work.window + tuning.GPU_TILE_MARGIN_ROWS) * pair_ns
    else:
        rows = min(tile_rows(work) + tuning.GPU_SPATIAL_TILE_START_PAIRS**0.5, work.rows)
        fit_ns = tuning.TREE_TARGET_NS + rows * pair_ns  # the host puts the targets in order
    inspecting = work.inspected_pairs * tuning.GPU_SQUARES_PAIR_NS
    handling = tuning.GPU_SHARED_CELL_SHARE * columns * work.cells_ns
    return 1e-9 * (setup_ns + inspecting + work.local_fits * fit_ns + handling)


class SharedTiles(SmootherMatrix):
    """Features with the same rows and width have one geometry, and are fitted by matrix products."""

    name = "shared_tiles"
    shared = True
    options = get_args(RareOption)

    @staticmethod
    def supports(work: Workload) -> bool:
        return True

    @staticmethod
    def seconds(work: Workload) -> float:
        if work.candidates > 1 and work.method.iterations:
            plain = work._replace(method=work.method._replace(iterations=0))
            return SharedTiles.seconds(work._replace(candidates=1, needs=None)) + SharedTiles.seconds(plain)
        if work.device != "cpu":
            return gpu_shared_seconds(work, tuning.GPU_ARRAY_SETUP_NS, tuning.GPU_ARRAY_WEIGHT_NS)
        products = products_in_a_pass(work)
        pairs = work.local_fits * tile_rows(work)
        blocks = 1.0
        if not (work.method.predictors > 1 and work.one_matrix and work.plain_fit):  # else fitted in place
            blocks += work.features * work.longest / tuning.SEARCHED_CELLS
        kept = 8 * products * pairs < work.passes * HOST_MEMORY / 4
        weighings = 1.0 if kept else max(blocks - 1, 1.0)
        geometry_ns = (
            products * (tuning.SHARED_SETUP_NS + weighings * pairs * tuning.SHARED_WEIGHT_NS)
            + weighings * pairs * tuning.SHARED_PREDICTOR_NS * (work.method.predictors - 1)
            + work.local_fits * search_ns(work) * blocks
            + work.inspected_pairs * tuning.SQUARES_PAIR_NS
            + _overheads_ns(work)
        )
        feature_ns = (
            products * pairs * tuning.PRODUCT_PAIR_NS / (2 if work.float32 and work.one_matrix else 1)
            + (products - 1) * work.local_fits * tuning.SOLVE_PRODUCT_NS
            + work.cells_ns
            + work.densify_ns
        )
        return 1e-9 * (geometry_ns + work.features * feature_ns)

    @staticmethod
    def blocking(work: Workload, context: Context) -> Blocking:
        """Half the memory is for blocks, and half for the tiles."""
        matrices = 1 if work.one_matrix else len(lower_triangle(work.method.terms))
        if work.one_matrix or (work.method.family != "gaussian" and work.plain_fit and not work.own_weights):
            vectors = 4 if work.plain_fit else 6
        else:
            vectors = 12 + 2 * (matrices + work.method.terms)
        feature_bytes = 2 * 8 * vectors * work.longest
        if 8 * matrices * work.longest * (work.window + tuning.TILE_TARGETS) >= context.memory / 4:
            # The tiles cannot be kept, so there should be few blocks.
            return Blocking(context.memory // feature_bytes, parallel=False)
        if work.method.family != "gaussian":
            in_cache = -(-work.features // context.threads) + 0.0  # each block weighs its tiles anew
        elif work.one_matrix:
            in_cache = max(4 * tuning.BLOCK_CELLS / work.longest, tuning.BLOCK_COLUMNS)
        else:
            in_cache = max(tuning.BLOCK_CELLS / work.longest, tuning.MOMENT_BLOCK_COLUMNS)
        return Blocking(context.batch(feature_bytes, in_cache), parallel=True)


class OwnTiles(SmootherMatrix):
    """Each feature has a geometry of its own, and a block of them is weighed at once."""

    name = "own_tiles"
    shared = False
    options = get_args(RareOption)

    @staticmethod
    def supports(work: Workload) -> bool:
        return True

    @staticmethod
    def seconds(work: Workload) -> float:
        method = work.method
        if work.device != "cpu":
            fit_ns = tuning.GPU_OWN_PAIR_NS * method.terms * work.rows
            return gpu_own_windows_seconds(work, fit_ns, tuning.GPU_SQUARES_PAIR_NS)
        pair_ns = tuning.OWN_PAIR_NS + tuning.OWN_PREDICTOR_NS * method.predictors
        pairs = tile_rows(work) - tuning.TILE_MARGIN_ROWS / 2 * (method.predictors == 1)
        fit_ns = tuning.OWN_TERM_NS * method.terms + pairs * pair_ns + search_ns(work)
        return own_windows_seconds(work, fit_ns, tuning.SQUARES_PAIR_NS) + 1e-9 * _overheads_ns(work)

    @staticmethod
    def blocking(work: Workload, context: Context) -> Blocking:
        if work.method.predictors == 1:
            return blocking_by_pairs(work, context, work.longest * work.window, tuning.OWN_BLOCK_PAIRS)
        # Several predictors are tiled in space for one feature at a time only, so large ones go singly.
        return blocking_by_pairs(work, context, work.longest**2, tuning.OWN_SPATIAL_BLOCK_PAIRS)


def blocking_by_pairs(work: Workload, context: Context, feature_pairs: float, block_pairs: int) -> Blocking:
    feature_pairs = max(feature_pairs, 1)
    most = context.batch(8 * feature_pairs, block_pairs / feature_pairs)
    return blocking_for_own_windows(work, context, tuning.BLOCK_CELLS, most)
