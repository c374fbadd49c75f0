"""The effects that must survive a correction: their design matrix, and each feature's fit to it."""

from numbers import Real
from typing import Any

import numpy as np

from .._backend.arrays import Array, HostArray, column_dots, namespace
from .._backend.context import Context
from .._data.kinds import is_pandas, is_polars
from .._data.matrix import Matrix
from .banded import Groups
from .sequence import Sequence, host_labels, refuse_gaps, short_runs, sorted_labels
from .sums import TINY, column_sums

# Without QCs, effects are found within runs of at most this many samples, over which drift is small.
LONGEST_RUN = 12
# A run's or batch's level is drawn to 0 as by this many samples, so what may be either counts as an effect.
LEVEL_RIDGE = 0.25
# Keeps the equations solvable where a feature was not seen in some group.
EFFECT_RIDGE = 1e-8
# Singular values below this share of the largest are rounding.
RANK_TOLERANCE = 1e-9


def design_matrix(protect: Any, matrix: Matrix, sequence: Sequence) -> HostArray | None:
    """An orthonormal (n, p) basis of the constant and the effects over the study samples, if any."""
    study = sequence.rows[sequence.is_study]
    columns: list[HostArray] = [np.ones((len(study), 1))]
    for values, in_table in _variables(protect, matrix):
        values, missing = host_labels(values)
        matrix.check_length(values, "protect")
        refuse_gaps(missing & sequence.is_study[sequence.rank], "protect")
        columns.append(_encoded(values[study], in_table=in_table))
    basis = _orthonormal(np.hstack(columns))
    if len(study) and basis.shape[1] >= len(study):
        raise ValueError(
            f"protect gives each of the {len(study)} study samples an effect of its own, so none can tell of "
            "drift. Pass the labels of their groups, or numbers as a column of a matrix"
        )
    if not sequence.has_qcs:
        batches = _encoded(sequence.batch[sequence.is_study], in_table=False)
        if _orthonormal(np.hstack([basis, batches])).shape[1] < basis.shape[1] + batches.shape[1] - 1:
            raise ValueError(
                "protect is confounded with batch: without QCs, some of its effects cannot be told from "
                "batch offsets. Correct those batches separately, or protect only what varies within batches"
            )
    return _for_all_rows(basis, sequence) if len(study) else None


def with_covariates(design: HostArray | None, covariates: HostArray, sequence: Sequence) -> HostArray:
    """A `design_matrix`, if there is one, with the study samples' (s, c) `covariates` added."""
    given = np.ones((len(covariates), 1)) if design is None else design[sequence.is_study]
    return _for_all_rows(_orthonormal(np.hstack([given, covariates])), sequence)


def _for_all_rows(basis: HostArray, sequence: Sequence) -> HostArray:
    design = np.zeros((len(sequence.rows), basis.shape[1]))
    design[sequence.is_study] = basis
    return design


def _variables(protect: Any, matrix: Matrix) -> list[tuple[Any, bool]]:
    """Each variable without its labels, and whether it was a column of a table."""
    labels = matrix.labels
    if is_pandas(protect) and protect.ndim == 2:
        return [
            (labels.samples(column, "protect"), column.dtype != "category") for _, column in protect.items()
        ]
    if is_polars(protect) and len(protect.shape) == 2:
        # Its categories are always text, and so never taken for covariates.
        return [(labels.samples(column, "protect"), True) for column in protect]
    values = labels.samples(protect, "protect")
    table, missing = host_labels(values)
    if table.ndim == 2:
        return [(column, True) for column in np.ma.MaskedArray(table, missing).T]
    return [(values, False)]


def _encoded(values: HostArray, *, in_table: bool) -> HostArray:
    """Numbers in a table, and fractions anywhere, as a covariate. Anything else as a column per label."""
    if values.dtype.kind == "O" and all(isinstance(value, Real) for value in values):
        values = values.astype(np.float64)
    if values.dtype.kind in "mM":
        values = values.astype(np.int64) if in_table else values
    if values.dtype.kind in "biuf" and len(values):
        numbers = values.astype(np.float64)
        if not np.isfinite(numbers).all():
            raise ValueError("protect must be finite for every study sample")
        if in_table or (numbers != np.round(numbers)).any():
            covariate: HostArray = (numbers - numbers[0]) / (np.ptp(numbers) or 1.0)
            return covariate[:, None]
    labels, codes = sorted_labels(values, "protect")
    return np.equal.outer(codes, np.arange(len(labels))).astype(np.float64)


def _orthonormal(columns: HostArray) -> HostArray:
    left, singular, _ = np.linalg.svd(columns, full_matrices=False)
    return left[:, singular > RANK_TOLERANCE * singular.max(initial=0.0)]


class ProtectedEffects:
    """Least squares of each feature's samples on a `design`, beside a level for each batch or run."""

    def __init__(self, design: HostArray, sequence: Sequence, context: Context) -> None:
        longest = len(design) if sequence.has_qcs else LONGEST_RUN
        run = short_runs(sequence.batch, sequence.is_study, longest)
        self._runs = Groups(run, run[-1] + 1, context)
        self._design = context.put(design)
        self._ridge = context.put(EFFECT_RIDGE * np.eye(design.shape[1]))

    @staticmethod
    def cells(effects: int) -> int:
        """About how many floats the fit of one feature holds, beside its arrays over the injections."""
        return 4 * effects**2

    def __call__(self, logs: Array, ones: Array) -> Array:
        """The (n, k) effects in `logs`, which average 0 over the samples that `ones` marks."""
        xp = namespace(logs)
        count = column_sums(ones) + TINY
        logs = (logs - column_dots(logs, ones) / count) * ones
        mass = self._runs.total(ones) + LEVEL_RIDGE

        def products(values: Array) -> Array:
            """(k, p): those with the design, of (n, k) values less their runs' levels."""
            levels = self._runs.spread(self._runs.total(values) / mass)
            return (values - levels * ones).mT @ self._design

        gram = xp.stack(
            [products(ones * column[:, None]) for column in xp.unstack(self._design, axis=1)], axis=1
        )
        effects = self._design @ _solve(gram + self._ridge, products(logs)).mT
        effects -= column_dots(effects, ones) / count
        return effects * ones


def _solve(gram: Array, right: Array) -> Array:
    """Solve (k, p, p) positive definite systems by Gauss-Jordan elimination, without a solver library."""
    xp = namespace(gram)
    system = xp.concat([gram, right[:, :, None]], axis=2)
    for i in range(gram.shape[1]):
        row = system[:, i, :] / system[:, i, i : i + 1]
        system -= system[:, :, i : i + 1] * row[:, None, :]
        system[:, i, :] = row
    return system[:, :, -1]
