"""Adam with validation and early stopping, for any network that is a list of arrays."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from functools import cache
from typing import Literal, Protocol

import numpy as np
import tensorflow as tf

from hepgamma._types import Array, Tensor
from hepgamma.errors import FitError

_BETA_1, _BETA_2, _EPSILON = 0.9, 0.999, 1e-8
_WARM_UP_STEPS = 30
_PLATEAU_PATIENCE = 4


class Objective(Hashable, Protocol):
    """A hashable description of a loss. Equal objectives share one compiled training step."""

    def loss(self, weights: list[Tensor], *batch: Tensor) -> Tensor:
        """The mean loss of a batch."""


@dataclass(frozen=True)
class Schedule:
    """How long and how fast to train. The validation loss is checked after every round.

    With `decay="cosine"` the learning rate falls to zero over all the rounds, and each round is
    judged by the average of its weights, which removes the jitter of a high learning rate.
    With `"plateau"` it is halved when five rounds in a row bring no gain.
    Training stops after `patience` rounds without gain, and the best round is kept.
    """

    learning_rate: float
    batch_size: int
    steps_per_round: int
    rounds: int
    patience: int
    decay: Literal["cosine", "plateau"] = "cosine"
    validation_fraction: float = 0.1

    def __post_init__(self) -> None:
        sizes = (self.learning_rate, self.batch_size, self.steps_per_round, self.rounds, self.patience)
        if min(sizes) <= 0 or not 0 < self.validation_fraction < 1 or self.decay not in ("cosine", "plateau"):
            raise ValueError(
                f"{self} needs positive numbers, a validation_fraction below 1, and the decay 'cosine' or 'plateau'."
            )


def paper_schedule(events: float, learning_rate: float, batch_size: int, epochs: int) -> Schedule:
    """The flow paper's recipe, in which a round is an epoch over 90% of the events."""
    return Schedule(learning_rate, batch_size, math.ceil(0.9 * events / batch_size), epochs, 30, "plateau")


def validation_share(events: float) -> float:
    """A tenth of a small sample. Of a large one, a smaller share tells the rounds apart just as well."""
    return float(np.clip(60_000 / events, 0.02, 0.1))


@dataclass
class History:
    """The mean loss of each round, on the training and on the validation events."""

    training: list[float] = field(default_factory=list)
    validation: list[float] = field(default_factory=list)

    @property
    def best_round(self) -> int:
        """The round, counted from 0, whose weights were kept."""
        return int(np.nanargmin(self.validation))


@cache
def _compiled_round(objective: Objective) -> Callable[..., Tensor]:
    """A round's steps in one call, so that its batches reach the device together and nothing returns in between."""

    def run(state: list[list[Tensor]], rates: Tensor, shares: Tensor, *batches: Tensor) -> Tensor:
        def step(index: Tensor, state: list[list[Tensor]], total: Tensor) -> Tensor:
            with tf.GradientTape() as tape:
                tape.watch(state[0])
                loss = objective.loss(state[0], *(column[index] for column in batches))
            updated = []
            for gradient, weight, mean, square, average in zip(tape.gradient(loss, state[0]), *state, strict=True):
                mean += (1 - _BETA_1) * (gradient - mean)
                square += (1 - _BETA_2) * (tf.square(gradient) - square)
                weight -= rates[index] * mean / (tf.sqrt(square) + _EPSILON)
                updated.append((weight, mean, square, average + shares[index] * (weight - average)))
            return index + 1, [list(part) for part in zip(*updated, strict=True)], total + loss

        _, state, total = tf.while_loop(lambda index, *_: index < rates.shape[0], step, (0, state, 0.0))
        return state, total / rates.shape[0]

    return tf.function(run, jit_compile=True, autograph=False)


def train(
    objective: Objective,
    weights: list[Array],
    batches: Iterator[tuple[Array, ...]],
    validation_loss: Callable[[list[Array]], float],
    schedule: Schedule,
    progress: Callable[[float], None],
) -> tuple[list[Array], History]:
    """Minimise the objective from `weights`. Returns those of the best round."""
    run, history = _compiled_round(objective), History()
    zeros = [tf.zeros_like(weight) for weight in weights]
    state = [[tf.constant(weight) for weight in weights], zeros, zeros, zeros]
    cosine = schedule.decay == "cosine"
    rate, best, stale, count = schedule.learning_rate, math.inf, 0, schedule.steps_per_round
    shares = np.float32(1) / np.arange(1, count + 1, dtype=np.float32) if cosine else np.ones(count, np.float32)
    for round_number in range(schedule.rounds):
        steps = round_number * count + np.arange(1, count + 1)
        factors = np.sqrt(1 - _BETA_2**steps) / (1 - _BETA_1**steps)
        if cosine:
            done = (steps - 1) / (schedule.rounds * count)
            factors *= np.minimum(steps / _WARM_UP_STEPS, 1) * (1 + np.cos(np.pi * done)) / 2
        columns = map(np.stack, zip(*itertools.islice(batches, count), strict=True))
        state, loss = run(state, (rate * factors).astype(np.float32), shares, *columns)
        candidate = [average.numpy() for average in state[-1]]
        history.training.append(float(loss))
        history.validation.append(validation_loss(candidate))
        stale += 1
        if history.validation[-1] < best:
            weights, best, stale = candidate, history.validation[-1], 0
        elif stale >= schedule.patience:
            break
        elif not cosine and stale % (_PLATEAU_PATIENCE + 1) == 0:
            rate /= 2
        progress((round_number + 1) / schedule.rounds)
    if not (math.isfinite(best) and np.all(np.isfinite(history.training))):
        raise FitError("Training diverged. Lower the learning rate, or look for event weights that are huge.")
    progress(1)
    return weights, history
