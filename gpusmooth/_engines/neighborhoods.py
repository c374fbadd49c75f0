"""Narrow windows in several predictors: L as a sparse matrix, with entries for each target's nearest rows."""

import math
from collections.abc import Callable
from functools import partial, reduce
from itertools import count
from operator import mul
from threading import Lock
from typing import Any, TypeVar, cast

import numpy as np

from .. import _tuning as tuning
from .._backend.arrays import Array, HostArray, contiguous, dot, empty, gather, is_host, namespace
from .._backend.context import Context
from .._local.geometry import Fit, Geometry
from .._local.ldl import lower_triangle
from .._local.smoother import either
from .matrix import SmootherMatrix
from .moments import moment_matrices, solve_moments
from .neighbor_lists import Neighborhoods, NeighborLists, Part, uses_tree
from .protocol import Blocking, Workload, blocking_for_own_windows
from .tiles import OwnTiles, products_in_a_pass

Made = TypeVar("Made")


class SparseRows:
    """Some rows of a matrix with n columns, from their (t, k) entries and the columns that those are in."""

    def __init__(self, entries: Array, columns: Array, n: int) -> None:
        from scipy.sparse import csr_array

        self._csr = None
        if not is_host(entries):
            self._entries = entries
            self._columns = columns
            return
        index = np.int32 if n < 2**31 else np.int64
        starts = np.arange(0, entries.size + 1, entries.shape[1], dtype=index)
        self._csr = csr_array(
            (np.array(entries).ravel(), np.array(columns, index).ravel(), starts), (len(starts) - 1, n)
        )
        self._csr.eliminate_zeros()

    def times(self, y: Any) -> Array:
        """(t, columns) from (n, columns) values, which on the host are contiguous or CSR."""
        if self._csr is None:
            return (self._entries[:, None, :] @ gather(y[None, ...], self._columns))[:, 0, :]
        if isinstance(y, np.ndarray):
            return cast(Array, self._csr @ y)
        product: HostArray = (self._csr @ y).toarray()
        # NaN, the mark of an empty window, must reach features that store nothing.
        product[np.isnan(self._csr.sum(axis=1))] = np.nan
        return product

    def add_transposed(self, total: Array, values: Array) -> None:
        """Add the transpose's product with (t, columns) values to the (n, columns) total."""
        if self._csr is None:
            products = self._entries[..., None] * values[:, None, :]
            cast(Any, namespace(total)).add.at(total, self._columns, products)
        else:
            reached = np.unique(self._csr.indices)
            total[reached] += self._csr[:, reached].T @ values


