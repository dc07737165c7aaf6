"""Hidden offsets."""

from __future__ import annotations

import hashlib
from dataclasses import replace

import numpy as np

from hepgamma.stats.estimate import Estimate


def offset(phrase: str, name: str) -> float:
    """A number between −½ and ½ that the phrase fixes for one parameter, on every machine."""
    digest = hashlib.sha256(f"{name}:{phrase}".encode()).digest()
    return int.from_bytes(digest[:8]) / 2**64 - 0.5


def blinded(estimate: Estimate, phrase: str, spans: dict[str, float]) -> Estimate:
    """The estimate with each of these parameters moved by its span times its `offset`. Errors stay."""
    shifts = [spans.get(name, 0) * offset(phrase, name) for name in estimate.names]
    return replace(estimate, values=estimate.values + np.array(shifts))
