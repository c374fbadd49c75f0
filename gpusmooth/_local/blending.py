"""R's default surface in several predictors: fits at the vertices of a k-d tree, blended over its cells."""

from typing import NamedTuple

import numpy as np

from .. import _tuning as tuning
from .._backend.arrays import (
    Array,
    HostArray,
    empty,
    gather,
    is_host,
    namespace,
    slices,
    to_device_of,
    to_host,
)
from .._backend.fusion import elementwise
from .geometry import Fit, Geometry, Prepare
from .kd_tree import KDTree, Patch, Point, rows_in_a_cell


class Bundles(NamedTuple):
    """The targets of all g geometries, in s bundles of t. A bundle lies in one patch, with c corners."""

    vertices: HostArray  # (d, g, v), the last one repeated where a tree has fewer
    corners: HostArray  # (s, c): among the g·v vertices
    scales: HostArray  # (d, s, c): 1 over the signed distance to the opposite point
    signs: HostArray  # (s, c)
    targets: HostArray  # (s, t): among the g·m targets
    slots: HostArray  # (g·m,): each target's place among the s·t


class BlendedSurface:
    """A `Fitter` that blends the values and slopes of another, and has no slopes or leverage of its own."""

    def __init__(self, geometry: Geometry, prepare: Prepare, passes: int) -> None:
        x = np.stack([to_host(axis) for axis in geometry.x], axis=1)
        at = x if geometry.at is geometry.x else np.stack([to_host(axis) for axis in geometry.at], axis=1)
        sizes = zip(geometry.counts.tolist(), rows_in_a_cell(geometry).tolist(), strict=True)
        patches = [list(KDTree(x[i, :, :rows], most).patches(at[i])) for i, (rows, most) in enumerate(sizes)]
        self._bundles = bundles = _bundled(patches, at.shape[2])
        self._at = geometry.at
        vertices, self._corners, self._scales, self._signs, self._targets, self._slots = (
            to_device_of(array, geometry.x[0]) for array in bundles
        )
        self._vertices = tuple(namespace(vertices).unstack(vertices))
        # R does not damp, and a vertex's fit must not depend on which targets were asked for.
        self._at_vertices = prepare(geometry._replace(at=self._vertices, damped=None), passes)

    def fit(
        self,
        y: Array,
        robust: Array | None = None,
        prior: Array | None = None,
        *,
        slopes: bool = False,
        leverage: bool = False,
    ) -> Fit:
        exact = self._at_vertices.fit(y, robust, prior, slopes=True)
        assert exact.slopes is not None
        xp, columns = namespace(exact.values), exact.values.shape[2]
        known = xp.reshape(xp.concat([exact.values, exact.slopes]), (1, -1, columns))
        sources = self._sources(self._corners)
        blend = empty((*self._targets.shape, columns), known)
        for part in self._parts():
            basis = xp.astype(self._basis(part), known.dtype, copy=False)
            blend[part, ...] = basis.mT @ gather(known, sources[part, :])
        values = xp.take(xp.reshape(blend, (-1, columns)), self._slots, axis=0)
        return Fit(xp.reshape(values, (*self._at[0].shape, columns)), doubtful=exact.doubtful)

    def rmatmul(self, values: Array, slopes: Array | None = None) -> Array:
        xp, (groups, _, columns), bundles = namespace(values), values.shape, self._bundles
        flat = xp.reshape(values, (1, -1, columns))
        filled = np.zeros(bundles.targets.size)
        filled[bundles.slots] = 1.0
        counted = to_device_of(filled.reshape(-1, 1, bundles.targets.shape[1]), values)
        by_corner = xp.concat(
            [
                (self._basis(part) * counted[part, ...]) @ gather(flat, self._targets[part, :])
                for part in self._parts()
            ]
        )
        # In the order of the vertices, each one's sum is a difference of running ones.
        sources = np.ravel(self._sources(bundles.corners))
        order = np.argsort(sources)
        starts = np.searchsorted(
            sources[order], np.arange(bundles.vertices[0].size * (len(self._at) + 1) + 1)
        )
        ordered = xp.take(xp.reshape(by_corner, (-1, columns)), to_device_of(order, values), axis=0)
        running = xp.cumulative_sum(ordered, axis=0, include_initial=True)
        running = xp.take(running, to_device_of(starts, values), axis=0)
        sums = xp.astype(running[1:, :] - running[:-1, :], values.dtype, copy=False)
        sums = xp.reshape(sums, (-1, bundles.vertices.shape[2], columns))
        return self._at_vertices.rmatmul(sums[:groups, ...], sums[groups:, ...])

    def _sources(self, corners: Array) -> Array:
        """Where the rows of `_basis` lie among all values at vertices, followed by all their slopes."""
        count = self._bundles.vertices[0].size
        return namespace(corners).concat([corners + i * count for i in range(len(self._at) + 1)], axis=1)

    def _parts(self) -> list[slice]:
        count, size = self._targets.shape
        most = tuning.BLEND_PAIRS if is_host(self._targets) else tuning.GPU_BLEND_PAIRS
        return slices(count, most // (size * self._corners.shape[1]))

    def _basis(self, part: slice) -> Array:
        """The (s, (1 + d)·c, t) factors on the corners' values, and then on each of their slopes."""
        xp = namespace(self._targets)
        offsets, scales = [], []
        for i, (at, vertices) in enumerate(zip(self._at, self._vertices, strict=True)):
            targets = gather(xp.reshape(at, (1, -1)), self._targets[part, :])
            corners = gather(xp.reshape(vertices, (1, -1)), self._corners[part, :])
            offsets.append(targets[:, None, :] - corners[..., None])
            scales.append(self._scales[i, part, :, None])
        return xp.concat(_hermite(self._signs[part, :, None], *offsets, *scales), axis=1)


@elementwise
def _hermite(sign: Array, *offsets_and_scales: Array) -> tuple[Array, ...]:
    """At u from 0 to 1 across a cell, a value counts (1 − u)²·(1 + 2u), and a slope (1 − u)²·offset."""
    predictors = len(offsets_and_scales) // 2
    for_value = sign
    ratios = []
    for offset, scale in zip(offsets_and_scales[:predictors], offsets_and_scales[predictors:], strict=True):
        rest = 1.0 - offset * scale
        rise = 3.0 - 2.0 * rest
        for_value = rest * rest * rise * for_value
        ratios.append(offset / rise)
    return (for_value, *(for_value * ratio for ratio in ratios))


def _bundled(patches: list[list[Patch]], targets: int) -> Bundles:
    """From each geometry's patches, which hold that many `targets`."""
    every = [(group, patch) for group, own in enumerate(patches) for patch in own]
    width = max(len(patch.corners) for _, patch in every)
    numbers: list[dict[Point, int]] = [{} for _ in patches]
    corners, opposites, signs = [], [], []
    for group, patch in every:
        spare = width - len(patch.corners)
        own, known = patch.corners + patch.corners[:1] * spare, numbers[group]
        corners.append([known.setdefault(corner.vertex, len(known)) for corner in own])
        opposites.append([corner.opposite for corner in own])
        signs.append([corner.sign for corner in patch.corners] + [0.0] * spare)
    most = max(map(len, numbers))
    vertices = np.array([[*known, *[next(reversed(known))] * (most - len(known))] for known in numbers])
    groups = np.array([group for group, _ in every])
    places = np.array(corners) + most * groups[:, None]
    scales = 1.0 / (np.array(opposites) - vertices.reshape(-1, vertices.shape[2])[places])

    sizes = np.array([len(patch.targets) for _, patch in every])
    size = int(np.clip(sizes.mean() // 4, 1, tuning.BLEND_TARGETS))  # the padding then adds at most a quarter
    counts = -(-sizes // size)
    padding = counts * size - sizes
    members = np.concatenate([patch.targets + group * targets for group, patch in every])
    slots = np.empty(len(members), np.int64)
    slots[members] = np.arange(len(members)) + np.repeat(np.cumsum(padding) - padding, sizes)
    # A bundle that is not full repeats a target of its patch, at which the cubics cannot overflow.
    bundled = np.repeat(members[np.cumsum(sizes) - 1], counts * size)
    bundled[slots] = np.arange(len(members))
    patch_of = np.repeat(np.arange(len(every)), counts)
    return Bundles(
        np.ascontiguousarray(np.moveaxis(vertices, 2, 0)),
        places[patch_of],
        np.moveaxis(scales, 2, 0)[:, patch_of],
        np.array(signs)[patch_of],
        bundled.reshape(-1, size),
        slots,
    )
