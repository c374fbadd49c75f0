"""What an engine is asked before it gets any data: can it do this work, how fast, and in what blocks?"""

from typing import TYPE_CHECKING, Literal, NamedTuple, Protocol

from .. import _tuning as tuning
from .._backend.context import Context, DeviceKind
from .._data.columns import Sparsity
from .._local.geometry import Geometry
from .._local.method import Method, RareOption

if TYPE_CHECKING:
    from .matrix import SmootherMatrix

# With one predictor and more rows than this, what depends on x alone is interpolated between some targets.
EXACT_ROWS = 10_000
SAMPLED_TARGETS = 1000  # roughly how many that takes
# Vertices of the interpolated surface in a window. Each further predictor doubles them.
VERTICES = 10

# What is needed of the smoother matrix L beyond its products with y: its diagonal, L∘L, or tr M².
Needs = Literal["leverage", "squares", "traces"] | None
Compiler = Literal["numba", "cupy"] | None


class Workload(NamedTuple):
    """The size and kind of a job, without its data."""

    method: Method
    rows: int
    targets: int
    features: int
    window_share: float  # of the rows, in a typical window
    device: DeviceKind = "cpu"
    own_weights: bool = False  # whether features that share their rows differ in prior weights
    float32: bool = False  # whether y is, and is only multiplied by L
    sparsity: Sparsity | None = None  # if y is sparse, and is only multiplied by L
    needs: Needs = None
    candidates: int = 1  # how many widths are fitted to each feature
    plain_fit: bool = True  # whether the result is the fit itself
    gap_share: float = 0.0  # of the cells, if features that share a geometry come with their gaps

    @property
    def one_matrix(self) -> bool:
        """Whether all features on one geometry have the same smoother matrix."""
        return self.method.linear and not self.own_weights

    @property
    def longest(self) -> int:
        return max(self.rows, self.targets)

    @property
    def window(self) -> float:
        """The rows in a typical window."""
        return min(self.window_share, 1.0) * self.rows

    @property
    def passes(self) -> int:
        """Over each feature. Robust selection has one robust fit, and then plain ones."""
        return self.candidates + self.method.iterations + (self.candidates > 1 and not self.method.linear)

    @property
    def local_fits(self) -> float:
        """For one feature, over all passes."""
        if self.method.interpolate:
            vertices = VERTICES << (self.method.predictors - 1)
            return (1 + self.method.iterations) * self.rows * vertices / max(self.window, vertices)
        return self.candidates * self.targets + self.method.iterations * self.rows

    @property
    def cells_ns(self) -> float:
        """The CPU's time for one feature's reading, writing, robust weights and blending."""
        cells = self.candidates * (self.targets + self.rows) + self.rows * self.method.iterations
        return cells * (tuning.CELL_NS + tuning.BLEND_CELL_NS * self.method.interpolate)

    @property
    def densify_ns(self) -> float:
        """The time to make one feature dense."""
        return 0.0 if self.sparsity is None else self.sparsity.stored * tuning.DENSIFY_STORED_NS

    @property
    def inspected_pairs(self) -> float:
        """How many entries of each geometry's L are looked at for what the job `needs`."""
        if self.needs is None:
            return 0.0
        sampled = self.rows > EXACT_ROWS and self.method.predictors == 1
        targets = SAMPLED_TARGETS if sampled else self.targets
        return self.candidates * targets * (self.window + tuning.TILE_MARGIN_ROWS)

    @property
    def rows_per_fit(self) -> float:
        """At least 1. Running sums and trees pass over all the rows, however few the targets."""
        return max(1.0, self.rows * (1 + self.method.iterations) / max(self.local_fits, 1))


class Blocking(NamedTuple):
    """How features are passed to an engine."""

    features: int  # the most in a block
    parallel: bool  # whether threads take a block each. Otherwise they share the targets of each in turn


class Engine(Protocol):
    """A subclass of `SmootherMatrix` with these class members. Constructing it prepares a geometry."""

    name: str
    shared: bool  # whether it takes one geometry with many columns, or many geometries with one each
    reads_sparse: bool  # whether its y is a `SparseBlock`

    @property
    def options(self) -> tuple[RareOption, ...]:
        """Those that it knows."""

    @property
    def compiler(self) -> Compiler: ...

    def supports(self, work: Workload) -> bool:
        """False unless it is known to be right."""

    def seconds(self, work: Workload) -> float:
        """An estimate, for one CPU core or for an H100."""

    def blocking(self, work: Workload, context: Context) -> Blocking:
        """Blocks that keep within the context's memory."""

    def __call__(
        self, work: Workload, context: Context, geometry: Geometry, passes: int = 1
    ) -> "SmootherMatrix":
        """The geometry is `smoother.prepared`, and each column will be fitted that many `passes`."""


def blocking_for_own_windows(
    work: Workload, context: Context, cells: float, most: int | None = None
) -> Blocking:
    """For engines with a geometry for each feature: about that many `cells`, or `most` features."""
    vectors = 24 + 4 * work.method.predictors + 6 * (work.candidates - 1)  # that a feature needs at once
    size = context.batch(2 * 8 * vectors * work.longest, cells / work.longest)
    size = size if most is None else min(size, most)
    least_bytes = 8 * (12 * work.longest + (work.needs == "traces") * work.rows * work.window)
    enough_blocks = -(-work.features // size) >= context.threads
    return Blocking(size, parallel=enough_blocks and context.batch(least_bytes, 2) > 1)


def own_windows_seconds(work: Workload, fit_ns: float, inspect_pair_ns: float) -> float:
    """On the CPU, for an engine with a geometry for each feature and these times for a fit and a pair."""
    handling = tuning.GATHERS_PER_CELL * work.cells_ns + work.densify_ns
    return (
        1e-9 * work.features * (work.local_fits * fit_ns + work.inspected_pairs * inspect_pair_ns + handling)
    )


def gpu_own_windows_seconds(work: Workload, fit_ns: float, inspect_pair_ns: float) -> float:
    """The same on a device."""
    handling = tuning.GPU_OWN_CELL_SHARE * work.cells_ns
    each = work.local_fits * fit_ns + work.inspected_pairs * inspect_pair_ns + handling
    return 1e-9 * (tuning.GPU_KERNEL_SETUP_NS + work.features * each)
