"""The B± fit's time, and the whole command's time and memory at the flow paper's sample sizes.

python benchmarks/gamma.py [--flavor N] [--replicas N] [METHOD ...]
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
import timeit
from pathlib import Path

import numpy as np

from hepgamma import dalitz, gamma, simulate
from hepgamma.gamma.fit import b_likelihood, fit_likelihood


def command(*arguments):
    """Run hepgamma, and return its seconds and its peak memory in GB."""
    start = time.perf_counter()
    process = subprocess.Popen([sys.executable, "-m", "hepgamma", *map(str, arguments)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"hepgamma {arguments[0]} failed")
    return time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e9


def print_pulls(inputs, model):
    """One B sample says little, so the saved inputs are fitted to ten more."""
    truth = [0.1, np.radians(130), np.radians(70)]
    fits = [gamma.fit_gamma(simulate.b_decays(model, 100_000, seed=seed), inputs).polar for seed in range(10)]
    pulls = np.array([(fit.values - truth) / np.sqrt(np.diag(fit.covariance)) for fit in fits])
    print(
        f"  ten more B samples: mean pulls {pulls.mean(axis=0).round(2)}, largest {np.abs(pulls).max():.2f}", flush=True
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("methods", nargs="*", metavar="METHOD")
    parser.add_argument("--flavor", default="2e6")
    parser.add_argument("--replicas", default=10)
    options = parser.parse_args()

    model = dalitz.Belle2018()
    sample = simulate.b_decays(model, 100_000)
    likelihood = b_likelihood([(part.points(), part.event_weights) for part in map(sample.of_sign, (1, -1))], model)
    seconds = np.median(timeit.repeat(lambda: fit_likelihood(likelihood), number=1, repeat=15))
    print(f"B fit of 100,000 events per charge, with K, C and S evaluated: {seconds:.3f} s")

    with tempfile.TemporaryDirectory() as folder:
        if options.methods:
            command(
                "simulate",
                "dalitz",
                "--out",
                folder,
                "--flavor",
                options.flavor,
                "--cp",
                "2e6",
                "--b",
                "1e5",
                "--momenta",
            )
        for method in options.methods:
            out = Path(folder, method)
            arguments = ["--out", out, "--method", method, "--replicas", options.replicas]
            seconds, memory = command("gamma", Path(folder, "gamma.toml"), *arguments)
            print(f"{method}: {seconds:.0f} s, {memory:.2f} GB")
            parameters = json.loads((out / "result.json").read_text())["parameters"]
            for name in ("r_B", "delta_B", "gamma"):
                print(f"  {name}: {parameters[name]}", flush=True)
            print_pulls(gamma.LearnedInputs.load(out / "charm-inputs.npz"), model)


if __name__ == "__main__":
    main()
