"""ROOT files: finding them, opening their trees, and pairing them with their friends."""

from __future__ import annotations

import glob
import os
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
from hepgamma.io.config import SampleTable
from hepgamma.io.ntuple import Ntuple

FRIEND_OF = "friend_of"
"""The text in a friend's file that holds the UUID of the file that it was made for."""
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
    with _open(file) as directory:
        with _reading(file):
            trees = directory.keys(filter_classname=_TREE_CLASSES, cycle=False)
            if not trees:
                raise InputError(f"{file} holds no TTree or RNTuple. Check that it is the right file.")
            if len(trees) > 1 and tree is None:
                trees = [name for name in trees if name != "persistent"]  # basf2's metadata
            if tree is None and len(trees) > 1:
                raise InputError(f"{file} holds several trees. Set `tree` to one of: {', '.join(trees)}.")
            name = trees[0] if tree is None else tree.strip("/")
            if name not in trees:
                raise InputError(f"{file} has no tree {tree!r}. {suggestion(name, trees)}")
            found = directory[name]
            readers = {branch: partial(_read_branch, file, found, branch) for branch in found.keys()}  # noqa: SIM118
            ntuple = Ntuple(f"{file} (tree {name})", found.num_entries, readers, str(directory.file.uuid))
        yield ntuple


def _open(file: str) -> Any:
    with _reading(file):
        # uproot takes a colon in a str, but not in a Path, for the start of a tree's name.
        return uproot.open(file if "://" in file else Path(file).absolute(), array_cache=None)


def _read_branch(file: str, tree: Any, branch: str, start: int, stop: int) -> ak.Array:
    with _reading(file):
        return tree[branch].array(entry_start=start, entry_stop=stop)


def _friends_of(files: Sequence[str], patterns: Sequence[str]) -> Sequence[str | None]:
    """The friend of each file: the one that was made for it or, where friends do not say, the one in its place."""
    if not patterns:
        return [None] * len(files)
    friends, made_for = find_files(patterns), dict[str, str]()
    for friend in friends:
        with _open(friend) as directory, _reading(friend):
            if FRIEND_OF in directory and made_for.setdefault(str(directory[FRIEND_OF]), friend) != friend:
                raise InputError(f"{friend} is the second friend of one file. Name only one in `friends`.")
    if not made_for:
        if len(friends) != len(files):
            raise InputError(f"There are {len(files)} files and {len(friends)} friends. Give one friend for each file.")
        return friends
    paired = []
    for file in files:
        with _open(file) as directory:
            paired.append(made_for.get(str(directory.file.uuid)))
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
    files = find_files(table.files)
    chunks: list[dict[str, Array]] = []
    for file, friend in zip(files, _friends_of(files, table.friends), strict=True):
        with ExitStack() as stack:
            ntuple = stack.enter_context(open_ntuple(file, table.tree))
            if friend:
                ntuple = ntuple.with_friend(stack.enter_context(open_ntuple(friend)))
            chunks.extend(chunks_of(ntuple) if ntuple.entries else ())
    source = ntuple.label + (f" and {len(files) - 1} more" if len(files) > 1 else "")
    if not chunks:
        raise InputError(f"{source} has no rows. Check the files and the tree.")
    return {name: np.concatenate([chunk.pop(name) for chunk in chunks]) for name in list(chunks[0])}, source


def read_th2(file: str, name: str | None) -> tuple[Array, Array, Array]:
    """The values and the two axes' edges of a histogram."""
    with _open(file) as directory, _reading(file):
        names = directory.keys(filter_classname="TH2*", cycle=False)
        if name not in names and (name or len(names) != 1):
            problem = f"no TH2 named {name!r}" if name else f"{len(names)} TH2 histograms, and one must be named"
            raise InputError(f"{file} has {problem}. {suggestion(name or '', names)}")
        values, x_edges, y_edges = directory[name or names[0]].to_numpy()
        return values.astype(float), x_edges, y_edges
