"""The table of systematic errors, for either angle."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from hepgamma._types import Array, FilePath, Progress, no_progress
from hepgamma.analysis.studies.chains import Config, chain_of, study_of
from hepgamma.analysis.studies.gamma_chain import GammaChain
from hepgamma.analysis.studies.gamma_variations import RESOLUTION, gamma_sources
from hepgamma.analysis.studies.measured import estimate_of, heading, rounded, shifts, stacked, unit, values_of
from hepgamma.analysis.studies.sources import NOT_GIVEN, STATISTICAL, TOTAL, Source
from hepgamma.analysis.studies.study import MIN_REPLICAS, Rows, StudyResult, checked_count
from hepgamma.analysis.studies.time_variations import time_sources
from hepgamma.decaytime.interference import TAG_SIDE_RATIO
from hepgamma.errors import InputError
from hepgamma.io.archive import State
from hepgamma.stats.replicas import Task
from hepgamma.stats.workers import Workers

if TYPE_CHECKING:
    from hepgamma.report.drawing import Plot

FAILED = "failed"


def study_systematics(
    config: Config,
    out: FilePath | None = None,
    *,
    calibration: Config | None = None,
    toys: int = 200,
    tag_side_ratio: float = TAG_SIDE_RATIO,
    resolution: float = RESOLUTION,
    seed: int = 0,
    workers: Workers = None,
    overwrite: bool = False,
    progress: Progress = no_progress,
) -> StudyResult:
    """Do what `hepgamma study systematics` does.

    For sin 2φ1, `toys` give the fit bias, and `tag_side_ratio` is r′. For γ, `resolution` is that of m(KS π) in GeV.
    """
    if not (0 <= tag_side_ratio <= 0.1 and 0 <= resolution <= 0.02):
        raise InputError("The tag side's ratio runs from 0 to 0.1, and the resolution from 0 to 0.02 GeV.")
    chain, options = chain_of(config, calibration), dict[str, Any]()
    if isinstance(chain, GammaChain):
        sources, options = gamma_sources(chain, resolution), {"resolution": resolution}
    else:
        options = {"toys": checked_count(toys, "toys"), "tag_side_ratio": tag_side_ratio}
        sources = time_sources(chain, **options)
    study = study_of("systematics", chain, options, out, seed, workers, overwrite, progress)
    tasks: dict[str, Task] = {"nominal": type(chain).nominal}
    for number, source in enumerate(sources):
        # Numbers, because a user's names need not be fit for files.
        tasks |= {f"source{number}-{index}": task for index, (_, _, task) in enumerate(_listed(source))}
    replicas = study.run(chain, tasks, ["nominal"], "Variations")
    nominal = replicas.states["nominal"]["measured"]
    values, fit_errors = values_of(nominal), stacked([nominal], nominal)[1][0]

    found: dict[str, Array | str] = {}
    listing: dict[str, dict[str, dict[str, Any]]] = {}
    for number, source in enumerate(sources):
        names = [f"source{number}-{index}" for index in range(len(_listed(source)))]
        states = [replicas.states.get(name) for name in names]
        found[source.name] = _error(source, states, values)
        listing[source.name] = {
            label: _described(state, values) if state else {FAILED: replicas.failures[name]}
            for (leaf, label, _), name, state in zip(_listed(source), names, states, strict=True)
            if leaf.rule != "bias" or not state
        }
    errors = {name: error for name, error in found.items() if not isinstance(error, str)}
    inside = sum(errors[one.name] ** 2 for one in sources if one.is_in_fit_error and one.name in errors)
    statistical, total = np.sqrt(np.maximum(fit_errors**2 - inside, 0)), np.linalg.norm(list(errors.values()), axis=0)
    rows = found | {TOTAL: total, STATISTICAL: statistical}
    shown = [name for name in chain.headline if name in values] or list(values)
    columns = [list(values).index(name) for name in shown]

    def figures() -> list[Plot]:
        from hepgamma.report.study_plots import systematics_plot

        sizes = {row: error[columns] / statistical[columns] for row, error in errors.items()}
        return [systematics_plot([*map(heading, shown)], sizes)]

    # `error` is the statistical error in every result, so the systematic ones stand beside it.
    estimate = estimate_of({name: values[name] for name in shown}, {"statistics": np.diag(fit_errors[columns] ** 2)})
    numbers = {
        row: error
        if isinstance(error, str)
        else {name: unit(name) * size for name, size in zip(values, error.tolist(), strict=True)}
        for row, error in rows.items()
    }
    details = {"systematics": numbers, "variations": listing}
    tables, notes = (
        {"Systematic errors": _table(numbers, shown)},
        _notes(sources, found, chain.blind, isinstance(chain, GammaChain)),
    )
    if idle := [
        label for one in listing.values() for label, seen in one.items() if not any(seen.get("shifts", {0: 1}).values())
    ]:
        notes.append(f"CHECK: these variations changed nothing, so they test nothing: {'; '.join(idle)}.")
    samples = replicas.states["nominal"]["rows"]
    return study.finish(
        StudyResult("Systematic errors", {"nominal": estimate}, tables, details, notes, figures, samples)
    )


def _listed(source: Source) -> list[tuple[Source, str, Task]]:
    return [(leaf, label, task) for leaf in source.leaves() for label, task in leaf.tasks.items()]


def _shifts(state: State, nominal: Mapping[str, float]) -> Array:
    """NaN where the variation gave no value for a parameter."""
    if "shifts" in state:
        return np.array([state["shifts"].get(name, 0.0) for name in nominal])
    reference = state.get("truth") or (values_of(state["reference"]) if "reference" in state else nominal)
    return shifts([state["measured"]], {name: reference.get(name, math.nan) for name in nominal})[0]


def _error(source: Source, states: Sequence[State | None], nominal: Mapping[str, float]) -> Array | str:
    """The error on each parameter, or why there is none. Only toys may be missing."""
    parts = []
    for leaf in source.leaves():
        own = [state for (owner, _, _), state in zip(_listed(source), states, strict=True) if owner is leaf and state]
        if len(own) < (MIN_REPLICAS if leaf.rule == "bias" else len(leaf.tasks)):
            return FAILED
        gaps = np.array([_shifts(state, nominal) for state in own])
        if np.isnan(gaps[:, [name in ("gamma", "S") for name in nominal]]).any():
            return FAILED
        # An r bin at the edge of being calibrated has no value in some variations.
        parts.append(leaf.combined(np.nan_to_num(gaps)))
    return np.linalg.norm(parts, axis=0) if parts else source.why_empty


def _described(state: State, nominal: Mapping[str, float]) -> dict[str, Any]:
    gaps = zip(nominal, _shifts(state, nominal).tolist(), strict=True)
    return {"how": state.get("how"), "shifts": {name: unit(name) * gap for name, gap in gaps if math.isfinite(gap)}}


def _table(numbers: Mapping[str, Any], shown: Sequence[str]) -> Rows:
    rows = [["Source", *map(heading, shown), "Remark"]]
    for row, errors in numbers.items():
        if isinstance(errors, str):
            rows.append([row, *[""] * len(shown), errors])
        else:
            cells = [_cell(errors[name], numbers[STATISTICAL][name]) for name in shown]
            rows.append([row, *cells, "" if any(errors.values()) else "no effect"])
    return rows


def _cell(error: float, statistical: float) -> str:
    text = rounded(error, statistical / 3)
    return "" if not error else text if float(text) else f"< {text[:-1]}1"


def _notes(sources: Sequence[Source], found: Mapping[str, Any], blind: str | None, is_gamma: bool) -> list[str]:
    notes = ["The parameters have the fit's own error. result.json lists each variation with its shifts."]
    if inside := [source.name for source in sources if source.is_in_fit_error]:
        notes.append(f'The fit\'s own error is the rows "Statistical" and "{inside[0]}" together.')
    if is_gamma:
        notes.append("Other networks and seeds also scatter statistically, which the fit's own error covers already.")
    for why, alarm, remedy in (
        (FAILED, "DO NOT QUOTE the total", ""),
        (NOT_GIVEN, "The total is incomplete", " Add [[variation]] tables."),
    ):
        if lacking := [name for name, error in found.items() if isinstance(error, str) and error.startswith(why)]:
            notes.append(f"{alarm}: it lacks {', '.join(lacking)} ({why}).{remedy}")
    return notes + ["BLIND: the values are moved by hidden offsets."] * bool(blind)
