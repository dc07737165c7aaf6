"""A flow as a TensorFlow Probability bijector and distribution."""

from __future__ import annotations

from typing import Any

import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp

from hepgamma._types import Tensor
from hepgamma.flows.architecture import Architecture


class SplineBijector(tfp.bijectors.Bijector):  # type: ignore[misc]
    """Maps an architecture's base distribution onto the unit square, given its `knots`.

    It is differentiable in the points and in the knots, so `architecture.knots(variables)`
    makes it trainable in a loop of your own.
    """

    def __init__(self, architecture: Architecture, knots: Tensor, name: str = "spline_flow") -> None:
        parameters = {"architecture": architecture, "knots": knots, "name": name}
        self._architecture, self._knots = architecture, tf.convert_to_tensor(knots)
        super().__init__(forward_min_event_ndims=1, dtype=self._knots.dtype, parameters=parameters, name=name)

    @classmethod
    def _parameter_properties(cls, dtype: Any) -> dict[str, Any]:
        return {}

    def _forward(self, latent: Tensor) -> Tensor:
        return tf.stack(tf.unstack(self._architecture.from_base(self._knots, latent)), axis=-1)

    def _inverse(self, points: Tensor) -> Tensor:
        return self._architecture.to_base(self._knots, points)[0]

    def _inverse_log_det_jacobian(self, points: Tensor) -> Tensor:
        return self._architecture.to_base(self._knots, points)[1]


def flow_distribution(architecture: Architecture, knots: Tensor) -> Any:
    """The distribution of a flow with these float64 knots."""
    family = tfp.distributions.Uniform if architecture.base == "uniform" else tfp.distributions.Normal
    base = tfp.distributions.Independent(family(np.zeros(2), np.ones(2)), reinterpreted_batch_ndims=1)
    return tfp.distributions.TransformedDistribution(base, SplineBijector(architecture, knots), name="SplineFlow")
