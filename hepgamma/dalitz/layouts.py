"""From an ntuple's branches to s₊ and s₋ in GeV², and the charges of the two pions."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce

import numpy as np

from hepgamma._types import Array
from hepgamma.dalitz.config import SPELLINGS, Columns, Particles
from hepgamma.dalitz.phase_space import PhaseSpace
from hepgamma.errors import InputError, suggestion
from hepgamma.io.ntuple import Ntuple

PIONS = ("pi_plus", "pi_minus")
_PION_LABELS = (0, 1, 211)  # the sizes that a pion's charge or PDG code can have
_MASS_TOLERANCE = 0.06  # GeV, on the median of a sample
_EVENTS_TO_JUDGE_MASSES = 20
_MEV_THRESHOLD = 50.0  # far above any mass here in GeV, and far below any in MeV


def _scale_to_gev(masses: Array) -> float:
    return 1e-3 if np.median(masses[:1000]) > _MEV_THRESHOLD else 1.0


class MomentumLayout:
    """Four-momenta of the KS and of two pions, whose names need not be their charges."""

    def __init__(self, particles: Particles, ntuple: Ntuple, phase_space: PhaseSpace) -> None:
        self._label, self._space = ntuple.label, phase_space
        self.branches: dict[str, str] = {}
        for particle, prefix in particles.model_dump(exclude={"pi_plus_charge"}).items():
            for quantity, suffixes in SPELLINGS.items():
                names = [f"{prefix}_{suffix}" for suffix in suffixes]
                found = next((name for name in names if name in ntuple.branches), None)
                if quantity != "charge" and found is None:
                    raise InputError(
                        f"{ntuple.label} has no branch {_either(names)} for particles.{particle} = {prefix!r}. "
                        + suggestion(names[0], ntuple.branches)
                    )
                if found and (quantity != "charge" or particle in PIONS):
                    self.branches[f"{particle}_{quantity}"] = found
        self.branches |= particles.model_dump(include={"pi_plus_charge"}, exclude_none=True)

    def invariants(self, chunk: dict[str, Array]) -> tuple[Array, Array]:
        """m² of the KS with the pion named pi_plus, and with the one named pi_minus."""

        def squared_mass(*particles: str, rows: slice = slice(None)) -> Array:
            # Far faster than vector, which builds a record array for each sum.
            energy, *momentum = (
                reduce(np.add, (chunk[f"{one}_{axis}"][rows] for one in particles)) for axis in ("E", "px", "py", "pz")
            )
            return energy**2 - momentum[0] ** 2 - momentum[1] ** 2 - momentum[2] ** 2

        groups = [("ks", *PIONS), ("ks",), PIONS[:1], PIONS[1:]]
        masses = [np.sqrt(np.abs(squared_mass(*group, rows=slice(10_000)))) for group in groups]
        scale = _scale_to_gev(masses[0])
        if len(masses[0]) >= _EVENTS_TO_JUDGE_MASSES:
            self._check_masses([scale * float(np.median(values)) for values in masses])
        return squared_mass("ks", "pi_plus") * scale**2, squared_mass("ks", "pi_minus") * scale**2

    def _check_masses(self, medians: list[float]) -> None:
        space = self._space
        expected = [space.parent_mass, space.neutral_mass, space.charged_mass, space.charged_mass]
        for name, median, mass in zip(("the three together", "ks", *PIONS), medians, expected, strict=True):
            if abs(median - mass) > _MASS_TOLERANCE:
                raise InputError(
                    f"{self._label} is not D → KS π π: the median mass of {name} is {median:.3f} GeV, "
                    f"and should be {mass:.3f} GeV. Check the file and the prefixes in `particles`."
                )


class ColumnLayout:
    """Dalitz variables that the ntuple holds already."""

    def __init__(self, columns: Columns) -> None:
        self.branches: dict[str, str] = columns.model_dump(exclude_none=True)

    def invariants(self, chunk: dict[str, Array]) -> tuple[Array, Array]:
        """The two columns as squared masses in GeV²."""
        if "s_plus" in chunk:
            plus, minus = chunk["s_plus"], chunk["s_minus"]
        else:
            # The sign is kept, so that a sentinel such as −1 stays outside the plot.
            plus, minus = (chunk[name] * np.abs(chunk[name]) for name in ("m_plus", "m_minus"))
        return squares_in_gev(plus, minus)


def squares_in_gev(plus: Array, minus: Array) -> tuple[Array, Array]:
    """Squared masses in GeV², from GeV² or MeV²."""
    scale = _scale_to_gev(np.sqrt(np.abs(plus[:1000]))) ** 2
    return plus * scale, minus * scale


def pion_order(chunk: dict[str, Array], branches: dict[str, str], label: str) -> Array | None:
    """+1 where the pion named pi_plus is the π+, −1 where it is the π−, and 0 where the charges disagree.

    None if the ntuple has no charge or ID branch for either pion.
    """
    votes = []
    for pion, expected in zip(PIONS, (1, -1), strict=True):
        if (labels := chunk.get(f"{pion}_charge")) is not None:
            is_pion = np.isin(np.abs(labels), _PION_LABELS)
            if is_pion.mean() < 0.5:
                raise InputError(
                    f"{branches[f'{pion}_charge']!r} in {label} holds {labels[~is_pion][0]:g}, which is neither "
                    "a charge nor a pion's PDG code. Check that this is D → KS π π, and the names of the pions."
                )
            votes.append(np.where(is_pion, expected * np.sign(labels), 0))
    return np.where(votes[0] == votes[-1], votes[0], 0) if votes else None


def _either(names: Sequence[str]) -> str:
    return " or ".join(map(repr, names))
