"""What every engine does: one pass of local fits."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

from .._backend.arrays import Array
from .._backend.device import Place
from .method import Method
from .sample import Points, Sample


@dataclass(frozen=True)
class Job:
    """All that a pass depends on apart from y, so that an engine can prepare it once."""

    sample: Sample
    at: Points  # (g, m) each, finite, and sorted if there is one predictor
    method: Method
    place: Place
    columns: int = 1  # how many columns of y will pass through, over all calls
    passes: int = 1  # how often each of them will
    slopes: bool = False
    own_weights: bool = False  # whether the columns will differ in prior or robust weights
    share: float = 0.0  # of the rows in a typical window, if known


class Fit(NamedTuple):
    values: Array  # (g, m, k)
    slopes: Array | None = None
    # (k,): columns whose own weights left a window that the shared geometry cannot fit accurately.
    doubtful: Array | None = None


class Engine(Protocol):
    def fit(self, y: Array, prior: Array | None, robust: Array | None) -> Fit:
        """Fit (g, n, k) values. `prior` weights, for one geometry only, add to the sample's."""
