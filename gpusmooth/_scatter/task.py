"""What to compute from each block of a table, by default its fit."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from .._backend.arrays import Array, namespace
from .._core.engine import Exact, Fit, Job
from .._core.method import Method
from .._core.smoother import Block, Smoother

# With one predictor and more rows than this, only some targets are measured and the rest interpolated.
EXACT_ROWS = 10_000

Worker = Callable[[Block], Fit]


@dataclass(frozen=True)
class Task:
    prepare: Callable[[Job, Exact], Worker] = Smoother
    # A value for each target, for each present row, or this many float64 numbers for each feature.
    output: Literal["targets", "rows"] | int = "targets"
    # Features cannot share a geometry if the task looks at an operator that their own weights change.
    operator: Literal["unused", "plain", "robust"] = "unused"
    # For estimates of time: what it needs of every window. The scalar loops get "leverages" with their
    # fits and "measures" in a few sweeps, but "tiles" of the operator must be multiplied.
    needs: Literal["leverages", "measures", "tiles"] | None = None
    fits: int = 1
    double: bool = False  # whether the output is still to be scaled, and so is float64 whatever y is

    def can_share(self, method: Method, own_weights: bool) -> bool:
        if self.operator == "unused":
            return True
        return not (own_weights or (self.operator == "robust" and method.iterations))


SMOOTH = Task()


def for_each_column(values: Array, block: Block) -> Array:
    """Repeat (g, numbers, 1) values that do not depend on y."""
    return namespace(values).broadcast_to(values, (*values.shape[:2], block.y.shape[2]))


def the_same_for_all(values: Array) -> Worker:
    return lambda block: Fit(for_each_column(values, block))
