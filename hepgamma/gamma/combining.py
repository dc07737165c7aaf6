"""Measurements of (x±, y±) from files, and their average."""

from __future__ import annotations

import os
from collections.abc import Sequence
from itertools import combinations

import numpy as np
from scipy.linalg import block_diag
from scipy.special import chdtrc

from hepgamma._types import FilePath
from hepgamma.errors import InputError, suggestion
from hepgamma.gamma.fit import GammaFit
from hepgamma.gamma.goodness import Goodness
from hepgamma.gamma.rates import CARTESIAN, XI
from hepgamma.io.documents import read_json
from hepgamma.stats.estimate import Estimate, checked_covariance


def read_measurement(path: FilePath) -> Estimate:
    """(x±, y±), with (x_ξ, y_ξ) if they are there, from a result.json or its folder, or from other JSON.

    That holds `names`, `value` and `covariance`; or several such entries, of which "FILE:ENTRY" picks one.
    """
    return read_with_parts(path)[0]


def read_with_parts(path: FilePath) -> tuple[Estimate, list[list[float]]]:
    """`read_measurement`, and the (x±, y±) of the measurements that it was combined from, or else its own."""
    file, entry = os.fspath(path), ""
    if not os.path.exists(file) and ":" in file:
        file, _, entry = file.rpartition(":")
    found = read_json(os.path.join(file, "result.json") if os.path.isdir(file) else file)
    if found.get("blind"):
        raise InputError(f"{path} is blind, and holds no x± or y±.")
    if any(str(note).startswith("DO NOT QUOTE") for note in found.get("notes") or ()):
        raise InputError(f"The notes of {path} say not to quote it, so it cannot be combined.")
    if entry or all(isinstance(value, dict) and "names" in value for value in found.values()):
        if entry not in found:
            raise InputError(f"Pick an entry of {file}, as {file}:ENTRY. {suggestion(entry, found)}")
        found = found[entry]
    parts = found.get("combined")
    try:
        if "parameters" in found:
            names, matrix = (found["covariance"]["cartesian"][key] for key in ("names", "matrix"))
            found = {
                "names": names,
                "value": [found["parameters"][name]["value"] for name in names],
                "covariance": matrix,
            }
        names, values = tuple(found["names"]), np.array(found["value"], float).reshape(len(found["names"]))
        covariance = np.array(found["covariance"], float)
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"{path} must be the result of `gamma`, or hold `names`, and their `value` and `covariance`."
        ) from error
    if not (set(CARTESIAN) <= set(names) and np.all(np.abs(values) < 2)):
        raise InputError(f"{path} must give {', '.join(CARTESIAN)}, as plain numbers and not in units of 0.01.")
    estimate = Estimate(names, values, {"measurements": checked_covariance(covariance, len(names), str(path))})
    estimate = estimate.only([*CARTESIAN, *XI * (set(XI) <= set(names))])
    return estimate, parts or [estimate.values[:4].tolist()]


def combine(measurements: Sequence[Estimate]) -> GammaFit:
    """The least-squares average of independent measurements, and the (r_B, δ_B, γ) that fit it."""
    if not measurements or any(np.array_equal(a.values, b.values) for a, b in combinations(measurements, 2)):
        raise InputError("Give one or more measurements, and each only once.")
    names = tuple(name for name in (*CARTESIAN, *XI) if any(name in one.names for one in measurements))
    design = np.array([[name == other for other in names] for one in measurements for name in one.names], float)
    values = np.concatenate([one.values for one in measurements])
    precision = np.linalg.inv(block_diag(*(one.covariance for one in measurements)))
    covariance = np.linalg.inv(design.T @ precision @ design)
    average = covariance @ design.T @ precision @ values
    gap, freedom = values - design @ average, len(values) - len(names)
    chi2 = float(gap @ precision @ gap)
    goodness = Goodness(chi2, freedom, float(chdtrc(freedom, chi2))) if freedom else None
    return GammaFit.from_cartesian(Estimate(names, average, {"measurements": covariance}), goodness)
