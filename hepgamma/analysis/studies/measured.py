"""What one run of either analysis gives, in a form that a replica can save and that studies can compare."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from typing import TypeAlias

import numpy as np

from hepgamma._types import Array
from hepgamma.stats.estimate import Estimate

Measured: TypeAlias = dict[str, list[float]]
"""The [value, error] of each parameter, with angles in radians."""
ANGLES = frozenset({"gamma", "delta_B"})
_SYMBOLS = {"gamma": "γ [°]", "delta_B": "δ_B [°]"}


def measured(*estimates: Estimate | None) -> Measured:
    """The values and whole errors of some fits."""
    return {name: [one.value(name), one.error(name)] for one in estimates if one for name in one.names}


def stacked(runs: Sequence[Measured], names: Collection[str]) -> tuple[Array, Array]:
    """The (runs, names) values and errors, with NaN where a run did not give a parameter."""
    found = np.array([[run.get(name, [np.nan] * 2) for name in names] for run in runs]).reshape(-1, len(names), 2)
    return found[..., 0], found[..., 1]


def shifts(runs: Sequence[Measured], reference: Mapping[str, float]) -> Array:
    """The (runs, parameters) differences from a reference. γ and δ_B are known only up to a half turn."""
    gaps = stacked(runs, reference)[0] - list(reference.values())
    return np.where([name in ANGLES for name in reference], (gaps + math.pi / 2) % math.pi - math.pi / 2, gaps)


def values_of(run: Measured) -> dict[str, float]:
    """The central values."""
    return {name: value for name, (value, _) in run.items()}


def estimate_of(values: Mapping[str, float], sources: Mapping[str, Array]) -> Estimate:
    """With the covariance from each source."""
    return Estimate(tuple(values), np.array(list(values.values())), sources, ANGLES)


def unit(name: str) -> float:
    """What takes a parameter to the unit of files and tables."""
    return 180 / math.pi if name in ANGLES else 1.0


def heading(name: str) -> str:
    """A parameter with its unit."""
    return _SYMBOLS.get(name, name)
