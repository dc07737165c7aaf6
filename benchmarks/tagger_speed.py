"""Events per second of each step of tagging, beside weaver's ParticleNet, and the memory of a training.

    python benchmarks/tagger_speed.py FOLDER [--weaver PYTHON] [--memory]

FOLDER is one that `taggers.py evtgen` has filled; `--memory` needs `taggers.py pythia` too.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from hepgamma import tagging
from hepgamma.tagging.events import Events
from hepgamma.tagging.reading import Counts, ntuples_of, read_events


def timed(work):
    start = time.perf_counter()
    return work(), time.perf_counter() - start


def command(*arguments):
    """Seconds and peak GB."""
    start, quiet = time.perf_counter(), subprocess.DEVNULL
    process = subprocess.Popen([sys.executable, "-m", "hepgamma", *map(str, arguments)], stdout=quiet, stderr=quiet)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{arguments} failed")
    return time.perf_counter() - start, usage.ru_maxrss / 1e6


def network_rates(network, events):
    from hepgamma.tagging.optimizer import Moments, descend

    def epoch(sample):
        return descend(network, Moments.at_start(network), sample, (0, 1), len(sample), np.random.default_rng(0))

    rates = {}
    for job, work in {"training": epoch, "inference": network.log_odds}.items():
        work(events.take(np.arange(5000)))
        rates[job] = len(events) / np.median([timed(lambda work=work: work(events))[1] for _ in range(3)])
    return rates


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--weaver", help="a Python that has torch and weaver-core")
    parser.add_argument("--memory", action="store_true")
    options = parser.parse_args()
    folder, scratch = options.folder, tempfile.TemporaryDirectory()
    test, model = folder / "evtgen-test.root", folder / "evtgen.pair-net.npz"
    # First, because a child's peak memory starts from its parent's.
    print(
        "`tagger apply`, 0.8 M events: {:.1f} s, {:.2f} GB".format(
            *command("tagger", "apply", model, folder / "evtgen.root", "--out", scratch.name)
        )
    )
    for name in ("pythia-1000000", "pythia-5000000") if options.memory else ():
        cost = command("tagger", "train", folder / f"{name}.root", "--epochs", 1, "--out", Path(scratch.name, name))
        print("`tagger train`, one epoch of {}: {:.0f} s, {:.2f} GB".format(name, *cost))

    gflat, pair_net = (tagging.Tagger.load(path) for path in (folder / "evtgen.gflat.npz", model))

    chunks = (chunk for one in ntuples_of(test) for chunk in read_events(one, gflat.inputs, Counts(), labelled=True))
    events, seconds = timed(lambda: Events.join(list(chunks)))
    print(f"reading and selecting: {len(events) / seconds:,.0f}")
    events, seconds = timed(lambda: gflat.categories.add_to(events.take(np.arange(100_000))))
    print(f"categories: {len(events) / seconds:,.0f}")
    peer = {}
    if options.weaver:
        np.save(counts := Path(scratch.name, "counts.npy"), events.counts)
        script = Path(__file__).with_name("weaver_peer.py")
        peer = json.loads(subprocess.check_output([options.weaver, script, counts], env={"PATH": os.environ["PATH"]}))
        print("weaver", *(f"{job}: {rate:,.0f}" for job, rate in peer.items()))
    for tagger in (gflat, pair_net):
        for job, rate in network_rates(tagger.network, events).items():
            print(f"{tagger.model} {job}: {rate:,.0f}" + (f", {rate / peer[job]:.1f} times weaver" if peer else ""))


if __name__ == "__main__":
    main()
