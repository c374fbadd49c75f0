"""Many small symmetric systems at once, by an LDLᵀ factorisation that is elementwise over the systems."""

from collections.abc import Sequence
from functools import cache, reduce
from operator import add
from typing import Any

from .._backend.arrays import Array

# A pivot below these shares of its diagonal entry and of the total weight has lost too many
# digits to promise 1e-9. Such windows are refitted by orthogonalising the rows themselves.
PIVOT_SHARE = 1e-4
TOTAL_SHARE = 1e-10


@cache
def lower_triangle(terms: int) -> list[tuple[int, int]]:
    """Its (row, column) positions column by column, the order in which `LDL` takes its entries."""
    return [(i, j) for j in range(terms) for i in range(j, terms)]


def least_pivot(diagonal: Any, total: Any) -> Any:
    """The smallest that can be trusted, for arrays or in a compiled loop."""
    return PIVOT_SHARE * diagonal + TOTAL_SHARE * total


class LDL:
    """The factors of Gram matrices whose entries are arrays of one shape."""

    def __init__(self, entries: Sequence[Array], terms: int) -> None:
        self._gram = dict(zip(lower_triangle(terms), entries, strict=True))
        self._lower: dict[tuple[int, int], Array] = {}
        self.pivots: list[Array] = []
        for i in range(terms):
            reduced: list[Array] = []
            for j in range(i + 1):
                entry = self._gram[i, j]
                for k in range(j):
                    entry = entry - reduced[k] * self._lower[j, k]
                reduced.append(entry)
                if j < i:
                    self._lower[i, j] = entry / self.pivots[j]
            self.pivots.append(reduced[i])

    def sound(self, least: float = 0.0) -> Array:
        """Which systems can be solved accurately, and have no pivot of `least` or below."""
        total = self.pivots[0]
        sound: Array = total > least
        for i in range(1, len(self.pivots)):
            sound &= self.pivots[i] > least_pivot(self._gram[i, i], total)
            if least:
                sound &= self.pivots[i] > least
        return sound

    def _forward(self, right: Sequence[Any]) -> list[Array]:
        solution = list(right)
        for i in range(len(self.pivots)):
            for j in range(i):
                solution[i] = solution[i] - self._lower[i, j] * solution[j]
        return solution

    def inverse_form(self, vector: Sequence[Any]) -> Array:
        """vᵀ·G⁻¹·v, which for a target's terms is its leverage."""
        parts = (
            entry * entry / pivot for entry, pivot in zip(self._forward(vector), self.pivots, strict=True)
        )
        return reduce(add, parts)

    def solve(self, right: Sequence[Array], wanted: int | None = None) -> list[Array]:
        """All the unknowns, or the last few that are `wanted`."""
        terms = len(self.pivots)
        first = 0 if wanted is None else terms - wanted
        solution = self._forward(right)
        for i in reversed(range(first, terms)):
            solution[i] = solution[i] / self.pivots[i]
            for j in range(i + 1, terms):
                solution[i] -= self._lower[j, i] * solution[j]
        return solution[first:]
