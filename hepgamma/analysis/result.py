"""What every measurement's result has: result.json, report.html and the plots."""

from __future__ import annotations

import json
import platform
from abc import ABC, abstractmethod
from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from hepgamma import __version__
from hepgamma._types import FilePath, Progress, no_progress
from hepgamma.io.rows import FURTHER_CANDIDATE
from hepgamma.io.writing import atomic_path, prepare_folder, together, write_text
from hepgamma.stats.estimate import Estimate, aligned, format_table, html_notes, html_table, table_rows

if TYPE_CHECKING:
    from hepgamma.report.drawing import Plot

RESULT_FORMAT_VERSION = 1
RESULT, REPORT = "result.json", "report.html"
_LIBRARIES = ("numpy", "scipy", "tensorflow", "zfit", "hepstats", "uproot", "awkward", "vector")


class Result(ABC):
    """A finished measurement. It prints as a table with its notes."""

    PLOTS: ClassVar[str]
    """The folder of its plots."""
    OPTIONAL_PLOTS: ClassVar[frozenset[str]]
    """The plots that only some runs make."""

    @classmethod
    def outputs(cls) -> list[str]:
        """The names that `write` uses."""
        return [RESULT, REPORT, cls.PLOTS]

    @property
    @abstractmethod
    def title(self) -> str:
        """The report's heading."""

    @property
    @abstractmethod
    def notes(self) -> list[str]:
        """What a reader must know to quote the result."""

    @abstractmethod
    def estimates(self) -> dict[str, Estimate]:
        """Each fit's parameters, blinded if the configuration asks for it."""

    @abstractmethod
    def rows(self) -> dict[str, dict[str, Any]]:
        """For each sample, its source and what became of its rows."""

    @abstractmethod
    def _details(self) -> dict[str, Any]:
        """Further entries of result.json."""

    @abstractmethod
    def _plots(self) -> list[Plot]:
        """The figures."""

    def _tables(self) -> dict[str, list[list[str]]]:
        """Further tables, each with a first row of headings."""
        return {}

    def parameters(self) -> dict[str, dict[str, Any]]:
        """Every parameter's value, error, unit and error breakdown, with angles in degrees."""
        return {name: entry for estimate in self.estimates().values() for name, entry in estimate.parameters().items()}

    def to_dict(self) -> dict[str, Any]:
        """The contents of result.json."""
        return {
            "format_version": RESULT_FORMAT_VERSION,
            "parameters": self.parameters(),
            "covariance": {
                kind: {"names": list(estimate.names), "matrix": estimate.covariance_in_degrees().tolist()}
                for kind, estimate in self.estimates().items()
            },
            "notes": self.notes,
            "rows": self.rows(),
            **self._details(),
            "versions": {"hepgamma": __version__, "python": platform.python_version()}
            | {name: version(name) for name in _LIBRARIES},
        }

    def write(self, out: FilePath, overwrite: bool = False, progress: Progress = no_progress) -> None:
        """Write result.json, report.html, the plots and any other `outputs` into a folder."""
        progress("Writing the report", 0)
        from hepgamma.report.page import render_page

        folder, plots = prepare_folder(out, self.outputs(), overwrite), self._plots()
        text = json.dumps(self.to_dict(), indent=2, ensure_ascii=False, allow_nan=False)
        with together():
            for plot in plots:
                with atomic_path(folder / self.PLOTS / f"{plot.name}.png", overwrite) as scratch:
                    scratch.write_bytes(plot.png)
            self._write_more(folder, overwrite)
            page = render_page(self.title, self.notes, self._all_tables(), plots, {RESULT: text})
            write_text(folder / REPORT, page, overwrite)
            write_text(folder / RESULT, text + "\n", overwrite)
        # A plot of an earlier run must not pass for one of this run, least of all a blind one.
        for name in self.OPTIONAL_PLOTS - {plot.name for plot in plots}:
            (folder / self.PLOTS / f"{name}.png").unlink(missing_ok=True)
        progress("Writing the report", 1)

    def _write_more(self, folder: Path, overwrite: bool) -> None:  # noqa: B027
        """Write any further `outputs`."""

    def _candidate_notes(self) -> list[str]:
        shares = {
            name: rows["adjusted"].get(FURTHER_CANDIDATE, 0) / max(rows["used"], 1)
            for name, rows in self.rows().items()
        }
        return [
            f"CHECK: {share:.0%} of the rows of [{name}] are further candidates of an event. The fit takes them as "
            "independent. If they are copies of one decay, its error is too small: keep one with a cut."
            for name, share in shares.items()
            if share > 0.02
        ]

    def _all_tables(self) -> dict[str, list[list[str]]]:
        samples = {"Samples": _sample_rows(self.rows())} if self.rows() else {}
        return {"Result": table_rows(self.parameters()), **self._tables(), **samples}

    def _repr_html_(self) -> str:
        return "".join(map(html_table, self._all_tables().values())) + html_notes(self.notes)

    def __repr__(self) -> str:
        samples = [
            f"{name}: {used} of {read} rows used; dropped: {dropped}; adjusted: {adjusted}"
            for name, _, read, used, dropped, adjusted in _sample_rows(self.rows())[1:]
        ]
        tables = [
            format_table(self.parameters()),
            *(f"{title}\n{aligned(rows)}" for title, rows in self._tables().items()),
        ]
        return "\n\n".join(filter(None, ["\n".join(samples), *tables, "\n".join(self.notes)]))


def _sample_rows(samples: Mapping[str, Mapping[str, Any]]) -> list[list[str]]:
    rows = [["Sample", "Source", "Read", "Used", "Dropped", "Adjusted"]]
    for name, sample in samples.items():
        reasons = [
            ", ".join(f"{n:,} ({why})" for why, n in sample[kind].items()) or "0" for kind in ("dropped", "adjusted")
        ]
        rows.append([name, sample["source"], f"{sample['read']:,}", f"{sample['used']:,}", *reasons])
    return rows
