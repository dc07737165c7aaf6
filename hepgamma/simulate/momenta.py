"""Four-momenta for points of the Dalitz plot."""

from __future__ import annotations

import numpy as np
import vector
from scipy.spatial.transform import Rotation

from hepgamma._types import Array
from hepgamma.dalitz.phase_space import PhaseSpace

_D_MOMENTUM = (5.0, 40.0)  # GeV, along the beam: an illustrative forward boost


def four_momenta(s_plus: Array, s_minus: Array, space: PhaseSpace, rng: np.random.Generator) -> list[Array]:
    """The (4, n) px, py, pz and E in GeV of the KS, the π+ and the π−, from a moving D in any orientation."""
    parent, masses = space.parent_mass, (space.neutral_mass, space.charged_mass, space.charged_mass)
    recoils = (space.s_pair(s_plus, s_minus), s_minus, s_plus)
    energies = [(parent**2 + mass**2 - s) / (2 * parent) for mass, s in zip(masses, recoils, strict=True)]
    kaon, plus, minus = (np.sqrt(np.maximum(e**2 - mass**2, 1e-24)) for e, mass in zip(energies, masses, strict=True))
    along = np.clip((minus**2 - kaon**2 - plus**2) / (2 * kaon), -plus, plus)
    across, zero = np.sqrt(plus**2 - along**2), np.zeros_like(kaon)
    in_plane = [(zero, zero, kaon), (across, zero, along), (-across, zero, -kaon - along)]

    orientation = Rotation.from_quat(rng.normal(size=(len(kaon), 4)))
    boost = np.hypot(1, rng.uniform(*_D_MOMENTUM, len(kaon)) / parent)
    daughters = []
    for momentum, energy in zip(in_plane, energies, strict=True):
        px, py, pz = orientation.apply(np.column_stack(momentum)).T
        moving = vector.array({"px": px, "py": py, "pz": pz, "E": energy}).boostZ(gamma=boost)
        daughters.append(np.array([moving.px, moving.py, moving.pz, moving.E]))
    return daughters
