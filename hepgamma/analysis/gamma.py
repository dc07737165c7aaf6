"""γ from a configuration: read, learn, fit and report."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from hepgamma._types import FilePath, Preset, Progress, no_progress
from hepgamma.analysis.charm_result import CharmResult
from hepgamma.analysis.gamma_config import SUMS_METHODS, GammaConfig, Method
from hepgamma.analysis.gamma_result import SAVED_INPUTS, GammaResult
from hepgamma.analysis.gamma_run import Run
from hepgamma.analysis.gamma_samples import Samples
from hepgamma.dalitz.amplitude import AmplitudeModel
from hepgamma.dalitz.belle2018 import Belle2018
from hepgamma.errors import InputError
from hepgamma.gamma.checks import (
    check_distinct,
)
from hepgamma.gamma.config import CharmErrors, SumsMethod
from hepgamma.io.writing import prepare_folder
from hepgamma.stats.workers import Workers

Config = FilePath | Mapping[str, Any] | GammaConfig


def measure_gamma(
    config: Config,
    out: FilePath | None = None,
    *,
    method: Method | None = None,
    preset: Preset | None = None,
    errors: CharmErrors | None = None,
    replicas: int | None = None,
    seed: int | None = None,
    inputs: FilePath | None = None,
    binning: FilePath | None = None,
    toys: int | None = None,
    compare: bool | None = None,
    amplitude: AmplitudeModel | None = None,
    mass_model: tuple[Any, Sequence[Any]] | None = None,
    remarks: Sequence[str] = (),
    workers: Workers = None,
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
        "errors": errors,
        "replicas": replicas,
        "seed": seed,
        "toys": toys,
        "compare": compare,
    }
    config = GammaConfig.of(config).with_settings(inputs, binning, **settings)
    config.require_b()
    if mass_model and not all(table.mass for table in config.b):
        raise InputError("A mass model needs `mass` in [b].")
    is_new = config.gamma.method != "amplitude" and not config.gamma.inputs
    if out is not None:
        prepare_folder(out, [*GammaResult.outputs(), *[SAVED_INPUTS] * is_new], overwrite)

    model = amplitude or Belle2018()
    run = Run(config, Samples(config, model, progress, mass_model), model, progress, workers)
    # The B samples come first, so that no mistake in them waits for a training to end.
    check_distinct([*run.samples.dk, *run.samples.dpi])
    remarks = list(remarks)
    charm = run.inputs(run.method(remarks))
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
    sums = Run(config, Samples(config, model, progress), model, progress).charm(config.gamma.method)
    integrals, goodness = sums.integrals()
    result = CharmResult(sums, integrals, goodness, model, config)
    if out is not None:
        sums.save(Path(out, SAVED_INPUTS), overwrite)
        result.write(out, overwrite, progress)
    return result
