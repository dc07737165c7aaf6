"""Writes that either finish or leave nothing, and that replace a file only when asked."""

from __future__ import annotations

import os
import tempfile
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from hepgamma._types import FilePath
from hepgamma.errors import InputError

_waiting: ContextVar[dict[Path, Path] | None] = ContextVar("waiting", default=None)


def prepare_folder(folder: FilePath, names: Iterable[str], overwrite: bool = False) -> Path:
    """Create `folder`, and check before any work starts that these files can be written there."""
    folder = Path(folder)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise InputError(f"Cannot write to the folder {folder}: {error.strerror}. Choose another.") from error
    for name in names:
        if (folder / name).exists() and not overwrite:
            raise InputError(
                f"{folder / name} exists already. Choose another place, or replace it with --overwrite "
                "(overwrite=True in Python)."
            )
    return folder


def prepare_files(paths: Iterable[FilePath], inputs: Iterable[FilePath], overwrite: bool = False) -> None:
    """`prepare_folder` for files, none of which may be one of the job's inputs, even with `overwrite`."""
    protected = set(map(os.path.realpath, inputs))
    for path in map(Path, paths):
        if os.path.realpath(path) in protected:
            raise InputError(f"{path} is an input, and must not be replaced. Choose another place.")
        prepare_folder(path.parent, [path.name], overwrite)


@contextmanager
def atomic_path(path: FilePath, overwrite: bool = False) -> Iterator[Path]:
    """A scratch file to write, which takes the place of `path` when the block ends without an error."""
    path = Path(path)
    prepare_folder(path.parent, [path.name], overwrite)
    scratch = path.with_name(f".hepgamma-{uuid.uuid4().hex}.part")
    try:
        yield scratch
        with scratch.open("r+b") as stream:
            os.fsync(stream.fileno())
        if (waiting := _waiting.get()) is None:
            scratch.replace(path)
        else:
            waiting[scratch] = path
    except OSError as error:
        raise InputError(f"Could not write {path}: {error.strerror or error}.") from error
    finally:
        if scratch not in (_waiting.get() or ()):
            scratch.unlink(missing_ok=True)


@contextmanager
def together() -> Iterator[None]:
    """A block whose files all take their places at its end, so that a failure leaves no mixture of two runs."""
    waiting: dict[Path, Path] = {}
    token = _waiting.set(waiting)
    try:
        yield
        for scratch, path in waiting.items():
            scratch.replace(path)
    except OSError as error:
        raise InputError(f"Could not write {error.filename2 or error.filename}: {error.strerror}.") from error
    finally:
        _waiting.reset(token)
        for scratch in waiting:
            scratch.unlink(missing_ok=True)


def write_text(path: FilePath, text: str, overwrite: bool = False) -> None:
    """Write UTF-8 text."""
    with atomic_path(path, overwrite) as scratch:
        scratch.write_text(text, encoding="utf-8")


def write_tree(
    path: FilePath,
    tree: str,
    chunks: Iterable[Mapping[str, Any]],
    overwrite: bool = False,
    texts: Mapping[str, str] | None = None,
) -> None:
    """Write a ROOT file with one TTree, a chunk of NumPy or awkward columns at a time, and any named `texts`."""
    import awkward as ak
    import uproot

    # Random floats hardly compress, and trying would take most of the time.
    with atomic_path(path, overwrite) as scratch, uproot.recreate(scratch.open("w+b"), compression=None) as file:
        for index, chunk in enumerate(chunks):
            if index == 0:
                branches = file.mktree(tree, {name: ak.type(values).content for name, values in chunk.items()})
            branches.extend(chunk)
        file.update(texts or {})
