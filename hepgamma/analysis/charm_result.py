"""The outcome of the charm side of a model-independent method."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from hepgamma.analysis.gamma_config import GammaConfig
from hepgamma.analysis.result import Result
from hepgamma.dalitz.amplitude import AmplitudeModel
from hepgamma.gamma.charm_sums import CharmSums
from hepgamma.gamma.goodness import Goodness
from hepgamma.stats.estimate import Estimate

if TYPE_CHECKING:
    from hepgamma.report.drawing import Plot

POOR_FIT, _DOUBTFUL_FIT = 1e-4, 0.01


@dataclass(frozen=True, eq=False, repr=False)
class CharmResult(Result):
    """The `sums` for the B side, and the `integrals` K_a, C_a and S_a that they give by themselves."""

    sums: CharmSums
    integrals: Estimate
    goodness: Goodness
    model: AmplitudeModel
    config: GammaConfig

    PLOTS = "charm-plots"
    OPTIONAL_PLOTS = frozenset({"phase"})

    @property
    def title(self) -> str:
        """The report's heading."""
        return f"D → KS π π for the {self.sums.method} method"

    @property
    def notes(self) -> list[str]:
        """The goodness of fit and the method."""
        note = fit_note(self.goodness, "the samples' sums", "An efficiency or a background")
        return [
            note,
            *describe_sums(self.sums),
            "The B side needs only charm-inputs.npz: `hepgamma gamma --inputs FILE`.",
        ]

    def estimates(self) -> dict[str, Estimate]:
        """The integrals of the weights."""
        return {"integrals": self.integrals}

    def rows(self) -> dict[str, dict[str, Any]]:
        """The charm samples."""
        return dict(self.sums.provenance.get("samples", {}))

    def _details(self) -> dict[str, Any]:
        return {
            "method": self.sums.method,
            "goodness_of_fit": self.goodness._asdict(),
            "configuration": self.config.model_dump(exclude_none=True),
        }

    def _plots(self) -> list[Plot]:
        from hepgamma.report.weight_plots import weight_plots

        return weight_plots(self.sums, self.model)


def fit_note(goodness: Goodness, subject: str, suspect: str) -> str:
    """Whether a fit describes its subject and, if not, what to suspect."""
    test = f"χ² = {goodness.chi2:.0f} for {goodness.degrees_of_freedom} degrees of freedom (p = {goodness.p_value:.2g})"
    if goodness.p_value >= POOR_FIT:
        doubt = f" That is low. {suspect} may differ from what was assumed." * (goodness.p_value < _DOUBTFUL_FIT)
        return f"The fit describes {subject} with {test}.{doubt}"
    return (
        f"DO NOT QUOTE: the fit does not describe {subject}, with {test}. {suspect} differs from what was assumed, "
        "and that can move γ by more than its error."
    )


def describe_sums(sums: CharmSums) -> list[str]:
    """Where the weights came from, and what the amplitude model had to do with it."""
    record, binning = sums.provenance, sums.weights[0].binning
    if "published" in record:
        return [f"c_i, s_i and K_i are those of {record['published']}, and the error includes their covariance."]
    kinds = {
        "weighted": f"{record['weights']} weights from a learned phase, in folds that it was not learned from",
        "fourier": f"{record['weights']} Fourier weights of the model's phase",
        "binned": f"{binning and binning.pairs} pairs of bins",
    }
    notes = [
        f"The samples enter through {kinds['fourier' if record['reduced'] else sums.method]}. "
        f"Of the {record['amplitude']}, only the overall sign of S is assumed."
    ]
    return (
        notes
        + ["The charm samples are small, so there are fewer weights than usual, and none is learned."]
        * record["reduced"]
    )