class _SparseMatrix(SmootherMatrix):
    """For one geometry, in NumPy or CuPy. Only `residual_traces`, which is given few rows, takes tiles."""

    options = ("min_bandwidth",)

    @staticmethod
    def supports(work: Workload) -> bool:
        return work.device != "other" and work.method.predictors > 1

    def __init__(self, work: Workload, context: Context, geometry: Geometry, passes: int = 1) -> None:
        super().__init__(work, context, geometry, passes)
        self._rows = geometry.x[0].shape[1]
        self._calls = count()
        self._finding = Lock()
        self._found: NeighborLists | None = None

    @property
    def _lists(self) -> NeighborLists:
        with self._finding:
            if self._found is None:
                method = self.geometry.method
                # A piece's temporaries get a quarter of the memory.
                pair_bytes = 4 * 8 * (6 + 3 * method.predictors + method.terms**2)
                target_bytes = 4 * 8 * self.columns * (1 if self.work.one_matrix else 2 * method.terms**2)
                if not self.context.on_host:
                    pair_bytes += 2 * 8 * self.columns
                self._found = NeighborLists(self.geometry, self.context, pair_bytes, target_bytes)
            return self._found

    def _for_each(
        self,
        kind: str,
        pair_bytes: int,
        make: Callable[[Neighborhoods], Made],
        use: Callable[[Array, Made], None],
    ) -> None:
        """Call `use` with some targets at a time and what `make` gives for them, which may be kept."""
        lists = self._lists

        def make_all(part: Part) -> list[tuple[Array, Made]]:
            return [(found.targets, make(found)) for found in lists.neighborhoods(part)]

        def use_all(part: Part) -> None:
            size = pair_bytes * part.width * (part.places.stop - part.places.start)
            for targets, made in self._keep(kind, part.places.start, size, partial(make_all, part)):
                use(targets, made)

        # Threads with other columns start elsewhere, so that they share the making of L instead of waiting.
        start = next(self._calls) * len(lists.parts) // self.context.threads % len(lists.parts)
        self.context.map(use_all, lists.parts[start:] + lists.parts[:start])

    def _for_each_regression(self, use: Callable[[Array, Neighborhoods], None]) -> None:
        self._for_each("regressions", 8 * (3 + len(self.geometry.x)), lambda found: found, use)

    def _sparse(self, entries: Array, found: Neighborhoods, dtype: Any) -> list[SparseRows]:
        """One matrix for each t of (matrices·t, 1, k) entries."""
        xp = self.context.xp
        entries = xp.reshape(xp.astype(entries, dtype, copy=False), (-1, *found.rows.shape))
        return [SparseRows(each, found.rows, self._rows) for each in xp.unstack(entries)]

    def _outputs(self, y: Array, columns: int, *, slopes: bool, leverage: bool) -> Fit:
        targets = self.geometry.at[0].shape[1]
        return Fit(
            empty((1, targets, columns), y),
            empty((len(self.geometry.x), targets, columns), y) if slopes else None,
            empty((1, targets, 1), y) if leverage else None,
        )

    def fit(
        self,
        y: Array,
        robust: Array | None = None,
        prior: Array | None = None,
        *,
        slopes: bool = False,
        leverage: bool = False,
    ) -> Fit:
        factors = [factor[0, ...] for factor in (prior, robust) if factor is not None]
        by_column = prior is None and self.columns <= (tuning.UNSHARED_MOMENT_COLUMNS if factors else 1)
        if factors and (self.columns > 1 or not by_column):
            leverage = False  # each column has its own
        out = self._outputs(y, y.shape[2], slopes=slopes, leverage=leverage)
        if by_column:
            self._for_each_regression(partial(self._solve_each_column, y, robust, out))
        elif factors:
            return self._solve_moments(y[0, ...], contiguous(reduce(mul, factors)), out)
        else:
            self._multiply(contiguous(y[0, ...]), out)
        return out

    def fit_into(self, y: Array, out: Array) -> None:
        """Set the (m, k) `out` to L·y, for contiguous or CSR (n, k) values. Nothing else as large is made."""
        self._room = 0  # no later block will need L again
        self._multiply(y, Fit(out[None, ...]))

    def _multiply(self, y: Any, out: Fit) -> None:
        slopes, leverage = out.slopes is not None, out.leverage is not None

        def make(found: Neighborhoods) -> tuple[list[SparseRows], Array | None]:
            fit = found.regression.fit(None, slopes=slopes, leverage=leverage)
            return self._sparse(_entries(fit), found, out.values.dtype), fit.leverage

        def use(targets: Array, made: tuple[list[SparseRows], Array | None]) -> None:
            for output, rows in zip(_layers(out), made[0], strict=True):
                output[targets] = rows.times(y)
            if out.leverage is not None and made[1] is not None:
                out.leverage[0, targets] = made[1][:, 0, :]

        size = len(_layers(out)) * _entry_bytes(out.values)
        self._for_each(f"entries {out.values.dtype} {slopes} {leverage}", size, make, use)

    def _solve_each_column(
        self, y: Array, robust: Array | None, out: Fit, targets: Array, found: Neighborhoods
    ) -> None:
        xp = self.context.xp
        for column in range(y.shape[2]):
            one = slice(column, column + 1)
            fit = found.regression.fit(
                xp.astype(gather(y[..., one], found.rows), xp.float64, copy=False),
                None if robust is None else gather(robust[..., column], found.rows),
                slopes=out.slopes is not None,
                leverage=out.leverage is not None,
            )
            for output, part in zip(out, fit, strict=True):
                if output is not None:
                    output[:, targets, one] = xp.reshape(part, (output.shape[0], -1, 1))

    def _solve_moments(self, y: Array, weights: Array, out: Fit) -> Fit:
        """For (n, k) values with weights of their own."""
        xp, terms, slopes = self.context.xp, self.geometry.method.terms, out.slopes is not None
        weighted_y = contiguous(weights * y)
        doubts = []

        def make(found: Neighborhoods) -> tuple[list[SparseRows], Array]:
            matrices, at_target = moment_matrices(found.regression, slopes=slopes)
            return self._sparse(matrices, found, y.dtype), at_target

        def use(targets: Array, made: tuple[list[SparseRows], Array]) -> None:
            matrices, at_target = made
            gram = xp.stack([matrix.times(weights) for matrix in matrices])
            right = xp.stack([matrix.times(weighted_y) for matrix in matrices[:terms]])
            fit = solve_moments(self.geometry, gram, right, at_target)
            doubts.append(fit.doubtful)
            for output, part in zip(_layers(out), _layers(fit), strict=True):
                output[targets] = part

        self._for_each(f"moments {slopes}", len(lower_triangle(terms)) * _entry_bytes(y), make, use)
        return out._replace(doubtful=either(*doubts))

    def rmatmul(self, values: Array, slopes: Array | None = None) -> Array:
        xp, factors = self.context.xp, _layers(Fit(values, slopes))
        total = xp.zeros((1, self._rows, values.shape[2]), dtype=values.dtype, device=self.context.device)
        adding = Lock()

        def make(found: Neighborhoods) -> list[SparseRows]:
            entries = _entries(found.regression.fit(None, slopes=slopes is not None))
            return self._sparse(xp.where(xp.isnan(entries), 0.0, entries), found, values.dtype)

        def use(targets: Array, matrices: list[SparseRows]) -> None:
            for factor, rows in zip(factors, matrices, strict=True):
                with adding:
                    rows.add_transposed(total[0, ...], factor[targets])

        self._for_each(
            f"transposed {values.dtype} {len(factors)}", len(factors) * _entry_bytes(values), make, use
        )
        return total

    def fit_variance(self, variances: Array) -> tuple[Array, Array]:
        xp, weights, columns = self.context.xp, self.geometry.weights, contiguous(variances[0, ...])
        values, _, freedom, _ = self._outputs(variances, variances.shape[2], slopes=False, leverage=True)
        assert freedom is not None

        def make(found: Neighborhoods) -> tuple[SparseRows, Array]:
            shares = found.regression.fit(None).values ** 2
            if weights is not None:
                shares /= gather(xp.where(weights > 0, weights, 1.0), found.rows)[:, None, :]
            return self._sparse(shares, found, variances.dtype)[0], xp.sum(shares, axis=-1) ** 2 / dot(
                shares, shares
            )

        def use(targets: Array, made: tuple[SparseRows, Array]) -> None:
            values[0, targets] = made[0].times(columns)
            freedom[0, targets] = made[1]

        self._for_each("shares", _entry_bytes(variances), make, use)
        return values, freedom

    def for_each_target(self, describe: Callable[..., Array], count: int, *of_rows: Array | None) -> Array:
        numbers = empty((*self.geometry.at[0].shape, count), self.geometry.at[0])

        def use(targets: Array, found: Neighborhoods) -> None:
            own = (None if array is None else gather(array, found.rows) for array in of_rows)
            numbers[0, targets] = describe(found.regression, *own)[:, 0, :]

        self._for_each_regression(use)
        return numbers


