"""The injection sequence: which rows are QCs, in what order, and between which QCs each row lies."""

from typing import Any, NamedTuple

import array_api_compat as compat
import numpy as np

from .._backend.arrays import Array, to_host
from .._data.arrays import as_floats
from .._data.coordinates import Ruler
from .._data.matrix import Matrix


class Knots(NamedTuple):
    """The m injections at which a trend is fitted, by batch and then in run order."""

    batch: Array  # (m,)
    before: Array  # (n,): the knot from which each row's trend starts, or m if its batch has none
    share: Array  # (n,): how far the row lies towards the next knot, and 0 beyond the ends


class Sequence:
    """All on the host. The q QCs are numbered by batch, and within a batch by run order."""

    def __init__(self, matrix: Matrix, qc: Any, batch: Any) -> None:
        if matrix.rows == 0:
            raise ValueError(f"y has no injections along axis {matrix.axis}")
        self.order = matrix.per_row(matrix.labels.x, "order", dates=True)
        self.row_time, self.is_qc = _times(self.order, matrix), _flags(qc, matrix)
        self.labels, self.row_batch = _batches(batch, matrix)
        self.ranked = np.lexsort((self.row_time, self.row_batch))
        self._refuse_repeats()
        self.qc_rows = self.ranked[self.is_qc[self.ranked]]
        self.time, self.batch = self.row_time[self.qc_rows], self.row_batch[self.qc_rows]
        self.qcs, self.batches = len(self.qc_rows), len(self.labels)
        self.starts = self.starts_of(self.batch)

    def starts_of(self, batch: Array) -> Array:
        """Where each batch starts among ascending batch numbers, and where the last one ends."""
        return np.searchsorted(batch, np.arange(self.batches + 1))

    def knots(self, is_knot: Array) -> Knots:
        rows = self.ranked[is_knot[self.ranked]]
        time, batch = self.row_time[rows], self.row_batch[rows]
        starts, passed = self.starts_of(batch), np.empty(len(is_knot), np.int64)
        passed[self.ranked] = np.cumsum(is_knot[self.ranked])
        first, last = starts[self.row_batch], starts[self.row_batch + 1] - 1
        before = np.where(first <= last, np.maximum(passed - 1, first), len(rows))
        inside, share = (passed > first) & (passed <= last), np.zeros(len(is_knot))
        left = before[inside]
        share[inside] = (self.row_time[inside] - time[left]) / (time[left + 1] - time[left])
        return Knots(batch, before, share)

    def _refuse_repeats(self) -> None:
        time, batch = self.row_time[self.ranked], self.row_batch[self.ranked]
        (repeats,) = np.nonzero((np.diff(time) == 0) & (np.diff(batch) == 0))
        if len(repeats):
            row, other = self.ranked[repeats[0] : repeats[0] + 2]
            label = self.labels.tolist()[self.row_batch[row]]
            where = "; if it restarts in each batch, pass batch" if label is None else f" of batch {label!r}"
            raise ValueError(f"order must not repeat, but is the same in rows {row} and {other}{where}")


def _refuse_gaps(missing: Array, name: str) -> None:
    if missing.any():
        raise ValueError(
            f"{name} is missing for {missing.sum()} of the injections, the first in row {missing.argmax()}; "
            "fill it in, or leave those rows out"
        )


def _times(order: Array, matrix: Matrix) -> Array:
    matrix.check_length(order, "order")
    time = Ruler(order, None, "order")(order)
    _refuse_gaps(~np.isfinite(time), "order")
    return time


def _flags(qc: Any, matrix: Matrix) -> Array:
    wanted = "qc must be True for each QC injection and False for the others, such as kind == 'QC'"
    try:
        flags = as_floats(matrix.per_row(qc, "qc"))
    except TypeError as error:
        raise TypeError(f"{wanted} ({error})") from None
    if (odd := flags[(flags != 0) & (flags != 1) & ~np.isnan(flags)]).size:
        raise ValueError(f"{wanted}; got the value {odd[0]:g}")
    matrix.check_length(flags, "qc")
    _refuse_gaps(np.isnan(flags), "qc")
    if not flags.any():
        raise ValueError(f"{wanted}; got False for all {len(flags)}")
    return flags == 1


def _is_missing(label: Any) -> bool:
    # NaN and NaT differ from themselves, and pandas' NA does not say.
    return label is None or not isinstance(same := label == label, bool | np.bool_) or not same


def _batches(batch: Any, matrix: Matrix) -> tuple[Array, Array]:
    """The sorted labels, and each row's position among them."""
    if batch is None:
        return np.array([None]), np.zeros(matrix.rows, np.int64)
    batch = matrix.labels.samples(batch, "batch")
    if isinstance(batch, list | tuple):
        batch = np.array(batch, object)  # or a NaN amid text would become the text "nan"
    labels = np.asarray(to_host(batch) if compat.is_array_api_obj(batch) else batch)
    matrix.check_length(labels, "batch")
    missing = np.array([_is_missing(label) for label in labels.tolist()])
    _refuse_gaps(missing | batch.mask if np.ma.isMaskedArray(batch) else missing, "batch")
    try:
        return np.unique(labels, return_inverse=True)
    except TypeError:
        kinds = " and ".join(sorted({type(label).__name__ for label in labels}))
        raise TypeError(f"batch must hold labels of one kind that can be sorted; got {kinds}") from None
