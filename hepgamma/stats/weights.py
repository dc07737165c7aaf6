"""Event weights."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from hepgamma._types import Array
from hepgamma.errors import InputError
from hepgamma.io.rows import as_floats


def checked_weights(weights: ArrayLike | None, count: int, source: str = "the arrays given") -> Array:
    """One finite weight per event, with a positive sum. `None` gives ones."""
    if weights is None:
        return np.broadcast_to(1.0, count)
    weights = as_floats(weights)
    if weights.shape != (count,):
        raise InputError(f"There are {count:,} events, but the weights have the shape {weights.shape}.")
    if not np.all(np.isfinite(weights)):
        raise InputError(f"Some event weights in {source} are NaN or infinite. Remove those events.")
    if not weights.sum() > 0:
        raise InputError(f"The event weights in {source} add up to {weights.sum():g}. Their sum must be positive.")
    return weights


def effective_size(weights: Array) -> float:
    """(Σw)²/Σw², the number of unweighted events that would be as precise."""
    return float(weights.sum() ** 2 / np.square(weights).sum())


def in_likelihood_units(weights: Array) -> Array:
    """The weights times Σw/Σw², so that they add up to their `effective_size`."""
    return weights * (weights.sum() / np.square(weights).sum())


def count_variance(sums: Array, squares: Array, expected: Array) -> Array:
    """The variance of each bin's sum of weights, if its `expected` value is right.

    Σw² alone is too small in a bin that fluctuated down. This is exactly `expected` for unit
    weights, and keeps what subtracted background adds to sWeights.
    """
    mean_weight = squares.sum() / sums.sum()
    return np.maximum(squares + mean_weight * (expected - sums), 0.25 * mean_weight * expected)


def bootstrap_counts(rows: int, events: Array | None, rng: np.random.Generator) -> Array:
    """How often each row enters a Poisson bootstrap replica. Rows with one number in `events` enter equally often."""
    return rng.poisson(size=rows) if events is None else rng.poisson(size=events.max() + 1)[events]
