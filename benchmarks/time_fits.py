"""The calibration and the CP fit through each interface, beside RooFit on the same events.

    python benchmarks/time_fits.py [--roofit COMMAND]

`COMMAND cp|calibration --save STEM` must generate and fit a toy in RooFit, and write STEM.npz and
STEM.json in the form of the roofit-* files in HEPGAMMA_REFERENCE_DATA. Without it those files are
used, and their RooFit times come from another run.
"""

import argparse
import json
import os
import shlex
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import tomli_w
import uproot

from hepgamma import analysis, decaytime, mistag
from hepgamma.decaytime.resolution import FITTED_RESOLUTION

MIXING = decaytime.Mixing(1.517, 0.5069, b_motion=False)
RESOLUTION = decaytime.Resolution(-0.15, 1.05, -0.6, 1.9, 0.25, -0.05, 0.95, 3.0, 0.25, 0.10, 0, 0, outlier_fraction=0)
TABLE = decaytime.Calibration.load("gflat-2024")
TRUTH = replace(TABLE.model, mixing=MIXING, resolution=RESOLUTION)


def seconds(function, repeats=1):
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return np.median(times)


def roofit(kind, command, folder):
    stem = Path(folder, kind) if command else Path(os.environ["HEPGAMMA_REFERENCE_DATA"], "generated", f"roofit-{kind}")
    if command:
        subprocess.run([*shlex.split(command), kind, "--save", stem], check=True, capture_output=True)
    data = np.load(f"{stem}.npz")
    qr = data["q_tag"] * np.convolve(mistag.R_EDGES, [0.5, 0.5], "valid")[data["r_bin"]]
    sample = decaytime.TimeSample.from_arrays(data["dt"], data["sigma"], qr, data.get("q_sig"))
    return sample, json.loads(Path(f"{stem}.json").read_text())["wall_seconds_migrad_hesse"]


def through_zfit(sample, **options):
    import zfit

    from hepgamma import pdf

    names = [*TRUTH.tagging.named(), *FITTED_RESOLUTION]
    params = {name: zfit.Parameter(name, TRUTH.named()[name], stepsize=0.02) for name in names}
    loss = zfit.loss.UnbinnedNLL(pdf.DeltaTFlavor(TRUTH.with_values(params)), pdf.time_data(sample))

    def fit():
        result = zfit.minimize.Minuit(**options).minimize(loss)
        assert result.valid
        result.hesse()

    return seconds(fit)


def command_line(*arguments):
    return seconds(
        lambda: subprocess.run([sys.executable, "-m", "hepgamma", *arguments], check=True, capture_output=True)
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--roofit", metavar="COMMAND")
    command = parser.parse_args().roofit

    def show(name, ours, theirs):
        print(f"{name}: {ours:.4g} s; RooFit {theirs:.4g} s; ratio {theirs / ours:.1f}", flush=True)

    with tempfile.TemporaryDirectory() as folder:
        sample, peer = roofit("cp", command, folder)
        known = replace(TABLE, model=TRUTH)
        show("CP fit, first call", seconds(lambda: decaytime.fit_cp(sample, known, propagate=False)), peer)
        show("CP fit", seconds(lambda: decaytime.fit_cp(sample, known, propagate=False), 25), peer)
        show("CP fit, with the calibration's error", seconds(lambda: decaytime.fit_cp(sample, known), 25), peer)

        sample, peer = roofit("calibration", command, folder)
        options = {"mixing": MIXING, "resolution": RESOLUTION, "a_sig": TRUTH.a_sig}
        show("calibration, first call", seconds(lambda: decaytime.calibrate(sample, **options)), peer)
        show("calibration", seconds(lambda: decaytime.calibrate(sample, **options), 3), peer)
        show("calibration through zfit's Minuit, with Hesse", through_zfit(sample), peer)

        columns = {name: getattr(sample, name) for name in ("dt", "dt_error", "qr", "q_sig")}
        with uproot.recreate(Path(folder, "data.root")) as file:
            file.mktree("tree", columns)
        model = vars(MIXING) | {"resolution": vars(RESOLUTION), "a_sig": TRUTH.a_sig}
        config = Path(folder, "same-model.toml")
        config.write_text(
            tomli_w.dumps({"data": {"files": "data.root", "columns": {c: c for c in columns}}, "model": model})
        )
        show("hepgamma calibrate, same events", command_line("calibrate", config, "--out", Path(folder, "same")), peer)

        (config,) = analysis.simulate_decay_time(folder, jpsi_ks=0, jpsi_kstar=0)
        show("hepgamma calibrate, with ΔE fit", command_line("calibrate", config, "--out", Path(folder, "full")), peer)
        config.write_text(config.read_text().partition("[simulation]")[0])
        show("the same, default ΔE model", command_line("calibrate", config, "--out", Path(folder, "plain")), peer)


if __name__ == "__main__":
    main()
