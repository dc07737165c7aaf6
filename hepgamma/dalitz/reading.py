"""Ntuples to samples on the Dalitz plot."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, cast

import numpy as np

from hepgamma._types import Array, FilePath
from hepgamma.dalitz.config import Columns, DalitzTable
from hepgamma.dalitz.layouts import ColumnLayout, MomentumLayout, pion_order
from hepgamma.dalitz.phase_space import PhaseSpace
from hepgamma.dalitz.sample import DalitzSample, swap_where
from hepgamma.errors import InputError
from hepgamma.io.expression import Expression
from hepgamma.io.ntuple import Ntuple, find_files, open_ntuple
from hepgamma.io.rows import RowCounts


def read_sample(
    files: FilePath | list[FilePath], tree: str | None = None, *, phase_space: PhaseSpace | None = None, **keys: Any
) -> DalitzSample:
    """Read a sample from ROOT files. The keywords are those of a sample's table in a configuration.

    They are `particles` or `columns`, and `sign`, `cut`, `weight` and `swap_pions_for_sign`.
    """
    table = DalitzTable.from_dict({"files": files, "tree": tree, **keys}, source="the arguments of read_sample")
    return read_table(table, phase_space or PhaseSpace())


def read_table(table: DalitzTable, phase_space: PhaseSpace) -> DalitzSample:
    """Read the sample that a configuration's table describes."""
    files, rows = find_files(table.files), RowCounts()
    chunks: list[dict[str, Array]] = []
    for file in files:
        with open_ntuple(file, table.tree) as ntuple:
            chunks.extend(_dalitz_chunks(ntuple, table, phase_space, rows))
    source = ntuple.label + (f" and {len(files) - 1} more" if len(files) > 1 else "")
    chunks = chunks or [{"s_plus": np.empty(0), "s_minus": np.empty(0)}]
    columns = {name: np.concatenate([chunk.pop(name) for chunk in chunks]) for name in list(chunks[0])}
    if table.sign and "sign" in columns:
        _check_signs(columns["sign"], table.sign, source)
    return DalitzSample.from_columns(columns, phase_space, rows, source)


def _dalitz_chunks(
    ntuple: Ntuple, table: DalitzTable, phase_space: PhaseSpace, rows: RowCounts
) -> Iterator[dict[str, Array]]:
    if not ntuple.entries:
        return
    layout: MomentumLayout | ColumnLayout
    if table.particles:
        layout = MomentumLayout(table.particles, ntuple, phase_space)
    else:
        layout = ColumnLayout(cast("Columns", table.columns))
    branches = layout.branches | ({"sign": table.sign} if table.sign else {})
    cut, weight = (Expression(text) if text else None for text in (table.cut, table.weight))
    for chunk in ntuple.chunks(branches, cut, weight, rows):
        if not len(next(iter(chunk.values()))):
            continue
        plus, minus = layout.invariants(chunk)
        order = pion_order(chunk, branches, ntuple.label)
        if order is None:
            swap = table.swap_pions_for_sign
            order = np.where(np.sign(chunk["sign"]) == swap, -1, 1) if swap else np.ones(len(plus))
        rows.note(order < 0, "with the pions exchanged to follow their charges")
        plus, minus = swap_where(order < 0, plus, minus)
        labels: dict[str, Array] = {name: chunk[name] for name in ("sign", "weight") if name in chunk}
        yield rows.keep({"s_plus": plus, "s_minus": minus, **labels}, order != 0, "the pions are not π+ π−")


def _check_signs(labels: Array, branch: str, source: str) -> None:
    """A flag of 0 and 1 would lose every row of one flavour, and a continuous column would pass for random tags."""
    if (labels.min() == 0 and labels.max() > 0 and np.mean(labels == 0) > 0.25) or np.any(labels != np.rint(labels)):
        raise InputError(
            f"sign = {branch!r} in {source} runs from {labels.min():g} to {labels.max():g}. It must be a charge "
            "or a PDG code: positive for a D0 or a B+, and negative for their antiparticles."
        )
