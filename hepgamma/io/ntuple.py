"""TTrees and RNTuples, read in chunks as flat NumPy columns."""

from __future__ import annotations

import glob
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import awkward as ak
import numpy as np
import uproot

from hepgamma._types import Array
from hepgamma.errors import InputError, suggestion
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
        self, columns: Mapping[str, str], cut: Expression | None, weight: Expression | None, rows: RowCounts
    ) -> Iterator[dict[str, Array]]:
        """The rows that pass the cut and are finite, as float64, counted in `rows`.

        `columns` maps the names wanted to branches. A weight adds the column "weight".
        A branch that holds an array in each row, as refitted momenta do, gives its first element.
        """
        needed = [*columns.values(), *(name for part in (cut, weight) if part for name in part.branches)]
        for branch in needed:
            if branch not in self.branches:
                raise InputError(f"{self.label} has no branch {branch!r}. {suggestion(branch, self.branches)}")
        for start in range(0, self.entries, CHUNK_ROWS):
            stop = min(start + CHUNK_ROWS, self.entries)
            with _reading(self._file):
                arrays = {name: self._tree[name].array(entry_start=start, entry_stop=stop) for name in set(needed)}
            column = partial(self._column, arrays)
            chunk = {
                name: column(branch, 0 if arrays[branch].ndim > 1 else None).astype(float, copy=False)
                for name, branch in columns.items()
            }
            rows.read += stop - start
            if weight:
                chunk["weight"] = np.broadcast_to(weight.values(column), stop - start).astype(float)
            if cut:
                chunk = rows.keep(chunk, np.broadcast_to(cut.passes(column), stop - start), "failed the cut")
            yield rows.keep_finite(chunk)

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
