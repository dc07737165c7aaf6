"""TTrees and RNTuples, read in chunks as flat NumPy columns."""

from __future__ import annotations

import glob
import os
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import awkward as ak
import numpy as np
import uproot

from hepgamma._types import Array
from hepgamma.errors import InputError, suggestion
from hepgamma.io.config import SampleTable
from hepgamma.io.expression import Expression
from hepgamma.io.rows import RowCounts

CHUNK_ROWS = 250_000
MAX_ROWS = 500_000_000
_TREE_CLASSES = ["TTree", "TNtuple", "TNtupleD", "ROOT::RNTuple"]


def find_files(patterns: Sequence[str]) -> list[str]:
    """The files that paths, globs or URLs name, each once. One that names none is an error."""
    found: dict[str, str] = {}
    for pattern in patterns:
        if "://" in pattern:
            found.setdefault(pattern, pattern)
            continue
        matches = [pattern] if os.path.exists(pattern) else sorted(glob.glob(pattern, recursive=True))
        if not matches:
            raise InputError(f"No file matches {pattern}. Check the path.")
        for match in matches:
            found.setdefault(os.path.realpath(match), match)
    if not found:
        raise InputError("The list of files is empty. Name at least one.")
    return list(found.values())


@contextmanager
def _reading(file: str) -> Iterator[None]:
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:  # uproot and its decompressors raise many kinds on a damaged file
        reason = (str(error).strip() or type(error).__name__).splitlines()[0]
        raise InputError(f"Cannot read {file}: it is truncated, damaged or not a ROOT file ({reason}).") from error


@contextmanager
def open_ntuple(file: str, tree: str | None = None) -> Iterator[Ntuple]:
    """Open a tree. Its name can be left out if the file has only one."""
    with _reading(file):
        # uproot takes a colon in a str, but not in a Path, for the start of a tree's name.
        directory = uproot.open(file if "://" in file else Path(file).absolute(), array_cache=None)
    with directory:
        with _reading(file):
            trees = directory.keys(filter_classname=_TREE_CLASSES, cycle=False)
            if not trees:
                raise InputError(f"{file} holds no TTree or RNTuple. Check that it is the right file.")
            if tree is None and len(trees) > 1:
                raise InputError(f"{file} holds several trees. Set `tree` to one of: {', '.join(trees)}.")
            name = trees[0] if tree is None else tree.strip("/")
            if name not in trees:
                raise InputError(f"{file} has no tree {tree!r}. {suggestion(name, trees)}")
            ntuple = Ntuple(file, name, directory[name])
        yield ntuple


def read_columns(
    table: SampleTable, chunks_of: Callable[[Ntuple], Iterator[dict[str, Array]]]
) -> tuple[dict[str, Array], str]:
    """Join the chunks of each of a table's files. Returns the columns, and a name for their source."""
    files = find_files(table.files)
    chunks: list[dict[str, Array]] = []
    for file in files:
        with open_ntuple(file, table.tree) as ntuple:
            chunks.extend(chunks_of(ntuple) if ntuple.entries else ())
    source = ntuple.label + (f" and {len(files) - 1} more" if len(files) > 1 else "")
    if not chunks:
        raise InputError(f"{source} has no rows. Check the files and the tree.")
    return {name: np.concatenate([chunk.pop(name) for chunk in chunks]) for name in list(chunks[0])}, source


def check_signs(labels: Array, name: str, source: str) -> None:
    """Refuse a flag of 0 and 1, which would lose every row of one flavour, and a column that is no label at all."""
    is_flag = len(labels) and labels.min() == 0 < labels.max() and np.mean(labels == 0) > 0.25
    if is_flag or np.any(labels != np.rint(labels)):
        raise InputError(
            f"{name} in {source} runs from {labels.min():g} to {labels.max():g}. It must be a charge "
            "or a PDG code, whose sign tells a particle from its antiparticle."
        )


class Ntuple:
    """One tree of one open file."""

    def __init__(self, file: str, name: str, tree: Any) -> None:
        self._file, self._tree = file, tree
        self.label = f"{file} (tree {name})"
        self.branches: list[str] = tree.keys()
        self.entries: int = tree.num_entries
        if self.entries > MAX_ROWS:
            raise InputError(f"{self.label} has {self.entries:,} rows, over the limit of {MAX_ROWS:,}. Skim it first.")

    def chunks(
        self, columns: Mapping[str, str], table: SampleTable, rows: RowCounts, may_be_nan: Collection[str] = ()
    ) -> Iterator[dict[str, Array]]:
        """The rows that pass the table's cut and are finite, as float64, counted in `rows`.

        `columns` maps the names wanted to branches or expressions. The chunks also have "row", which
        numbers the rows read across files, and "weight" if the table has one. A branch that holds an
        array in each row, as refitted momenta do, gives its first element.
        """
        texts = {**columns, **({"weight": table.weight} if table.weight else {})}
        plain = {name: text for name, text in texts.items() if text in self.branches and name != "weight"}
        computed = {name: Expression(text) for name, text in texts.items() if name not in plain}
        cut = Expression(table.cut) if table.cut else None
        needed = [*plain.values(), *(name for part in (*computed.values(), cut) if part for name in part.branches)]
        for branch in needed:
            if branch not in self.branches:
                raise InputError(f"{self.label} has no branch {branch!r}. {suggestion(branch, self.branches)}")
        for start in range(0, self.entries, CHUNK_ROWS):
            count = min(CHUNK_ROWS, self.entries - start)
            with _reading(self._file):
                arrays = {
                    name: self._tree[name].array(entry_start=start, entry_stop=start + count) for name in set(needed)
                }
            column = partial(self._column, arrays)
            chunk = {name: column(branch, 0 if arrays[branch].ndim > 1 else None) for name, branch in plain.items()}
            chunk |= {name: np.broadcast_to(expression.values(column), count) for name, expression in computed.items()}
            chunk = {name: values.astype(float, copy=False) for name, values in chunk.items()}
            chunk["row"] = rows.read + np.arange(count)
            rows.read += count
            if cut:
                chunk = rows.keep(chunk, np.broadcast_to(cut.passes(column), count), "failed the cut")
            yield rows.keep_finite(chunk, may_be_nan)

    def _column(self, arrays: Mapping[str, ak.Array], branch: str, element: int | None) -> Array:
        values = arrays[branch]
        if values.ndim == 1 and element is not None:
            raise InputError(f"{branch!r} in {self.label} is one number per row. Remove the [{element}].")
        if values.ndim > 1 and element is None:
            raise InputError(f"{branch!r} in {self.label} is an array in each row. Pick an element: {branch}[0].")
        if element is not None:
            values = ak.fill_none(ak.firsts(values[:, element:]), np.nan)
        flat = ak.to_numpy(values) if values.ndim == 1 else None
        if flat is None or flat.dtype.kind not in "biuf":
            raise InputError(
                f"{branch!r} in {self.label} holds {arrays[branch].type.content}. Name a branch of numbers."
            )
        return np.asarray(flat)
