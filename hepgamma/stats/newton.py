"""Newton's method, for likelihoods whose gradient and Hessian come cheaply with their value."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from hepgamma._types import Array
from hepgamma.errors import FitError

_MAX_STEPS, _MAX_HALVINGS = 60, 25
_GOAL = 1e-7  # in the negative log-likelihood: under a thousandth of an error


class Expansion(NamedTuple):
    """A negative log-likelihood and its first two derivatives at one point."""

    point: Array
    value: float
    gradient: Array
    hessian: Array

    def free(self, limits: Array) -> Array:
        """Which parameters can move: those that matter, and that the gradient does not press against a bound."""
        pressed = np.where(self.gradient > 0, self.point <= limits[0], self.point >= limits[1])
        matters = np.diag(self.hessian) != 0
        return matters & ~pressed


def minimize(
    expand: Callable[[Array], Expansion],
    start: ArrayLike,
    limits: Array | None = None,
    goal: float = _GOAL,
    steps: int = _MAX_STEPS,
) -> Expansion:
    """The local minimum downhill from `start`, which is also the last point expanded.

    The rows of `limits` are the lower bounds, the upper bounds and the longest steps. The Hessian of
    the `free` parameters is positive definite, or `FitError` is raised. Without limits, all are free.
    """
    start = np.asarray(start, dtype=float)
    lower, upper, longest = np.outer([-1, 1, 1], np.full(len(start), np.inf)) if limits is None else limits
    here = expand(np.clip(start, lower, upper))
    for _ in range(steps):
        free = np.full(len(start), True) if limits is None else here.free(limits)
        if not (np.isfinite(here.value) and np.all(np.isfinite(here.hessian)) and here.hessian[free].any()):
            break
        step, is_convex = _newton_step(here, free, longest, restrain=False)
        if -step @ here.gradient / 2 < goal + 1e-14 * abs(here.value):
            if is_convex:
                return here
            break
        # A parameter on a bound stays there if the step would take it across.
        free &= np.where(step < 0, here.point > lower, here.point < upper)
        step, _ = _newton_step(here, free, longest, restrain=True)
        trials = (expand(np.clip(here.point + step / 2**times, lower, upper)) for times in range(_MAX_HALVINGS))
        better = next((trial for trial in trials if trial.value < here.value), None)
        if better is None:
            break
        here = better
    raise FitError("The fit found no minimum.")


def _newton_step(here: Expansion, free: Array, longest: Array, restrain: bool) -> tuple[Array, bool]:
    """The step of the free parameters, and whether their Hessian is positive definite."""
    scale = np.where(np.isfinite(longest), longest, 1)[free]
    curvatures, axes = np.linalg.eigh(here.hessian[np.ix_(free, free)] * np.outer(scale, scale))
    slopes, floor = axes.T @ (here.gradient[free] * scale), 1e-12 * np.abs(curvatures).max()
    # With the curvatures' signs dropped, the step goes downhill on a saddle too.
    lengths = slopes / np.maximum(np.abs(curvatures), floor)
    if restrain and np.isfinite(longest).all():
        # Each axis is cut on its own, so that a flat valley does not hold back the steep directions.
        lengths = np.clip(lengths, -1, 1)
    step = np.zeros(len(free))
    step[free] = -scale * (axes @ lengths)
    return step, bool(curvatures[0] > floor)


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
