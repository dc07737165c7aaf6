"""Events on the Dalitz plot, checked."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hepgamma._types import Array
from hepgamma.dalitz.phase_space import PhaseSpace
from hepgamma.errors import InputError
from hepgamma.io.rows import RowCounts, as_columns, signs_of
from hepgamma.stats.grid import in_blocks
from hepgamma.stats.weights import checked_weights

# A D mass resolution of 10 MeV moves a point by about 0.03 GeV².
MAX_OVERSHOOT = 0.15  # GeV²
MAX_SHARE_OUTSIDE = 0.2


@dataclass(frozen=True, eq=False)
class DalitzSample:
    """Decays inside the kinematic boundary. Make one with `from_arrays` or `read_sample`.

    s± = m²(KS π±) in GeV², by the pions' true charges. `sign` is +1 for a D0 or a B+, −1 for their
    antiparticles, and None for CP tags. `weights` is None for an unweighted sample.
    """

    s_plus: Array
    s_minus: Array
    sign: Array | None = None
    weights: Array | None = None
    phase_space: PhaseSpace = field(default_factory=PhaseSpace)
    rows: RowCounts = field(default_factory=RowCounts)
    source: str = "the arrays given"

    @classmethod
    def from_arrays(
        cls,
        s_plus: ArrayLike,
        s_minus: ArrayLike,
        sign: ArrayLike | None = None,
        weights: ArrayLike | None = None,
        phase_space: PhaseSpace | None = None,
    ) -> DalitzSample:
        """A sample from arrays in GeV². Unusable rows are dropped and counted in `rows`."""
        columns = as_columns(s_plus=s_plus, s_minus=s_minus, sign=sign, weight=weights)
        rows = RowCounts(read=len(columns["s_plus"]))
        return cls.from_columns(rows.keep_finite(columns), phase_space or PhaseSpace(), rows, cls.source)

    @classmethod
    def from_columns(
        cls, columns: dict[str, Array], phase_space: PhaseSpace, rows: RowCounts, source: str
    ) -> DalitzSample:
        """A sample from finite columns, whose earlier losses `rows` holds.

        Events that resolution pushed outside the boundary are reflected back, up to `MAX_OVERSHOOT`.
        """
        if "sign" in columns:
            signs = signs_of(columns["sign"])
            columns = rows.keep(columns | {"sign": signs}, signs != 0, "sign is 0 or a sentinel")
        columns = _inside_boundary(columns, phase_space, rows, source)
        if not len(columns["s_plus"]):
            raise InputError(f"No events are left in {source} ({rows}). Check the files and the cut.")
        sign = columns["sign"].astype(np.int8) if "sign" in columns else None
        weights = columns.get("weight")
        checked_weights(weights, len(columns["s_plus"]), source)
        return cls(columns["s_plus"], columns["s_minus"], sign, weights, phase_space, rows, source)

    def __len__(self) -> int:
        return len(self.s_plus)

    @property
    def event_weights(self) -> Array:
        """The weights, or ones."""
        return np.broadcast_to(1.0, len(self)) if self.weights is None else self.weights

    def summary(self) -> dict[str, Any]:
        """Where the events came from, and what became of the rows, as result.json holds it."""
        return {"source": self.source, **self.rows.to_dict()}

    def points(self) -> Array:
        """The (n, 2) square coordinates."""
        pairs = np.stack([self.s_plus, self.s_minus], axis=-1)
        return in_blocks(lambda block: self.phase_space.to_square(*block.T).T, pairs).T

    def of_sign(self, sign: int) -> DalitzSample:
        """The events of one flavour or charge."""
        if self.sign is None:
            raise InputError(f"The events of {self.source} have no flavour or charge. Give them a `sign`.")
        chosen = self.sign == sign
        weights = None if self.weights is None else self.weights[chosen]
        s_plus, s_minus = self.s_plus[chosen], self.s_minus[chosen]
        return replace(self, s_plus=s_plus, s_minus=s_minus, sign=self.sign[chosen], weights=weights)

    def as_d0(self) -> DalitzSample:
        """Flavour tags as D0 decays: the anti-D0 are mirrored. Without a `sign`, all are D0 already."""
        if self.sign is None:
            return self
        s_plus, s_minus = swap_where(self.sign < 0, self.s_plus, self.s_minus)
        return replace(self, s_plus=s_plus, s_minus=s_minus, sign=None)


def swap_where(mask: Array, first: Array, second: Array) -> tuple[Array, Array]:
    """The two arrays, exchanged in the rows of the mask."""
    return np.where(mask, second, first), np.where(mask, first, second)


def _inside_boundary(columns: dict[str, Array], space: PhaseSpace, rows: RowCounts, source: str) -> dict[str, Array]:
    pairs = np.stack([columns["s_plus"], columns["s_minus"]])
    outside = np.flatnonzero(~in_blocks(lambda block: space.contains(*block.T), pairs.T))
    # A handful of strays in a tiny sample prove nothing.
    if len(outside) > MAX_SHARE_OUTSIDE * pairs.shape[1] + 3:
        raise InputError(
            f"{len(outside) / pairs.shape[1]:.0%} of the events in {source} lie outside the Dalitz plot, so they are "
            "not D → KS π π. Check that s_plus and s_minus are m²(KS π+) and m²(KS π−), and cut on the D mass."
        )
    pairs[0, outside], pairs[1, outside], overshoot = space.reflect_inside(*pairs[:, outside])
    near = np.ones(pairs.shape[1], dtype=bool)
    near[outside] = overshoot <= MAX_OVERSHOOT
    rows.note(near[outside], "reflected at the kinematic boundary")
    columns = columns | {"s_plus": pairs[0], "s_minus": pairs[1]}
    return rows.keep(columns, near, f"over {MAX_OVERSHOOT} GeV² outside the kinematic boundary")
