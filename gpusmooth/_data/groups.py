"""Rows that belong to groups, each of which is smoothed alone."""

from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np

from .._backend.arrays import HostArray, to_host
from .arrays import loaded
from .kinds import is_pandas, is_polars, is_xarray


class Groups(NamedTuple):
    """They are numbered in the ascending order of their labels."""

    numbers: HostArray  # (n,): each row's group, and −1 if its label is missing
    sizes: HostArray  # (groups,)
    names: list[Hashable]  # of the columns that hold the labels
    labels: list[Any]  # for each of those, the label of each group, in the column's own container

    @classmethod
    def of(cls, columns: list[Any], rows: int) -> "Groups":
        """Rows are one group if they agree in all the columns."""
        names = [getattr(column, "name", None) for column in columns]
        columns = [_indexable(column, rows) for column in columns]
        numbers = _numbered(columns[0])
        for column in columns[1:]:
            inner = _numbered(column)
            missing = (numbers < 0) | (inner < 0)
            numbers = _numbered(np.ma.MaskedArray(numbers * rows + inner, missing))
        (known,) = np.nonzero(numbers >= 0)
        if not len(known):
            raise ValueError("every label in groups is missing, so there is nothing to smooth")
        sizes = np.bincount(numbers[known])
        examples = np.empty(len(sizes), np.int64)
        examples[numbers[known]] = known
        names = ["group" if name in (None, "") else name for name in names]
        return cls(numbers, sizes, names, [column[examples] for column in columns])

    def rows_in_order(self) -> HostArray:
        """Those of the first group, then those of the second, and so on."""
        # NumPy sorts 16-bit integers in linear time.
        numbers = self.numbers.astype(np.int16) if len(self.sizes) < 2**15 else self.numbers
        return np.argsort(numbers, kind="stable")[len(numbers) - self.sizes.sum() :]


def _indexable(column: Any, rows: int) -> Any:
    """As a NumPy array, a pandas index or a polars Series."""
    if is_xarray(column):
        column = column.to_index() if column.ndim == 1 else column.values
    if is_pandas(column):
        import pandas as pd

        column = pd.Index(column) if column.ndim == 1 else column
    elif isinstance(column, list | tuple):
        # NumPy would turn a NaN among text into the label "nan".
        column = np.array(column, object)
    elif not is_polars(column):
        column = to_host(loaded(column)) if hasattr(column, "shape") else np.asarray(column)
    if tuple(column.shape) != (rows,):
        raise ValueError(f"groups must have a label for each of the {rows} rows; got shape {column.shape}")
    return column


def _numbered(column: Any) -> HostArray:
    """Each label's rank among the distinct ones, and −1 where it is missing."""
    if is_polars(column):
        column = column.fill_nan(None) if column.dtype.is_float() else column
        return np.asarray(column.rank("dense").fill_null(0).to_numpy(), np.int64) - 1
    if is_pandas(column):
        return np.asarray(column.factorize(sort=True)[0], np.int64)
    labels = np.ma.getdata(column)
    if labels.dtype.kind == "O":
        numbers = _numbered_objects(labels.tolist())
        return _numbered(np.ma.MaskedArray(numbers, (numbers < 0) | np.ma.getmask(column)))
    known = (labels == labels) & ~np.ma.getmaskarray(column)
    numbers = np.full(len(labels), -1)
    numbers[known] = np.unique(labels[known], return_inverse=True)[1]
    return numbers


def _numbered_objects(labels: list[Any]) -> HostArray:
    """Only the distinct ones are sorted, since comparing Python objects is slow."""
    # NaN and NaT differ from themselves, and pandas' NA does not know.
    present = [label for label in set(labels) if label is not None and str(label == label) == "True"]
    try:
        rank = {label: number for number, label in enumerate(sorted(present))}
    except TypeError as error:
        raise TypeError(f"the labels in groups must be of one kind: {error}") from None
    return np.array([rank.get(label, -1) for label in labels], np.int64)
