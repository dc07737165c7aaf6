"""Whether the fitted rates describe the B sample."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc

from hepgamma._types import Array
from hepgamma.dalitz.interference import SQUARE_GRID, CharmInputs
from hepgamma.dalitz.sample import DalitzSample
from hepgamma.gamma.rates import CHARGES, b_rate
from hepgamma.stats.weights import count_variance, effective_size

_EVENTS_PER_CELL, _MAX_SIDE = 20, 8


class Goodness(NamedTuple):
    """A χ² test."""

    chi2: float
    degrees_of_freedom: int
    p_value: float


def goodness_of_fit(sample: DalitzSample, inputs: CharmInputs, cartesian: Array) -> Goodness:
    """Compare each charge with its rate at (x+, y+, x−, y−), in up to 64 cells that expect equal shares.

    The variance allows for the flavour tags' statistics when the inputs were learned.
    """
    chi2, cells = 0.0, 0
    for charge, (x, y) in zip(CHARGES, cartesian.reshape(2, 2), strict=True):
        part, rate = sample.of_sign(charge), b_rate(inputs.table, x, y, charge)
        weights, size = part.event_weights, effective_size(part.event_weights)
        side = int(np.clip(np.sqrt(size / _EVENTS_PER_CELL), 2, _MAX_SIDE))
        labels = _equal_cells(rate.reshape(SQUARE_GRID.shape), side).ravel()
        expected = np.bincount(labels, rate, side**2) * weights.sum() / rate.sum()
        found = labels[SQUARE_GRID.cell_of(part.points())]
        observed, squares = (np.bincount(found, values, side**2) for values in (weights, weights**2))
        variance = count_variance(observed, squares, expected) * (
            1 + size / inputs.provenance.get("flavor_size", np.inf)
        )
        filled = expected > 0
        chi2, cells = chi2 + float(np.sum((observed - expected)[filled] ** 2 / variance[filled])), cells + filled.sum()
    freedom = max(int(cells) - len(cartesian) - len(CHARGES), 1)
    return Goodness(chi2, freedom, float(chdtrc(freedom, chi2)))


def _equal_cells(rate: Array, side: int) -> Array:
    """A label for each entry of a table: equal strips in m′, each cut into equal parts in θ′."""

    def parts(profile: Array) -> Array:
        return np.minimum((side * (np.cumsum(profile) - profile / 2) / profile.sum()).astype(int), side - 1)

    strips, labels = parts(rate.sum(axis=1)), np.empty(rate.shape, dtype=int)
    for strip in np.unique(strips):
        labels[strips == strip] = side * strip + parts(rate[strips == strip].sum(axis=0))
    return labels
