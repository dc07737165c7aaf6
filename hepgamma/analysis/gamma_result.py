"""The outcome of a γ measurement."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

from hepgamma.analysis.gamma_config import GammaConfig
from hepgamma.analysis.result import Result
from hepgamma.dalitz.amplitude import AmplitudeModel
from hepgamma.dalitz.interference import CharmInputs
from hepgamma.dalitz.sample import DalitzSample
from hepgamma.gamma.fit import NO_ANGLES, GammaFit
from hepgamma.gamma.goodness import Goodness, goodness_of_fit
from hepgamma.stats.estimate import Estimate

if TYPE_CHECKING:
    from hepgamma.report.drawing import Plot

SAVED_INPUTS = "charm-inputs.npz"
_POOR_FIT, _MAX_TENSION = 1e-4, 4.0


@dataclass(frozen=True, eq=False, repr=False)
class GammaResult(Result):
    """The `fit`, with the `inputs`, `samples` and `config` that led to it."""

    _fit: GammaFit
    inputs: CharmInputs
    samples: Mapping[str, DalitzSample]
    model: AmplitudeModel
    config: GammaConfig
    remarks: Sequence[str] = ()

    PLOTS = "gamma-plots"
    OPTIONAL_PLOTS = frozenset(
        {"contours", "charm-dalitz", "charm-projections", "flow", "slices", "cosine", "training"}
    )

    @property
    def fit(self) -> GammaFit | Estimate:
        """The values and errors. When blind, only those of r_B, δ_B and the hidden γ."""
        return self._fit.blinded(self.config.blind) if self.config.blind else self._fit

    @property
    def method(self) -> str:
        """Where K, C and S came from."""
        return str(self.inputs.provenance.get("method", "amplitude"))

    @property
    def title(self) -> str:
        """The report's heading."""
        return f"γ from B± → D K±, {self.method} method"

    @cached_property
    def goodness(self) -> Goodness:
        """How well the fit describes the B sample."""
        return goodness_of_fit(self.samples["b"], self.inputs, self._fit.cartesian.values)

    @property
    def notes(self) -> list[str]:
        """The method, the goodness of fit and the limits."""
        notes, learning = list(self.remarks), self.inputs.provenance
        chi2, freedom, p_value = self.goodness
        test = f"χ² = {chi2:.0f} for {freedom} degrees of freedom (p = {p_value:.2g})"
        if p_value < _POOR_FIT:
            notes.append(
                f"DO NOT QUOTE: the fit does not describe the B sample, with {test}. Its efficiency, its background "
                "or the D amplitude differs from what was assumed, and that can move γ by more than its error."
            )
        else:
            notes.append(f"The fit describes the B sample with {test}.")
        if self._fit.polar is None:
            notes.append(NO_ANGLES)
        elif self._fit.radius_tension > _MAX_TENSION:
            notes.append(
                f"DO NOT QUOTE: B+ and B− differ in r_B by {self._fit.radius_tension:.1f} errors, and γ assumes one "
                "value. Look for a background or an efficiency that depends on the charge."
            )
        if self.config.blind:
            notes.append("BLIND: γ is moved by a hidden angle, and x± and y± are left out.")
        if self.inputs.is_learned:
            notes.append(
                f"K, C and S were learned by the {self.method} method, with the sign of S from the "
                f"{learning['amplitude']}. The error adds in quadrature the B statistics, the charm statistics from "
                f"{learning['replicas']} bootstrap replicas, and the networks' bias in {learning['bias_toys']} toys."
            )
        else:
            notes.append(f"K, C and S are those of the {self.model.name}, whose own uncertainty is not in the error.")
        if self.config.double_tag:
            notes.append("This method does not use the double tags.")
        return [*notes, "The fit models no efficiency, background or resolution, beyond any event weights."]

    def estimates(self) -> dict[str, Estimate]:
        """The polar and the Cartesian fit."""
        fit = self.fit
        if isinstance(fit, Estimate):
            return {"polar": fit}
        return ({"polar": fit.polar} if fit.polar else {}) | {"cartesian": fit.cartesian}

    def rows(self) -> dict[str, dict[str, Any]]:
        """The charm samples, as they were when the inputs were learned, and the B sample."""
        return {**self.inputs.provenance.get("samples", {}), "b": self.samples["b"].summary()}

    def _details(self) -> dict[str, Any]:
        return {
            "method": self.method,
            "blind": bool(self.config.blind),
            "goodness_of_fit": self.goodness._asdict(),
            "learning": {key: value for key, value in self.inputs.provenance.items() if key != "samples"} or None,
            "configuration": self.config.model_dump(exclude_none=True),
        }

    def _plots(self) -> list[Plot]:
        from hepgamma.report.gamma_plots import gamma_plots

        return gamma_plots(self._fit, self.inputs, self.samples, self.model, bool(self.config.blind))
