"""A source of systematic error: the variations that probe it, and how their shifts combine."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from hepgamma._types import Array
from hepgamma.errors import InputError
from hepgamma.stats.replicas import Task

NOT_GIVEN, TOTAL, STATISTICAL = "not given", "Total systematic", "Statistical"


@dataclass(frozen=True)
class Source:
    """Its error is that of its own `tasks` by the `rule`, and those of its `parts`, in quadrature.

    A task gives "measured", to be compared with the nominal result or with its own "reference" or "truth"; or "shifts".
    """

    name: str
    tasks: Mapping[str, Task] = field(default_factory=dict)
    rule: Literal["quadrature", "largest", "rms", "bias"] = "quadrature"
    parts: Sequence[Source] = ()
    why_empty: str = NOT_GIVEN
    is_in_fit_error: bool = False

    def leaves(self) -> Iterator[Source]:
        """Itself and its parts, as far as they have tasks."""
        yield from [self] * bool(self.tasks)
        for part in self.parts:
            yield from part.leaves()

    def combined(self, shifts: Array) -> Array:
        """The error on each parameter from the (tasks, parameters) shifts."""
        match self.rule:
            case "largest":
                return np.abs(shifts).max(axis=0)
            case "rms":
                return np.sqrt(np.mean(shifts**2, axis=0))
            case "bias":
                return np.hypot(shifts.mean(axis=0), shifts.std(axis=0, ddof=1) / np.sqrt(len(shifts)))
        return np.linalg.norm(shifts, axis=0)


def with_variations(sources: Sequence[Source], tasks: Mapping[tuple[str, str], Task]) -> list[Source]:
    """The sources with the user's `[[variation]]` tables, by (source, name). Each joins the row of its name."""

    def plain(name: str) -> str:
        return " ".join(name.lower().replace("_", " ").replace("-", " ").split()).removeprefix("detector ")

    rows = {plain(source.name): source for source in sources}
    for (source, name), task in tasks.items():
        row = rows.get(plain(source), Source(source))
        if plain(source) in map(plain, (TOTAL, STATISTICAL)) or row.is_in_fit_error:
            raise InputError(f"A variation cannot have the source {source!r}, which is a sum of its own. Rename it.")
        rows[plain(source)] = replace(row, parts=[*row.parts, Source("", {f"{source}, {name}": task})])
    return list(rows.values())
