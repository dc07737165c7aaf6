"""The figures of a γ measurement, with their captions."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import numpy as np
from matplotlib.figure import Figure

from hepgamma.dalitz.amplitude import AmplitudeModel
from hepgamma.dalitz.interference import CharmInputs, cp_rate
from hepgamma.dalitz.sample import DalitzSample
from hepgamma.gamma.fit import GammaFit
from hepgamma.gamma.learned import LearnedInputs
from hepgamma.gamma.rates import CHARGES, b_rate
from hepgamma.report import charm_plots
from hepgamma.report.dalitz_plots import dalitz_figure, projections_figure
from hepgamma.report.drawing import BLUE, GREY, VERMILION, Plot, new_figure, style

_B_LABELS = {+1: "$B^+$", -1: "$B^-$"}
_LEVELS = (0.683, 0.955)


def gamma_plots(
    fit: GammaFit, inputs: CharmInputs, samples: Mapping[str, DalitzSample], model: AmplitudeModel, blind: bool
) -> list[Plot]:
    """Every figure that these samples and inputs allow. A blind analysis gets no contours."""
    caption = "Regions of 68.3% and 95.5% from the whole covariance. The angle between the two lines is 2γ."
    with style():
        contours = [] if blind else [Plot.of(contour_figure(fit), "contours", "CP violation", caption)]
        return [*contours, *_b_plots(fit, inputs, samples["b"]), *_charm_plots(inputs, samples, model)]


def contour_figure(fit: GammaFit) -> Figure:
    """The confidence regions of (x+, y+) and (x−, y−)."""
    figure = new_figure(5.4, 5.2)
    axes, angles = figure.subplots(), np.linspace(0, 2 * np.pi, 200)
    reach = 0.0
    for index, (charge, color, marker) in enumerate(zip(CHARGES, (BLUE, VERMILION), "os", strict=True)):
        half = slice(2 * index, 2 * index + 2)
        centre, root = fit.cartesian.values[half], np.linalg.cholesky(fit.cartesian.covariance[half, half])
        for level in _LEVELS:
            ring = centre[:, None] + np.sqrt(-2 * np.log(1 - level)) * root @ [np.cos(angles), np.sin(angles)]
            axes.fill(*ring, facecolor=(color, 0.25), edgecolor=color)
            reach = max(reach, np.abs(ring).max())
        axes.plot([0, centre[0]], [0, centre[1]], color=color, lw=1)
        axes.plot(*centre, marker, color=color, label=_B_LABELS[charge])
    axes.axhline(0, color=GREY, lw=0.5)
    axes.axvline(0, color=GREY, lw=0.5)
    limits = (-1.15 * reach, 1.15 * reach)
    axes.set(xlabel=r"$x_\pm$", ylabel=r"$y_\pm$", xlim=limits, ylim=limits, aspect="equal")
    if fit.polar:
        value, error = np.degrees([fit.value("gamma"), fit.error("gamma")])
        axes.set_title(rf"$\gamma = ({value:.1f} \pm {error:.1f})^\circ$")
    axes.legend()
    return figure


def _b_plots(fit: GammaFit, inputs: CharmInputs, sample: DalitzSample) -> Iterator[Plot]:
    parts = {_B_LABELS[charge]: sample.of_sign(charge) for charge in CHARGES}
    yield Plot.of(dalitz_figure(parts), "b-dalitz", "B± Dalitz plots", "The events that were fitted.")
    rates = [
        b_rate(inputs.table, x, y, q) for q, (x, y) in zip(CHARGES, fit.cartesian.values.reshape(2, 2), strict=True)
    ]
    compared = {name: (part, rate) for (name, part), rate in zip(parts.items(), rates, strict=True)}
    caption = (
        "The pulls use the B sample's errors alone. A pattern in them points to efficiency or background, "
        "or to charm samples that are small beside the B sample."
    )
    yield Plot.of(projections_figure(compared, "fit"), "b-projections", "B± projections", caption)


def _charm_plots(inputs: CharmInputs, samples: Mapping[str, DalitzSample], model: AmplitudeModel) -> Iterator[Plot]:
    if "flavor" in samples:
        flavor, table = samples["flavor"].as_d0(), inputs.table
        compared = {
            "flavour tags, as $D^0$": (flavor, table.K),
            "CP-even": (samples["cp_even"], cp_rate(table, +1)),
            "CP-odd": (samples["cp_odd"], cp_rate(table, -1)),
        }
        figure = dalitz_figure({name: sample for name, (sample, _) in compared.items()})
        yield Plot.of(figure, "charm-dalitz", "Charm Dalitz plots", "CP is that of the D that decays to KS π π.")
        caption = "The samples against the inputs that were learned from them."
        yield Plot.of(projections_figure(compared, "learned"), "charm-projections", "Charm projections", caption)
        yield Plot.of(charm_plots.flow_figure(flavor, inputs), "flow", "The flavour flow", "On the square Dalitz plot.")
        caption = f"The amplitude model, shown for comparison, is the {model.name}."
        yield Plot.of(charm_plots.slices_figure(flavor, inputs, model), "slices", "Slices of the flavour flow", caption)
    caption = "C + iS = A Ā*, on the square Dalitz plot."
    if isinstance(inputs, LearnedInputs) and inputs.method == "three-flow":
        caption += " The flows are shown before their repair, which acts where S² is negative (blue)."
    yield Plot.of(charm_plots.interference_figure(inputs, model), "interference", "Interference terms", caption)
    if isinstance(inputs, LearnedInputs):
        caption = f"Against the {model.name}, which need not be the truth."
        yield Plot.of(charm_plots.cosine_figure(inputs, model), "cosine", "The strong phase", caption)
        caption = "The weights with the lowest validation loss are kept."
        yield Plot.of(charm_plots.training_figure(inputs), "training", "Training", caption)
