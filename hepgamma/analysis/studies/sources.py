"""A source of systematic error: the variations that probe it, and how their shifts combine."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from hepgamma._types import Array
from hepgamma.stats.replicas import Task

NOT_GIVEN = "not given"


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
        return (one for one in (self, *self.parts) if one.tasks)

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


def user_sources(tasks: Mapping[tuple[str, str], Task], expected: Mapping[str, str]) -> list[Source]:
    """The `[[variation]]` tables by source. Each `expected` word has a row under its title, even if none is given."""
    grouped: dict[str, dict[str, Task]] = {title: {} for title in expected.values()}
    for (source, name), task in tasks.items():
        words = source.lower().replace("_", " ").replace("-", " ").strip()
        title = next((title for word, title in expected.items() if words in (word, title.lower())), source)
        grouped.setdefault(title, {})[f"{source}, {name}"] = task
    return [Source(title, found) for title, found in grouped.items()]
