"""Breit–Wigner resonances and the LASS Kπ S-wave."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hepgamma._types import Array
from hepgamma.dalitz.phase_space import breakup_momentum

_RESONANCE_RADIUS, _PARENT_RADIUS = 1.5, 5.0  # GeV⁻¹


def _barrier(spin: int, z: Array) -> Array:
    """The Blatt–Weisskopf polynomial."""
    z2 = z * z
    return 1 + z2 if spin == 1 else 9 + z2 * (3 + z2)


@dataclass(frozen=True)
class Channel:
    """D → (a b) c at a set of points: what all resonances of the pair (a b) share.

    `masses` are those of D, a, b and c. Their order fixes the sign of the spin-1 terms.
    """

    masses: tuple[float, float, float, float]
    s: Array
    s_ac: Array
    s_bc: Array

    def momenta(self, s: Array | float) -> tuple[Array, Array]:
        """The momentum of a in the pair's frame, and that of c in the D's frame."""
        parent, a, b, c = self.masses
        return breakup_momentum(s, a, b), breakup_momentum(parent**2, np.sqrt(s), c)

    @cached_property
    def _running(self) -> dict[int, tuple[Array, Array]]:
        """For each spin, the parts of a resonance's numerator and width that do not depend on its mass."""
        parent, a, b, c = self.masses
        s, (q, p) = self.s, self.momenta(self.s)
        zemach = self.s_ac - self.s_bc + (parent**2 - c**2) * (b**2 - a**2) / s
        outer = s - 2 * (parent**2 + c**2) + (parent**2 - c**2) ** 2 / s
        inner = s - 2 * (a**2 + b**2) + (a**2 - b**2) ** 2 / s
        q3 = q * q * q / np.sqrt(s)
        parts = {}
        for spin, angular, threshold in ((1, zemach, q3), (2, zemach**2 - outer * inner / 3, q3 * q * q)):
            barrier = _barrier(spin, _RESONANCE_RADIUS * q)
            parts[spin] = angular / np.sqrt(barrier * _barrier(spin, _PARENT_RADIUS * p)), threshold / barrier
        return parts

    def resonance(self, spin: int, mass: float, width: float) -> Array:
        """A relativistic Breit–Wigner of spin 1 or 2, with running width, barriers and Zemach factor."""
        q0, p0 = self.momenta(mass**2)
        barrier = _barrier(spin, _RESONANCE_RADIUS * q0)
        numerator, running = self._running[spin]
        real = mass**2 - self.s
        imaginary = mass**2 * width * barrier / q0 ** (2 * spin + 1) * running
        scale = np.sqrt(barrier * _barrier(spin, _PARENT_RADIUS * p0)) * numerator / (real**2 + imaginary**2)
        return scale * (real + 1j * imaginary)


@dataclass(frozen=True)
class Lass:
    """The Kπ S-wave: the K0*(1430) and an effective-range term, each with its own strength and phase."""

    mass: float
    width: float
    background: float
    background_phase: float
    resonance_phase: float
    scattering_length: float
    effective_range: float

    def __call__(self, channel: Channel) -> Array:
        """(√s/q) [F sin δ_F exp(iδ_F) + sin δ_R exp(i(δ_R + φ_R + 2δ_F))]."""
        _, a, b, _ = channel.masses
        # The amplitude diverges weakly at threshold.
        q = np.maximum(breakup_momentum(channel.s, a, b), 1e-6)
        density = q / np.sqrt(channel.s)
        running = self.mass**2 * self.width * density / breakup_momentum(self.mass**2, a, b)
        resonant = running / (self.mass**2 - channel.s - 1j * running)
        # exp(2iδ_F) comes from cot δ directly, and sin δ exp(iδ) = (exp(2iδ) − 1)/2i.
        cotangent = 1 / self.scattering_length + self.effective_range * q * q / 2 + 1j * q
        rotation = np.exp(2j * self.background_phase) * cotangent / cotangent.conj()
        smooth = self.background * (rotation - 1) * -0.5j
        return (smooth + resonant * np.exp(1j * self.resonance_phase) * rotation) / density
