"""Finding each target's k nearest rows in several predictors, without the whole distance matrix in memory."""

from functools import partial
from typing import Protocol

import numpy as np

from .. import _tuning as tuning
from .._backend.arrays import HostArray, slices

# Squares of coordinates up to this, and their sums, are finite in float32.
MOST_SINGLE = 1e15


class NearestRows(Protocol):
    def order(self, at: HostArray) -> HostArray:
        """Of (m, d) targets, in which those that follow each other tend to share rows."""

    def find(self, at: HostArray, k: int, *, precise: bool) -> tuple[HostArray, HostArray]:
        """(m, k) rows, fewer than all, and for each target a distance below which there is no other."""


def nearest_rows(x: HostArray) -> NearestRows:
    """For (n, d) rows that are centred on 0."""
    return TreeSearch(x) if x.shape[1] <= tuning.MOST_TREE_PREDICTORS else ProductSearch(x)


class TreeSearch:
    """A k-d tree, which discards most rows only in few dimensions."""

    def __init__(self, x: HostArray) -> None:
        from scipy.spatial import KDTree

        self._x = x
        self._build = partial(
            KDTree, leafsize=tuning.TREE_LEAF_ROWS, balanced_tree=False, compact_nodes=False
        )
        self._tree = self._build(x)

    def order(self, at: HostArray) -> HostArray:
        return np.asarray((self._tree if at is self._x else self._build(at)).indices)

    def find(self, at: HostArray, k: int, *, precise: bool) -> tuple[HostArray, HostArray]:
        distances, rows = self._tree.query(at, k)
        # A distance that overflows gives the row number n, and settles nothing.
        return np.minimum(rows, len(self._x) - 1), np.nan_to_num(distances[:, -1], posinf=0.0)


class ProductSearch:
    """Takes the distances from one matrix product, as |a − x|² = |a|² − 2·a·x + |x|²."""

    def __init__(self, x: HostArray) -> None:
        self._rows = len(x)
        columns = -(-len(x) // tuning.TOP_K_GROUP_ROWS) * tuning.TOP_K_GROUP_ROWS
        self._double = np.zeros((x.shape[1] + 1, columns))
        self._double[:-1, : len(x)], self._double[-1, : len(x)] = -2.0 * x.T, np.vecdot(x, x)
        self._single = self._double.astype(np.float32) if np.abs(x).max() < MOST_SINGLE else self._double

    def order(self, at: HostArray) -> HostArray:
        return np.arange(len(at))

    def find(self, at: HostArray, k: int, *, precise: bool) -> tuple[HostArray, HostArray]:
        right = self._double if precise or np.abs(at).max() >= MOST_SINGLE else self._single
        left = np.column_stack([at, np.ones(len(at))]).astype(right.dtype)
        rows, last = np.empty((len(at), k), np.int64), np.empty(len(at))
        parts = slices(len(at), max(tuning.TOP_K_PRODUCT_PAIRS // right.shape[1], 16))
        room = np.empty((max(part.stop - part.start for part in parts), right.shape[1]), right.dtype)
        for part in parts:
            squares = np.matmul(left[part], right, out=room[: part.stop - part.start])
            squares[:, self._rows :] = np.inf
            rows[part], last[part] = _smallest(squares, k)
        size = np.vecdot(at, at)
        last = np.maximum(last + size, 0.0)
        # Only a row within that distance could have been missed, and so its own size is bounded too.
        rounding = (len(right) + 3) * np.finfo(right.dtype).eps * (2.0 * np.sqrt(size) + np.sqrt(last)) ** 2
        bounds = np.sqrt(last - rounding - len(right) * np.finfo(right.dtype).tiny)
        return np.minimum(rows, self._rows - 1), np.nan_to_num(bounds, posinf=0.0)


def _smallest(values: HostArray, k: int) -> tuple[HostArray, HostArray]:
    """The (t, k) columns of each row's k smallest values, and the largest of those values.

    They lie in the k groups of columns that have the smallest minima, which are far cheaper to select from.
    """
    groups = values.shape[1] // tuning.TOP_K_GROUP_ROWS
    columns = None
    if 2 * k < groups:
        minima = values.reshape(len(values), -1, groups).min(axis=1)
        best = np.argpartition(minima, k - 1, axis=1)[:, None, :k]
        columns = (best + groups * np.arange(tuning.TOP_K_GROUP_ROWS)[:, None]).reshape(len(values), -1)
        values = values.ravel().take(columns + values.shape[1] * np.arange(len(values))[:, None])
    chosen = np.argpartition(values, k - 1, axis=1)[:, :k]
    last = np.take_along_axis(values, chosen[:, -1:], axis=1)[:, 0]
    return chosen if columns is None else np.take_along_axis(columns, chosen, axis=1), last