def _entry_bytes(values: Array) -> int:
    """Of a sparse matrix that multiplies them, with its index."""
    return (4 if values.dtype == np.float32 else 8) + (4 if is_host(values) else 8)


def _entries(identity: Fit) -> Array:
    """From a fit of the identity, the entries for its values and then for any slopes."""
    if identity.slopes is None:
        return identity.values
    return namespace(identity.values).concat([identity.values, identity.slopes])


def _layers(fit: Fit) -> list[Array]:
    """The (m, k) values of one geometry, and then each of its slopes."""
    return [layer for part in fit[:2] if part is not None for layer in namespace(part).unstack(part)]


class SparseNeighborhoods(_SparseMatrix):
    name = "sparse_neighborhoods"
    shared = True

    @staticmethod
    def seconds(work: Workload) -> float:
        if not work.one_matrix and not work.own_weights and work.features <= tuning.UNSHARED_MOMENT_COLUMNS:
            return _seconds(work, _search_ns(work), work.features * work.passes, 0.0)
        products = products_in_a_pass(work)
        pair_ns = tuning.NEIGHBOR_PRODUCT_NS / (2 if work.float32 else 1)
        if work.window * work.features > tuning.NEIGHBOR_CACHED_CELLS:
            pair_ns *= 2
        column_ns = products * work.window * pair_ns + (products - 1) * tuning.SOLVE_PRODUCT_NS
        solves = work.candidates * (1 if work.one_matrix else tuning.NEIGHBOR_MOMENT_SOLVES)
        return _seconds(work, work.candidates * _search_ns(work), solves, column_ns)

    @staticmethod
    def blocking(work: Workload, context: Context) -> Blocking:
        """Half the memory is for a block, its copy without offsets, and its result; or more such arrays."""
        vectors = 3 if work.one_matrix and work.plain_fit else 10
        feature_bytes = 2 * vectors * (4 if work.float32 else 8) * work.longest
        kept = 12 * products_in_a_pass(work) * work.candidates * work.local_fits * work.window / work.passes
        if kept > context.memory / 4:
            # Each block searches anew, so there should be few.
            return Blocking(max(context.memory // feature_bytes, 1), parallel=False)
        return Blocking(context.batch(feature_bytes, math.inf), parallel=True)


class OwnNeighborhoods(_SparseMatrix):
    """Gaps change a feature's windows, and its scale for each predictor, so it has a search of its own."""

    name = "own_neighborhoods"
    shared = False

    def __new__(cls, work: Workload, context: Context, geometry: Geometry, passes: int = 1) -> Any:
        """Its blocks hold one feature. A caller that has several geometries all the same gets tiles."""
        if len(geometry.counts) > 1:
            return OwnTiles(work, context, geometry, passes)
        return super().__new__(cls)

    @staticmethod
    def seconds(work: Workload) -> float:
        one = work._replace(features=1)
        return work.features * _seconds(one, work.candidates * _search_ns(work), work.passes, 0.0)

    @staticmethod
    def blocking(work: Workload, context: Context) -> Blocking:
        return blocking_for_own_windows(work, context, work.longest, 1)


def stays_sparse(work: Workload) -> bool:
    """Whether y stores so few values that a product of two sparse matrices beats making it dense."""
    return work.sparsity is not None and work.sparsity.stored < tuning.NEIGHBOR_SPARSE_SHARE * work.rows


def _search_ns(work: Workload) -> float:
    """For one target."""
    method = work.method
    if uses_tree(method):
        tree_ns = tuning.TREE_TARGET_NS + work.window * tuning.TREE_NEIGHBOR_NS * 1.25 ** (
            method.predictors - 2
        )
        return tree_ns if work.device == "cpu" else tree_ns / tuning.GPU_HOST_CORES
    if not (method.adaptive and method.kernel.compact):
        return math.inf  # in many dimensions, a radius holds either no rows or most
    product_ns = work.rows * (tuning.PRODUCT_SEARCH_PAIR_NS + tuning.PRODUCT_PAIR_NS * method.predictors)
    return product_ns if work.device == "cpu" else product_ns / tuning.GPU_WORTH_CORES


def _seconds(work: Workload, search_ns: float, solves: float, column_ns: float) -> float:
    """From the times for a target's search, and for one column's fit there; and how often it is solved."""
    method = work.method
    targets = work.local_fits / work.passes
    solve_ns = work.window * tuning.NEIGHBOR_NS * (2 + method.predictors + method.terms**2 / 4)
    feature_ns = work.local_fits * column_ns + work.cells_ns + work.densify_ns
    arithmetic_ns = targets * solves * solve_ns + work.features * feature_ns
    if work.device != "cpu":
        return 1e-9 * (
            tuning.GPU_ARRAY_SETUP_NS + targets * search_ns + arithmetic_ns / tuning.GPU_WORTH_CORES
        )
    return 1e-9 * (tuning.NEIGHBORHOODS_SETUP_NS + targets * search_ns + arithmetic_ns)
