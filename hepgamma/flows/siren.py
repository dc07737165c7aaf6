"""A network with sinusoidal activations (Sitzmann et al., arXiv:2006.09661)."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
import tensorflow as tf

from hepgamma._types import Array, Tensor

_TURNS = np.cos(np.pi * (np.arange(200) + 0.5) / 200) / 2
_SINE_SERIES = np.polyfit(_TURNS**2, np.sin(2 * np.pi * _TURNS) / _TURNS, 5).tolist()


def sine(angle: Tensor) -> Tensor:
    """sin to float32 precision, as a polynomial: XLA vectorises this, but not `tf.sin`."""
    turns = angle / (2 * math.pi)
    turns -= tf.stop_gradient(tf.floor(turns + 0.5))
    return turns * tf.math.polyval(_SINE_SERIES, turns * turns)


@dataclass(frozen=True)
class Siren:
    """`layers` hidden layers z → sin(gain (W z + b)), and a linear output.

    `frequency` is the ω₀ that sets the first layer's initial wavelengths. The original network
    has `gain = frequency`; another gain starts from the same function and changes only how far
    a training step moves the hidden layers.
    """

    inputs: int
    outputs: int
    hidden: int
    layers: int
    frequency: float
    gain: float = 1.0

    def initial_weights(self, rng: np.random.Generator) -> list[Array]:
        """Kernels and biases in turn. The output starts near zero."""

        def uniform(limit: float, *shape: int) -> Array:
            return rng.uniform(-limit, limit, shape).astype(np.float32)

        limit = math.sqrt(6 / self.hidden)
        weights = [uniform(self.frequency / self.inputs / self.gain, self.inputs, self.hidden)]
        weights += [uniform(math.pi / self.gain, self.hidden)]
        for _ in range(self.layers - 1):
            weights += [uniform(limit / self.gain, self.hidden, self.hidden), uniform(0, self.hidden)]
        return [*weights, uniform(limit / self.frequency, self.hidden, self.outputs), uniform(0, self.outputs)]

    def __call__(self, weights: list[Tensor], values: Tensor) -> Tensor:
        """The (n, outputs) response to (n, inputs) values."""
        return self.trace(weights, values)[-1][1]

    def trace(self, weights: list[Tensor], values: Tensor) -> list[tuple[Tensor, Tensor]]:
        """Each layer's inputs, and its outputs before the sine."""
        layers = [(values, values @ weights[0] + weights[1])]
        for kernel, bias in zip(weights[2::2], weights[3::2], strict=True):
            values = sine(self.gain * layers[-1][1])
            layers.append((values, values @ kernel + bias))
        return layers
