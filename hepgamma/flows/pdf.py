"""A flow as a zfit PDF."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hepgamma._types import Array, Tensor
from hepgamma.errors import InputError
from hepgamma.flows.flow import SplineFlow
from hepgamma.stats.grid import Grid
from hepgamma.stats.pdf import LinearPDF

_NODES_PER_UNIT = 768


class FlowPDF(LinearPDF):
    """A trained flow, with its unit square stretched over the limits of two observables.

    It has no parameters, and serves as the fixed shape of a background or an efficiency.
    `FlowPDF.from_data` trains one.
    """

    _BASIS_SIZE = 1

    def __init__(
        self,
        flow: SplineFlow,
        obs: Any,
        *,
        extended: Any = None,
        norm: Any = None,
        name: str = "FlowPDF",
        label: str | None = None,
    ) -> None:
        # A copy, so that training the flow again cannot change a PDF that is in use.
        self.flow = SplineFlow.from_state(flow.to_state())
        super().__init__({"flow": self.flow}, {}, obs=obs, extended=extended, norm=norm, name=name, label=label)
        self._lower, self._width = _extent(self.space)

    @classmethod
    def from_data(
        cls, data: Any, obs: Any = None, *, weights: ArrayLike | None = None, seed: int = 0, **options: Any
    ) -> FlowPDF:
        """Train a flow on a `zfit.Data`, with its weights, or on (n, 2) values inside the limits of `obs`."""
        if hasattr(data, "space"):
            obs = data.space if obs is None else obs
            weights = data.weights if weights is None else weights
            data = data.value(obs.obs)
        if obs is None or obs.n_obs != 2 or not obs.has_limits:
            raise InputError("FlowPDF needs `obs`: two observables with limits.")
        lower, width = _extent(obs)
        return cls(SplineFlow(seed).fit((np.asarray(data) - lower) / width, weights), obs, **options)

    def _basis(self, points: Array) -> Array:
        return np.asarray(self.flow.prob((points - self._lower) / self._width)[None] / self._width.prod())

    def _basis_integrals(self, limits: Array) -> Array:
        lower, upper = np.clip((limits - self._lower) / self._width, 0, 1)
        size = upper - lower
        if np.all(size == 1):
            return np.ones(1)
        rows, columns = np.maximum(np.ceil(size * _NODES_PER_UNIT), 16).astype(int)
        return self.flow.prob(lower + size * Grid((rows, columns)).centres).mean(keepdims=True) * size.prod()

    def _combine(self, basis: Tensor, params: dict[str, Tensor]) -> Tensor:
        return basis[0]

    def _draw(self, count: int, params: dict[str, float], rng: np.random.Generator) -> Array:
        return self._lower + self._width * self.flow.sample(count, rng)


def _extent(obs: Any) -> tuple[Array, Array]:
    lower, upper = (np.ravel(edge) for edge in obs.v1.limits)
    return lower, upper - lower
