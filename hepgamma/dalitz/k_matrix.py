"""The ππ S-wave of the Belle 2018 model: a five-channel K-matrix with a production vector.

The channels are ππ, KK, 4π, ηη and ηη′. Values are those of Adachi et al. (BaBar and Belle),
Phys. Rev. D 98 (2018) 112012, in GeV.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache

import numpy as np

from hepgamma._types import Array

_POLE_MASSES = np.array([0.65100, 1.20360, 1.55817, 1.21000, 1.82206])
_COUPLINGS = np.array(
    [
        [0.22889, -0.55377, 0, -0.39899, -0.34639],
        [0.94128, 0.55095, 0, 0.39065, 0.31503],
        [0.36856, 0.23888, 0.55639, 0.18340, 0.18681],
        [0.33650, 0.40907, 0.85679, 0.19906, -0.00984],
        [0.18171, -0.17558, -0.79658, -0.00355, 0.22358],
    ]
)
_SCATTERING = np.zeros((5, 5))
_SCATTERING[0] = _SCATTERING[:, 0] = [0.23399, 0.15044, -0.20545, 0.32825, 0.35412]
_POLE_PRODUCTION = np.array(
    [
        3.122415682 + 7.928823291j,
        11.139907857 + 4.948420661j,
        29.146102368 - 0.053588782j,
        6.631556203 - 8.455370251j,
        0,
    ]
)
_DIRECT_PRODUCTION = np.array(
    [
        -4.724094279 - 6.511009103j,
        -23.289333360 - 12.215597571j,
        -1.860311897 - 32.982507366j,
        -13.638752211 - 22.339804684j,
        0,
    ]
)
_S_SCATTERING, _S_ADLER, _S_PRODUCTION = -3.92637, -0.15, -0.07
_PION, _KAON, _ETA, _ETA_PRIME = 0.13957, 0.493677, 0.54775, 0.95778
_THRESHOLDS = np.array([2 * _PION, 2 * _KAON, 4 * _PION, 2 * _ETA, _ETA + _ETA_PRIME]) ** 2
_FOUR_PION_SERIES = [11.3153, -21.8845, 16.8358, -6.39017, 1.2274, -0.111203, 0.00370909]  # s⁴ down to s⁻²

# The amplitude is smooth between these values of s: thresholds, and the joint in the 4π phase space.
_BRANCH_POINTS = np.sort([*_THRESHOLDS[[0, 1, 3, 4]], 1.0])
_NODES = 1500


def solve_s_wave(s: Array) -> Array:
    """F₁(s), the first component of the solution of (1 − iKρ) F = P."""
    column = s[:, None]
    distances = _POLE_MASSES**2 - column
    # K and P diverge at the poles, although F does not.
    poles = 1 / np.where(np.abs(distances) < 1e-9, 1e-9, distances)
    k = np.einsum("np,pu,pv->nuv", poles, _COUPLINGS, _COUPLINGS)
    k += _SCATTERING * ((1 - _S_SCATTERING) / (s - _S_SCATTERING))[:, None, None]
    k *= ((1 - _S_ADLER) / (s - _S_ADLER) * (s - _PION**2 / 2))[:, None, None]
    production = (poles * _POLE_PRODUCTION) @ _COUPLINGS
    production += _DIRECT_PRODUCTION * (1 - _S_PRODUCTION) / (column - _S_PRODUCTION)
    density = np.sqrt((1 - _THRESHOLDS / column).astype(complex))
    four_pion = np.sqrt(1 - _THRESHOLDS[2]) * np.polyval(_FOUR_PION_SERIES, s) / s**2
    density[:, 2] = np.where(s > 1, density[:, 2], four_pion)
    return np.linalg.solve(np.eye(5) - 1j * k * density[:, None, :], production[..., None])[:, 0, 0]


@cache
def _interpolants() -> list[Callable[[Array], Array]]:
    from scipy.interpolate import CubicSpline

    angles = np.pi * (np.arange(_NODES) + 0.5) / _NODES
    return [
        CubicSpline(angles, solve_s_wave(low + width * (1 - np.cos(angles)) / 2))
        for low, width in zip(_BRANCH_POINTS[:-1], np.diff(_BRANCH_POINTS), strict=True)
    ]


def s_wave(s: Array) -> Array:
    """`solve_s_wave` to 10⁻⁸ below the ηη′ threshold, without a linear solve for every event.

    It is interpolated in an angle that unfolds the square roots at the branch points.
    """
    interval = np.searchsorted(_BRANCH_POINTS[1:-1], s)
    share = (s - _BRANCH_POINTS[interval]) / np.diff(_BRANCH_POINTS)[interval]
    angle = np.arccos(np.clip(1 - 2 * share, -1, 1))
    values = np.empty(len(s), dtype=complex)
    for index, interpolant in enumerate(_interpolants()):
        chosen = np.flatnonzero(interval == index)
        values[chosen] = interpolant(angle[chosen])
    return values
