"""What every engine does: one pass of local fits."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Protocol

from .._backend.arrays import Array
from .._backend.context import Context
from .method import Method
from .sample import Points, Sample

# "leverage": what a row of weight 1 at the target would count in its fit. "dropped": above 0 if a term was.
# "squares": Σ l²·y over the target's operator row l, with the leverage in the place of the value.
Diagnostic = Literal["leverage", "dropped", "squares"] | None


@dataclass(frozen=True)
class Job:
    """All that a pass depends on apart from y, so that an engine can prepare it once."""

    sample: Sample
    at: Points  # (g, m) each, finite, and sorted if there is one predictor
    method: Method
    context: Context
    columns: int = 1  # how many columns of y will pass through, over all calls
    passes: int = 1  # how often each of them will
    slopes: bool = False
    own_weights: bool = False  # whether the columns will differ in prior or robust weights
    share: float = 0.0  # of the rows in a typical window, if known
    diagnostic: Diagnostic = None
    room: float = 0.25  # the share of the memory in which tiles may be kept
    weigher: Callable[..., Any] | None = None  # a faster `space.space_weights`

    @property
    def two_outputs(self) -> bool:
        return self.slopes or self.diagnostic is not None

    def fit_of(self, values: Array, second: Array) -> "Fit":
        """From the (g, m) outputs of a scalar loop."""
        slopes, diagnostic = (
            second[..., None] if wanted else None for wanted in (self.slopes, self.diagnostic)
        )
        return Fit(values[..., None], slopes, None, diagnostic)


class Fit(NamedTuple):
    values: Array  # (g, m, k)
    slopes: Array | None = None
    # (k,): columns whose own weights left a window that the shared geometry cannot fit accurately.
    doubtful: Array | None = None
    diagnostic: Array | None = None  # (g, m, 1)


class Engine(Protocol):
    diagnoses: bool  # whether its fits come with the diagnostic that the job names

    def fit(self, y: Array, prior: Array | None, robust: Array | None) -> Fit:
        """Fit (g, n, k) values. `prior` weights, for one geometry only, add to the sample's."""


Exact = Callable[[Job], Engine]  # makes an engine that fits at every target
