"""What became of the rows of a sample."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from hepgamma._types import Array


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

    def keep_finite(self, columns: dict[str, Array]) -> dict[str, Array]:
        """The rows that are finite in every column."""
        finite = np.logical_and.reduce([np.isfinite(values) for values in columns.values()])
        return self.keep(columns, finite, "missing, NaN or infinite")

    def note(self, changed: Array, reason: str) -> None:
        """Count the rows of a mask as kept but adjusted."""
        self.adjusted += Counter({reason: int(np.count_nonzero(changed))})

    def to_dict(self) -> dict[str, Any]:
        """The counts as result.json holds them."""
        return {"read": self.read, "used": self.used, "dropped": dict(self.dropped), "adjusted": dict(self.adjusted)}

    def __str__(self) -> str:
        parts = [f"{self.used:,} of {self.read:,} rows used"]
        parts += [f"{count:,} dropped: {reason}" for reason, count in self.dropped.items()]
        return "; ".join(parts + [f"{count:,} {reason}" for reason, count in self.adjusted.items()])
