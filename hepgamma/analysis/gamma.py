"""γ from a configuration: read, learn, fit and report."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from hepgamma._types import FilePath, Preset, Progress, no_progress
from hepgamma.analysis.gamma_config import CHARM_SAMPLES, GammaConfig, Method
from hepgamma.analysis.gamma_result import SAVED_INPUTS, GammaResult
from hepgamma.dalitz.amplitude import AmplitudeModel
from hepgamma.dalitz.belle2018 import Belle2018
from hepgamma.dalitz.interference import CharmInputs
from hepgamma.dalitz.sample import DalitzSample
from hepgamma.errors import InputError
from hepgamma.gamma.checks import check_b_sample, check_charm_samples
from hepgamma.gamma.fit import fit_gamma
from hepgamma.io.writing import prepare_folder


def measure_gamma(
    config: FilePath | Mapping[str, Any] | GammaConfig,
    out: FilePath | None = None,
    *,
    method: Method | None = None,
    preset: Preset | None = None,
    replicas: int | None = None,
    seed: int | None = None,
    inputs: FilePath | None = None,
    amplitude: AmplitudeModel | None = None,
    remarks: Sequence[str] = (),
    overwrite: bool = False,
    progress: Progress = no_progress,
) -> GammaResult:
    """Do what `hepgamma gamma` does, for a TOML file or a dict of the same shape.

    `method`, `preset`, `replicas`, `seed` and `inputs` replace the keys of its `[gamma]` table.
    `amplitude` replaces the Belle 2018 model. `remarks` join the result's notes.
    With `out`, that folder receives the result, the report and any newly learned inputs.
    """
    config = GammaConfig.of(config).with_settings(inputs, method=method, preset=preset, replicas=replicas, seed=seed)
    if out is not None:
        prepare_folder(out, [*GammaResult.outputs(), *[SAVED_INPUTS] * config.learns], overwrite)

    model = amplitude or Belle2018()
    samples = _read_samples(config, model, progress)
    charm: CharmInputs = model
    if config.learns:
        charm = _learn(config, samples, model, None if out is None else Path(out, SAVED_INPUTS), overwrite, progress)
    elif config.gamma.method != "amplitude":
        charm = _load(config)

    progress("Fitting", 0)
    result = GammaResult(fit_gamma(samples["b"], charm), charm, samples, model, config, remarks)
    progress("Fitting", 1)
    if out is not None:
        result.write(out, overwrite, progress)
    return result


def _read_samples(config: GammaConfig, model: AmplitudeModel, progress: Progress) -> dict[str, DalitzSample]:
    """Read and check everything, so that no mistake waits for the training to end."""
    from hepgamma.dalitz.reading import read_table

    names, samples = ["b", *(CHARM_SAMPLES if config.learns else ())], {}
    for index, name in enumerate(names):
        progress("Reading", index / len(names))
        try:
            samples[name] = read_table(getattr(config, name), model.phase_space)
            if name == "b":
                check_b_sample(samples[name], model)
        except InputError as error:
            raise InputError(f"[{name}] {error}") from error
    if config.learns:
        check_charm_samples(samples["flavor"], samples["cp_even"], samples["cp_odd"], model)
    progress("Reading", 1)
    return samples


def _learn(
    config: GammaConfig,
    samples: Mapping[str, DalitzSample],
    model: AmplitudeModel,
    path: Path | None,
    overwrite: bool,
    progress: Progress,
) -> CharmInputs:
    progress("Training", 0)
    from hepgamma.gamma.learning import learn_charm_inputs

    settings = config.gamma.model_dump(exclude_none=True)
    charm = (samples[name] for name in CHARM_SAMPLES)
    inputs = learn_charm_inputs(*charm, **settings, amplitude=model, progress=progress)
    if path is not None:
        inputs.save(path, overwrite)  # before the fit, whose failure must not cost the training
    return inputs


def _load(config: GammaConfig) -> CharmInputs:
    from hepgamma.gamma.learned import LearnedInputs

    path, method = str(config.gamma.inputs), config.gamma.method
    inputs = LearnedInputs.load(path)
    if method not in (None, inputs.method):
        raise InputError(f"{path} holds {inputs.method} inputs, but the method is {method}. Leave one of the two out.")
    return inputs
