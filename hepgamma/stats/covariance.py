"""Covariances of weighted fits and of bootstrap replicas."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from hepgamma._types import Array
from hepgamma.errors import InputError

MIN_REPLICAS = 3


def sandwich(hessian: Array, score_products: Array) -> Array:
    """H⁻¹ (Σ w² g gᵀ) H⁻¹, the covariance of a weighted fit (Langenbruch, arXiv:1911.01303)."""
    inverse = np.linalg.inv(hessian)
    return np.asarray(inverse @ score_products @ inverse)


def replica_covariance(values: ArrayLike) -> Array:
    """The covariance of fitted values, one row per bootstrap replica.

    The spread of a few replicas is itself uncertain, so it is widened by Student's t until one
    error covers 68.3%: by 6% for ten replicas.
    """
    from scipy.special import ndtr, stdtrit

    values = np.asarray(values, dtype=float)
    if len(values) < MIN_REPLICAS:
        raise InputError(f"An error needs at least {MIN_REPLICAS} replicas, and there are {len(values)}.")
    return np.atleast_2d(np.cov(values, rowvar=False)) * float(stdtrit(len(values) - 1, ndtr(1))) ** 2
