"""What every study shares: a folder that can be resumed, and a result with its tables."""

from __future__ import annotations

import hashlib
import json
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hepgamma import __version__
from hepgamma._types import FilePath, Progress
from hepgamma.analysis.result import RESULT, Result
from hepgamma.errors import FitError, InputError
from hepgamma.io.documents import read_json
from hepgamma.io.workspace import Workspace
from hepgamma.io.writing import prepare_folder, write_text
from hepgamma.stats.estimate import Estimate
from hepgamma.stats.replicas import Replicas, Task, run_replicas
from hepgamma.stats.workers import Workers

if TYPE_CHECKING:
    from hepgamma.report.drawing import Plot

REPLICAS, MARKDOWN, LATEX = "replicas", "tables.md", "tables.tex"
MIN_REPLICAS, MAX_REPLICAS = 3, 100_000
_MAX_FAILED = 0.05
Rows = list[list[str]]


@dataclass(frozen=True, eq=False, repr=False)
class StudyResult(Result):
    """A study's `tables` as text, their numbers in `details`, and the replicas that failed."""

    heading: str
    fits: dict[str, Estimate]
    tables: dict[str, Rows]
    details: dict[str, Any]
    remarks: Sequence[str]
    figures: Callable[[], list[Plot]]
    samples: dict[str, dict[str, Any]] = field(default_factory=dict)
    failures: Mapping[str, str] = field(default_factory=dict)
    ran: int = 0

    PLOTS = "study-plots"
    OPTIONAL_PLOTS = frozenset(
        {"corner", "b-sets", "coverage-flavor", "coverage-cp-even", "coverage-cp-odd"}
        | {"spread", "pulls", "projection", "systematics"}
    )

    @classmethod
    def outputs(cls) -> list[str]:
        """The names that `write` uses."""
        return [*super().outputs(), MARKDOWN, LATEX]

    @property
    def title(self) -> str:
        """The report's heading."""
        return self.heading

    @property
    def notes(self) -> list[str]:
        """The method, and the failures."""
        if not self.failures:
            return [*self.remarks, f"None of the {self.ran:,} replicas failed."]
        alarm = "DO NOT QUOTE: " if len(self.failures) > _MAX_FAILED * self.ran else ""
        reasons = Counter(self.failures.values()).most_common(5)
        return [
            *self.remarks,
            f"{alarm}{len(self.failures):,} of the {self.ran:,} replicas failed, and are missing from the figures. "
            "result.json names each.",
            *(f"{count} × {reason}" for reason, count in reasons),
        ]

    def estimates(self) -> dict[str, Estimate]:
        """The values that the study is about."""
        return self.fits

    def rows(self) -> dict[str, dict[str, Any]]:
        """The samples that were read."""
        return self.samples

    def _write_more(self, folder: Path, overwrite: bool) -> None:
        from hepgamma.report.tables import latex, markdown

        for name, render in ((MARKDOWN, markdown), (LATEX, latex)):
            write_text(folder / name, render(self.tables), overwrite)

    def _tables(self) -> dict[str, Rows]:
        return self.tables

    def _details(self) -> dict[str, Any]:
        return {"tables": self.tables, "replicas": {"run": self.ran, "failed": dict(self.failures)}, **self.details}

    def _plots(self) -> list[Plot]:
        return self.figures()


class Study:
    """One run of the study with this description. Its replicas are kept in `out`, if there is one."""

    def __init__(
        self,
        description: dict[str, Any],
        out: FilePath | None,
        seed: int,
        workers: Workers,
        overwrite: bool,
        progress: Progress,
        blind: str | None = None,
    ) -> None:
        if seed < 0:
            raise InputError(f"The seed must be 0 or more, not {seed}.")
        hidden = {"blinding": hashlib.sha256(f"study {blind}".encode()).hexdigest()} if blind else {}
        self._description = json.loads(json.dumps(description | hidden | {"seed": seed, "hepgamma": __version__}))
        self._out, self._seed, self._workers, self._progress = out, seed, workers, progress
        self._workspace, self._failures, self._ran = None, dict[str, str](), 0
        if out is None:
            return
        earlier = Path(out, RESULT)
        written = read_json(earlier).get("study") if earlier.exists() and not overwrite else {}
        # Beside replicas, a study's result is this one's or one that --overwrite gave up. The workspace tells which.
        if not (written == self._description or (written is not None and Path(out, REPLICAS).exists())):
            prepare_folder(out, StudyResult.outputs(), overwrite)
        self._workspace = Workspace(Path(out, REPLICAS), self._description, overwrite)

    def run(
        self, job: Any, tasks: Mapping[str, Task], required: Collection[str] = (), title: str = "Replicas"
    ) -> Replicas:
        """Run the tasks that are not saved yet."""
        progress = partial(self._progress, title)
        replicas = run_replicas(job, tasks, self._seed, self._workers, self._workspace, required, progress)
        self._failures, self._ran = self._failures | replicas.failures, self._ran + len(tasks)
        return replicas

    def enough(self, states: Sequence[Any]) -> None:
        """Refuse to draw conclusions from almost nothing."""
        if len(states) < MIN_REPLICAS:
            reason = next(iter(self._failures.values()))
            raise FitError(f"{len(self._failures):,} of {self._ran:,} replicas failed. The first: {reason}")

    def finish(self, result: StudyResult) -> StudyResult:
        """The result with the description and the failures, written to the folder."""
        details = result.details | {"study": self._description}
        result = replace(result, details=details, failures=self._failures, ran=self._ran)
        if self._out is not None:
            result.write(self._out, True, self._progress)
        return result


def checked_count(count: int, name: str) -> int:
    """A number of replicas that a study can use."""
    if not MIN_REPLICAS <= count <= MAX_REPLICAS:
        raise InputError(f"The number of {name} runs from {MIN_REPLICAS} to {MAX_REPLICAS:,}, and cannot be {count:,}.")
    return count
