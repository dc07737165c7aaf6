"""The shape of a flow, and its density as a pure function of its weights."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np
import tensorflow as tf

from hepgamma._types import Array, Tensor
from hepgamma.flows.spline import SplineStack, knots_from

_OUTPUT_SCALE = 0.3
_TAIL = 5.0  # with a normal base, the splines cover logits up to this size
_LOGIT_FLOOR = 1e-6
# Steep first-layer steps, spread over the interval, let a small conditioner follow narrow features.
_STEEPNESS = 10.0


@dataclass(frozen=True)
class Architecture:
    """Alternating spline couplings, each with a conditioner of two hidden layers.

    With `base="uniform"` the splines act on the unit square itself and choose their end slopes.
    `base="normal"` is the flow paper's appendix A: logits, splines on ±5 with identity tails,
    and SiLU throughout.
    """

    couplings: int = 4
    bins: int = 24
    hidden: int = 32
    nodes: int = 128
    base: Literal["uniform", "normal"] = "uniform"

    def __post_init__(self) -> None:
        sizes_ok = self.couplings > 0 and 2 <= self.bins <= 256 and self.hidden > 0 and self.nodes >= 2
        if not sizes_ok or self.couplings % 2 or self.base not in ("uniform", "normal"):
            raise ValueError(
                f"{self} needs an even number of couplings, 2 to 256 bins, hidden units, two nodes or more, "
                "and the base 'uniform' or 'normal'."
            )

    def initial_weights(self, rng: np.random.Generator) -> list[Array]:
        """The conditioners' kernels and biases, stacked over the couplings. The splines start as the identity."""
        first, second = (self.couplings, 1, self.hidden), (self.couplings, self.hidden, self.hidden)
        if self.base == "uniform":
            kernel = rng.normal(size=first)
            layers = [kernel, kernel * rng.uniform(-1, 1, first), rng.normal(0, self.hidden**-0.5, second), 0 * kernel]
        else:
            layers = [rng.uniform(-1, 1, first) for _ in range(2)]
            layers += [rng.uniform(-1, 1, shape) / self.hidden**0.5 for shape in (second, first)]
        outputs = 3 * self.bins + (1 if self.base == "uniform" else -1)
        layers += [np.zeros((self.couplings, rows, outputs)) for rows in (self.hidden, 1)]
        return [layer.astype(np.float32) for layer in layers]

    def knots(self, weights: list[Tensor]) -> Tensor:
        """The splines at every node, in the precision of the weights."""
        nodes = tf.constant(np.linspace(-1, 1, self.nodes)[None, :, None], weights[0].dtype)
        return self._knots_of(self._features(weights, nodes) @ weights[4] + weights[5])

    def last_layers(self, weights: list[Array], points: Array) -> list[tuple[Array, Array]]:
        """For each coupling on the uniform base, its last layer's inputs and ∂ ln p / ∂(its outputs) at the points."""
        # Each point gets a node of its own, so that one gradient holds every point's.
        (moved, kept), own_node = tf.unstack(points, axis=1), tf.constant(np.linspace(0, 1, len(points)))
        inputs, outputs, log_prob = [], [], 0.0
        with tf.GradientTape() as tape:
            for coupling in range(self.couplings):
                own = [tf.constant(weight[coupling], tf.float64) for weight in weights]
                inputs.append(self._features(own, 2 * kept[:, None] - 1))
                outputs.append(inputs[-1] @ own[4] + own[5])
                tape.watch(outputs[-1])
                moved, log_slope = SplineStack(self._knots_of(outputs[-1][None])).spline(0, moved, own_node)
                moved, kept, log_prob = kept, moved, log_prob + log_slope
        return [
            (one.numpy(), slopes.numpy()) for one, slopes in zip(inputs, tape.gradient(log_prob, outputs), strict=True)
        ]

    def _features(self, weights: list[Tensor], nodes: Tensor) -> Tensor:
        if self.base == "uniform":
            hidden = tf.tanh(_STEEPNESS * (nodes * weights[0] + weights[1]))
        else:
            hidden = tf.nn.silu(_TAIL * nodes * weights[0] + weights[1])
        return tf.nn.silu(hidden @ weights[2] + weights[3])

    def _knots_of(self, outputs: Tensor) -> Tensor:
        widths, heights, slopes = tf.split(_OUTPUT_SCALE * outputs, [self.bins, self.bins, -1], axis=-1)
        if self.base == "normal":
            slopes = tf.pad(slopes, [[0, 0], [0, 0], [1, 1]])
        return knots_from(widths, heights, slopes)

    def to_base(self, knots: Tensor, points: Tensor) -> tuple[Tensor, Tensor]:
        """Points of the unit square in the base distribution's space, and the log-Jacobian of that map."""
        if self.base == "normal":
            points = tf.clip_by_value(points, _LOGIT_FLOOR, 1 - _LOGIT_FLOOR)
            log_near, log_far = tf.math.log(points), tf.math.log1p(-points)
            points = (log_near - log_far) / (2 * _TAIL) + 0.5
        *coordinates, log_jacobian = SplineStack(knots).to_base(points[..., 0], points[..., 1])
        latent = tf.stack(coordinates, axis=-1)
        if self.base == "normal":
            return (latent - 0.5) * (2 * _TAIL), log_jacobian - tf.reduce_sum(log_near + log_far, axis=-1)
        return latent, log_jacobian

    def from_base(self, knots: Tensor, latent: Tensor) -> Tensor:
        """The inverse of `to_base`, with the two coordinates on the first axis."""
        if self.base == "normal":
            latent = latent / (2 * _TAIL) + 0.5
        points = tf.stack(SplineStack(knots).from_base(latent[..., 0], latent[..., 1]))
        return tf.sigmoid((points - 0.5) * (2 * _TAIL)) if self.base == "normal" else points

    def log_prob(self, knots: Tensor, points: Tensor) -> Tensor:
        """The logarithm of the density at points inside the unit square."""
        latent, log_jacobian = self.to_base(knots, points)
        if self.base == "normal":
            return log_jacobian - tf.reduce_sum(tf.square(latent), axis=-1) / 2 - math.log(2 * math.pi)
        return log_jacobian

    def loss(self, weights: list[Tensor], *batch: Tensor) -> Tensor:
        """The mean negative log-likelihood of a batch of points and their event weights."""
        points, event_weights = batch
        return -tf.reduce_mean(event_weights * self.log_prob(self.knots(weights), points))
