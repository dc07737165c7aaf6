"""A folder in which a long job keeps what it has finished, so that it can resume."""

from __future__ import annotations

import json
import shutil
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from hepgamma._types import Array, FilePath
from hepgamma.errors import InputError
from hepgamma.io.archive import State, load_archive, save_archive
from hepgamma.io.writing import prepare_folder, write_text

_MARKER = "hepgamma-job.json"


class Workspace:
    """The folder of the job with this description. That of another job is refused, or with `overwrite` cleared."""

    def __init__(self, folder: FilePath, job: dict[str, Any], overwrite: bool = False) -> None:
        self.folder, description = Path(folder), json.dumps(job, indent=2, sort_keys=True)
        marker = self.folder / _MARKER
        if marker.exists() and marker.read_bytes() != description.encode():
            # A job that ended before it saved anything, as on a mistake in its input, has nothing to lose.
            if not overwrite and any(path != marker for path in self.folder.iterdir()):
                raise InputError(
                    f"{folder} holds the work of a job with other options or files (see {_MARKER} there). Run that "
                    "job again to resume it, choose another place, or discard it with --overwrite."
                )
            self.remove()
        if not marker.exists():
            if any(not path.name.endswith(".part") for path in prepare_folder(folder, []).iterdir()):
                raise InputError(
                    f"{folder} is needed for work in progress, but holds other files. Choose another place."
                )
            write_text(marker, description)

    def load(self, name: str) -> State | None:
        """What was saved under a name, if anything."""
        path = self.folder / f"{name}.npz"
        return load_archive(path, name, lambda state: state) if path.exists() else None

    def save(self, name: str, state: State) -> None:
        """Save, or replace, a state."""
        save_archive(self.folder / f"{name}.npz", name, state, overwrite=True)

    def discard(self, name: str) -> None:
        """Forget a state."""
        (self.folder / f"{name}.npz").unlink(missing_ok=True)

    def once(self, name: str, make: Callable[[], State]) -> State:
        """The saved state of this name. If there is none, it is made and saved."""
        state = self.load(name)
        if state is None:
            self.save(name, state := make())
        return state

    def append(self, name: str, arrays: Sequence[Array], afresh: bool = False) -> None:
        """Add arrays to a file of bulk data. Save a state afterwards to mark it as whole."""
        try:
            with (self.folder / name).open("wb" if afresh else "ab") as stream:
                for values in arrays:
                    np.save(stream, values, allow_pickle=False)
        except OSError as error:
            raise InputError(f"Could not write {self.folder / name}: {error.strerror or error}.") from error

    def arrays(self, name: str) -> Iterator[Array]:
        """The arrays of a file of bulk data, in order."""
        try:
            with (self.folder / name).open("rb") as stream:
                while stream.peek(1):
                    yield np.load(stream, allow_pickle=False)
        except (OSError, ValueError) as error:
            raise InputError(
                f"{self.folder / name} is missing or damaged. Delete {self.folder}, and run again."
            ) from error

    def remove(self) -> None:
        """Delete the folder."""
        shutil.rmtree(self.folder)
