"""Which branches hold a D → KS π π: the particles that add up to its mass, or two columns that span its plot."""

from __future__ import annotations

import itertools
import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from hepgamma._types import Array
from hepgamma.analysis.inspection.excerpt import Excerpt, in_gev, median
from hepgamma.dalitz.config import AXES
from hepgamma.dalitz.layouts import branch_of, charge_branch_of
from hepgamma.dalitz.phase_space import PhaseSpace

MASS_TOLERANCE = 0.03  # GeV
_SPACE = PhaseSpace()
_SEARCH_ROWS = 1000
_PLUS = re.compile(r"plus|pip(?![a-z])|~|\+|^[sm]2?_?p2?$", re.IGNORECASE)
_MINUS = re.compile(r"minus|pim(?![a-z])|#|-|^[sm]2?_?m2?$", re.IGNORECASE)
_REFIT = re.compile(r".*?(DTF|Fit|Cons)[^_]*")
# As in basf2's daughter(0, daughter(1, px)), with or without its mangling.
_NESTED = re.compile(r"(.*(?:[(,] ?|__bo|__cm(?:__sp)?))px((?:\)|__bc)+)")
_INVARIANTS = r"m[123]{2}(Sq)?|.*_M2?|.*InvM.*|(tag_)?[sm]2?_?(p|m|plus|minus)2?|m2?_?ks.*|s[123]{2}"


@dataclass(frozen=True, eq=False)
class Particle:
    """One particle's four-momenta, or the sum of several.

    Attributes:
        names: The prefix of each.
        momenta: (px, py, pz, E) in some rows.
        refit: The prefix of the refit that they come from, or "" for the measured ones.
    """

    names: tuple[str, ...]
    momenta: Array
    refit: str

    def __add__(self, other: Particle) -> Particle:
        return Particle(self.names + other.names, self.momenta + other.momenta, self.refit)

    @cached_property
    def masses(self) -> Array:
        """In GeV."""
        return in_gev(np.sqrt(np.abs(self.momenta[3] ** 2 - np.sum(self.momenta[:3] ** 2, axis=0))))

    def distance_from(self, mass: float) -> float:
        """How far the masses typically are from this one, in GeV."""
        return median(np.abs(self.masses - mass))


class Decay(NamedTuple):
    """One D → KS π π in a tree.

    Attributes:
        keys: The `particles` or the `columns` that read it.
        order: What says which pion is the π+: their "charges", their "names", or "nothing".
        meson: The D, if its daughters' momenta are there.
    """

    keys: dict[str, Any]
    order: str
    meson: Particle | None = None

    def exchanged(self) -> Decay:
        """With the π+ and the π− exchanged."""
        ((key, named),) = self.keys.items()
        plus, minus = (name for name in named if name.endswith(("_plus", "_minus")))
        return self._replace(keys={key: named | {plus: named[minus], minus: named[plus]}})


