"""Flows and the h-network on 2 M Belle 2018 events: fidelity, and time beside nflows.

    python benchmarks/flows.py [--nflows PYTHON] [--seed N]

PYTHON is an interpreter that has torch and nflows. Without it, the peer is skipped.
"""

import argparse
import json
import subprocess
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

from hepgamma import dalitz, simulate
from hepgamma.dalitz.interference import SQUARE_GRID

EVENTS = 2_000_000


def timed(function):
    start = time.perf_counter()
    return function(), time.perf_counter() - start


def time_nflows(python, points):
    with tempfile.TemporaryDirectory() as folder:
        np.save(Path(folder, "points.npy"), points)
        command = [python, Path(__file__).with_name("nflows_peer.py"), Path(folder, "points.npy")]
        return json.loads(subprocess.run(command, capture_output=True, check=True).stdout)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--nflows", metavar="PYTHON")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    model, rng = dalitz.Belle2018(), np.random.default_rng(options.seed)
    points, truth = model.sample(dalitz.flavor_rate, EVENTS, rng), model.table

    start = time.perf_counter()
    from hepgamma.flows import SplineFlow
    from hepgamma.flows.presets import flow_settings
    from hepgamma.gamma.h_network import HNetwork, h_settings

    flow = SplineFlow(options.seed).fit(points)
    default = time.perf_counter() - start
    divergence = np.mean(truth.K * (np.log(truth.K) - flow.log_prob(SQUARE_GRID.centres)))
    print(f"default flow: KL {divergence:.5f} in {default:.1f} s, with TensorFlow's import and compilation")

    tags = [(simulate.cp_tags(model, cp, EVENTS, rng).points(), np.ones(EVENTS)) for cp in (+1, -1)]
    settings = h_settings("default", EVENTS)
    network, seconds = timed(lambda: HNetwork.fit(flow.prob, tags, settings, model.phase_space, rng, lambda done: None))
    root = np.sqrt(truth.K * truth.K_bar)
    error = np.sqrt(np.average((network.cosine(SQUARE_GRID.centres, root) - truth.C / root) ** 2, weights=root))
    print(f"h-network on that flow: RMS error of cos Δδ {error:.4f} in {seconds:.1f} s")

    paper = SplineFlow(preset="paper", schedule=replace(flow_settings("paper", EVENTS)[1], rounds=3))
    first, epoch = (timed(lambda: paper.fit(points))[1] / 3 for _ in range(2))
    evaluation = timed(lambda: paper.log_prob(points[:500_000]))[1] / 500_000
    print(
        f"paper preset: {epoch:.2f} s per epoch, {3 * (first - epoch):.1f} s to compile, "
        f"{1e6 * evaluation:.2f} µs per point"
    )

    if options.nflows is None:
        print("nflows: skipped")
        return
    peer = time_nflows(options.nflows, points)
    print(f"nflows: {peer['epoch']:.1f} s per epoch, {1e6 * peer['evaluation']:.2f} µs per point")
    print(f"one nflows epoch / the whole default training: {peer['epoch'] / default:.2f}")
    print(
        f"nflows / paper preset: training {peer['epoch'] / epoch:.1f}, evaluation {peer['evaluation'] / evaluation:.1f}"
    )


if __name__ == "__main__":
    main()
