"""A sample's files, with their friends, as one set of checked columns."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack

import numpy as np

from hepgamma._types import Array
from hepgamma.errors import InputError
from hepgamma.io.config import SampleTable
from hepgamma.io.files import open_ntuple
from hepgamma.io.friends import friends_of
from hepgamma.io.memory import require_memory
from hepgamma.io.ntuple import CHUNK_ROWS, Ntuple
from hepgamma.io.paths import find_files, joint_label

_COPIES = 2.5  # of a sample's columns, at the peak of an analysis


def read_columns(
    table: SampleTable, chunks_of: Callable[[Ntuple], Iterator[dict[str, Array]]]
) -> tuple[dict[str, Array], str]:
    """Join the chunks of each of a table's files. Returns the columns, and a name for their source."""
    chunks: list[dict[str, Array]] = []
    labels, held, empty = [], 0.0, 0
    for ntuple in _ntuples(table):
        labels.append(ntuple.label)
        empty += not ntuple.entries
        kept, job = 0, f"Reading {ntuple.label}"
        for chunk in chunks_of(ntuple) if ntuple.entries else ():
            if not kept:
                # The first chunk tells how much of the file passes the cut.
                kept = sum(values.nbytes for values in chunk.values())
                whole = kept * ntuple.entries / min(ntuple.entries, CHUNK_ROWS)
                require_memory(_COPIES * whole + held, job, "Cut harder, or take a larger machine.")
                held += (_COPIES - 1) * whole
            chunks.append(chunk)
    source = joint_label(labels) + f", {empty} of them empty" * bool(empty and chunks)
    if not chunks:
        raise InputError(f"{source} has no rows. Check the files and the tree.")
    # Only some of the files may have an event number.
    names = [name for name in chunks[0] if all(name in chunk for chunk in chunks)]
    return {name: np.concatenate([chunk.pop(name) for chunk in chunks]) for name in names}, source


def _ntuples(table: SampleTable) -> Iterator[Ntuple]:
    files, seen = find_files(table.files), dict[tuple[str, int], str]()
    for file, friend in zip(files, friends_of(files, table.friends), strict=True):
        with ExitStack() as stack:
            ntuple = stack.enter_context(open_ntuple(file, table.tree))
            if ntuple.entries and (first := seen.setdefault((ntuple.identity, ntuple.entries), file)) != file:
                raise InputError(f"{file} is a copy of {first}, and its events would count twice. Leave one out.")
            if friend:
                ntuple = ntuple.with_friend(stack.enter_context(open_ntuple(friend)))
            yield ntuple.by_candidate()
