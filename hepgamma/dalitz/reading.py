"""Ntuples to samples on the Dalitz plot."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, cast

import numpy as np

from hepgamma._types import Array
from hepgamma.dalitz.config import Columns, DalitzTable, DoubleTagTable
from hepgamma.dalitz.layouts import ColumnLayout, MomentumLayout, pion_order, squares_in_gev
from hepgamma.dalitz.phase_space import PhaseSpace
from hepgamma.dalitz.sample import DalitzSample, DoubleTags, swap_where
from hepgamma.errors import InputError
from hepgamma.io.columns import read_columns
from hepgamma.io.ntuple import Ntuple, check_signs
from hepgamma.io.rows import RowCounts


def read_sample(
    files: Any,
    tree: str | None = None,
    *,
    phase_space: PhaseSpace | None = None,
    mass: str | None = None,
    **keys: Any,
) -> DalitzSample:
    """Read a sample from files or from named arrays, with the keys of a sample's table in a configuration.

    They are `particles` or `columns`, and `sign`, `cut`, `weight`, `mass` and `swap_pions_for_sign`.
    """
    table = DalitzTable.from_dict({"files": files, "tree": tree, **keys}, source="the arguments of read_sample")
    return read_table(table, phase_space or PhaseSpace(), mass)


def read_double_tags(
    files: Any, tree: str | None = None, *, phase_space: PhaseSpace | None = None, **keys: Any
) -> DoubleTags:
    """Read double tags like `read_sample`. `columns` has s_plus, s_minus, tag_s_plus and tag_s_minus."""
    table = DoubleTagTable.from_dict({"files": files, "tree": tree, **keys}, source="the arguments of read_double_tags")
    if table.efficiency or table.efficiency_map:
        raise InputError("Read the double tags first, and then call their `corrected`.")
    return read_double_table(table, phase_space or PhaseSpace())


def read_double_table(table: DoubleTagTable, phase_space: PhaseSpace) -> DoubleTags:
    """Read the double tags that a configuration's table describes."""
    rows = RowCounts()

    def chunks(ntuple: Ntuple) -> Iterator[dict[str, Array]]:
        for chunk in ntuple.chunks(table.columns.model_dump(), table, rows):
            for names in (("s_plus", "s_minus"), ("tag_s_plus", "tag_s_minus")) if len(chunk["row"]) else ():
                chunk |= zip(names, squares_in_gev(*(chunk[name] for name in names)), strict=True)
            yield chunk

    columns, source = read_columns(table, chunks)
    return DoubleTags.from_columns(columns, phase_space, rows, source)


def read_table(table: DalitzTable, phase_space: PhaseSpace, mass: str | None = None) -> DalitzSample:
    """Read the sample that a configuration's table describes, with the B `mass` if that is named."""
    rows = RowCounts()
    columns, source = read_columns(table, lambda ntuple: _dalitz_chunks(ntuple, table, phase_space, rows, mass))
    if "sign" in columns:
        check_signs(columns["sign"], f"sign = {table.sign!r}", source)
    return DalitzSample.from_columns(columns, phase_space, rows, source)


def _dalitz_chunks(
    ntuple: Ntuple, table: DalitzTable, phase_space: PhaseSpace, rows: RowCounts, mass: str | None
) -> Iterator[dict[str, Array]]:
    layout: MomentumLayout | ColumnLayout
    if table.particles:
        layout = MomentumLayout(table.particles, ntuple, phase_space)
    else:
        layout = ColumnLayout(cast("Columns", table.columns))
    branches = layout.branches | ({"sign": table.sign} if table.sign else {}) | ({"mass": mass} if mass else {})
    for chunk in ntuple.chunks(branches | ntuple.event_column, table, rows, ["event"]):
        labels: dict[str, Array] = {name: chunk[name] for name in ("sign", "weight", "mass", "event") if name in chunk}
        if not len(chunk["row"]):
            yield {"s_plus": np.empty(0), "s_minus": np.empty(0), **labels}
            continue
        plus, minus = layout.invariants(chunk)
        order = pion_order(chunk, branches, ntuple.label)
        if order is None:
            swap = table.swap_pions_for_sign
            order = np.where(np.sign(chunk["sign"]) == swap, -1, 1) if swap else np.ones(len(plus))
        rows.note(order < 0, "with the pions exchanged to follow their charges")
        plus, minus = swap_where(order < 0, plus, minus)
        yield rows.keep({"s_plus": plus, "s_minus": minus, **labels}, order != 0, "the pions are not π+ π−")
