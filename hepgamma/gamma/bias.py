"""The shift of (x, y) that learned inputs cause, which no bootstrap can see.

A network smooths what its sample is too small to resolve. It does so in every replica alike, so
the effect shows only against a known truth: in toys drawn from an amplitude model.
"""

from __future__ import annotations

import numpy as np

from hepgamma._types import Array
from hepgamma.dalitz.interference import COARSE, SQUARE_GRID, CharmInputs, Terms
from hepgamma.gamma.likelihood import ChargeLikelihood
from hepgamma.gamma.rates import b_rate
from hepgamma.stats.newton import minimize

# The shift is close to linear in (x, y), so it is measured on a ring at the known size of r_B.
_PROBES = 0.1 * np.array([[np.cos(phase), np.sin(phase)] for phase in np.arange(6) * np.pi / 3])


def bias_map(learned: CharmInputs, truth: CharmInputs) -> Array:
    """The (3, 2) matrix that takes (1, x, y) to the shift of (x, y) in an infinite B sample.

    One charge serves for both, since their rates are mirror images.
    """
    terms = learned.square_terms(SQUARE_GRID.centres[COARSE])
    integrals = Terms(*np.mean(terms, axis=1))
    true_terms = Terms(*(term[COARSE] for term in truth.table))
    fitted = [
        minimize(ChargeLikelihood.of(terms, integrals, b_rate(true_terms, x, y, -1), -1).expand, [x, y]).point
        for x, y in _PROBES
    ]
    return np.linalg.lstsq(_with_constant(_PROBES), fitted - _PROBES, rcond=None)[0]


def expected_shift(inputs: CharmInputs, cartesian: Array) -> Array:
    """The shift of (x+, y+, x−, y−) that the inputs' `bias_map` predicts there."""
    return np.ravel(_with_constant(cartesian.reshape(2, 2)) @ inputs.bias)


def _with_constant(points: Array) -> Array:
    return np.column_stack([np.ones(len(points)), points])
