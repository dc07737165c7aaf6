"""A regular grid on the unit square, for quadrature, counting and sampling."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hepgamma._types import Array

_BLOCK = 32_768  # points whose temporaries stay in the processor's cache
_ENVELOPE_MARGIN = 1.02


def in_blocks(function: Callable[[Array], Array], points: Array, block: int = _BLOCK) -> Array:
    """`function(points)`, a block of rows at a time. Its results have the points on their last axis."""
    starts = range(0, max(len(points), 1), block)
    return np.concatenate([function(points[start : start + block]) for start in starts], axis=-1)


@dataclass(frozen=True)
class Grid:
    """Equal cells on the unit square. Tables on it are flat, with the second coordinate running fastest."""

    shape: tuple[int, int]

    @property
    def size(self) -> int:
        """The number of cells."""
        return self.shape[0] * self.shape[1]

    @cached_property
    def centres(self) -> Array:
        """The (size, 2) cell centres. The mean of a function over them is its integral."""
        axes = [(np.arange(cells) + 0.5) / cells for cells in self.shape]
        return np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, 2)

    def cell_of(self, points: Array) -> Array:
        """The index of the cell that holds each point."""
        row, column = (
            np.minimum((points[:, axis] * cells).astype(np.int32), cells - 1) for axis, cells in enumerate(self.shape)
        )
        return row * self.shape[1] + column

    def mirrored(self, table: Array) -> Array:
        """A table with the second coordinate reversed."""
        return table.reshape(self.shape)[:, ::-1].ravel()

    def sample(
        self,
        density: Callable[[Array], Array],
        table: Array,
        count: int,
        rng: np.random.Generator,
        is_resolved: bool = False,
    ) -> Array:
        """Draw `count` points from an unnormalised density, given its `table` at the cell centres.

        The table only shapes the envelope for accept–reject, so the points follow the density
        itself and not its histogram. Where the density pierces the envelope, a point is repeated
        in proportion, which keeps even that region's share right.

        If nothing can hide between the centres, the density `is_resolved`. A smooth table then also gives
        a floor, below which a point is accepted without asking the density.
        """
        from scipy.ndimage import maximum_filter

        if not (np.all(np.isfinite(table)) and table.max() > 0):
            raise ValueError("Cannot sample: the density must be finite, and positive somewhere.")
        envelope = _ENVELOPE_MARGIN * maximum_filter(np.maximum(table, 0).reshape(self.shape), size=3).ravel()
        floors = self._floors(table) if is_resolved else np.zeros(self.size)
        efficiency = np.maximum(table, 0).sum() / envelope.sum()
        accepted, missing = [np.empty((0, 2))], count
        while missing > 0:
            tries = min(int(1.02 * missing / efficiency) + 100, 4_000_000)
            cells = rng.permutation(np.repeat(np.arange(self.size), rng.multinomial(tries, envelope / envelope.sum())))
            points = (np.stack(np.divmod(cells, self.shape[1]), axis=-1) + rng.random((tries, 2))) / self.shape
            ceilings, chances, heights = envelope[cells], rng.random(tries), floors[cells]
            unsure = np.flatnonzero(heights < (1 - chances) * ceilings)
            heights[unsure] = np.maximum(in_blocks(density, points[unsure]), 0)
            copies = heights / ceilings + chances
            accepted.append(np.repeat(points, copies.astype(int), axis=0)[:missing])
            missing -= len(accepted[-1])
        return np.concatenate(accepted)

    def _floors(self, table: Array) -> Array:
        from scipy.ndimage import laplace, maximum_filter, minimum_filter

        floors = minimum_filter(table.reshape(self.shape), size=3, mode="constant").ravel() / _ENVELOPE_MARGIN
        # Beside a cusp or a narrow ridge the density may pierce the envelope, which only an evaluation shows.
        bend = maximum_filter(np.abs(laplace(table.reshape(self.shape))), size=3).ravel()
        return floors * (bend < (_ENVELOPE_MARGIN - 1) * floors)
