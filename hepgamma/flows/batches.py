"""Validation events, and training batches with little noise."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from hepgamma._types import Array
from hepgamma.errors import InputError

_BITS = 12
# The bits of every number below 2**_BITS, with a zero between each two.
_SPREAD = sum((np.arange(2**_BITS, dtype=np.int32) >> bit & 1) << 2 * bit for bit in range(_BITS))


def held_out(weights: Array, fraction: float, rng: np.random.Generator) -> Array:
    """A random mask of the events that validate the training."""
    held = rng.random(len(weights)) < fraction
    if not (weights[held].sum() > 0 and weights[~held].sum() > 0):
        raise InputError(
            "The event weights nearly cancel, or a few events carry them all, so none can be set aside "
            "for validation. Check the weights."
        )
    return held


def z_order(points: Array) -> Array:
    """The order that takes points of the unit square along a space-filling curve."""
    first, second = (np.take(_SPREAD, (points[:, axis] * (2**_BITS - 1)).astype(np.int32)) for axis in (0, 1))
    return np.argsort(2 * first + second)


def stratified_rows(sizes: Array, batch_size: int, rng: np.random.Generator) -> Iterator[Array]:
    """Endless batches of row numbers, in which each row appears in proportion to its size.

    A batch takes one row from each equal slice of the list. If the rows are in `z_order`, every
    batch covers the plane evenly, and its gradient is as steady as that of a far larger random one.
    """
    ends = np.cumsum(sizes, dtype=float)
    slices, scale = np.arange(batch_size), ends[-1] / batch_size
    while True:
        yield np.searchsorted(ends[:-1], (slices + rng.random(batch_size)) * scale, side="right")
