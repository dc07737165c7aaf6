"""From a user's configuration to the analysis that a study repeats."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeAlias

from hepgamma._types import FilePath, Progress
from hepgamma.analysis.gamma_config import GammaConfig
from hepgamma.analysis.result import RESULT
from hepgamma.analysis.studies.gamma_chain import GammaChain
from hepgamma.analysis.studies.study import Study
from hepgamma.analysis.studies.time_chain import TimeChain
from hepgamma.decaytime.calibration import NAMED
from hepgamma.decaytime.config import TimeConfig
from hepgamma.errors import InputError
from hepgamma.io.documents import read_json, read_toml
from hepgamma.io.paths import fingerprints
from hepgamma.stats.workers import Workers

Config: TypeAlias = FilePath | Mapping[str, Any] | GammaConfig | TimeConfig
Chain: TypeAlias = GammaChain | TimeChain
_NEEDS_SAMPLE = "A study repeats the calibration, so give --calibration the configuration of `hepgamma calibrate`"


def chain_of(config: Config, calibration: Config | None) -> Chain:
    """The γ analysis, a calibration, or a CP fit with its calibration. Its paths hold on any worker."""
    checked = _checked(config)
    if isinstance(checked, GammaConfig):
        if calibration is not None:
            raise InputError("--calibration belongs to a configuration of `hepgamma sin2phi1`. Leave it out for γ.")
        return GammaChain(checked.with_settings())
    if calibration is None:
        if not checked.data.columns.q_sig or checked.model.channel not in (None, "d_pi"):
            raise InputError(f"{_NEEDS_SAMPLE}, or the folder that it wrote.")
        return TimeChain(checked, None)
    if isinstance(calibration, str | os.PathLike):
        if os.path.isdir(calibration):
            calibration = read_json(Path(calibration, RESULT)).get("configuration", {})
        elif calibration in NAMED or Path(calibration).suffix == ".npz":
            raise InputError(f"{_NEEDS_SAMPLE}, and not {calibration}.")
    if isinstance(first := _checked(calibration), GammaConfig):
        raise InputError(f"{_NEEDS_SAMPLE}, with a [data] table.")
    return TimeChain(first, checked)


def study_of(
    kind: str,
    chain: Chain,
    options: Mapping[str, Any],
    out: FilePath | None,
    seed: int,
    workers: Workers,
    overwrite: bool,
    progress: Progress,
) -> Study:
    """A study that differs from any other with other options, configurations or files."""
    unused = set() if kind == "systematics" else {"variation"}
    configs = [config.model_dump(exclude_none=True, exclude=unused) for config in chain.configs]
    description = {"kind": kind, **options, "configurations": configs, "files": fingerprints(configs)}
    return Study(description, out, seed, workers, overwrite, progress, chain.blind)


def _checked(given: Config) -> GammaConfig | TimeConfig:
    if isinstance(given, GammaConfig | TimeConfig):
        given = given.model_dump(exclude_none=True) | ({"blind": given.blind} if given.blind else {})
    keys = given if isinstance(given, Mapping) else read_toml(given)
    kind = TimeConfig if {"data", "simulation", "model"} & set(keys) else GammaConfig
    return kind.from_dict(given, os.getcwd()) if isinstance(given, Mapping) else kind.from_file(given)
