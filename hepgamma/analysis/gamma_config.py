"""The configuration of a γ measurement."""

from __future__ import annotations

import os
from typing import Any, Literal, Self

from pydantic import Field, ValidationInfo, field_validator, model_validator

from hepgamma._types import FilePath, Preset
from hepgamma.dalitz.config import DalitzTable, DoubleTagTable
from hepgamma.errors import InputError
from hepgamma.gamma.config import MAX_REPLICAS
from hepgamma.io.config import Table, resolved
from hepgamma.stats.covariance import MIN_REPLICAS

Method = Literal["amplitude", "h-network", "three-flow"]
CHARM_SAMPLES = ("flavor", "cp_even", "cp_odd")


class GammaSettings(Table):
    """The optional `[gamma]` table."""

    method: Method | None = None
    preset: Preset = "default"
    replicas: int = Field(default=10, ge=MIN_REPLICAS, le=MAX_REPLICAS)
    seed: int = Field(default=0, ge=0)
    inputs: str | None = None

    @field_validator("inputs")
    @classmethod
    def _resolve(cls, path: str | None, info: ValidationInfo) -> str | None:
        return path and resolved(path, info, is_glob=False)


class GammaConfig(Table):
    """One table for each sample, and the settings."""

    b: DalitzTable
    flavor: DalitzTable | None = None
    cp_even: DalitzTable | None = None
    cp_odd: DalitzTable | None = None
    double_tag: DoubleTagTable | None = None
    gamma: GammaSettings = GammaSettings()
    blind: str | None = Field(default=None, min_length=1, exclude=True)

    @model_validator(mode="after")
    def _signs(self) -> Self:
        if not self.b.sign:
            raise InputError('[b] needs `sign`, the branch with the B\'s charge or PDG code, such as sign = "Bu_ID".')
        if any(table and table.sign for table in (self.cp_even, self.cp_odd)):
            raise InputError("CP tags have no flavour. Remove `sign` from [cp_even] and [cp_odd].")
        return self

    @property
    def learns(self) -> bool:
        """Whether the charm samples are read and trained on."""
        return self.gamma.method != "amplitude" and not self.gamma.inputs

    def with_settings(self, inputs: FilePath | None = None, **settings: Any) -> GammaConfig:
        """A copy in which the settings that are not None replace those of `[gamma]`, checked for a run."""
        given = {name: value for name, value in settings.items() if value is not None}
        if inputs is not None:
            given["inputs"] = os.path.abspath(inputs)
        merged = GammaSettings.from_dict(self.gamma.model_dump() | given, source="the options")
        config = self.model_copy(update={"gamma": merged})
        missing = [f"[{name}]" for name in CHARM_SAMPLES if getattr(self, name) is None]
        if config.learns and missing:
            raise InputError(
                f"The configuration has no {' or '.join(missing)} table to learn from. Add the samples, reuse saved "
                "inputs with --inputs FILE, or fit with the Belle 2018 model by --method amplitude."
            )
        return config
