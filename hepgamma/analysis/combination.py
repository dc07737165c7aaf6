"""γ from measured (x±, y±): published ones, hepgamma's own, or both."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from hepgamma._types import FilePath, Progress, no_progress
from hepgamma.analysis.angles_result import AnglesResult
from hepgamma.analysis.charm_result import fit_note
from hepgamma.errors import InputError
from hepgamma.gamma.combining import combine, read_with_parts
from hepgamma.gamma.config import MAX_TOYS, MIN_TOYS
from hepgamma.io.writing import prepare_folder
from hepgamma.stats.estimate import Estimate

if TYPE_CHECKING:
    from hepgamma.report.drawing import Plot


@dataclass(frozen=True, eq=False, repr=False)
class CombinationResult(AnglesResult):
    """The `fit` of the `measurements` together."""

    measurements: Mapping[str, Estimate]
    _parts: list[list[float]]
    toys: int | None
    seed: int

    PLOTS = "gamma-plots"
    OPTIONAL_PLOTS = frozenset[str]()

    @property
    def title(self) -> str:
        """The report's heading."""
        return "γ from measured x± and y±"

    @property
    def notes(self) -> list[str]:
        """The inputs, their agreement and the intervals."""
        notes = [f"The inputs are {', '.join(self.measurements)}, with every error that their covariances hold."]
        if self._fit.goodness:
            notes.append(fit_note(self._fit.goodness, "the measurements", "A convention or an error"))
            notes.append(
                "They are taken as independent, which they are not if they share events or strong-phase inputs."
            )
        return [*notes, *self._angle_notes()]

    def rows(self) -> dict[str, dict[str, Any]]:
        """None: no events are read."""
        return {}

    @property
    def _settings(self) -> tuple[int | None, int, str | None]:
        return self.toys, self.seed, None

    def _details(self) -> dict[str, Any]:
        return {
            "combined": self._parts,
            "intervals": self.intervals(),
            "goodness_of_fit": self._fit.goodness and self._fit.goodness._asdict(),
            "configuration": {"measurements": list(self.measurements), "toys": self.toys, "seed": self.seed},
        }

    def _plots(self) -> list[Plot]:
        from hepgamma.report.angle_plots import angle_plots

        return angle_plots(self._fit, self._scans)


def combine_results(
    measurements: Sequence[FilePath],
    out: FilePath | None = None,
    *,
    toys: int | None = None,
    seed: int = 0,
    overwrite: bool = False,
    progress: Progress = no_progress,
) -> CombinationResult:
    """Do what `hepgamma combine` does. Each measurement is what `gamma.read_measurement` takes."""
    if not (toys is None or MIN_TOYS <= toys <= MAX_TOYS) or seed < 0:
        raise InputError(f"Give {MIN_TOYS} to {MAX_TOYS:,} toys, and a seed of 0 or more.")
    if out is not None:
        prepare_folder(out, CombinationResult.outputs(), overwrite)
    read = [read_with_parts(path) for path in measurements]
    estimates, parts = [estimate for estimate, _ in read], [part for _, own in read for part in own]
    if len(set(map(tuple, parts))) < len(parts):
        raise InputError("Give each measurement only once, also where it is part of an earlier combination.")
    named = {os.fspath(path): estimate for path, estimate in zip(measurements, estimates, strict=True)}
    result = CombinationResult(combine(estimates), named, parts, toys, seed)
    if out is not None:
        result.write(out, overwrite, progress)
    return result
