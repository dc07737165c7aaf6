"""Evaluating a network on any number of points with one compilation."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from functools import cache, partial
from typing import Any

import numpy as np
import tensorflow as tf

from hepgamma._types import Array, Tensor
from hepgamma.stats.grid import in_blocks

_BLOCK = 16_384


@cache
def _compiled(method: Callable[..., Tensor], owner: Hashable) -> Any:
    return tf.function(partial(method, owner), jit_compile=True, autograph=False)


def evaluate(method: Any, parameters: Tensor, points: Array) -> Array:
    """`method(parameters, points)`, for a method of a hashable object, with the points on the result's last axis.

    XLA compiles anew for each shape, so the points go through in padded blocks of one size.
    """
    function = _compiled(method.__func__, method.__self__)
    parameters = tf.nest.map_structure(tf.convert_to_tensor, parameters)

    def padded(block: Array) -> Array:
        full = np.full((_BLOCK, *block.shape[1:]), 0.5, dtype=block.dtype)
        full[: len(block)] = block
        return np.asarray(function(parameters, full))[..., : len(block)]

    return in_blocks(padded, points, _BLOCK)
