"""A Bayesian flow: draws from the posterior over the last layer of each conditioner."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from hepgamma._types import Array
from hepgamma.errors import InputError
from hepgamma.flows.batches import z_order
from hepgamma.flows.flow import SplineFlow
from hepgamma.flows.laplace import Layer, posterior_steps, quadrature
from hepgamma.stats.grid import Grid

_GRID = Grid((1024, 512))
_NUDGE = 1e-5


@dataclass(frozen=True, eq=False)
class FlowDraw:
    """A flow whose last kernels and biases took a `step`, with its log-density following to first order."""

    flow: SplineFlow
    step: list[Array]

    def prob(self, points: ArrayLike) -> Array:
        """The density at (n, 2) points inside the unit square."""
        here = self.flow.log_prob(points)
        # Where a rare point has a huge score, the first order says only that the density is unknown.
        return np.exp(here + np.clip((self._nudged.log_prob(points) - here) / _NUDGE, -3, 3))

    @cached_property
    def _nudged(self) -> SplineFlow:
        state = self.flow.to_state()
        last = [
            weight + _NUDGE * step.astype(float) for weight, step in zip(state["weights"][-2:], self.step, strict=True)
        ]
        return SplineFlow.from_state(state | {"weights": [*state["weights"][:-2], *last]})


def flow_posterior(flow: SplineFlow, events: float, count: int, seed: int | np.random.Generator = 0) -> list[FlowDraw]:
    """`count` draws from the posterior of a flow that was trained on this many unweighted events."""
    weights = flow.to_state()["weights"]
    if flow.architecture.base != "uniform":
        raise InputError("The posterior needs a flow with the uniform base, as the default preset has.")
    rng, points = np.random.default_rng(seed), _GRID.centres[z_order(_GRID.centres)]
    rows, shares = quadrature(flow.prob(points), rng)
    found = flow.architecture.last_layers(weights, points[rows])
    layers = [Layer(kernel.std(), *parts) for kernel, parts in zip(weights[-2], found, strict=True)]
    steps = posterior_steps(layers, events * shares[None], count, rng)
    return [FlowDraw(flow, [np.stack(step[0::2]), np.stack(step[1::2])[:, None]]) for step in steps]
