"""The injection sequence: each row's role and batch, the run order, and between which knots each row lies."""

from typing import Any, NamedTuple

import array_api_compat as compat
import numpy as np

from .._backend.arrays import HostArray, to_host
from .._data.arrays import as_floats
from .._data.coordinates import Ruler
from .._data.matrix import Matrix


class Knots(NamedTuple):
    """The m injections at which a trend is fitted, and where the n injections lie between them."""

    batch: HostArray  # (m,)
    before: HostArray  # (n,): the knot from which each injection's trend starts
    share: HostArray  # (n,): how far the injection lies towards the next knot, and 0 beyond the ends
    covered: HostArray  # (n,): whether its batch has a knot at all


class Sequence:
    """The n injections, on the host, sorted by batch and within a batch by run order.

    `rows` holds the row of y that each came from, and `rank` is its inverse. The q *anchors* are the
    injections that trends are fitted to: the QCs or, without any, the study samples.
    """

    def __init__(self, matrix: Matrix, qc: Any, batch: Any, study: Any = None) -> None:
        if matrix.rows == 0:
            raise ValueError(f"y has no injections along axis {matrix.axis}")
        order = matrix.per_row(matrix.labels.x, "order", dates=True)
        time = _times(order, matrix)
        is_qc, is_study = _roles(qc, study, matrix)
        self.labels, row_batch = _batches(batch, matrix)
        self.batches = len(self.labels)
        self.has_qcs = qc is not None

        self.rows = np.lexsort((time, row_batch))
        self.rank = np.argsort(self.rows)
        self.order = order[self.rows]  # as given, such as dates
        self.time = time[self.rows]
        self.batch = row_batch[self.rows]
        self.is_qc = is_qc[self.rows]
        self.is_study = is_study[self.rows]
        self._refuse_repeats()

        self.is_anchor = self.is_qc if self.has_qcs else self.is_study
        self.anchors = np.flatnonzero(self.is_anchor)
        self.anchor_batch = self.batch[self.anchors]
        self.anchor_starts = self.starts_of(self.anchor_batch)

    def starts_of(self, batch: HostArray) -> HostArray:
        """Where each batch starts among ascending batch numbers, and where the last one ends."""
        return np.searchsorted(batch, np.arange(self.batches + 1))

    def knots(self, is_knot: HostArray) -> Knots:
        time = self.time[is_knot]
        starts = self.starts_of(self.batch[is_knot])
        passed = np.cumsum(is_knot)
        first = starts[self.batch]
        last = starts[self.batch + 1] - 1
        before = np.minimum(np.maximum(passed - 1, first), len(time) - 1)
        inside = (passed > first) & (passed <= last)
        left = before[inside]
        share = np.zeros(len(is_knot))
        share[inside] = (self.time[inside] - time[left]) / (time[left + 1] - time[left])
        return Knots(self.batch[is_knot], before, share, first <= last)

    def _refuse_repeats(self) -> None:
        (repeats,) = np.nonzero((np.diff(self.time) == 0) & (np.diff(self.batch) == 0))
        if len(repeats):
            row, other = self.rows[repeats[0] : repeats[0] + 2]
            label = self.labels.tolist()[self.batch[repeats[0]]]
            where = "; if it restarts in each batch, pass batch" if label is None else f" of batch {label!r}"
            raise ValueError(f"order must not repeat, but is the same in rows {row} and {other}{where}")


def refuse_gaps(missing: HostArray, name: str) -> None:
    if missing.any():
        raise ValueError(
            f"{name} is missing for {missing.sum()} of the injections, the first in row {missing.argmax()}; "
            "fill it in, or leave those rows out"
        )


def _times(order: HostArray, matrix: Matrix) -> HostArray:
    matrix.check_length(order, "order")
    time = to_host(Ruler(order, None, "order")(order))
    refuse_gaps(~np.isfinite(time), "order")
    return time


def _roles(qc: Any, study: Any, matrix: Matrix) -> tuple[HostArray, HostArray]:
    """Which rows are QCs, and which are study samples."""
    is_qc = np.zeros(matrix.rows, bool)
    if qc is not None:
        wanted = "True for each QC injection and False for the others, such as kind == 'QC', or None"
        is_qc = _flags(qc, "qc", wanted, matrix)
    if study is None:
        return is_qc, ~is_qc
    wanted = "True for each study sample and False for the others, such as kind == 'sample'"
    is_study = _flags(study, "study", wanted, matrix)
    if (both := is_qc & is_study).any():
        raise ValueError(f"row {both.argmax()} is marked by both qc and study; pass study & ~qc")
    return is_qc, is_study


def _flags(values: Any, name: str, wanted: str, matrix: Matrix) -> HostArray:
    try:
        flags = to_host(as_floats(matrix.per_row(values, name)))
    except TypeError as error:
        raise TypeError(f"{name} must be {wanted} ({error})") from None
    if (odd := flags[(flags != 0) & (flags != 1) & ~np.isnan(flags)]).size:
        raise ValueError(f"{name} must be {wanted}; got the value {odd[0]:g}")
    matrix.check_length(flags, name)
    refuse_gaps(np.isnan(flags), name)
    if not flags.any():
        raise ValueError(f"{name} must be {wanted}; got False for all {len(flags)}")
    return flags.astype(bool)


def _is_missing(label: Any) -> bool:
    # NaN and NaT differ from themselves, and pandas' NA does not say.
    return label is None or not isinstance(same := label == label, bool | np.bool_) or not same


def host_labels(values: Any) -> tuple[HostArray, HostArray]:
    """Unlabelled values of any kind as a NumPy array, and which of them are missing."""
    if isinstance(values, list | tuple):
        values = np.array(values, object)  # or a NaN amid text would become the text "nan"
    labels = np.asarray(to_host(values) if compat.is_array_api_obj(values) else values)
    missing = np.array([_is_missing(label) for label in labels.ravel().tolist()], bool).reshape(labels.shape)
    if np.ma.isMaskedArray(values):
        missing |= values.mask
    return labels, missing


def sorted_labels(labels: HostArray, name: str) -> tuple[HostArray, HostArray]:
    """The distinct labels, and each one's position among them."""
    try:
        return np.unique(labels, return_inverse=True)
    except TypeError:
        kinds = " and ".join(sorted({type(label).__name__ for label in labels}))
        raise TypeError(f"{name} must hold labels of one kind that can be sorted; got {kinds}") from None


def _batches(batch: Any, matrix: Matrix) -> tuple[HostArray, HostArray]:
    if batch is None:
        return np.array([None]), np.zeros(matrix.rows, np.int64)
    labels, missing = host_labels(matrix.labels.samples(batch, "batch"))
    matrix.check_length(labels, "batch")
    refuse_gaps(missing, "batch")
    return sorted_labels(labels, "batch")


def short_runs(group: HostArray, counted: HostArray, longest: int) -> HostArray:
    """Cut the `counted` members of each ascending `group` into even runs, and number all members by run.

    A member that is not counted joins the run before it.
    """
    group = group[counted]
    first = np.searchsorted(group, group)
    length = np.searchsorted(group, group, "right") - first
    part = (np.arange(len(group)) - first) * -(-length // longest) // length
    starts_run = np.zeros(len(counted), bool)
    starts_run[np.flatnonzero(counted)[1:]] = (np.diff(group) != 0) | (np.diff(part) != 0)
    return np.cumsum(starts_run)
