"""A whole measurement on simulated ntuples."""

from __future__ import annotations

from hepgamma._types import FilePath, Progress, no_progress
from hepgamma.analysis.gamma import measure_gamma
from hepgamma.analysis.gamma_result import OUTPUTS, SAVED_INPUTS, GammaResult
from hepgamma.analysis.simulation import simulate_dalitz, truth_remark
from hepgamma.io.writing import prepare_folder


def demo_gamma(
    out: FilePath, *, seed: int = 0, overwrite: bool = False, progress: Progress = no_progress
) -> GammaResult:
    """Simulate ntuples into `out`/ntuples, measure γ from them with the default settings, and report in `out`."""
    folder = prepare_folder(out, [*OUTPUTS, SAVED_INPUTS], overwrite)
    config = simulate_dalitz(
        folder / "ntuples",
        flavor=200_000,
        cp=50_000,
        double_tag=0,
        b=20_000,
        momenta=True,
        seed=seed,
        overwrite=overwrite,
        progress=progress,
    )
    return measure_gamma(config, folder, seed=seed, remarks=[truth_remark()], overwrite=overwrite, progress=progress)