def particles_in(rows: Excerpt) -> list[Particle]:
    """Every particle that has a four-momentum."""
    prefixes = []
    for branch in rows.matching(r".+_px|.+px(\)|__bc)+"):
        nested = _NESTED.fullmatch(branch)
        prefixes.append(f"{nested[1]}{{}}{nested[2]}" if nested else branch[: -len("_px")])
    particles = []
    for prefix in prefixes:
        branches = [branch_of(prefix, axis, rows.ntuple) for axis in AXES]
        if all(branches):
            momenta = np.array([rows[str(branch)][:: len(rows) // _SEARCH_ROWS + 1] for branch in branches])
            refit = _REFIT.match(prefix)
            particles.append(Particle((prefix,), momenta, refit[0] if refit else ""))
    return particles


def decays_from_momenta(particles: list[Particle], rows: Excerpt) -> list[Decay]:
    """The D whose mass comes out best, which is the refitted one if there is any; and a second D, if there is one."""
    pions = [one for one in particles if one.distance_from(_SPACE.charged_mass) < MASS_TOLERANCE]
    # Momenta of different fits do not add up to the right invariants.
    pairs = [(first, second) for first, second in itertools.combinations(pions, 2) if first.refit == second.refit]
    # DecayTreeFitter stores momenta only for tracks, so its KS is two pions.
    wholes = [*particles, *(first + second for first, second in pairs)]
    kaons = [one for one in wholes if one.distance_from(_SPACE.neutral_mass) < MASS_TOLERANCE]

    found = []
    for kaon, (first, second) in itertools.product(kaons, pairs):
        meson = kaon + first + second
        is_possible = kaon.refit == first.refit and len(set(meson.names)) == len(meson.names)
        if is_possible and meson.distance_from(_SPACE.parent_mass) < 2 * MASS_TOLERANCE:
            found.append((meson, kaon, first, second))
    if not found:
        return []
    # Within a keV, a KS that is stored beats the sum of its pions.
    found.sort(key=lambda one: round(one[0].distance_from(_SPACE.parent_mass), 6))
    best = found[0]
    others = [one for one in found if one[0].refit == best[0].refit and _are_different(best[2:], one[2:])]
    chosen = sorted([best, *others[:1]], key=lambda one: "tag" in one[0].names[0].lower())
    return [_named(*one, pions, rows) for one in chosen]


def decays_from_columns(rows: Excerpt) -> list[Decay]:
    """The D whose two columns span what m(KS π) or its square does; and a second D, if its columns say "tag"."""
    for key, power in (("s", 2), ("m", 1)):
        names = [name for name in rows.matching(_INVARIANTS) if _spans_the_plot(np.abs(rows[name]) ** (1 / power))]
        sides = [[name for name in names if ("tag" in name.lower()) == is_tag] for is_tag in (False, True)]
        if len(sides[0]) != 2:
            continue
        decays = []
        for pair in sides[: 2 if len(sides[1]) == 2 and key == "s" else 1]:
            plus, minus, order = _by_name(*pair)
            decays.append(Decay({"columns": {f"{key}_plus": plus, f"{key}_minus": minus}}, order))
        return decays
    return []


def _spans_the_plot(masses: Array) -> bool:
    masses = in_gev(masses)
    masses = masses[(masses > 0.5) & (masses < 2)]
    if len(masses) < 2:
        return False
    low, high = np.quantile(masses, [0.01, 0.99])
    return bool(0.62 < low < 0.95 and 1.45 < high < 1.75)


def _are_different(first: tuple[Particle, ...], second: tuple[Particle, ...]) -> bool:
    """Whether two pairs of pions are others, and not the same ones in another frame."""
    masses = [(pair[0] + pair[1]).masses for pair in (first, second)]
    return median(np.abs(masses[0] - masses[1])) > 2 * MASS_TOLERANCE


def _named(
    meson: Particle, kaon: Particle, first: Particle, second: Particle, pions: list[Particle], rows: Excerpt
) -> Decay:
    plus, minus, order = _by_name(first.names[0], second.names[0])
    particles = {"ks": list(kaon.names) if kaon.names[1:] else kaon.names[0], "pi_plus": plus, "pi_minus": minus}
    if any(charge_branch_of(name, rows.ntuple) for name in (plus, minus)):
        return Decay({"particles": particles}, "charges", meson)
    # A refit may leave the charge with the same track's measured momentum.
    track = (first if first.names[0] == plus else second).momenta
    for pion in pions:
        charge = charge_branch_of(pion.names[0], rows.ntuple)
        if charge and median(np.linalg.norm(pion.momenta - track, axis=0) / track[3]) < MASS_TOLERANCE:
            return Decay({"particles": particles | {"pi_plus_charge": charge}}, "charges", meson)
    return Decay({"particles": particles}, order, meson)


def _by_name(first: str, second: str) -> tuple[str, str, str]:
    """The names of the π+ and of the π−, and the `order`."""
    votes = [len(_PLUS.findall(name)) - len(_MINUS.findall(name)) for name in (first, second)]
    order = "names" if votes[0] * votes[1] < 0 else "nothing"
    return (second, first, order) if votes[0] < votes[1] else (first, second, order)
