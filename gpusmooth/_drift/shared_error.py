"""Predicting the technical error that features share within an injection.

The QCs' errors show the patterns that technical error takes across features, and the study samples those
of biology. Each injection is regressed, over the features, on all the other injections, with a ridge. The
part that the QCs explain is its technical error; the part that the samples explain is left alone. This is
the best linear unbiased predictor of a model with both as random effects (Henderson 1975).

No prediction sees its own value: the injection and the feature are both left out, in closed form.
"""

from typing import NamedTuple

import numpy as np

from .._backend.arrays import Array, HostArray, column_dots, namespace
from .._backend.context import Context
from .readings import LEAST_NOISE
from .sums import flagged_columns

# The ridge on the samples' covariance, as a share of the QCs' total variance. A pattern that varies much
# more than this among the samples is biology.
SAMPLE_RIDGE = 0.06
# The ridge on the QCs, as a share of what the samples leave of a QC's sum of squares.
QC_RIDGE = 0.5
# A QC is predicted without these neighbours, which shared its trend and so mirror its noise. It comes last.
HELD_OUT = (-1, 1, 0)


class Predictions(NamedTuple):
    samples: Array  # (s, k)
    qcs: Array  # (q, k)
    chance: Array  # (k,): the sum of products with the errors that predictions reach without shared error


class SharedError:
    """`gram` holds the products, over a panel of features, of s samples' residuals and then q QCs' errors."""

    def __init__(self, gram: HostArray, qc_batch: HostArray, context: Context) -> None:
        qcs = len(qc_batch)
        self._samples = samples = len(gram) - qcs
        seen = max(np.count_nonzero(gram.diagonal()[samples:]), 1)
        qc_squares = gram.diagonal()[samples:].sum()
        cross = gram[:samples, samples:]
        sample_ridge = SAMPLE_RIDGE * samples * qc_squares / seen + LEAST_NOISE
        explained = np.linalg.solve(gram[:samples, :samples] + sample_ridge * np.eye(samples), cross)
        qc_ridge = QC_RIDGE * (qc_squares - np.vdot(cross, explained)) / seen + LEAST_NOISE
        inverse = np.linalg.inv(gram + np.diag(np.repeat([sample_ridge, qc_ridge], [samples, qcs])))
        self._inverse = context.put(inverse)
        self._of_qcs = context.put(np.ascontiguousarray(inverse[:, samples:]))
        self._sample_scale = context.put(1.0 / inverse.diagonal()[:samples, None])

        # Leaving out a set S of injections takes from the inverse H the term H[:, S]·H[S, S]⁻¹·H[S, :].
        # Each QC's H[S, S]⁻¹ is kept as the rows of a triangular factor.
        factors = np.zeros((len(HELD_OUT), qcs, qcs))
        for qc in range(qcs):
            held = [i for i in qc + np.array(HELD_OUT) if 0 <= i < qcs and qc_batch[i] == qc_batch[qc]]
            block = inverse[samples:, samples:][np.ix_(held, held)]
            factors[-len(held) :, qc, held] = np.linalg.inv(np.linalg.cholesky(block))
        self._factors = context.put(factors)
        self._qc_scale = context.put(factors[-1].diagonal()[:, None].copy())

        # Errors around a fitted trend predict one another a little, as they sum to about 0. Reversing each
        # batch keeps that, but parts every error from its injection, and so measures it.
        first, last = (np.searchsorted(qc_batch, qc_batch, side) for side in ("left", "right"))
        reverse = first + last - 1 - np.arange(qcs)
        weights = np.eye(qcs) - factors[-1].diagonal()[:, None] * (factors[-1] @ inverse[samples:, samples:])
        self._reversed_weights = context.put(weights[np.ix_(reverse, reverse)])

    def __call__(self, residuals: Array, errors: Array, in_panel: Array) -> Predictions:
        """Predict from (s, k) `residuals` and (q, k) `errors`. (1, k) flags mark the gram's features."""
        xp = namespace(errors)
        split = self._samples
        by_qcs = self._of_qcs @ errors
        held_by_qcs = self._factors @ by_qcs[split:, :]
        of_samples = by_qcs[:split, :] * -self._sample_scale
        of_qcs = errors - self._qc_scale * held_by_qcs[-1, ...]
        chance = column_dots(self._reversed_weights @ errors, errors)
        if (some := flagged_columns(in_panel)) is None:
            return Predictions(of_samples, of_qcs, chance)

        # Take each feature's own part out, by the leave-one-out formula of least squares: its influence
        # on the prediction, times its residual, over one less its leverage.
        values = xp.concat([residuals[:, some], errors[:, some]])
        by_all = self._inverse @ values
        slack = 1.0 - column_dots(values, by_all)
        influence = column_dots(errors[:, some], by_all[split:, :])

        own = by_all[:split, :]
        misfit = own * self._sample_scale
        own_part = (influence + of_samples[:, some] * own) * misfit / (slack + own * misfit)
        of_samples[:, some] -= xp.where(in_panel[:, some], own_part, 0.0)

        held = self._factors @ by_all[split:, :]
        own_part = influence - xp.sum(held_by_qcs[:, :, some] * held, axis=0)
        own_part *= self._qc_scale * held[-1, ...] / (slack + xp.sum(held * held, axis=0))
        of_qcs[:, some] -= xp.where(in_panel[:, some], own_part, 0.0)
        return Predictions(of_samples, of_qcs, chance)
