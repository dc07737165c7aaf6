"""Adam on the cross-entropy, with the GFlaT paper's one-cycle schedule."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from hepgamma._types import Array, Tensor
from hepgamma.tagging.events import Events
from hepgamma.tagging.layers import Layers, Shapes, flatten, unflatten
from hepgamma.tagging.network import Network, Wiring

# A step takes several pieces. They differ in multiplicity, and TensorFlow runs them on different cores.
PIECES_PER_STEP, PIECE_EVENTS = 4, 256
_BETA_1, _BETA_2, _EPSILON, _MAX_NORM = 0.9, 0.999, 1e-8, 1.0
# The weights decay over about two epochs, so a small sample, which is sooner learned by heart, is held back more.
_DECAY_EVENTS, _MAX_DECAY = 250_000, 0.5
_CYCLE = (0, 0.25, 0.5, 1), (5e-4, 3e-3, 5e-4, 1e-6)


class Moments(NamedTuple):
    """The weights as one vector, Adam's two averages, and the number of steps taken."""

    weights: Array
    mean: Array
    square: Array
    steps: int = 0

    @classmethod
    def at_start(cls, network: Network) -> Moments:
        """Before the first step."""
        weights = flatten(network.weights)
        return cls(weights, np.zeros_like(weights), np.zeros_like(weights))


def learning_rate(done: float) -> float:
    """The rate when this share of the training is done. Of 20 epochs, 5 raise it, 5 lower it and 10 anneal it."""
    return float(np.interp(done, *_CYCLE))


def descend(
    network: Network, moments: Moments, events: Events, span: tuple[float, float], total: int, rng: np.random.Generator
) -> tuple[Moments, float]:
    """One pass over some of `total` events, which covers a `span` of the schedule. Also returns the summed loss."""
    step, scaling = _traced_step(network.wiring, network.shapes), tf.constant(network.scaling)
    state, steps, losses = [tf.constant(part) for part in moments[:3]], moments.steps, []
    batches, decay = list(_batches(network.wiring, events, rng)), min(_DECAY_EVENTS / total, _MAX_DECAY)
    for done, batch in zip(np.linspace(*span, len(batches), endpoint=False), batches, strict=True):
        steps += 1
        rates = learning_rate(done) * np.array([np.sqrt(1 - _BETA_2**steps) / (1 - _BETA_1**steps), decay])
        *state, loss = step(*state, scaling, tf.constant(rates, tf.float32), *map(tf.constant, batch))
        losses.append(loss)
    weights, mean, square = (part.numpy() for part in state)
    return Moments(weights, mean, square, steps), float(np.sum(losses))


def _batches(wiring: Wiring, events: Events, rng: np.random.Generator) -> Iterator[list[Array]]:
    """The inputs and the flavours of each step's pieces. A flavour of 0 takes an event out of the loss."""
    flavor = events.columns["flavor"]
    pieces = [(*piece[1:], flavor[piece.members]) for piece in wiring.pieces(events, PIECE_EVENTS, rng)]
    pieces += [(*pieces[0][:2], 0 * pieces[0][2])] * (-len(pieces) % PIECES_PER_STEP) if pieces else []
    for chosen in rng.permutation(len(pieces)).reshape(-1, PIECES_PER_STEP):
        # The largest goes first, so that the cores finish together.
        yield [
            part
            for piece in sorted((pieces[index] for index in chosen), key=lambda one: -one[0].size)
            for part in piece
        ]


@cache
def _traced_step(wiring: Wiring, shapes: Shapes) -> Any:
    def step(weights: Tensor, mean: Tensor, square: Tensor, scaling: Tensor, rates: Tensor, *batch: Tensor) -> Tensor:
        layers = Layers(unflatten(weights, shapes))
        loss = tf.add_n(
            [
                tf.reduce_sum(
                    tf.abs(flavor) * tf.nn.softplus(-flavor * wiring.log_odds(layers, scaling, tracks, event))
                )
                for tracks, event, flavor in zip(batch[::3], batch[1::3], batch[2::3], strict=True)
            ]
        )
        # The divisor is fixed, so that the events of a rare multiplicity count no more than others.
        gradient = tf.clip_by_norm(tf.gradients(loss, weights)[0] / (PIECES_PER_STEP * PIECE_EVENTS), _MAX_NORM)
        mean += (1 - _BETA_1) * (gradient - mean)
        square += (1 - _BETA_2) * (tf.square(gradient) - square)
        return (1 - rates[1]) * weights - rates[0] * mean / (tf.sqrt(square) + _EPSILON), mean, square, loss

    vector = tf.TensorSpec((None,))
    signature = [
        vector,
        vector,
        vector,
        tf.TensorSpec((2, None)),
        vector,
        *[*wiring.signature, vector] * PIECES_PER_STEP,
    ]
    return tf.function(step, autograph=False).get_concrete_function(*signature)
