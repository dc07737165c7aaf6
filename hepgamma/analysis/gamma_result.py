"""The outcome of a γ measurement."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

from hepgamma.analysis.angles_result import AnglesResult
from hepgamma.analysis.charm_result import POOR_FIT, describe_sums, fit_note
from hepgamma.analysis.gamma_config import GammaConfig
from hepgamma.dalitz.amplitude import AmplitudeModel
from hepgamma.dalitz.efficiency import Efficiency
from hepgamma.dalitz.interference import CharmInputs
from hepgamma.dalitz.sample import DalitzSample, pooled
from hepgamma.gamma.charm_sums import CharmSums
from hepgamma.gamma.fit import GammaFit
from hepgamma.gamma.goodness import Goodness
from hepgamma.gamma.mass_fit import MassFit
from hepgamma.gamma.rates import POLAR
from hepgamma.stats.estimate import table_rows

if TYPE_CHECKING:
    from hepgamma.report.drawing import Plot

SAVED_INPUTS = "charm-inputs.npz"


@dataclass(frozen=True, eq=False, repr=False)
class GammaResult(AnglesResult):
    """The `fit`, with the `inputs`, `samples` and `config` that led to it."""

    inputs: CharmInputs | CharmSums
    samples: Mapping[str, DalitzSample]
    model: AmplitudeModel
    config: GammaConfig
    remarks: Sequence[str]
    mass_fits: Mapping[str, MassFit]
    efficiencies: Mapping[str, Efficiency]
    _others: Mapping[str, GammaFit | str]

    PLOTS = "gamma-plots"
    OPTIONAL_PLOTS = frozenset(
        {"contours", "confidence", "regions", "comparison", "mass", "efficiency", "b-projections", "weights", "phase"}
        | {"charm-dalitz", "charm-projections", "flow", "slices", "interference", "cosine", "training"}
    )

    @property
    def method(self) -> str:
        """Where the knowledge of the D decay came from."""
        return str(self.inputs.provenance.get("method", "amplitude"))

    @property
    def title(self) -> str:
        """The report's heading."""
        return f"γ from B± → D K±, {self.method} method"

    @property
    def goodness(self) -> Goodness:
        """How well the fit describes the B sample or, for the model-independent methods, all sums."""
        assert self._fit.goodness
        return self._fit.goodness

    @property
    def notes(self) -> list[str]:
        """The goodness of fit, the intervals, the method and the limits."""
        is_sums, learning = isinstance(self.inputs, CharmSums), self.inputs.provenance
        suspect = "An efficiency or a background" if is_sums else "Its efficiency, its background or the D amplitude"
        notes = [
            *self.remarks,
            fit_note(self.goodness, "the samples' sums" if is_sums else "the B sample", suspect),
            *self._angle_notes(),
            *self._candidate_notes(),
        ]
        if isinstance(self.inputs, CharmSums):
            notes += describe_sums(self.inputs)
        elif self.inputs.is_learned:
            kind = "draws from the posterior" if learning.get("errors") == "bayesian" else "bootstrap replicas"
            notes.append(
                f"K, C and S were learned by the {self.method} method, with the sign of S from the "
                f"{learning['amplitude']}. The error adds in quadrature the B statistics, the charm statistics from "
                f"{learning['replicas']} {kind}, and the networks' bias in {learning['bias_toys']} toys."
            )
        else:
            notes.append(f"K, C and S are those of the {self.model.name}, whose own uncertainty is not in the error.")
        if unused := [name for name in ("double_tag", "b_dpi") if getattr(self.config, name) and not is_sums]:
            notes.append(f"This method does not use {' or '.join(f'[{name}]' for name in unused)}.")
        for name, other in self._others.items():
            if isinstance(other, GammaFit) and other.goodness and other.goodness.p_value < POOR_FIT:
                notes.append(f"The {name} method does not describe its samples, so its values are no measurement.")
        for name, fit in self.mass_fits.items():
            yields = ", ".join(f"{count:,.0f} {species}" for species, count in fit.yields.items())
            notes.append(
                f"The mass fit of [{name}] has {yields} (p = {fit.goodness.p_value:.2g}), and gives its sWeights."
            )
        if not all(table.mass or table.sideband or table.weight for table in (*self.config.b, *self.config.b_dpi)):
            notes.append("A B sample without `mass`, `sideband` or `weight` is taken to be free of background.")
        corrected = ", ".join(f"[{name}]" for name in self.efficiencies)
        handled = f"The efficiency is corrected in {corrected}" if corrected else "No efficiency is corrected"
        notes.append(f"{handled}, beyond any event weights. The Dalitz resolution is not modelled.")
        return notes + [
            f"The {name} method gave no result. {why}" for name, why in self._others.items() if isinstance(why, str)
        ]

    def comparison(self) -> dict[str, dict[str, dict[str, Any]]]:
        """With `compare`, the parameters from each method that gave a γ, blinded like the result's own."""
        fits, phrase = {self.method: self._fit, **self._others} if self._others else {}, self.config.blind
        return {
            name: (fit.blinded(phrase) if phrase else fit).parameters()
            for name, fit in fits.items()
            if isinstance(fit, GammaFit) and fit.polar
        }

    def rows(self) -> dict[str, dict[str, Any]]:
        """The charm samples, as they were when the inputs were made, and the samples that were read."""
        return {
            **self.inputs.provenance.get("samples", {}),
            **{name: sample.summary() for name, sample in self.samples.items()},
        }

    @property
    def _settings(self) -> tuple[int | None, int, str | None]:
        return self.config.gamma.toys, self.config.gamma.seed, self.config.blind

    @cached_property
    def _dk(self) -> DalitzSample:
        return pooled([sample for name, sample in self.samples.items() if name.rstrip("_0123456789") == "b"])

    def _tables(self) -> dict[str, list[list[str]]]:
        rows = [
            [
                method,
                *(
                    f"{value} ± {error}"
                    for _, value, error, *_ in table_rows({name: found[name] for name in POLAR})[1:]
                ),
            ]
            for method, found in self.comparison().items()
        ]
        return {"Methods": [["Method", *POLAR], *rows]} if rows else {}

    def _details(self) -> dict[str, Any]:
        return {
            "method": self.method,
            "blind": bool(self.config.blind),
            "intervals": self.intervals(),
            "goodness_of_fit": self.goodness._asdict(),
            "comparison": self.comparison() or None,
            "mass_fits": {
                name: {"yields": fit.yields, "shapes": fit.shapes._asdict(), **fit.goodness._asdict()}
                for name, fit in self.mass_fits.items()
            },
            "learning": {key: value for key, value in self.inputs.provenance.items() if key != "samples"} or None,
            "configuration": self.config.model_dump(exclude_none=True),
        }

    def _plots(self) -> list[Plot]:
        from hepgamma.report.angle_plots import angle_plots, comparison_plots
        from hepgamma.report.detector_plots import detector_plots
        from hepgamma.report.gamma_plots import gamma_plots

        return [
            *([] if self.config.blind else angle_plots(self._fit, self._scans)),
            *comparison_plots(self.comparison()),
            *detector_plots(self.mass_fits, self.efficiencies, self.model.phase_space),
            *gamma_plots(self._fit, self.inputs, self._dk, self.samples, self.model),
        ]
