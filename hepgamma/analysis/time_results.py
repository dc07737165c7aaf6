"""The outcomes of a calibration and of a CP fit."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from hepgamma.analysis.result import Result
from hepgamma.decaytime.calibration import FILE_NAME, Calibration
from hepgamma.decaytime.config import TimeConfig
from hepgamma.decaytime.cp_fit import MIN_DISTANCE_FROM_ONE, with_phi1
from hepgamma.decaytime.reading import Candidates
from hepgamma.decaytime.sample import TimeSample
from hepgamma.io.writing import write_tree
from hepgamma.mistag import r_bin
from hepgamma.stats.blinding import blinded
from hepgamma.stats.estimate import Estimate

if TYPE_CHECKING:
    from hepgamma.decaytime.subtraction import Subtraction
    from hepgamma.report.drawing import Plot

FRIEND, FRIEND_TREE = "sweights.root", "sweights"
_DEPENDENT = 1e-4
_MAX_R_MISMATCH = 0.2
_LIFETIME_ALARM = 4.0  # errors


@dataclass(frozen=True, eq=False, repr=False)
class _TimeResult(Result):
    """`sample` holds the selected events with their final weights."""

    sample: TimeSample
    calibration: Calibration
    candidates: Candidates
    subtraction: Subtraction | None
    config: TimeConfig
    remarks: Sequence[str]

    @classmethod
    def outputs(cls) -> list[str]:
        """The names that `write` uses."""
        return [*super().outputs(), FRIEND]

    @cached_property
    def independence(self) -> dict[str, float]:
        """The p-values that ΔE is independent of Δt, |Δt|, σ and r, as the sWeights need."""
        return self.subtraction.independence(self.sample) if self.subtraction else {}

    @property
    def notes(self) -> list[str]:
        """The subtraction, the range and the calibration's limits."""
        notes = [*self.remarks, *self._candidate_notes()]
        if self.subtraction:
            signal, background = (
                "{value:,.0f} ± {error:,.0f}".format(**each) for each in self.subtraction.yields().values()
            )
            tests = ", ".join(f"{name} {p_value:.2g}" for name, p_value in self.independence.items())
            notes.append(f"The ΔE fit gives sWeights of {signal} signal and {background} background events.")
            if min(self.independence.values()) < _DEPENDENT:
                notes.append(
                    f"CHECK: ΔE depends on a fitted variable (p-values: {tests}), which can bias the sWeights."
                )
            else:
                notes.append(f"ΔE is compatible with being independent of the fitted variables (p-values: {tests}).")
        else:
            notes.append("Without delta_e, the sample is taken as free of background, or as weighted by `weight`.")
        if np.isfinite(self.sample.dt_range).any():
            notes.append("The rates are normalised over Δt from {:.4g} to {:.4g} ps.".format(*self.sample.dt_range))
        motion = "includes" if self.calibration.model.mixing.b_motion else "leaves out"
        return [*notes, f"The model {motion} the B mesons' motion in the c.m. frame.", *self.calibration.notes]

    def rows(self) -> dict[str, dict[str, Any]]:
        """The one sample."""
        return {"data": self.sample.summary()}

    def _write_more(self, folder: Path, overwrite: bool) -> None:
        """A friend tree with each input row's weight."""
        weights, selected = np.zeros(self.sample.rows.read), np.zeros(self.sample.rows.read, dtype=bool)
        weights[self.candidates.row_numbers], selected[self.candidates.row_numbers] = self.sample.event_weights, True
        write_tree(folder / FRIEND, FRIEND_TREE, [{"sweight": weights, "selected": selected}], overwrite)

    def _details(self) -> dict[str, Any]:
        model = self.calibration.model
        return {
            "yields": self.subtraction.yields() if self.subtraction else None,
            "independence_p_values": self.independence,
            "r_bins": {"edges": list(model.tagging.r_edges), "efficiencies": self.calibration.efficiencies.tolist()},
            "fixed": {
                name: value
                for name, value in model.named().items()
                if name not in (*self.calibration.estimate.names, "S", "C")
            },
            "b_motion": model.mixing.b_motion,
            "mistag": model.tagging.mistag,
            "configuration": self.config.model_dump(exclude_none=True),
        }


