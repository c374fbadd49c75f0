"""The passes of a drift correction: read the scale, learn from a panel of features, then correct them all."""

from dataclasses import dataclass

import numpy as np

from .._backend.arrays import HostArray
from .._backend.context import Context
from .._data.matrix import Matrix
from .._local.method import Method
from .._scale.excerpt import read_excerpt
from .._scale.orientation import feature_axis
from .._scale.recognize import scale_of_intensities
from .blend import Blend
from .candidates import Candidates
from .components import MOST_COMPONENTS, detrended_components
from .denoise import PANEL as DENOISE_PANEL
from .denoise import Denoiser
from .fit import DriftModel
from .fixed import FixedSpan
from .pooling import assess_qcs, panel_of, pooled_blend, varied_features
from .protect import ProtectedEffects, with_covariates
from .removal import Removed, remove_drift
from .sequence import Sequence
from .table import Table


@dataclass(frozen=True)
class Options:
    """The checked arguments of `correct_drift`."""

    method: Method
    span: float | None  # None to blend
    min_qc: int
    log_base: float | str | None
    design: HostArray | None  # (n, p): see `design_matrix`
    denoise: bool
    check_layout: bool


def correct(
    matrix: Matrix, sequence: Sequence, options: Options, context: Context, seconds: float
) -> tuple[Removed, HostArray]:
    """Return the results, and on the host which anchors failed. `seconds` is the cost on one core."""
    context = context.for_work(seconds)
    table = _table(matrix, sequence, options, context)
    varied = varied_features(table)
    model, failed = _learn(table, options, panel_of(varied), seconds)
    good_qcs = int(sequence.is_qc.sum() - failed.sum())
    if options.denoise and len(varied) and sequence.is_study.any():
        denoiser = Denoiser(model, panel_of(varied, DENOISE_PANEL))
        return remove_drift(table, lambda at, block: denoiser(at, block, model(block)), good_qcs), failed
    return remove_drift(table, lambda _, block: model(block), good_qcs), failed


def _learn(table: Table, options: Options, panel: HostArray, seconds: float) -> tuple[DriftModel, HostArray]:
    """The model that a `panel` of features calls for, and which anchors failed."""
    sequence = table.sequence
    context = table.context
    method = options.method
    witnessed = sequence.has_qcs and method.iterations > 0
    effects = None if options.design is None else ProtectedEffects(options.design, sequence, context)

    # Until the features have chosen a blend, all fits count alike.
    candidates = Candidates(sequence, method, context)
    blend = Blend(candidates, candidates.shares.mean(axis=0), context)
    model = DriftModel(table, blend, sequence.is_anchor, fewest_for_curve=options.min_qc, witnessed=witnessed)
    model.effects = effects
    failed = np.zeros(len(sequence.anchors), bool)
    if witnessed and len(panel):
        failed, trust = assess_qcs(model, panel)
        model.trust = context.put(trust[:, None])

    if options.span is not None:
        fixed = FixedSpan(sequence, options.span, method, context, seconds)
        fewest = max(options.min_qc, method.fewest_neighbors)
        model = DriftModel(
            table, fixed, np.ones_like(sequence.is_qc), fewest_for_curve=fewest, witnessed=False
        )
        model.effects = effects
    if failed.any():
        model.failed = context.put(failed[:, None])
    if options.span is None and len(panel):
        if not sequence.has_qcs and (scores := detrended_components(model, candidates, panel)) is not None:
            model.effects = ProtectedEffects(
                with_covariates(options.design, scores, sequence), sequence, context
            )
        model.smoother = pooled_blend(model, candidates, panel)
    return model, failed


def _table(matrix: Matrix, sequence: Sequence, options: Options, context: Context) -> Table:
    excerpt = read_excerpt(matrix, context, sequence.rows)
    scale = scale_of_intensities(excerpt, options.log_base)
    if options.check_layout and feature_axis(excerpt, scale) == 0:
        raise ValueError(
            "y is square, and its rows differ from one another far more than its columns, as features do. "
            "Pass axis=1 if it is features × injections, or axis=0 if this is meant"
        )
    effects = 0 if options.design is None else options.design.shape[1]
    return Table(matrix, sequence, scale, context, ProtectedEffects.cells(effects + MOST_COMPONENTS))
