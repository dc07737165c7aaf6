"""A calibration or a CP fit from a configuration: read, subtract the background, fit and report."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from hepgamma._types import FilePath, Progress, no_progress
from hepgamma.analysis.time_results import CalibrationResult, CPResult
from hepgamma.analysis.time_stages import CalibrationStage, CPStage
from hepgamma.decaytime.calibration import Calibration
from hepgamma.decaytime.config import TimeConfig
from hepgamma.decaytime.cp_fit import check_lifetime, fit_cp, fit_lifetime
from hepgamma.io.writing import prepare_folder

if TYPE_CHECKING:
    from hepgamma.decaytime.delta_e_fit import DeltaEModel


def calibrate_tagger(
    config: FilePath | Mapping[str, Any] | TimeConfig,
    out: FilePath | None = None,
    *,
    delta_e_model: DeltaEModel | None = None,
    remarks: Sequence[str] = (),
    overwrite: bool = False,
    progress: Progress = no_progress,
) -> CalibrationResult:
    """Do what `hepgamma calibrate` does, for a TOML file or a dict of the same shape.

    `delta_e_model` replaces the built-in ΔE models with your own. `remarks` join the result's notes.
    """
    config = TimeConfig.of(config)
    stage = CalibrationStage(config, delta_e_model)
    if out is not None:
        prepare_folder(out, CalibrationResult.outputs(), overwrite)
    sample, subtraction = stage.prepared(progress)
    progress("Calibrating", 0)
    calibration = stage.calibrate(sample)
    progress("Calibrating", 1)
    result = CalibrationResult(sample, calibration, stage.candidates, subtraction, config, remarks)
    if out is not None:
        result.write(out, overwrite, progress)
    return result


def measure_sin2phi1(
    config: FilePath | Mapping[str, Any] | TimeConfig,
    calibration: FilePath | Calibration,
    out: FilePath | None = None,
    *,
    delta_e_model: DeltaEModel | None = None,
    remarks: Sequence[str] = (),
    overwrite: bool = False,
    progress: Progress = no_progress,
) -> CPResult:
    """Do what `hepgamma sin2phi1` does. `calibration` is one, or its folder, or the name "gflat-2024"."""
    config = TimeConfig.of(config)
    stage = CPStage(config, delta_e_model)
    calibration = stage.reconciled(
        calibration if isinstance(calibration, Calibration) else Calibration.load(calibration)
    )
    if out is not None:
        prepare_folder(out, CPResult.outputs(), overwrite)
    sample, subtraction = stage.prepared(progress)
    fits = fit_cp(sample, calibration), fit_lifetime(sample, calibration)
    check_lifetime(fits[1], calibration, sample.source)
    result = CPResult(sample, calibration, stage.candidates, subtraction, config, remarks, *fits)
    if out is not None:
        result.write(out, overwrite, progress)
    return result