@dataclass(frozen=True, eq=False, repr=False)
class CalibrationResult(_TimeResult):
    """The `calibration`, with the `sample` and the `subtraction` that led to it."""

    PLOTS = "calibration-plots"
    OPTIONAL_PLOTS = frozenset({"delta-e"})

    @classmethod
    def outputs(cls) -> list[str]:
        """The names that `write` uses."""
        return [*super().outputs(), FILE_NAME]

    @property
    def title(self) -> str:
        """The report's heading."""
        return "Flavour tagger calibration"

    def estimates(self) -> dict[str, Estimate]:
        """The tagging power, and every parameter that floated."""
        return {"calibration": self.calibration.estimate}

    def _write_more(self, folder: Path, overwrite: bool) -> None:
        super()._write_more(folder, overwrite)
        self.calibration.save(folder / FILE_NAME, overwrite)

    def _plots(self) -> list[Plot]:
        from hepgamma.report.time_plots import calibration_plots

        return calibration_plots(self.sample, self.calibration, self.subtraction)


@dataclass(frozen=True, eq=False, repr=False)
class CPResult(_TimeResult):
    """S, C and φ1 in `fit`, and the check of τ in `lifetime`."""

    _fit: Estimate
    lifetime: Estimate

    PLOTS = "sin2phi1-plots"
    OPTIONAL_PLOTS = frozenset({"delta-e", "asymmetry"})

    @property
    def fit(self) -> Estimate:
        """S and C, with φ1 where it has a meaning. When blind, both are moved by hidden offsets."""
        if self.config.blind:
            # The calibration's share of the error grows with |S|, and would give it away.
            merged = replace(self._fit, sources={"total": self._fit.covariance})
            return blinded(merged, self.config.blind, {"S": 1, "C": 1})
        return self._fit if self._is_null_test else with_phi1(self._fit, self.config.model.cp_eigenvalue)

    @property
    def correlation(self) -> float:
        """That of S and C."""
        return float(self._fit.covariance[0, 1] / (self._fit.error("S") * self._fit.error("C")))

    @property
    def title(self) -> str:
        """The report's heading."""
        return "Null test of S and C" if self._is_null_test else "sin 2φ1 from the Δt asymmetry"

    @property
    def notes(self) -> list[str]:
        """What S and C mean here, and the checks."""
        notes = [f"The correlation of S and C is {self.correlation:.2f}."]
        if self.config.blind:
            notes.append("BLIND: S and C are moved by hidden offsets, and φ1 and the asymmetry are left out.")
        elif self._is_null_test:
            notes.append(
                "This decay is flavour-specific, so S should be 0, and C as small as the detector's asymmetry."
            )
        elif "phi1" in self.fit.names:
            notes.append("φ1 is the solution between −45° and 45°; 90° − φ1 gives the same S.")
        else:
            notes.append(f"|S| is not {MIN_DISTANCE_FROM_ONE:g} errors below 1, so no error bar on φ1 would cover.")
        assumed = self.calibration.model.mixing.tau
        if abs(self.lifetime.value("tau") - assumed) > _LIFETIME_ALARM * self.lifetime.error("tau"):
            notes.append(
                f"DO NOT QUOTE: the lifetime is far from the {assumed:g} ps that the fit assumes. "
                "Background is left in the sample, or the calibration's resolution does not describe it."
            )
        if _r_mismatch(self.sample, self.calibration) > _MAX_R_MISMATCH:
            notes.append("CHECK: r is distributed unlike in the calibration. Is qr from the same tagger, and uncut?")
        if unused := np.count_nonzero(~self.calibration.covers(self.sample.qr)):
            notes.append(f"{unused:,} events have no calibrated tag, and enter only the lifetime check.")
        return [*notes, *super().notes]

    def estimates(self) -> dict[str, Estimate]:
        """The CP fit and the lifetime fit."""
        return {"cp": self.fit, "lifetime": self.lifetime}

    @property
    def _is_null_test(self) -> bool:
        return self.config.model.channel == "jpsi_kstar"

    def _details(self) -> dict[str, Any]:
        used = {"calibration": self.calibration.estimate.parameters()}
        return {"correlation": self.correlation, "blind": bool(self.config.blind), **used, **super()._details()}

    def _plots(self) -> list[Plot]:
        from hepgamma.report.time_plots import cp_plots

        return cp_plots(
            self.sample, self.calibration, None if self.config.blind else self._fit, self.lifetime, self.subtraction
        )


def _r_mismatch(sample: TimeSample, calibration: Calibration) -> float:
    """The share of tagged events that would have to change their r bin to match the calibration."""
    expected, bins = calibration.efficiencies, r_bin(np.abs(sample.qr), calibration.model.tagging.r_edges)
    found = np.bincount(bins, sample.event_weights * (sample.qr != 0), len(expected))
    return float(np.abs(found / found.sum() - expected / expected.sum()).sum() / 2)
