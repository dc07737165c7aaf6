"""Newton's method, for likelihoods whose gradient and Hessian come cheaply with their value."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from hepgamma._types import Array
from hepgamma.errors import FitError

_MAX_STEPS, _MAX_HALVINGS = 60, 25
_DISTANCE_GOAL = 1e-7  # in the negative log-likelihood: under a thousandth of an error


class Expansion(NamedTuple):
    """A negative log-likelihood and its first two derivatives at one point."""

    point: Array
    value: float
    gradient: Array
    hessian: Array


def minimize(expand: Callable[[Array], Expansion], start: ArrayLike) -> Expansion:
    """The local minimum downhill from `start`. Its Hessian is positive definite, or `FitError` is raised."""
    here = expand(np.asarray(start, dtype=float))
    for _ in range(_MAX_STEPS):
        if not (np.isfinite(here.value) and np.all(np.isfinite(here.hessian)) and here.hessian.any()):
            break
        curvatures, axes = np.linalg.eigh(here.hessian)
        floor = 1e-12 * np.abs(curvatures).max()
        # With the curvatures' signs dropped, the step goes downhill on a saddle too.
        step = -axes @ (axes.T @ here.gradient / np.maximum(np.abs(curvatures), floor))
        if -step @ here.gradient / 2 < _DISTANCE_GOAL + 1e-14 * abs(here.value):
            if curvatures[0] > floor:
                return here
            break
        trials = (expand(here.point + step / 2**halvings) for halvings in range(_MAX_HALVINGS))
        lower = next((trial for trial in trials if trial.value < here.value), None)
        if lower is None:
            break
        here = lower
    raise FitError("The fit found no minimum.")


def lowest_minimum(expand: Callable[[Array], Expansion], starts: Iterable[ArrayLike]) -> Expansion:
    """The best of the minima that these starts lead to."""
    minima = []
    for start in starts:
        try:
            minima.append(minimize(expand, start))
        except FitError:
            continue
    if not minima:
        raise FitError("The fit found no minimum from any start.")
    return min(minima, key=lambda minimum: minimum.value)
