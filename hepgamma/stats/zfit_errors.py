"""The covariance of a weighted zfit fit, also with constraints."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import zfit

from hepgamma._types import Array
from hepgamma.errors import FitError

_STEP = 0.01  # in errors


def weighted_covariance(result: Any, params: Sequence[Any] | None = None) -> Array:
    """V (Σ w² g gᵀ + K) V for an unbinned fit, in the order of `params` (default: `result.params`).

    V is the inverse Hessian, g an event's score and K the constraints' Hessian. zfit's own
    correction leaves K out, which takes the error of a constrained parameter to nearly zero,
    and with it that parameter's share of every other error. The weights are taken as known.
    """
    if not result.valid:
        raise FitError("The fit is not valid, so it has no covariance.")
    loss, floating = result.loss, list(result.params)
    best = np.array([result.params[param]["value"] for param in floating])

    def evaluate(function: Callable[[], Any], point: Array) -> Array:
        with zfit.param.set_values(floating, point.tolist()):
            return np.asarray(function())

    def log_densities() -> Array:
        pairs = zip(loss.model, loss.data, strict=True)
        return np.log(
            np.concatenate([(model.ext_pdf if loss.is_extended else model.pdf)(data) for model, data in pairs])
        )

    def penalty() -> float:
        return sum(float(np.sum(constraint.value())) for constraint in loss.constraints)

    inverse = np.asarray(result.covariance(floating, weightcorr=False), dtype=float)
    steps = np.diag(_STEP * np.sqrt(np.diag(inverse)))
    weights = np.concatenate(
        [np.ones(int(data.num_entries)) if data.weights is None else data.weights for data in loss.data]
    )
    scores = np.array(
        [
            (evaluate(log_densities, best + step) - evaluate(log_densities, best - step)) / (2 * step.max())
            for step in steps
        ]
    )
    middle = (scores * weights**2) @ scores.T
    constrained = {param for constraint in loss.constraints for param in constraint.get_params()}
    rows = [index for index, param in enumerate(floating) if param in constrained]
    middle[np.ix_(rows, rows)] += _hessian(lambda point: float(evaluate(penalty, point)), best, steps[rows])

    chosen = [next(i for i, known in enumerate(floating) if known is param) for param in params or floating]
    return (inverse @ middle @ inverse)[np.ix_(chosen, chosen)]


def _hessian(function: Callable[[Array], float], point: Array, steps: Array) -> Array:
    """By forward differences, which are exact for Gaussian constraints."""
    here, once = function(point), [function(point + step) for step in steps]
    hessian = np.empty((len(steps),) * 2)
    for i, j in zip(*np.triu_indices(len(steps)), strict=True):
        twice = function(point + steps[i] + steps[j])
        hessian[i, j] = hessian[j, i] = (twice - once[i] - once[j] + here) / (steps[i].max() * steps[j].max())
    return hessian
