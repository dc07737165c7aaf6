"""Bins of the dilution r = |qr|, and the tagging power."""

from __future__ import annotations

import reprlib
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike

from hepgamma._types import Array
from hepgamma.errors import InputError

R_EDGES = (0.0, 0.1, 0.25, 0.45, 0.6, 0.725, 0.875, 1.0)
"""Belle II's seven bins."""
MAX_BINS = 30
MAX_R = 1.001
"""Rounding can take a sure tag this far."""


def checked_edges(edges: Sequence[float]) -> tuple[float, ...]:
    """Edges that rise from 0 to 1."""
    if not (
        2 <= len(edges) <= MAX_BINS + 1 and (edges[0], edges[-1]) == (0, 1) and all(a < b for a, b in pairwise(edges))
    ):
        raise InputError(
            f"The r edges must rise from 0 to 1, in at most {MAX_BINS} bins, but are {reprlib.repr(list(edges))}."
        )
    return tuple(map(float, edges))


def is_tagged(qr: ArrayLike) -> Array:
    """False where a tagger gave no decision: NaN, 0, or a sentinel outside [−1, 1]."""
    r = np.abs(qr)
    return (r > 0) & (r <= MAX_R)


def tags_of(qr: ArrayLike) -> Array:
    """qr within [−1, 1], and 0 where the tagger gave no decision."""
    return np.where(is_tagged(qr), np.clip(qr, -1, 1), 0)


def r_bin(r: ArrayLike, edges: Sequence[float] = R_EDGES) -> Array:
    """The bin of each r, counted from 0. A bin holds its lower edge, and the last also holds 1."""
    return np.searchsorted(edges[1:-1], r, side="right")


def tagging_power(efficiencies: ArrayLike, mistags: ArrayLike) -> float:
    """Σ ε (1 − 2w)², over bins or over events.

    >>> tagging_power([0.5, 0.5], [0.5, 0.25])
    0.125
    """
    return float(np.sum(np.multiply(efficiencies, np.square(1 - 2 * np.asarray(mistags)))))
