"""From Gaussian (x±, y±) to γ, δ_B and r_B: the best fit, 1 − CL curves, intervals and contours."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
from scipy.special import chdtrc, ndtr

from hepgamma._types import Array
from hepgamma.errors import InputError, suggestion
from hepgamma.gamma.config import MAX_TOYS, MIN_TOYS
from hepgamma.gamma.rates import CARTESIAN, POLAR, canonical, cartesian_rows, polar_jacobians
from hepgamma.stats.estimate import Estimate

ONE_SIGMA, TWO_SIGMA = 2 * float(ndtr(1)) - 1, 2 * float(ndtr(2)) - 1
_ANGLES = np.linspace(0, np.pi, 24, endpoint=False)


@dataclass(frozen=True, eq=False)
class Scan:
    """1 − CL at rising values of one parameter. Angles are in radians, and span 180° around the best fit."""

    name: str
    values: Array
    p_values: Array
    method: Literal["profile", "toys"]

    def interval(self, level: float = ONE_SIGMA) -> tuple[float, float]:
        """The lowest and the highest value that is not excluded. It may be all that was scanned."""
        inside = np.flatnonzero(self.p_values >= 1 - level)
        ends = []
        for end, beyond in ((inside[0], inside[0] - 1), (inside[-1], inside[-1] + 1)):
            rows = [beyond, end] if 0 <= beyond < len(self.values) else [end]
            ends.append(float(np.interp(1 - level, self.p_values[rows], self.values[rows])))
        return ends[0], ends[1]


class Profile:
    """The χ² of (r_B, δ_B, γ), given measured (x±, y±). Any other parameter of the measurement is left free."""

    def __init__(self, measured: Estimate) -> None:
        measured = measured.only(CARTESIAN)
        self._data, self._root = measured.values, np.linalg.cholesky(measured.covariance)
        self._whiten = np.linalg.inv(self._root)

    @cached_property
    def best(self) -> Array:
        """(r_B, δ_B, γ) at the global minimum."""
        return np.array(canonical(*self._free(self._data[None])[1][0]))

    @property
    def chi2(self) -> float:
        """The minimum, for one degree of freedom. It tests whether both charges have the same r_B."""
        return float(self._chi2(self._data[None], self.best[None])[0])

    def scan(self, name: str, toys: int = 0, seed: int = 0) -> Scan:
        """1 − CL by the profile likelihood or, with `toys` at each point, by Feldman and Cousins' construction.

        The toys are drawn with the other parameters at their best values for that point (the plug-in method).
        """
        if name not in POLAR or not (toys == 0 or MIN_TOYS <= toys <= MAX_TOYS):
            raise InputError(
                f"Scan one of {POLAR}, with 0 toys or {MIN_TOYS} to {MAX_TOYS:,}. {suggestion(name, POLAR)}"
            )
        index, values = POLAR.index(name), self.axis(name, 61 if toys else 801)
        chi2, points = self._held(np.tile(self._data, (len(values), 1)), index, values)
        excess = np.maximum(chi2 - self.chi2, 0)
        if not toys:
            return Scan(name, values, chdtrc(1, excess), "profile")
        # The same random numbers at every point keep the curve smooth.
        noise, p_values = np.random.default_rng(seed).normal(size=(toys, 4)) @ self._root.T, []
        for point, observed in zip(points, excess, strict=True):
            data = cartesian_rows(point[None]) + noise
            found = self._held(data, index, point[index, None])[0] - self._free(data)[0]
            p_values.append(np.mean(np.maximum(found, 0) >= observed - 1e-9))
        return Scan(name, values, np.array(p_values), "toys")

    def contour(self, first: str, second: str, points: int = 121) -> tuple[Array, Array, Array]:
        """Two parameters' axes, and Δχ² over them with the third profiled. 2.30 and 6.18 hold 68.3% and 95.4%."""
        axes, indices = [self.axis(name, points) for name in (first, second)], [POLAR.index(first), POLAR.index(second)]
        grid = np.tile(self.best, (points**2, 1))
        grid[:, indices] = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, 2)
        data, (third,) = np.tile(self._data, (len(grid), 1)), set(range(3)) - set(indices)
        if third:
            trials = [grid + np.eye(3)[third] * turn for turn in np.arange(6) * np.pi / 3]
            grid = np.array(trials)[
                np.argmin([self._chi2(data, trial) for trial in trials], axis=0), np.arange(len(grid))
            ]
        grid = self._polished(data, grid, [third])
        grid[:, 0] = np.maximum(grid[:, 0], 0)
        return axes[0], axes[1], (self._chi2(data, grid) - self.chi2).reshape(points, points)

    def axis(self, name: str, points: int) -> Array:
        """Values that reach far enough around the best fit."""
        index, error = POLAR.index(name), np.linalg.norm(self._root, 2)
        if not index:
            return np.linspace(max(self.best[0] - 4 * error, 0), self.best[0] + 4 * error, points)
        reach = 4.5 * error / self.best[0] if 4.5 * error < 0.8 * self.best[0] else math.pi / 2
        return self.best[index] + np.linspace(-reach, reach, points)

    def _chi2(self, data: Array, points: Array) -> Array:
        return np.sum(((data - cartesian_rows(points)) @ self._whiten.T) ** 2, axis=1)

    def _free(self, data: Array) -> tuple[Array, Array]:
        """The global minimum for each row of data."""
        found = [self._held(data, 2, np.full(1, angle)) for angle in _ANGLES]
        points = np.array([point for _, point in found])[
            np.argmin([chi2 for chi2, _ in found], axis=0), np.arange(len(data))
        ]
        points = self._polished(data, points, [0, 1, 2])
        return self._chi2(data, points), points

    def _held(self, data: Array, index: int, values: Array) -> tuple[Array, Array]:
        """The minimum for each row of data, with one parameter held at a value for each row or for all."""
        points = np.zeros((len(data), 3))
        points[:, index] = values
        if not index:
            plus, minus = np.arctan2(data[:, 1::2], data[:, 0::2]).T
            points[:, 1:] = np.column_stack([plus + minus, plus - minus]) / 2
            points = self._polished(data, points, [1, 2])
            return self._chi2(data, points), points
        # With one angle held, (x±, y±) is linear in r_B times the cosine and the sine of the other.
        unit = points[: len(values)] + np.eye(3)[0]
        design = np.stack(
            [cartesian_rows(unit + turn * np.eye(3)[3 - index]) @ self._whiten.T for turn in (0, np.pi / 2)], axis=2
        )
        whitened = data @ self._whiten.T
        cosine, sine = (np.linalg.pinv(design) @ whitened[..., None])[..., 0].T
        points[:, 0], points[:, 3 - index] = np.hypot(cosine, sine), np.arctan2(sine, cosine)
        return self._chi2(data, points), points

    def _polished(self, data: Array, points: Array, free: Sequence[int]) -> Array:
        """Damped Gauss–Newton steps in the free parameters, for all rows at once."""
        chi2, damping = self._chi2(data, points), np.full(len(data), 1e-3)
        for _ in range(12):
            design = self._whiten @ polar_jacobians(points)[..., free]
            normal = design.mT @ design
            normal += (damping[:, None, None] * normal + 1e-12) * np.eye(len(free))
            trial = points.copy()
            trial[:, free] += np.linalg.solve(
                normal, design.mT @ ((data - cartesian_rows(points)) @ self._whiten.T)[..., None]
            )[..., 0]
            better = self._chi2(data, trial) < chi2
            points, damping = (
                np.where(better[:, None], trial, points),
                np.where(better, damping / 3, 10 * damping + 0.3),
            )
            chi2 = self._chi2(data, points)
        return points
