"""The outcome of a γ measurement, and its files."""

from __future__ import annotations

import json
import platform
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any

from hepgamma import __version__
from hepgamma._types import FilePath
from hepgamma.analysis.gamma_config import GammaConfig
from hepgamma.dalitz.amplitude import AmplitudeModel
from hepgamma.dalitz.interference import CharmInputs
from hepgamma.dalitz.sample import DalitzSample
from hepgamma.gamma.fit import NO_ANGLES, GammaFit
from hepgamma.gamma.goodness import Goodness, goodness_of_fit
from hepgamma.io.writing import atomic_path, prepare_folder, write_text
from hepgamma.stats.estimate import format_table, table_rows

RESULT_FORMAT_VERSION = 1
RESULT, REPORT, PLOTS, SAVED_INPUTS = "result.json", "report.html", "gamma-plots", "charm-inputs.npz"
OUTPUTS = (RESULT, REPORT, PLOTS)
_POOR_FIT = 1e-4
_LIBRARIES = ("numpy", "scipy", "tensorflow", "uproot", "awkward", "vector")


@dataclass(frozen=True, eq=False)
class GammaResult:
    """The `fit`, with the `inputs`, `samples` and `config` that led to it."""

    fit: GammaFit
    inputs: CharmInputs
    samples: Mapping[str, DalitzSample]
    model: AmplitudeModel
    config: GammaConfig
    remarks: Sequence[str] = ()

    @property
    def method(self) -> str:
        """Where K, C and S came from."""
        return str(self.inputs.provenance.get("method", "amplitude"))

    @cached_property
    def goodness(self) -> Goodness:
        """How well the fit describes the B sample."""
        return goodness_of_fit(self.samples["b"], self.inputs, self.fit.cartesian.values)

    @property
    def notes(self) -> list[str]:
        """What a reader must know to quote the result."""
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
        if self.fit.polar is None:
            notes.append(NO_ANGLES)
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

    def to_dict(self) -> dict[str, Any]:
        """The contents of result.json."""
        estimates = {"polar": self.fit.polar, "cartesian": self.fit.cartesian}
        learning = dict(self.inputs.provenance)
        rows = learning.pop("samples", {}) | {"b": self.samples["b"].summary()}
        return {
            "format_version": RESULT_FORMAT_VERSION,
            "method": self.method,
            "parameters": self.fit.parameters(),
            "covariance": {
                kind: {"names": list(estimate.names), "matrix": estimate.covariance_in_degrees().tolist()}
                for kind, estimate in estimates.items()
                if estimate
            },
            "goodness_of_fit": self.goodness._asdict(),
            "notes": self.notes,
            "rows": rows,
            "learning": learning or None,
            "configuration": self.config.model_dump(exclude_none=True),
            "versions": {"hepgamma": __version__, "python": platform.python_version()}
            | {name: version(name) for name in _LIBRARIES},
        }

    def write(self, out: FilePath, overwrite: bool = False) -> Path:
        """Write result.json, report.html and the plots into a folder. Returns the report's path."""
        from hepgamma.report.gamma_plots import gamma_plots
        from hepgamma.report.page import render_page

        folder, contents = prepare_folder(out, OUTPUTS, overwrite), self.to_dict()
        text = json.dumps(contents, indent=2, ensure_ascii=False, allow_nan=False)
        plots = gamma_plots(self.fit, self.inputs, self.samples, self.model)
        for plot in plots:
            with atomic_path(folder / PLOTS / f"{plot.name}.png", overwrite) as scratch:
                scratch.write_bytes(plot.png)
        tables = {"Result": table_rows(contents["parameters"]), "Samples": _sample_rows(contents["rows"])}
        page = render_page(f"γ from B± → D K±, {self.method} method", self.notes, tables, plots, {RESULT: text})
        write_text(folder / REPORT, page, overwrite)
        write_text(folder / RESULT, text + "\n", overwrite)
        return folder / REPORT

    def __repr__(self) -> str:
        return "\n".join([format_table(self.fit.parameters()), "", *self.notes])


def _sample_rows(samples: Mapping[str, Mapping[str, Any]]) -> list[list[str]]:
    rows = [["Sample", "Source", "Read", "Used", "Dropped", "Adjusted"]]
    for name, sample in samples.items():
        reasons = [
            "; ".join(f"{n:,} {why}" for why, n in sample[kind].items()) or "0" for kind in ("dropped", "adjusted")
        ]
        rows.append([name, sample["source"], f"{sample['read']:,}", f"{sample['used']:,}", *reasons])
    return rows
