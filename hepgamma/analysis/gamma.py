"""γ from a configuration: read, learn, fit and report."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from hepgamma import gamma
from hepgamma._types import FilePath, Preset, Progress, no_progress
from hepgamma.analysis.charm_result import CharmResult
from hepgamma.analysis.gamma_config import BUILT_BINNINGS, METHODS, SUMS_METHODS, GammaConfig, Method
from hepgamma.analysis.gamma_result import SAVED_INPUTS, GammaResult
from hepgamma.analysis.gamma_samples import Samples
from hepgamma.dalitz.amplitude import AmplitudeModel
from hepgamma.dalitz.belle2018 import Belle2018
from hepgamma.dalitz.binning import Binning
from hepgamma.dalitz.interference import CharmInputs
from hepgamma.dalitz.sample import pooled
from hepgamma.errors import FitError, InputError
from hepgamma.gamma.charm_sums import CharmSums
from hepgamma.gamma.checks import (
    MIN_DOUBLE_TAGS,
    MIN_SUMMED_B_EVENTS,
    check_charm_samples,
    check_distinct,
    check_summed_b_sample,
)
from hepgamma.gamma.config import LEARNED_KIND, SUMS_KIND, SumsMethod
from hepgamma.gamma.fit import GammaFit, fit_gamma
from hepgamma.gamma.goodness import goodness_of_fit
from hepgamma.gamma.weighted_fit import fit_weighted
from hepgamma.io.archive import load_any
from hepgamma.io.writing import prepare_folder
from hepgamma.stats.weights import effective_size

Config = FilePath | Mapping[str, Any] | GammaConfig


def measure_gamma(
    config: Config,
    out: FilePath | None = None,
    *,
    method: Method | None = None,
    preset: Preset | None = None,
    replicas: int | None = None,
    seed: int | None = None,
    inputs: FilePath | None = None,
    binning: FilePath | None = None,
    toys: int | None = None,
    compare: bool | None = None,
    amplitude: AmplitudeModel | None = None,
    mass_model: tuple[Any, Sequence[Any]] | None = None,
    remarks: Sequence[str] = (),
    overwrite: bool = False,
    progress: Progress = no_progress,
) -> GammaResult:
    """Do what `hepgamma gamma` does, for a TOML file or a dict of the same shape.

    The keywords from `method` to `compare` replace the keys of its `[gamma]` table. `amplitude` replaces the Belle 2018
    model. `mass_model` is a fitted zfit sum and the list of its signal PDFs, in place of the default B → D K mass fit.
    `remarks` join the result's notes. With `out`, that folder receives the result, the report and any new charm inputs.
    """
    settings = {
        "method": method,
        "preset": preset,
        "replicas": replicas,
        "seed": seed,
        "toys": toys,
        "compare": compare,
    }
    config = GammaConfig.of(config).with_settings(inputs, binning, **settings)
    if not config.b:
        raise InputError("The configuration has no [b] table. For the charm side alone, run `hepgamma charm`.")
    if mass_model and not all(table.mass for table in config.b):
        raise InputError("A mass model needs `mass` in [b].")
    is_new = config.gamma.method != "amplitude" and not config.gamma.inputs
    if out is not None:
        prepare_folder(out, [*GammaResult.outputs(), *[SAVED_INPUTS] * is_new], overwrite)

    model = amplitude or Belle2018()
    run = _Run(config, Samples(config, model, progress, mass_model), model, progress)
    # The B samples come first, so that no mistake in them waits for a training to end.
    check_distinct([*run.samples.dk, *run.samples.dpi])
    remarks = list(remarks)
    charm = (
        run.load(config.gamma.inputs) if config.gamma.inputs else run.charm(config.gamma.method or run.default(remarks))
    )
    if out is not None and is_new:
        charm.save(Path(out, SAVED_INPUTS), overwrite)  # before the fit, whose failure must not cost the training
    fit, used = run.fit(charm), dict(run.samples.read)
    others = run.compare(str(charm.provenance.get("method", "amplitude"))) if config.gamma.compare else {}
    result = GammaResult(
        fit, charm, used, model, config, remarks, run.samples.mass_fits, run.samples.efficiencies, others
    )
    if out is not None:
        result.write(out, overwrite, progress)
    return result


def measure_charm(
    config: Config,
    out: FilePath | None = None,
    *,
    method: SumsMethod | None = None,
    binning: FilePath | None = None,
    seed: int | None = None,
    amplitude: AmplitudeModel | None = None,
    overwrite: bool = False,
    progress: Progress = no_progress,
) -> CharmResult:
    """Do what `hepgamma charm` does: the charm side of a model-independent method, with no B decays.

    `out` receives the measured integrals in result.json, and the charm-inputs.npz that the B side needs.
    """
    config = GammaConfig.of(config)
    config = config.model_copy(update={"b": [], "b_dpi": [], "gamma": config.gamma.model_copy(update={"inputs": None})})
    chosen = method or config.gamma.method or ("binned" if binning or config.gamma.binning else "weighted")
    config = config.with_settings(None, binning, method=chosen, seed=seed)
    if config.gamma.method not in SUMS_METHODS:
        raise InputError(f"The charm side alone is measured for the methods {', '.join(SUMS_METHODS)}.")
    if out is not None:
        prepare_folder(out, [*CharmResult.outputs(), SAVED_INPUTS], overwrite)
    model = amplitude or Belle2018()
    sums = _Run(config, Samples(config, model, progress), model, progress).charm(config.gamma.method)
    integrals, goodness = sums.integrals()
    result = CharmResult(sums, integrals, goodness, model, config)
    if out is not None:
        sums.save(Path(out, SAVED_INPUTS), overwrite)
        result.write(out, overwrite, progress)
    return result


@dataclass(frozen=True)
class _Run:
    """The steps that every method goes through."""

    config: GammaConfig
    samples: Samples
    model: AmplitudeModel
    progress: Progress

    def default(self, remarks: list[str]) -> Method:
        """The most precise unbiased method that the samples allow."""
        if self.config.gamma.binning and (self.config.gamma.published or not self.config.gamma.compare):
            return "binned"
        if self.config.double_tag:
            charges = [
                sample.of_sign(charge).event_weights
                for sample in (*self.samples.dk, *self.samples.dpi)
                for charge in (+1, -1)
            ]
            pairs = effective_size(self.samples.double_tags.signal.event_weights)
            if pairs >= MIN_DOUBLE_TAGS and min(map(effective_size, charges)) >= MIN_SUMMED_B_EVENTS:
                return "weighted"
            remarks.append(
                f"The weighted method needs {MIN_DOUBLE_TAGS} double tags and {MIN_SUMMED_B_EVENTS} B decays of each "
                "charge, so the h-network took its place."
            )
        return "h-network"

    def charm(self, method: Method) -> Any:
        """What the method takes from the charm side: sums, learned inputs or the amplitude."""
        settings = self.config.gamma
        if method == "amplitude":
            return self.model
        if method in SUMS_METHODS:
            for sample in (*self.samples.dk, *self.samples.dpi):
                check_summed_b_sample(sample, self.model)
            binning = self._binning() if method == "binned" else None
            if binning and settings.published:
                return CharmSums.read_published(settings.published, binning, self.model)
            return gamma.measure_charm(
                self.samples.charm,
                method=method,
                binning=binning,
                amplitude=self.model,
                seed=settings.seed,
                progress=self.progress,
            )
        flavor, tags = self.samples.flavor, self.samples.cp_tags
        if any(abs(tag.content) != 1 for tag in tags):
            raise InputError(f"The {method} method takes only tags of pure CP. Remove the others, or add double tags.")
        if len({(tag.content, tag.sample.efficiency) for tag in tags}) > 2:
            raise InputError(f"The {method} method pools the CP tags of each sign, so they must share one efficiency.")
        even, odd = (pooled([tag.sample for tag in tags if tag.content == sign]) for sign in (+1, -1))
        check_charm_samples(flavor, even, odd, self.model)
        self.progress("Training", 0)
        learning: dict[str, Any] = settings.model_dump(include={"preset", "replicas", "seed"}) | {"method": method}
        return gamma.learn_charm_inputs(flavor, even, odd, **learning, amplitude=self.model, progress=self.progress)

    def load(self, path: str) -> Any:
        """Saved charm inputs of either kind."""
        method = self.config.gamma.method
        if method == "amplitude":
            return self.model
        # Through the package, which loads TensorFlow only if it is needed.
        builders: dict[str, Any] = {
            SUMS_KIND: CharmSums.from_state,
            LEARNED_KIND: lambda state: gamma.LearnedInputs.from_state(state),
        }
        inputs: Any = load_any(path, builders)
        if method not in (None, inputs.method):
            raise InputError(
                f"{path} holds {inputs.method} inputs, but the method is {method}. Leave one of the two out."
            )
        return inputs

    def fit(self, charm: CharmInputs | CharmSums) -> GammaFit:
        """The fit of the B samples."""
        self.progress("Fitting", 0)
        if isinstance(charm, CharmSums):
            fit = fit_weighted(
                self.samples.dk, charm, self.samples.dpi, amplitude=self.model, seed=self.config.gamma.seed
            )
        else:
            fit = fit_gamma(self.samples.dk, charm)
            fit = replace(fit, goodness=goodness_of_fit(pooled(self.samples.dk), charm, fit.cartesian.values))
        self.progress("Fitting", 1)
        return fit

    def compare(self, done: str) -> dict[str, GammaFit | str]:
        """The fit of every other method that the configuration allows, or why it gave none."""
        found: dict[str, GammaFit | str] = {}
        for method in METHODS:
            if method != done and not self.config.missing_for(method):
                try:
                    found[method] = self.fit(self.charm(method))
                except (InputError, FitError) as error:
                    found[method] = str(error)
        return found

    def _binning(self) -> Binning | None:
        name = self.config.gamma.binning
        if name in (None, *BUILT_BINNINGS):
            return Binning.equal_phase(self.model) if name == "equal" else None
        return Binning.read(str(name), self.config.gamma.reverse_bins)
