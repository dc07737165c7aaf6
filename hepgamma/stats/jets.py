"""Arrays with their first and second derivatives, and the likelihood that they add up to."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from hepgamma._types import Array


@dataclass(frozen=True)
class Jet:
    """Values and their derivatives in named variables. Each pair appears once in `second`; absent ones are zero."""

    value: Array
    first: Mapping[str, Array] = field(default_factory=dict)
    second: Mapping[tuple[str, str], Array] = field(default_factory=dict)

    def map(self, linear: Callable[[Array], Array]) -> Jet:
        """The jet of a linear function of the values."""
        first = {name: linear(part) for name, part in self.first.items()}
        return Jet(linear(self.value), first, {pair: linear(part) for pair, part in self.second.items()})


class Link(NamedTuple):
    """How each event's own value of a variable follows from the fit's parameters: `parameters[indices] @ design`."""

    indices: Array
    design: Array


def log_derivatives(jet: Jet, links: Mapping[str, Link], weights: Array, size: int) -> tuple[Array, Array]:
    """The (size, n) gradient of each event's ln(value), and the Hessian of their weighted sum."""
    scores, hessian = np.zeros((size, len(weights))), np.zeros((size, size))
    inverse = 1 / jet.value
    for name, derivative in jet.first.items():
        if name in links:
            scores[links[name].indices] += links[name].design * (derivative * inverse)
    for (one, other), derivative in jet.second.items():
        if one in links and other in links:
            block = (links[one].design * (weights * derivative * inverse)) @ links[other].design.T
            hessian[np.ix_(links[one].indices, links[other].indices)] += block
            if one != other:
                hessian[np.ix_(links[other].indices, links[one].indices)] += block.T
    return scores, hessian - (scores * weights) @ scores.T
