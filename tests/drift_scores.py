"""The three scores of a correction on a real table, and simple corrections to compare with.

A correction is a function of (y, order, qc, batch) that returns the corrected table.
"""

import warnings

import numpy as np
from drift_tables import Injections

FOLD_CHANGE = 1.5


def from_frame(frame):
    """The injections and labels of a table with the columns order, batch, is_qc and label, then features.

    Dilution series are left out.
    """
    frame = frame[~frame["label"].str.startswith("dilution")]
    order, qc, batch, labels = (frame[name].to_numpy() for name in ("order", "is_qc", "batch", "label"))
    return Injections(frame.iloc[:, 4:].to_numpy(float), order, qc.astype(bool), batch), labels.astype(str)


def batch_medians(y, order, qc, batch):
    """Bring each batch's median QC to the median of all QCs."""
    corrected = y.copy()
    with warnings.catch_warnings(action="ignore"):  # of batches without a value
        for label in np.unique(batch):
            ratio = np.nanmedian(y[qc], axis=0) / np.nanmedian(y[qc & (batch == label)], axis=0)
            corrected[batch == label] *= np.where(np.isfinite(ratio), ratio, 1)
    return corrected


def median_ratios(y):
    """Divide each injection by its median ratio to the features' medians."""
    return y / np.nanmedian(y / np.nanmedian(y, axis=0), axis=1, keepdims=True)


def hidden_rsd(correct, y, order, qc, batch):
    """Pass a third of each batch's inner QCs as samples in turn, and take their median RSD in percent."""
    fold = np.full(len(y), -1)
    for label in np.unique(batch):
        (rows,) = np.nonzero(qc & (batch == label))
        inner = rows[np.argsort(order[rows])][1:-1]
        fold[inner] = np.arange(len(inner)) % 3
    hidden = np.vstack([correct(y, order, qc & (fold != i), batch)[fold == i] for i in range(3)])
    hidden = hidden[:, np.isfinite(hidden).sum(axis=0) >= 8]
    return 100 * np.median(np.nanstd(hidden, axis=0, ddof=1) / np.nanmean(hidden, axis=0))


def replicate_scatter(corrected, qc, labels):
    """The median over features of the pooled SD of logs among non-QC rows of one label, in percent."""
    squares = freedom = np.zeros(corrected.shape[1])
    for label in np.unique(labels[~qc]):
        logs = np.ma.masked_invalid(np.log(corrected[(labels == label) & ~qc]))
        squares = squares + ((logs - logs.mean(axis=0)) ** 2).sum(axis=0).filled(0)
        freedom = freedom + np.maximum(logs.count(axis=0) - 1, 0)
    return 100 * np.median(np.sqrt(squares[freedom > 0] / freedom[freedom > 0])) if freedom.any() else np.nan


def random_cases(table, rng, late=0.5):
    """Half of the samples, of which the share `late` is in the second half of the run."""
    rows = np.lexsort((table.order, table.batch))
    first, second = np.array_split(rows[~table.qc[rows]], 2)
    cases = np.zeros(len(rows), bool)
    cases[rng.choice(first, round((1 - late) * len(first)), replace=False)] = True
    cases[rng.choice(second, round(late * len(second)), replace=False)] = True
    return cases


def recovered(correct, table, cases, share, rng):
    """The share left of a change that is planted in the `cases`, in this `share` of the features."""
    y, *sequence = table
    features = rng.permutation(y.shape[1])[: round(share * y.shape[1])]
    planted = y.copy()
    planted[np.ix_(cases, features)] *= FOLD_CHANGE
    change = np.log(correct(planted, *sequence) / correct(y, *sequence))[:, features]
    change = np.ma.masked_invalid(change)
    effect = change[cases].mean(axis=0) - change[~cases & ~table.qc].mean(axis=0)
    return effect.mean() / np.log(FOLD_CHANGE)
