"""K, K̄, C and S: all that a D0–anti-D0 superposition needs to know about the D decay."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, lru_cache
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from hepgamma._types import Array, Tensor
from hepgamma.dalitz.phase_space import PhaseSpace
from hepgamma.errors import InputError
from hepgamma.stats.grid import Grid, in_blocks

# The ω, the narrowest feature, is five cells wide in m′.
SQUARE_GRID = Grid((1024, 512))
# A cheaper quadrature. Seven shares no factor with the grid's sides, so it thins both axes evenly.
COARSE = slice(None, None, 7)


@lru_cache(maxsize=2)
def grid_invariants(phase_space: PhaseSpace) -> tuple[Array, Array]:
    """(s₊, s₋) at the centres of `SQUARE_GRID`."""
    return phase_space.from_square(SQUARE_GRID.centres)


class Terms(NamedTuple):
    """K = |A|², K̄ = |Ā|² and C + iS = A Ā*, for the D0 amplitude A and its mirror image Ā."""

    K: Tensor
    K_bar: Tensor
    C: Tensor
    S: Tensor


def flavor_rate(terms: Terms) -> Tensor:
    """The rate of a D0."""
    return terms.K


def cp_rate(terms: Terms, cp: float) -> Tensor:
    """The rate of a D that is itself CP-even (+1) or CP-odd (−1). A tag of CP-even fraction F₊ gives it 1 − 2F₊."""
    return terms.K + terms.K_bar + 2 * cp * terms.C


def double_tag_rate(first: Terms, second: Terms) -> Tensor:
    """The rate of a ψ(3770) whose two D mesons both decay to this final state."""
    incoherent = first.K * second.K_bar + first.K_bar * second.K
    return incoherent - 2 * (first.C * second.C + first.S * second.S)


class CharmInputs(ABC):
    """K, K̄, C and S over the Dalitz plot, from an amplitude model or learned from data.

    They are densities, scaled so that K integrates to 1.
    """

    phase_space: PhaseSpace
    replicas: Sequence[CharmInputs] = ()
    """The same inputs, learned again from bootstrap replicas of the charm samples or drawn from a posterior."""
    bias: Array | None = None
    """A table of the shift of (x, y) that these inputs are expected to cause in a B fit."""
    provenance: Mapping[str, Any] = MappingProxyType({})
    """The settings and the samples from which the inputs were learned."""
    is_learned: bool = False
    _is_resolved = False  # whether no feature is narrower than a cell of SQUARE_GRID

    @abstractmethod
    def _evaluate(self, points: Array) -> Array:
        """The (4, n) terms per unit area of the square, at a block of points."""

    def square_terms(self, points: ArrayLike) -> Terms:
        """The terms at (n, 2) points (m′, θ′), per unit area of the square."""
        return Terms(*in_blocks(self._evaluate, np.asarray(points, dtype=float)))

    def terms(self, s_plus: ArrayLike, s_minus: ArrayLike) -> Terms:
        """The terms per GeV⁴, and 0 outside the kinematic boundary."""
        inside = self.phase_space.contains(s_plus, s_minus)
        points = self.phase_space.to_square(s_plus, s_minus)[inside]
        values = np.zeros((4, *inside.shape))
        values[:, inside] = np.divide(self.square_terms(points), self.phase_space.jacobian(points))
        return Terms(*values)

    def errors(self, s_plus: ArrayLike, s_minus: ArrayLike) -> Terms:
        """The statistical errors of `terms` at each point: their spread over the replicas."""
        if len(self.replicas) < 2:
            raise InputError("These inputs have no replicas, so their errors are unknown.")
        return Terms(*np.std([replica.terms(s_plus, s_minus) for replica in self.replicas], axis=0, ddof=1))

    @cached_property
    def table(self) -> Terms:
        """The terms at the centres of `SQUARE_GRID`."""
        return self._tabulate()

    def _tabulate(self) -> Terms:
        rows, columns = SQUARE_GRID.shape
        half = SQUARE_GRID.centres.reshape(rows, columns, 2)[:, : columns // 2].reshape(-1, 2)
        k, k_bar, c, s = (term.reshape(rows, -1) for term in self.square_terms(half))
        halves = [(k, k_bar), (k_bar, k), (c, c), (s, -s)]
        return Terms(*(np.hstack([near, far[:, ::-1]]).ravel() for near, far in halves))

    @cached_property
    def integrals(self) -> Terms:
        """The terms' integrals over the plot."""
        # Replicas need only these four numbers, so they do not keep a table.
        table = self.__dict__.get("table") or self._tabulate()
        return Terms(*(float(term.mean()) for term in table))

    def integrals_within(self, lower: Array, upper: Array) -> Terms:
        """The terms' integrals over a rectangle in (s₊, s₋)."""
        low, high = self.phase_space.s_limits
        if np.all(lower <= low) and np.all(upper >= high):
            return self.integrals
        s_plus, s_minus = grid_invariants(self.phase_space)
        inside = (s_plus >= lower[0]) & (s_plus < upper[0]) & (s_minus >= lower[1]) & (s_minus < upper[1])
        cells = np.flatnonzero(inside)
        return Terms(*(float(term[cells].sum() / SQUARE_GRID.size) for term in self.table))

    @property
    def cp_even_fraction(self) -> float:
        """F₊, the CP-even share of the decay."""
        return float(cp_rate(self.integrals, +1) / (4 * self.integrals.K))

    def sample(self, rate: Callable[[Terms], Array], count: int, rng: np.random.Generator) -> Array:
        """Draw `count` square-plot points from a rate that is linear in the terms."""
        return SQUARE_GRID.sample(
            lambda points: rate(self.square_terms(points)), rate(self.table), count, rng, self._is_resolved
        )
