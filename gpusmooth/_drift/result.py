"""What `correct_drift` returns."""

import warnings
from enum import IntEnum
from numbers import Real
from typing import Any, NamedTuple, Self

import numpy as np

from .._backend.arrays import HostArray, to_device_of, to_host
from .._data.arrays import as_array, as_floats
from .._data.kinds import is_pandas, is_polars, is_xarray
from .._data.labels import unlabelled
from .._scale.scale import Scale
from .sequence import Sequence

# The summary names this many injections or batches, and counts the rest.
MOST_NAMED = 6


class DriftStatus(IntEnum):
    """What `correct_drift` did to one feature in one batch."""

    CURVE = 0  # a trend against run order was removed, and the level aligned
    LEVEL = 1  # too few values for a trend, so only the level was aligned
    UNCORRECTED = 2  # no value to go by, so the values are as they were


class Notes(NamedTuple):
    """What a result has to say about the run."""

    lines: tuple[str, ...]  # the first of its summary
    caution: str | None  # why `keep` drops features that may be good
    has_qcs: bool = True


class _Named:
    """Gives a named tuple further fields that are read by name only, as SciPy's results have."""

    _fields: tuple[str, ...]

    def _asdict(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in (*self._fields, *vars(self)) if name[0] != "_"}

    def _replace(self, **changes: Any) -> Self:
        return type(self)(**{name: getattr(self, name) for name in self._fields} | vars(self) | changes)

    def __getnewargs_ex__(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        return tuple(getattr(self, name) for name in self._fields), vars(self)


class _Percentages(NamedTuple):
    rsd_before: Any
    rsd_after: Any
    d_ratio: Any


class DriftReport(_Named, _Percentages):  # type: ignore[misc]
    """One number per feature, without the failed QCs, and NaN where it cannot be judged.

    It unpacks to its first three fields.

    Attributes
    ----------
    rsd_before
        The QCs' standard deviation over their mean as they came, in percent.
    rsd_after
        The same after correction, each QC being corrected by a trend that has not seen it. NaN if study
        samples of the feature were left uncorrected, by an amount that nothing measures.
    d_ratio
        The standard deviation of those QCs over that of the corrected study samples, in percent.
    detected
        The share of the QCs that have a value, from 0 to 1.
    batch_r2
        The share of the variance of the corrected study samples' logs that lies between batches.
    """

    detected: Any
    batch_r2: Any

    def __new__(cls, rsd_before: Any, rsd_after: Any, d_ratio: Any, detected: Any, batch_r2: Any) -> Self:
        report = super().__new__(cls, rsd_before, rsd_after, d_ratio)
        report.detected = detected
        report.batch_r2 = batch_r2
        return report

    def __repr__(self) -> str:
        return f"DriftReport({', '.join(f'{name}={values!r}' for name, values in self._asdict().items())})"


class _Tables(NamedTuple):
    corrected: Any
    trend: Any
    status: Any
    report: DriftReport


class DriftCorrection(_Named, _Tables):  # type: ignore[misc]
    """What `correct_drift` returns. All arrays have the type, labels and device of `y`.

    It unpacks to its first four fields, and prints as a summary.

    Attributes
    ----------
    corrected
        Shaped like `y`.
    trend
        Shaped like `y` and in its units: what a QC, or without QCs a typical sample, would have measured.
    status
        A `DriftStatus` for each batch and feature: shaped like `y`, with the sorted batches for injections.
    report : DriftReport
    failed
        For each injection, whether it is a QC that was left out as failed.
    """

    failed: Any
    _scale: Scale
    _notes: Notes

    def __new__(
        cls,
        corrected: Any,
        trend: Any,
        status: Any,
        report: DriftReport,
        failed: Any,
        _scale: Scale,
        _notes: Notes,
    ) -> Self:
        result = super().__new__(cls, corrected, trend, status, report)
        result.failed = failed
        result._scale = _scale
        result._notes = _notes
        return result

    def keep(self, rsd: float | None = 20, d_ratio: float | None = 50, detected: float | None = 0.7) -> Any:
        """Flag the features that pass the usual filter (Broadhurst et al. 2018, Metabolomics 14:72).

        Parameters
        ----------
        rsd, d_ratio : float or None
            ``report.rsd_after`` and ``report.d_ratio`` must be below these percentages.
        detected : float or None
            ``report.detected`` must be at least this share.

        Returns
        -------
        array of bool
            One for each feature. A measure that is NaN never passes, unless its limit is None.

        Warns
        -----
        UserWarning
            If a batch has no good QC and was left uncorrected, since every feature in it is then dropped.
        """
        if not self._notes.has_qcs:
            raise ValueError("keep() judges features by their QCs, and qc=None has none. Use report.batch_r2")
        passes = self._passes(rsd, d_ratio, detected)
        if self._notes.caution and (rsd is not None or d_ratio is not None):
            warnings.warn(self._notes.caution, stacklevel=2)
        return _like_measure(passes, self.report.rsd_after)

    def _passes(
        self, rsd: float | None = 20, d_ratio: float | None = 50, detected: float | None = 0.7
    ) -> HostArray:
        rsd_after = on_host(self.report.rsd_after)
        passes = np.ones(rsd_after.shape, bool)
        if rsd is not None:
            passes &= rsd_after < _percentage(rsd, "rsd")
        if d_ratio is not None:
            passes &= on_host(self.report.d_ratio) < _percentage(d_ratio, "d_ratio")
        if detected is not None:
            if (least := _limit(detected, "detected")) > 1:
                raise ValueError(f"detected is a share of the QCs, so at most 1; got {detected}")
            # A share of exactly the limit passes, however float32 rounds it.
            passes &= on_host(self.report.detected) >= least - 1e-7
        return passes

    def __repr__(self) -> str:
        lines = list(self._notes.lines)
        before, after, d_ratio = (_median(values) for values in self.report)
        if before is not None:
            passes = self._passes()
            lines.append(
                f"Median QC RSD: {percent(before)} before, {percent(after)} after (cross-validated); "
                f"median D-ratio: {percent(d_ratio)}"
            )
            lines.append(f"keep() passes {passes.sum():,} of {passes.size:,} features")
        if batch_r2 := _median(self.report.batch_r2):
            lines.append(f"Median share of the samples' variance between batches: {percent(100 * batch_r2)}")
        return "\n  ".join(lines)


def describe(sequence: Sequence, features: int, failed: HostArray, unaligned: HostArray) -> Notes:
    """From `failed` flags by row and `unaligned` counts by batch."""
    lines = [
        f"DriftCorrection of {len(failed):,} injections × {features:,} features",
        f"Batches: {sequence.batches:,}; QCs: {sequence.is_qc.sum():,}; "
        f"study samples: {sequence.is_study.sum():,}",
    ]
    if not sequence.has_qcs:
        lines.append("Fitted to the study samples; without QCs, precision is not judged")
    if failed.any():
        lines.append(f"Failed QCs, left out, by row position: {_listed(np.flatnonzero(failed).tolist())}")
    # The worst come first, so that a batch that is wholly uncorrected is named.
    worst = np.argsort(-unaligned, kind="stable")[: np.count_nonzero(unaligned)]
    names = ["the only batch" if label is None else f"batch {label}" for label in sequence.labels]
    if len(worst):
        parts = [f"{names[batch]} ({unaligned[batch]:,})" for batch in worst]
        lines.append(f"Left uncorrected, in so many features: {_listed(parts)}")
    good_qcs = np.bincount(sequence.batch, sequence.is_qc & ~failed[sequence.rows])
    without_qcs = [names[batch] for batch in worst if not good_qcs[batch]]
    if not without_qcs:
        return Notes(tuple(lines), None, sequence.has_qcs)
    caution = (
        f"No good QC in {_listed(without_qcs)}, so keep() drops every feature measured there. "
        "Pass protect to have the samples set the level, or leave those rows out of study"
    )
    return Notes((*lines, caution), caution, sequence.has_qcs)


def on_host(values: Any) -> HostArray:
    """A field of the report as NumPy floats."""
    return to_host(as_floats(to_host(as_array(unlabelled(values, "report", predictors=False), "report"))))


def percent(value: float | None) -> str:
    return f"{value:.1f}%" if value is not None and np.isfinite(value) else "unknown"


def _median(values: Any) -> float | None:
    numbers = on_host(values)
    known = numbers[~np.isnan(numbers)]
    return float(np.median(known)) if known.size else None


def _listed(items: list[Any]) -> str:
    text = ", ".join(map(str, items[:MOST_NAMED]))
    return text if len(items) <= MOST_NAMED else f"{text} and {len(items) - MOST_NAMED} more"


def _limit(value: Any, name: str) -> float:
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"{name} must be a number or None; got {value!r}")
    if not float(value) >= 0:
        raise ValueError(f"{name} must be zero or positive; got {value}")
    return float(value)


def _percentage(value: Any, name: str) -> float:
    if 0 < _limit(value, name) < 1:
        raise ValueError(f"{name} is a percentage, so for {value:.0%} pass {100 * value:g}; got {value}")
    return float(value)


def _like_measure(flags: HostArray, measure: Any) -> Any:
    """Give host flags the array type, device and labels of a field of the report."""
    if is_pandas(measure):
        return type(measure)(flags, measure.index, name="keep")
    if is_polars(measure) and flags.ndim == 2:
        return type(measure)(flags, measure.columns, orient="row")
    if is_polars(measure):
        return type(measure)("keep", flags)
    if is_xarray(measure):
        return measure.copy(data=to_device_of(flags, measure.data)).rename("keep")
    return to_device_of(flags, measure)
