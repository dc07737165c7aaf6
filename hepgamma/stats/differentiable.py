"""NumPy functions that TensorFlow can differentiate twice."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from hepgamma._types import Array, Tensor

_STEP = 1e-4


def central_difference(function: Callable[[Array], Array], values: Array, direction: Array) -> Array:
    """The derivative along a direction, for parameters whose natural scale is about 1."""
    size = np.abs(direction).max() or 1.0
    step = _STEP * direction / size
    return (function(values + step) - function(values - step)) * size / (2 * _STEP)


def differentiable(
    function: Callable[..., Array], jacobian: Callable[..., Array], values: Tensor, *constants: Tensor
) -> Tensor:
    """`function(values, *constants)` of shape (n,), given its (len(values), n) `jacobian`.

    The Jacobian is computed only when a gradient is taken, and differenced only for a Hessian.
    """

    def call(numpy_function: Callable[..., Array], *arguments: Tensor) -> Tensor:
        inputs = [tf.stop_gradient(argument) for argument in (*arguments, *constants)]
        return tf.numpy_function(numpy_function, inputs, tf.float64, stateful=False)

    def hessian_product(point: Array, upstream: Array, direction: Array, *given: Array) -> Array:
        return central_difference(lambda moved: jacobian(moved, *given) @ upstream, point, direction)

    def curvature(point: Tensor, upstream: Tensor) -> Any:
        """Zero, but with the derivative that the constant Jacobian below lacks."""

        def backward(direction: Tensor) -> Any:
            return tf.reshape(call(hessian_product, point, upstream, direction), [point.shape[0]]), None

        return tf.zeros_like(point), backward

    def forward(point: Tensor) -> Any:
        def backward(upstream: Tensor) -> Tensor:
            upstream = tf.convert_to_tensor(upstream)
            matrix = tf.reshape(call(jacobian, point), [point.shape[0], -1])
            return tf.linalg.matvec(matrix, upstream) + tf.custom_gradient(curvature)(point, upstream)

        return tf.reshape(call(function, point), [-1]), backward

    return tf.custom_gradient(forward)(values)
