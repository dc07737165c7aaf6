"""ROOT, Parquet and CSV files: finding them, opening their trees, and pairing them with their friends."""

from __future__ import annotations

import glob
import itertools
import os
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import awkward as ak
import numpy as np
import uproot

from hepgamma._types import Array
from hepgamma.errors import InputError, suggestion
from hepgamma.io.config import InMemory, SampleTable
from hepgamma.io.memory import require_memory
from hepgamma.io.ntuple import CHUNK_ROWS, Ntuple
from hepgamma.io.tables import CSV, PARQUET, csv_ntuple, parquet_ntuple

FRIEND_OF = "friend_of"
"""The text in a friend's file that holds the UUID of the file that it was made for."""
_COPIES = 2.5  # of a sample's columns, at the peak of an analysis
_END_BYTES = 2**22
_METADATA_TREES = ("persistent", "LumiTuple", "lumiTree")  # basf2's, DecayTreeTuple's and FunTuple's
_TREE_CLASSES = ["TTree", "TNtuple", "TNtupleD", "ROOT::RNTuple"]


def is_url(file: str) -> bool:
    """Whether a file is left to uproot to find."""
    return "://" in file


def find_files(patterns: Sequence[str]) -> list[str]:
    """The files that paths, globs or URLs name, each once. One that names none is an error."""
    found: dict[str, str] = {}
    for pattern in patterns:
        if is_url(pattern) or isinstance(pattern, InMemory):
            found.setdefault(pattern, pattern)
            continue
        matches = [pattern] if os.path.exists(pattern) else sorted(glob.glob(pattern, recursive=True))
        if not matches:
            raise InputError(f"No file matches {pattern}. Check the path.")
        for match in matches:
            if os.path.isdir(match):
                raise InputError(f"{match} is a folder. Name its files, as in {os.path.join(match, '*.root')}.")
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
        if isinstance(error, PermissionError) or is_url(file):
            raise InputError(f"Cannot read {file} ({reason}). Check the address and your right to read it.") from error
        kind = "a Parquet file" if file.lower().endswith(PARQUET) else "CSV" if _is_table(file) else "a ROOT file"
        raise InputError(f"Cannot read {file}: it is truncated, damaged or not {kind} ({reason}).") from error


def tree_names(file: str) -> list[str | None]:
    """The trees that hold events or, for a file without any, None."""
    if _is_table(file):
        return [None]
    with _open(file) as directory, _reading(file):
        return [*_event_trees(directory)] or [None]


@contextmanager
def open_ntuple(file: str, tree: str | None = None) -> Iterator[Ntuple]:
    """Open a tree. Its name can be left out if the file has only one, and means nothing for Parquet and CSV."""
    if isinstance(file, InMemory):
        yield file.ntuple
        return
    if _is_table(file):
        with _reading(file):
            stream = open(file, "rb")  # noqa: SIM115
        with stream:
            with _reading(file):
                ntuple = _table(file, stream).guarded(partial(_reading, file))
            yield ntuple
        return
    with _open(file) as directory:
        with _reading(file):
            ntuple = _tree(file, directory, tree)
        yield ntuple.guarded(partial(_reading, file))


def _tree(file: str, directory: Any, tree: str | None) -> Ntuple:
    trees, identity = _event_trees(directory), str(directory.file.uuid)
    if not trees:  # a grid job that selects nothing writes no tree
        return Ntuple(f"{file} (which holds no TTree or RNTuple of events)", 0, {}, identity)
    if tree is None and len(trees) > 1:
        raise InputError(f"{file} holds several trees. Set `tree` to one of: {', '.join(trees)}.")
    name = trees[0] if tree is None else tree.strip("/")
    if name.partition(";")[0] not in trees or name not in directory:
        raise InputError(f"{file} has no tree {tree!r}. {suggestion(name, trees)}")
    found = directory[name]
    readers = {branch: partial(_read_branch, found, branch) for branch in found.keys()}  # noqa: SIM118
    return Ntuple(f"{file} (tree {name})", found.num_entries, readers, identity)


def _is_table(file: str) -> bool:
    return file.lower().endswith(PARQUET + CSV) and not is_url(file)


