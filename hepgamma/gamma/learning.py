"""From charm samples to inputs whose error is known."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from hepgamma._types import Array, Preset, Progress, no_progress
from hepgamma.dalitz.amplitude import AmplitudeModel
from hepgamma.dalitz.belle2018 import Belle2018
from hepgamma.dalitz.efficiency import Efficiency
from hepgamma.dalitz.interference import Terms, cp_rate, flavor_rate
from hepgamma.dalitz.phase_space import mirror
from hepgamma.dalitz.sample import DalitzSample
from hepgamma.gamma.bias import bias_map
from hepgamma.gamma.cells import HALF_POINTS, Located
from hepgamma.gamma.checks import check_charm_samples
from hepgamma.gamma.config import LearnedMethod, Learning
from hepgamma.gamma.learned import LearnedInputs
from hepgamma.gamma.phase import adapted
from hepgamma.gamma.trainer import Trainer
from hepgamma.stats.grid import in_blocks
from hepgamma.stats.weights import effective_size

_RATES: tuple[Callable[[Terms], Array], ...] = (flavor_rate, partial(cp_rate, cp=+1), partial(cp_rate, cp=-1))
_DATA, _REPLICA, _CLOSURE = range(3)  # each training has its own stream of random numbers


def learn_charm_inputs(
    flavor: DalitzSample,
    cp_even: DalitzSample,
    cp_odd: DalitzSample,
    *,
    method: LearnedMethod = "h-network",
    preset: Preset = "default",
    replicas: int = 10,
    seed: int = 0,
    amplitude: AmplitudeModel | None = None,
    progress: Progress = no_progress,
) -> LearnedInputs:
    """Learn K from flavour tags, and cos Δδ from CP tags.

    The networks are trained again on `replicas` bootstrap replicas of the samples, for the charm
    statistics, and on half as many toys of the same sizes, for their bias. `replicas=0` skips
    both, and gives inputs that can be plotted and sampled but that `fit_gamma` refuses.

    `amplitude`, by default the Belle 2018 model, gives the sign of S. It is also the truth of those
    toys, after it is adapted to the flavour tags if the CP tags then fit it better.
    """
    settings = Learning.from_dict(
        {"method": method, "preset": preset, "replicas": replicas, "seed": seed}, source="the arguments"
    )
    model = amplitude or Belle2018()
    check_charm_samples(flavor, cp_even, cp_odd, model)
    samples = [(sample.points(), sample.event_weights) for sample in (flavor.as_d0(), cp_even, cp_odd)]
    sizes = [effective_size(weights) for _, weights in samples]
    trainer = Trainer(method, preset, sizes, model.table.S > 0, model.phase_space)
    nominal = trainer.train(samples, np.random.default_rng([seed, _DATA]), partial(progress, "Training"))

    def stepping(task: str, index: int, count: int) -> Callable[[float], None]:
        return lambda done: progress(task, (index + done) / count)

    bootstrapped = []
    for index in range(replicas):
        rng = np.random.default_rng([seed, _REPLICA, index])
        pulls: dict[Efficiency, Array] = {}
        # As weights, an event's copies stay together, and so cannot reach both training and validation.
        resampled = [
            (points, weights * rng.poisson(size=len(weights)) * _efficiency_variation(sample, pulls, rng))
            for (points, weights), sample in zip(samples, (flavor, cp_even, cp_odd), strict=True)
        ]
        bootstrapped.append(trainer.train(resampled, rng, stepping("Bootstrap replicas", index, replicas)))
        del resampled
    del samples

    maps, toys = [], max(replicas // 2, min(replicas, 3))
    # Where the data differ from the model, so does their sign of S. Toys of the model itself would miss that bias.
    tags = [(Located.of([sample]), cp) for sample, cp in ((cp_even, +1), (cp_odd, -1))]
    truth = (
        adapted(model, nominal.flavor.prob(HALF_POINTS), nominal.flavor.prob(mirror(HALF_POINTS)), tags)
        if toys
        else model
    )
    for index in range(toys):
        rng = np.random.default_rng([seed, _CLOSURE, index])
        drawn = [
            (truth.sample(rate, round(size), rng), np.broadcast_to(1.0, round(size)))
            for rate, size in zip(_RATES, sizes, strict=True)
        ]
        maps.append(bias_map(trainer.train(drawn, rng, stepping("Toys for the bias", index, toys)), truth))
        del drawn

    read = {"flavor": flavor, "cp_even": cp_even, "cp_odd": cp_odd}
    provenance = settings.model_dump() | {
        "bias_toys": toys,
        "adapted_toys": truth is not model,
        "flavor_size": sizes[0],
        "amplitude": model.name,
        "samples": {name: sample.summary() for name, sample in read.items()},
    }
    return replace(nominal, replicas=bootstrapped, bias=np.mean(maps, axis=0) if maps else None, provenance=provenance)


def _efficiency_variation(
    sample: DalitzSample, pulls: dict[Efficiency, Array], rng: np.random.Generator
) -> Array | float:
    """Factors on the weights, as from another simulation. Samples that share a map share its `pulls`."""
    if sample.efficiency is None or (errors := sample.efficiency.errors) is None:
        return 1.0
    own = pulls.setdefault(sample.efficiency, rng.normal(size=len(errors(sample.s_plus[:1], sample.s_minus[:1]))))
    return in_blocks(lambda block: np.exp(own @ errors(*block.T)), np.column_stack([sample.s_plus, sample.s_minus]))
