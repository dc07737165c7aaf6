"""What became of the rows of a sample."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hepgamma._types import Array
from hepgamma.errors import InputError

FURTHER_CANDIDATE = "kept as a further candidate of an event"
_MAX_REPEATS = 0.95


@dataclass
class RowCounts:
    """How many rows were read, and how many were dropped or adjusted for each reason."""

    read: int = 0
    dropped: Counter[str] = field(default_factory=Counter)
    adjusted: Counter[str] = field(default_factory=Counter)

    @property
    def used(self) -> int:
        """The rows that remain."""
        return self.read - self.dropped.total()

    def keep(self, columns: dict[str, Array], passed: Array, reason: str) -> dict[str, Array]:
        """The rows that passed. The others are counted as dropped for this reason."""
        if passed.all():
            return columns
        self.dropped[reason] += len(passed) - int(np.count_nonzero(passed))
        return {name: values[passed] for name, values in columns.items()}

    def keep_finite(self, columns: dict[str, Array], except_for: Collection[str] = ()) -> dict[str, Array]:
        """The rows that are finite in every column but these."""
        finite = np.logical_and.reduce([np.isfinite(columns[name]) for name in columns if name not in except_for])
        return self.keep(columns, finite, "missing, NaN or infinite")

    def note(self, changed: Array, reason: str) -> None:
        """Count the rows of a mask as kept but adjusted."""
        self.adjusted += Counter({reason: int(np.count_nonzero(changed))})

    def events_of(self, columns: Mapping[str, Array]) -> Array | None:
        """Each row's event, counted from 0, or None if no event has several candidates. Those stand in a row."""
        numbers = columns.get("event", np.zeros(0))
        repeats = numbers[1:] == numbers[:-1]
        # A simulation may give all events one number.
        if not repeats.any() or repeats.mean() > _MAX_REPEATS:
            return None
        self.note(repeats, FURTHER_CANDIDATE)
        return np.append(0, np.cumsum(~repeats))

    def to_dict(self) -> dict[str, Any]:
        """The counts as result.json holds them."""
        return {"read": self.read, "used": self.used, "dropped": dict(self.dropped), "adjusted": dict(self.adjusted)}

    def __str__(self) -> str:
        parts = [f"{self.used:,} of {self.read:,} rows used"]
        parts += [f"{count:,} dropped: {reason}" for reason, count in self.dropped.items()]
        return "; ".join(parts + [f"{count:,} {reason}" for reason, count in self.adjusted.items()])


def as_floats(values: ArrayLike) -> Array:
    """A float64 array, with NaN for whatever is masked."""
    return (
        np.ma.filled(values.astype(float), np.nan)
        if isinstance(values, np.ma.MaskedArray)
        else np.asarray(values, dtype=float)
    )


def as_columns(**given: ArrayLike | None) -> dict[str, Array]:
    """The arrays that are not None, as equally long float64 columns."""
    columns = {name: as_floats(values) for name, values in given.items() if values is not None}
    shapes = {name: values.shape for name, values in columns.items()}
    if len(set(shapes.values())) > 1 or any(len(shape) != 1 for shape in shapes.values()):
        raise InputError(f"The arrays must be one-dimensional and equally long, but have the shapes {shapes}.")
    return columns


def signs_of(labels: Array) -> Array:
    """±1 from charges or PDG codes. It is 0 for a sentinel such as −999, which unlike a code has only one sign."""
    codes = np.unique(labels)
    paired = codes[np.isin(-codes, codes)]
    return np.sign(labels) * (np.isin(labels, paired) if paired.any() else 1)