def _table(file: str, stream: Any) -> Ntuple:
    if file.lower().endswith(PARQUET):
        return parquet_ntuple(stream, file, _fingerprint(file))
    return csv_ntuple(file, os.path.getsize(file), _fingerprint(file))


def _event_trees(directory: Any) -> list[str]:
    trees = directory.keys(filter_classname=_TREE_CLASSES, cycle=False)
    return [name for name in trees if name.rpartition("/")[2] not in _METADATA_TREES]


def _identity(file: str) -> str:
    if _is_table(file):
        return _fingerprint(file)
    with _open(file) as directory:
        return str(directory.file.uuid)


def _open(file: str) -> Any:
    with _reading(file):
        # uproot takes a colon in a str, but not in a Path, for the start of a tree's name.
        return uproot.open(file if is_url(file) else Path(file).absolute(), array_cache=None)


def _read_branch(tree: Any, branch: str, start: int, stop: int) -> ak.Array:
    return tree[branch].array(entry_start=start, entry_stop=stop)


def _friends_of(files: Sequence[str], patterns: Sequence[str]) -> Sequence[str | None]:
    """The friend of each file: the one that was made for it or, where friends do not say, the one in its place."""
    if not patterns:
        return [None] * len(files)
    friends, made_for = find_files(patterns), dict[str, str]()
    for friend in itertools.filterfalse(_is_table, friends):
        with _open(friend) as directory, _reading(friend):
            if FRIEND_OF in directory and made_for.setdefault(str(directory[FRIEND_OF]), friend) != friend:
                raise InputError(f"{friend} is the second friend of one file. Name only one in `friends`.")
    if not made_for:
        if len(friends) != len(files):
            raise InputError(f"There are {len(files)} files and {len(friends)} friends. Give one friend for each file.")
        return friends
    paired = []
    for file in files:
        paired.append(made_for.get(_identity(file)))
        if paired[-1] is None:
            raise InputError(
                f"None of the friends ({friends[0]}, …) was made for {file}, or that file has been rewritten since. "
                "Run `hepgamma tagger apply` on it."
            )
    return paired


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
    files = find_files(table.files)
    for file, friend in zip(files, _friends_of(files, table.friends), strict=True):
        with ExitStack() as stack:
            ntuple = stack.enter_context(open_ntuple(file, table.tree))
            if friend:
                ntuple = ntuple.with_friend(stack.enter_context(open_ntuple(friend)))
            yield ntuple.by_candidate()


def joint_label(labels: Sequence[str]) -> str:
    """A name for several files together."""
    return labels[0] + f" and {len(labels) - 1} more" * (len(labels) > 1)


def read_th2(file: str, name: str | None) -> tuple[Array, Array, Array]:
    """The values and the two axes' edges of a histogram."""
    with _open(file) as directory, _reading(file):
        names = directory.keys(filter_classname="TH2*", cycle=False)
        if name not in names and (name or len(names) != 1):
            problem = f"no TH2 named {name!r}" if name else f"{len(names)} TH2 histograms, and one must be named"
            raise InputError(f"{file} has {problem}. {suggestion(name or '', names)}")
        values, x_edges, y_edges = directory[name or names[0]].to_numpy()
        return values.astype(float), x_edges, y_edges


def fingerprints(table: Any) -> dict[str, str]:
    """For each local file that a dumped configuration names, a text that changes when the file does."""
    found: dict[str, str] = {}
    for key, value in table.items() if isinstance(table, dict) else enumerate(table if isinstance(table, list) else ()):
        if key in ("files", "friends"):
            found |= {file: _fingerprint(file) for file in (find_files(value) if value else ()) if os.path.isfile(file)}
        elif key in ("file", "inputs", "binning", "published") and os.path.isfile(value):
            found[value] = _fingerprint(value)
        else:
            found |= fingerprints(value)
    return found


def _fingerprint(file: str) -> str:
    """The size, and a checksum of both ends. A ROOT file has its UUID there; a small file is read whole."""
    with _reading(file), open(file, "rb") as stream:
        size, checksum = os.path.getsize(file), zlib.crc32(stream.read(_END_BYTES))
        stream.seek(max(size - _END_BYTES, 0))
        return f"{size}:{zlib.crc32(stream.read(), checksum):08x}"
