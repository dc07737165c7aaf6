"""What a ΔE fit leaves behind, as plain arrays."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hepgamma._types import Array
from hepgamma.decaytime.sample import TimeSample
from hepgamma.stats.splot import SPlot, independence_p_value


class Spectrum(NamedTuple):
    """Values of ΔE, and the events that each fitted component expects in equal steps between the limits."""

    limits: tuple[float, float]
    values: Array
    weights: Array | None
    components: Mapping[str, Array]
    signal: Array
    """The part of the components' sum that counts as signal."""

    @property
    def total(self) -> Array:
        """The components' sum."""
        return np.sum(list(self.components.values()), axis=0)


@dataclass(frozen=True, eq=False)
class Subtraction:
    """The sPlot, and the spectra of the signal region and of any sideband."""

    splot: SPlot
    spectra: Sequence[Spectrum]

    @property
    def weights(self) -> Array:
        """The signal's sWeights."""
        return self.splot.weights[0]

    def yields(self) -> dict[str, dict[str, float]]:
        """The signal and the background in the signal region, with their errors."""
        parts = {"signal": self.weights, "background": self.splot.weights[1:].sum(axis=0)}
        return {
            name: {"value": float(part.sum()), "error": float(np.linalg.norm(part))} for name, part in parts.items()
        }

    def independence(self, sample: TimeSample) -> dict[str, float]:
        """The p-values that ΔE is independent of Δt, |Δt|, σ and r within each species."""
        controls = {"dt": sample.dt, "abs_dt": np.abs(sample.dt), "dt_error": sample.dt_error, "r": np.abs(sample.qr)}
        delta_e = self.spectra[0].values
        return {
            name: independence_p_value(delta_e, values, self.splot.probabilities) for name, values in controls.items()
        }
