"""The settings with which charm inputs are learned."""

from __future__ import annotations

from typing import Literal

from pydantic import Field, field_validator

from hepgamma._types import Preset
from hepgamma.errors import InputError
from hepgamma.io.config import Table
from hepgamma.stats.covariance import MIN_REPLICAS

LearnedMethod = Literal["h-network", "three-flow"]
SumsMethod = Literal["weighted", "fourier", "binned"]
LEARNED_KIND, SUMS_KIND = "charm inputs", "charm sums"
"""What their saved files are called."""
CharmErrors = Literal["bootstrap", "bayesian"]
BOOTSTRAP_REPLICAS, MAX_REPLICAS = 10, 1000
MIN_TOYS, MAX_TOYS = 100, 100_000


class Learning(Table):
    """The keywords of `learn_charm_inputs`."""

    method: LearnedMethod = "h-network"
    preset: Preset = "default"
    errors: CharmErrors | None = None
    replicas: int | None = Field(None, ge=0, le=MAX_REPLICAS)
    capacity: float = Field(1.0, gt=0, allow_inf_nan=False)
    seed: int = Field(0, ge=0)

    @field_validator("replicas")
    @classmethod
    def _enough(cls, replicas: int | None) -> int | None:
        if replicas and replicas < MIN_REPLICAS:
            raise InputError(f"An error needs at least {MIN_REPLICAS} replicas.")
        return replicas
