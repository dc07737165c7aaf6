"""Whole measurements on simulated ntuples."""

from __future__ import annotations

from hepgamma._types import FilePath, Progress, no_progress
from hepgamma.analysis import simulation, time_simulation
from hepgamma.analysis.decay_time import calibrate_tagger, measure_sin2phi1
from hepgamma.analysis.gamma import measure_gamma
from hepgamma.analysis.gamma_result import SAVED_INPUTS, GammaResult
from hepgamma.analysis.time_results import CPResult
from hepgamma.io.writing import prepare_folder


def demo_gamma(
    out: FilePath, *, seed: int = 0, overwrite: bool = False, progress: Progress = no_progress
) -> GammaResult:
    """Simulate ntuples into `out`/ntuples, measure γ from them with the default settings, and report in `out`."""
    folder = prepare_folder(out, [*GammaResult.outputs(), SAVED_INPUTS], overwrite)
    config = simulation.simulate_dalitz(
        folder / "ntuples", double_tag=0, b=20_000, momenta=True, seed=seed, overwrite=overwrite, progress=progress
    )
    return measure_gamma(
        config, folder, seed=seed, remarks=[simulation.truth_remark()], overwrite=overwrite, progress=progress
    )


def demo_sin2phi1(
    out: FilePath, *, seed: int = 0, overwrite: bool = False, progress: Progress = no_progress
) -> CPResult:
    """Simulate the GFlaT paper's yields, calibrate in `out`/calibration, and fit S and C in `out`."""
    folder = prepare_folder(out, [*CPResult.outputs(), "calibration"], overwrite)
    d_pi, jpsi_ks = time_simulation.simulate_decay_time(
        folder / "ntuples", jpsi_kstar=0, seed=seed, overwrite=overwrite, progress=progress
    )
    remarks = [time_simulation.truth_remark("d_pi")]
    calibrated = calibrate_tagger(d_pi, folder / "calibration", remarks=remarks, overwrite=overwrite, progress=progress)
    remarks = [time_simulation.truth_remark("jpsi_ks")]
    return measure_sin2phi1(
        jpsi_ks, calibrated.calibration, folder, remarks=remarks, overwrite=overwrite, progress=progress
    )
