"""The sin 2φ1 chain as a job: on the data, on bootstrap replicas of them, and on toys like them."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from hepgamma.analysis.studies.measured import Measured, measured
from hepgamma.analysis.time_stages import CalibrationStage, CPStage, Stage
from hepgamma.decaytime.calibration import Calibration
from hepgamma.decaytime.config import TimeConfig
from hepgamma.decaytime.cp_fit import check_lifetime, fit_cp, fit_lifetime
from hepgamma.decaytime.model import TimeModel
from hepgamma.decaytime.resolution import FITTED_RESOLUTION
from hepgamma.decaytime.sample import TimeSample
from hepgamma.decaytime.subtraction import Subtraction
from hepgamma.errors import InputError
from hepgamma.io.archive import State
from hepgamma.io.memory import require_memory
from hepgamma.simulate.decay_time import C, S
from hepgamma.simulate.lookalike import tagging_power_of, time_lookalike
from hepgamma.stats.blinding import blinded
from hepgamma.stats.replicas import stream

_BYTES_PER_EVENT = 1500


@dataclass(frozen=True)
class TimeChain:
    """A calibration and, if there is a `cp` configuration, the CP fit that uses it."""

    calibration: TimeConfig
    cp: TimeConfig | None

    toy_note = (
        "Simulation: the signal follows the model that was fitted to your samples, with their σ and r. Background "
        "events are copied from the ΔE sidebands, and get a ΔE that is independent of them."
    )

    def __post_init__(self) -> None:
        self._new_stages()  # refuses a configuration of the wrong kind before any worker starts

    @property
    def headline(self) -> list[str]:
        """The parameters that tables show."""
        return ["tagging_power", *(["S", "C"] if self.cp else [])]

    @property
    def blind(self) -> str | None:
        """The phrase that hides S and C."""
        return self.cp.blind if self.cp else None

    @property
    def configs(self) -> list[TimeConfig]:
        """The calibration's, and then any CP fit's."""
        return [self.calibration, *([self.cp] if self.cp else [])]

    @cached_property
    def stages(self) -> list[Stage]:
        """A stage for each of `configs`."""
        return self._new_stages()

    @cached_property
    def prepared(self) -> list[tuple[TimeSample, Subtraction | None]]:
        """The data of each stage, with the background subtracted."""
        return [stage.prepared() for stage in self.stages]

    @property
    def samples(self) -> list[TimeSample]:
        """The sWeighted data of each stage."""
        return [sample for sample, _ in self.prepared]

    @cached_property
    def calibrated(self) -> Calibration:
        """The calibration on the data."""
        return CalibrationStage(self.calibration).calibrate(self.samples[0])

    @cached_property
    def truth(self) -> TimeModel:
        """The model as fitted. A blind analysis gets the GFlaT paper's S and C, so that no toy gives its own away."""
        if self.cp is None or self.cp.model.channel == "jpsi_kstar":
            return self.calibrated.model
        s, c = (-self.cp.model.cp_eigenvalue * S, C) if self.blind else fit_cp(self.samples[1], self.calibrated).values
        size = max(math.hypot(s, c) / 0.99, 1)
        return replace(self.calibrated.model, S=float(s / size), C=float(c / size))

    def fit(self, samples: list[TimeSample], calibration: Calibration | None = None, is_data: bool = True) -> Measured:
        """The tagger's parameters, S and C. Whatever comes from the data is blinded here, before it is saved."""
        calibration = calibration or CalibrationStage(self.calibration).calibrate(samples[0])
        estimate, cp = calibration.estimate, fit_cp(samples[1], calibration) if self.cp else None
        if cp and self.blind and is_data:
            cp = blinded(cp, self.blind, {"S": 1, "C": 1})
        return measured(cp, estimate.only([name for name in estimate.names if name not in FITTED_RESOLUTION]))

    @cached_property
    def probe(self) -> list[TimeSample]:
        """The samples on which to try another calibration. Its effect grows with S, so a blind CP fit gets a toy."""
        if not self.blind:
            return self.samples
        stage, rng = self.stages[1], stream(0, "blind probe")
        return [
            self.samples[0],
            stage.subtracted(time_lookalike(stage.candidates, self.prepared[1][1], self.truth, 1, rng))[0],
        ]

    def checked_truth(self, truth: Mapping[str, float]) -> dict[str, float]:
        """The S and C that toys get in place of the fitted ones."""
        if truth and (self.cp is None or truth.keys() != {"S", "C"} or not math.hypot(*truth.values()) <= 1):
            raise InputError("The toys of a CP fit can be given S and C, both together, with S² + C² up to 1.")
        return dict(truth)

    def read(self, rng: np.random.Generator) -> State:
        """What became of the samples' rows. It fails where `hepgamma calibrate` or `hepgamma sin2phi1` would."""
        calibration = self.calibrated
        if self.cp:
            CPStage(self.cp).reconciled(calibration)
            check_lifetime(fit_lifetime(self.samples[1], calibration), calibration, self.samples[1].source)
        return {"rows": dict(zip(("calibration", "data"), (one.summary() for one in self.samples), strict=False))}

    def nominal(self, rng: np.random.Generator) -> State:
        """The result on the data."""
        return self.read(rng) | {"measured": self.fit(self.samples, self.calibrated)}

    def bootstrap(self, rng: np.random.Generator) -> State:
        """The whole chain on one replica of each sample."""
        return {"measured": self.fit([stage.subtracted(stage.candidates.resampled(rng))[0] for stage in self.stages])}

    def toy(
        self,
        rng: np.random.Generator,
        truth: Mapping[str, float] | None = None,
        scale: float = 1.0,
        input_scale: float = 1.0,
    ) -> State:
        """The whole chain on toys, with `scale` times the last sample's events and `input_scale` times the other's."""
        model, samples = self.truth.with_values(truth or {}), []
        scales = [input_scale, scale] if self.cp else [scale]
        events = np.dot(scales, [*map(len, self.samples)])
        require_memory(_BYTES_PER_EVENT * events, "This toy", "Take a smaller scale, or fewer workers.")
        for stage, (_, subtraction), factor in zip(self.stages, self.prepared, scales, strict=True):
            samples.append(stage.subtracted(time_lookalike(stage.candidates, subtraction, model, factor, rng))[0])
        power = tagging_power_of(self.stages[0].candidates, self.prepared[0][1], model)
        found = self.fit(samples, is_data=False)
        known: dict[str, Any] = model.named() | {"tagging_power": power}
        return {"measured": found, "truth": {name: float(known[name]) for name in found}}

    def _new_stages(self) -> list[Stage]:
        return [CalibrationStage(self.calibration), *([CPStage(self.cp)] if self.cp else [])]
