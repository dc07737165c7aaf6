"""A Gaussian posterior over a trained network's weights: the linearised Laplace approximation.

Its precision is the Fisher information plus that of a Gaussian prior for each layer. A draw
is a step in the weights, which the network must follow to first order only (Immer et al.,
arXiv:2008.08400): many directions are flat only to that order.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy.linalg

from hepgamma._types import Array
from hepgamma.flows.batches import stratified_rows

# The posterior lives in this many directions at most, those in which the data have most to say.
_DIRECTIONS = 4000
_NODES_PER_DIRECTION = 8
_MIN_INFORMATION = 0.02  # relative to the prior's
_BLOCK = 2048


class Layer(NamedTuple):
    """The width of a dense layer's prior and, at each node, its inputs and ∂ ln p / ∂(its outputs)."""

    prior: float
    inputs: Array
    slopes: Array


def quadrature(density: Array, rng: np.random.Generator, samples: int = 1) -> tuple[Array, Array]:
    """Some rows of a table in `z_order`, and the share of the density that each stands for.

    They follow its square root, since the rare regions have the largest scores.
    """
    root = np.sqrt(density)
    rows = next(stratified_rows(root, _DIRECTIONS * _NODES_PER_DIRECTION // samples, rng))
    return rows, root[rows] / root[rows].sum()


def posterior_steps(
    layers: Sequence[Layer], events: Array, count: int, rng: np.random.Generator, offsets: Array | None = None
) -> list[list[Array]]:
    """`count` draws, each a step for every layer's kernel and bias in turn.

    `events` is the (samples, nodes) number of events that each node stands for; each sample is normalised on its own.
    `offsets` are the (nodes, count) changes of ln p that something else causes in each draw, and that a
    training would have made up for.
    """
    weights = events.sum(axis=0)
    bases = [_Basis.of(layer, weights) for layer in layers]
    ranked = np.sort(np.concatenate([basis.information.ravel() for basis in bases]))
    threshold = max(ranked[-min(_DIRECTIONS, len(ranked))], _MIN_INFORMATION)
    chosen = [np.nonzero(basis.information >= threshold) for basis in bases]
    size = sum(len(rows) for rows, _ in chosen)

    offsets = np.zeros((len(weights), count)) if offsets is None else offsets
    precision, pull, totals = np.eye(size, order="F"), np.zeros((size, count)), np.zeros((len(events), size))
    for start in range(0, len(weights), _BLOCK):
        block = slice(start, start + _BLOCK)
        scores = np.vstack(
            [b.inputs[rows, block] * b.slopes[columns, block] for b, (rows, columns) in zip(bases, chosen, strict=True)]
        )
        totals += events[:, block] @ scores.T
        pull += scores @ (weights[block, None] * offsets[block])
        scores *= np.sqrt(weights[block])
        precision = scipy.linalg.blas.dsyrk(1.0, scores.T, 1.0, precision, trans=1, overwrite_c=True)
    means = totals / events.sum(axis=1, keepdims=True)
    precision -= totals.T @ means
    pull -= means.T @ (events @ offsets)

    root = scipy.linalg.cholesky(precision, overwrite_a=True, check_finite=False)
    whitened = rng.normal(size=(size, count)) - scipy.linalg.solve_triangular(root, pull, trans="T")
    draws = np.split(scipy.linalg.solve_triangular(root, whitened), np.cumsum([len(rows) for rows, _ in chosen])[:-1])
    return [
        [
            part
            for basis, where, values in zip(bases, chosen, draws, strict=True)
            for part in basis.step(where, values[:, draw])
        ]
        for draw in range(count)
    ]


class _Basis(NamedTuple):
    """A layer's weights along the principal axes of its inputs and of its slopes, in units of their prior."""

    input_axes: Array
    slope_axes: Array
    inputs: Array
    slopes: Array
    information: Array

    @classmethod
    def of(cls, layer: Layer, weights: Array) -> _Basis:
        inputs = np.column_stack([layer.inputs, np.ones(len(weights))])
        input_axes, slope_axes = (np.linalg.eigh((part.T * weights) @ part)[1] for part in (inputs, layer.slopes))
        input_axes *= layer.prior
        inputs, slopes = input_axes.T @ inputs.T, slope_axes.T @ layer.slopes.T
        return cls(input_axes, slope_axes, inputs, slopes, (inputs**2 * weights) @ (slopes**2).T)

    def step(self, where: tuple[Array, ...], values: Array) -> tuple[Array, Array]:
        rotated = np.zeros(self.information.shape)
        rotated[where] = values
        step = (self.input_axes @ rotated @ self.slope_axes.T).astype(np.float32)
        return step[:-1], step[-1]
