"""Monotonic rational-quadratic splines (Durkan et al., arXiv:1906.04032) conditioned on one number.

In two dimensions a coupling's conditioner is a function of a single coordinate. It is therefore
evaluated on a row of nodes, and each event interpolates the knots between its two nodes. A mixture
of increasing knots is increasing, so the result is still an exact, invertible spline.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import tensorflow as tf

from hepgamma._types import Tensor

_MIN_BIN = 1e-3  # as a share of the unit interval
_MIN_SLOPE = 1e-3
_X, _Y = 0, 1


def knots_from(raw_widths: Tensor, raw_heights: Tensor, raw_slopes: Tensor) -> Tensor:
    """(..., bins + 1, 3) knots (x, y, slope) on the unit interval. Zeros give the identity."""

    def edges(raw: Tensor) -> Tensor:
        bins = raw.shape[-1]
        sizes = _MIN_BIN + (1 - bins * _MIN_BIN) * tf.nn.softmax(raw)
        inner = sizes @ tf.constant([[i <= j for j in range(bins - 1)] for i in range(bins)], raw.dtype)
        return tf.concat([tf.zeros_like(raw[..., :1]), inner, tf.ones_like(raw[..., :1])], axis=-1)

    slopes = _MIN_SLOPE + tf.nn.softplus(raw_slopes + math.log(math.expm1(1 - _MIN_SLOPE)))
    return tf.stack([edges(raw_widths), edges(raw_heights), slopes], axis=-1)


class SplineStack:
    """Couplings that transform the two coordinates in turn, each conditioned on the other.

    `knots` has the shape (couplings, nodes, bins + 1, 3), with an even number of couplings.
    Outside the unit interval a spline is the identity, and its conditioner stays at the last node.
    """

    def __init__(self, knots: Tensor) -> None:
        self._couplings, self._nodes, edges, _ = knots.shape
        self._bins = edges - 1
        self._edges = [tf.stop_gradient(tf.reshape(knots[..., axis], [self._couplings, -1])) for axis in (_X, _Y)]
        # One row holds a bin's two knots and their change to the next node, so an event gathers once.
        bins = tf.concat([knots[:, :, :-1], knots[:, :, 1:]], axis=-1)
        rows = tf.concat([bins[:, :-1], bins[:, 1:] - bins[:, :-1]], axis=-1)
        self._rows = tf.reshape(rows, [self._couplings, -1, 12])

    def to_base(self, first: Tensor, second: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Map data to the base distribution's coordinates. Returns both, and the log-Jacobian."""

        def step(index: Tensor, moved: Tensor, kept: Tensor) -> tuple[Tensor, Tensor, Tensor]:
            moved, log_slope = self.spline(index, moved, kept)
            return kept, moved, log_slope

        return self._chain(step, first, second)

    def from_base(self, first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
        """The inverse of `to_base`."""

        def step(index: Tensor, kept: Tensor, moved: Tensor) -> tuple[Tensor, Tensor, Tensor]:
            moved, log_slope = self.spline(self._couplings - 1 - index, moved, kept, _Y)
            return moved, kept, -log_slope

        return self._chain(step, first, second)[:2]

    def _chain(self, step: Callable[..., tuple[Tensor, Tensor, Tensor]], first: Tensor, second: Tensor) -> Tensor:
        def body(index: Tensor, first: Tensor, second: Tensor, total: Tensor) -> tuple[Tensor, ...]:
            *coordinates, log_slope = step(index, first, second)
            return index + 1, *(tf.ensure_shape(value, first.shape) for value in (*coordinates, total + log_slope))

        # XLA compiles this loop in a second; unrolled, twelve couplings take it over ten minutes.
        state = (0, first, second, tf.zeros_like(first))
        return tf.while_loop(
            lambda index, *_: index < self._couplings, body, state, maximum_iterations=self._couplings
        )[1:]

    def spline(self, index: Tensor, value: Tensor, condition: Tensor, given: int = _X) -> tuple[Tensor, Tensor]:
        """y for a `given` x, or x for a `given` y, and the logarithm of dy/dx there."""
        position = tf.clip_by_value(condition, 0, 1) * (self._nodes - 1)
        node = tf.clip_by_value(tf.cast(position, tf.int32), 0, self._nodes - 2)
        share = position - tf.cast(node, position.dtype)
        clipped = tf.clip_by_value(value, 0, 1)
        row = node * self._bins + self._find_bin(self._edges[given][index], node, share, clipped)
        columns = tf.unstack(tf.gather(self._rows[index], row), 12, axis=-1)
        x0, y0, d0, x1, y1, d1 = (columns[i] + share * columns[i + 6] for i in range(6))

        width, height = x1 - x0, y1 - y0
        slope = height / width
        bend = d0 + d1 - 2 * slope
        if given == _X:
            t = (clipped - x0) / width
        else:
            rise = (clipped - y0) / height
            b = d0 - rise * bend
            t = 2 * slope * rise / (b + tf.sqrt(b * b + 4 * (slope - b) * slope * rise))
        middle = t * (1 - t)
        denominator = slope + bend * middle
        result = y0 + height * (slope * t * t + d0 * middle) / denominator if given == _X else x0 + t * width
        derivative = tf.square(slope / denominator) * (d1 * t * t + 2 * slope * middle + d0 * tf.square(1 - t))
        inside = clipped == value
        # Rounding must not carry a point out of the interval, where later couplings would skip it.
        result = tf.where(inside, tf.clip_by_value(result, 0, 1), value)
        return result, tf.where(inside, tf.math.log(derivative), tf.zeros_like(value))

    def _find_bin(self, edges: Tensor, node: Tensor, share: Tensor, value: Tensor) -> Tensor:
        """Bisect, so that only log₂(bins) of each event's edges are interpolated."""
        start, found = node * (self._bins + 1), tf.zeros_like(node)
        for power in reversed(range((self._bins - 1).bit_length())):
            trial = tf.minimum(found + 2**power, self._bins - 1)
            here, beyond = tf.gather(edges, start + trial), tf.gather(edges, start + trial + self._bins + 1)
            found = tf.where(here + share * (beyond - here) <= value, trial, found)
        return found
