"""A calibration or a CP fit from a configuration: read, subtract the background, fit and report."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from hepgamma._types import FilePath, Progress, no_progress
from hepgamma.analysis.time_results import CalibrationResult, CPResult
from hepgamma.decaytime.calibration import Calibration
from hepgamma.decaytime.calibration_fit import calibrate
from hepgamma.decaytime.config import Channel, ModelTable, TimeConfig
from hepgamma.decaytime.convolution import Mixing
from hepgamma.decaytime.cp_fit import check_lifetime, fit_cp, fit_lifetime
from hepgamma.decaytime.reading import Candidates, read_candidates, read_simulated
from hepgamma.decaytime.resolution import FITTED_RESOLUTION, Resolution
from hepgamma.decaytime.sample import TimeSample, require_both_flavors
from hepgamma.errors import InputError
from hepgamma.io.writing import prepare_folder

if TYPE_CHECKING:
    from hepgamma.decaytime.delta_e_fit import DeltaEModel
    from hepgamma.decaytime.subtraction import Subtraction

_MIXING_KEYS = {"tau", "delta_m", "b_motion"}
_CALIBRATION_KEYS = {"r_edges", "mistag", "a_sig", "binned", "sigma_bins", "fit_delta_m"}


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
    if not config.data.columns.q_sig or config.model.channel not in (None, "d_pi"):
        raise InputError(
            "A calibration needs flavour-specific decays: give q_sig in data.columns (the pion's charge in D− π+), "
            "and no other `channel` than d_pi."
        )
    if out is not None:
        prepare_folder(out, CalibrationResult.outputs(), overwrite)
    candidates, sample, subtraction = _prepare(config, "d_pi", delta_e_model, progress)
    progress("Calibrating", 0)
    calibration = calibrate(
        sample,
        mixing=Mixing(**config.model.model_dump(include=_MIXING_KEYS, exclude_none=True)),
        resolution=Resolution(**config.model.resolution),
        **config.model.model_dump(include=_CALIBRATION_KEYS, exclude_none=True),
    )
    progress("Calibrating", 1)
    result = CalibrationResult(sample, calibration, candidates, subtraction, config, remarks)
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
    if config.model.channel == "d_pi":
        raise InputError('The CP fit takes channel = "jpsi_ks", or "jpsi_kstar" for the null test.')
    calibration = _reconcile(
        calibration if isinstance(calibration, Calibration) else Calibration.load(calibration), config.model
    )
    if out is not None:
        prepare_folder(out, CPResult.outputs(), overwrite)
    candidates, sample, subtraction = _prepare(config, config.model.channel or "jpsi_ks", delta_e_model, progress)
    fits = fit_cp(sample, calibration), fit_lifetime(sample, calibration)
    check_lifetime(fits[1], calibration, sample.source)
    result = CPResult(sample, calibration, candidates, subtraction, config, remarks, *fits)
    if out is not None:
        result.write(out, overwrite, progress)
    return result


def _prepare(
    config: TimeConfig, channel: Channel, model: DeltaEModel | None, progress: Progress
) -> tuple[Candidates, TimeSample, Subtraction | None]:
    """The selected events, and the same with the background subtracted."""
    if model is not None:
        if not config.data.columns.delta_e:
            raise InputError("A ΔE model needs delta_e in data.columns.")
        config = config.model_copy(update={"model": config.model.model_copy(update={"delta_e_range": model.limits})})
    progress("Reading", 0)
    candidates = read_candidates(config, channel)
    sample, limits, table = candidates.sample, candidates.delta_e_limits, config.simulation
    require_both_flavors(sample.take(sample.qr != 0))
    components = {"signal", "misid", "bb"} if channel == "d_pi" else {"signal"}
    simulated = table and read_simulated(config, table, table.model_dump(include=components, exclude_none=True), limits)
    progress("Reading", 1)
    if candidates.delta_e is None:
        return candidates, sample, None

    progress("Fitting ΔE", 0)
    from hepgamma.decaytime.delta_e_models import default_model, paper_model

    if model is None and simulated:
        model = paper_model(limits, simulated, channel == "d_pi", candidates.sideband is not None)
    model = model or default_model(limits, candidates.delta_e)
    subtraction = model.subtract(candidates.delta_e, sample.weights, candidates.sideband)
    progress("Fitting ΔE", 1)
    return candidates, replace(sample, weights=subtraction.weights), subtraction


def _reconcile(calibration: Calibration, table: ModelTable) -> Calibration:
    """The calibration fixes the model. Only one without a fitted resolution, such as a named one, can be adapted."""
    model, fitted = calibration.model, calibration.estimate.names
    given = table.model_dump(include=_MIXING_KEYS | {"mistag", "r_edges"}, exclude_none=True) | table.resolution
    if not set(FITTED_RESOLUTION) & set(fitted):
        mixing = replace(model.mixing, **table.model_dump(include=_MIXING_KEYS, exclude_none=True))
        model = replace(model, mixing=mixing, resolution=replace(model.resolution, **table.resolution))
    used = model.named() | {
        "b_motion": model.mixing.b_motion,
        "mistag": model.tagging.mistag,
        "r_edges": list(model.tagging.r_edges),
    }
    for key, value in given.items():
        if key not in (*fitted, *FITTED_RESOLUTION) and value != used[key]:
            raise InputError(
                f"[model] has {key} = {value}, but the calibration was made with {used[key]}. "
                "Remove the key, or calibrate again with it."
            )
    return replace(calibration, model=model)
