"""The two samples of the sin 2φ1 chain, each with its ΔE model and the settings of its fit."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

from hepgamma._types import Progress, no_progress
from hepgamma.decaytime.calibration import Calibration
from hepgamma.decaytime.calibration_fit import calibrate
from hepgamma.decaytime.config import Channel, TimeConfig
from hepgamma.decaytime.convolution import Mixing
from hepgamma.decaytime.reading import Candidates, read_candidates, read_simulated
from hepgamma.decaytime.resolution import FITTED_RESOLUTION, Resolution
from hepgamma.decaytime.sample import TimeSample, require_both_flavors
from hepgamma.errors import InputError

if TYPE_CHECKING:
    from hepgamma.decaytime.delta_e_fit import DeltaEModel
    from hepgamma.decaytime.delta_e_models import Change, Simulated
    from hepgamma.decaytime.subtraction import Subtraction

_MIXING_KEYS = {"tau", "delta_m", "b_motion"}
_CALIBRATION_KEYS = {"r_edges", "mistag", "a_sig", "binned", "sigma_bins", "fit_delta_m"}


class Stage:
    """A sample, read when it is first asked for. `own_model` replaces the built-in ΔE models."""

    channel: Channel

    def __init__(self, config: TimeConfig, own_model: DeltaEModel | None = None) -> None:
        if own_model is not None:
            if not config.data.columns.delta_e:
                raise InputError("A ΔE model needs delta_e in data.columns.")
            config = config.changed({"model": {"delta_e_range": own_model.limits}})
        self.config, self._own_model = config, own_model

    @cached_property
    def candidates(self) -> Candidates:
        """The selected events."""
        candidates = read_candidates(self.config, self.channel)
        require_both_flavors(candidates.sample.take(candidates.sample.qr != 0))
        return candidates

    @cached_property
    def simulated(self) -> Simulated:
        """What fixes the ΔE shapes. It is empty without a `[simulation]`."""
        table, components = self.config.simulation, {"signal", "misid", "bb"} if self.channel == "d_pi" else {"signal"}
        if table is None:
            return {}
        cuts = table.model_dump(include=components, exclude_none=True)
        return read_simulated(self.config, table, cuts, self.candidates.delta_e_limits)

    @cached_property
    def model(self) -> DeltaEModel:
        """The ΔE model, which is compiled once for any number of fits."""
        return self._own_model or self.new_model(self.simulated)

    def new_model(self, simulated: Simulated, change: Change | None = None) -> DeltaEModel:
        """The paper's ΔE model if something is `simulated`, and otherwise the default."""
        from hepgamma.decaytime.delta_e_models import default_model, paper_model

        limits, values = self.candidates.delta_e_limits, self.candidates.delta_e
        assert values is not None
        if simulated:
            return paper_model(limits, simulated, self.channel == "d_pi", self.candidates.sideband is not None, change)
        return default_model(limits, values, change)

    def prepared(self, progress: Progress = no_progress) -> tuple[TimeSample, Subtraction | None]:
        """The sample's own events with the background subtracted."""
        progress("Reading", 0)
        candidates, _ = self.candidates, self.simulated
        progress("Reading", 1)
        return self.subtracted(candidates, progress=progress)

    def subtracted(
        self, candidates: Candidates, model: DeltaEModel | None = None, progress: Progress = no_progress
    ) -> tuple[TimeSample, Subtraction | None]:
        """Events like the sample's own, with their sWeights."""
        if candidates.delta_e is None:
            return candidates.sample, None
        progress("Fitting ΔE", 0)
        subtraction = (model or self.model).subtract(
            candidates.delta_e, candidates.sample.weights, candidates.sideband, candidates.is_replica
        )
        progress("Fitting ΔE", 1)
        return replace(candidates.sample, weights=subtraction.weights), subtraction


class CalibrationStage(Stage):
    """B0 → D(*)− π+."""

    def __init__(self, config: TimeConfig, own_model: DeltaEModel | None = None) -> None:
        if not config.data.columns.q_sig or config.model.channel not in (None, "d_pi"):
            raise InputError(
                "A calibration needs flavour-specific decays: give q_sig in data.columns (the pion's charge in D− π+), "
                "and no other `channel` than d_pi."
            )
        super().__init__(config, own_model)
        self.channel = "d_pi"

    def calibrate(self, sample: TimeSample) -> Calibration:
        """The calibration on a sample, with the settings of `[model]`."""
        settings = self.config.model
        return calibrate(
            sample,
            mixing=Mixing(**settings.model_dump(include=_MIXING_KEYS, exclude_none=True)),
            resolution=Resolution(**settings.resolution),
            **settings.model_dump(include=_CALIBRATION_KEYS, exclude_none=True),
        )


class CPStage(Stage):
    """B0 → J/ψ KS, or J/ψ K*0 for the null test."""

    def __init__(self, config: TimeConfig, own_model: DeltaEModel | None = None) -> None:
        if config.model.channel == "d_pi":
            raise InputError('The CP fit takes channel = "jpsi_ks", or "jpsi_kstar" for the null test.')
        super().__init__(config, own_model)
        self.channel = config.model.channel or "jpsi_ks"

    def reconciled(self, calibration: Calibration) -> Calibration:
        """The calibration fixes the model. Only one without a fitted resolution, such as a named one, is adapted."""
        model, fitted, table = calibration.model, calibration.estimate.names, self.config.model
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
