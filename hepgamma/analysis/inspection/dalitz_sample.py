"""Which sample of D → KS π π a tree is: by the other particles in it, and by how its events fill the plot."""

from __future__ import annotations

import re
from typing import Any

import numpy as np

from hepgamma._types import Array
from hepgamma.analysis.inspection.decays import (
    MASS_TOLERANCE,
    Decay,
    Particle,
    decays_from_columns,
    decays_from_momenta,
    particles_in,
)
from hepgamma.analysis.inspection.excerpt import Excerpt, Guess, in_gev, median, quoted, weight_keys
from hepgamma.dalitz.belle2018 import Belle2018
from hepgamma.dalitz.reading import read_double_tags, read_sample
from hepgamma.dalitz.sample import DalitzSample
from hepgamma.errors import InputError
from hepgamma.gamma.checks import MIN_B_EVENTS, MIN_CHARM_EVENTS, MIN_DOUBLE_TAGS
from hepgamma.gamma.mass_fit import B_MASS, NEEDED_RANGE
from hepgamma.io.config import FILL_IN

FEWEST_ROWS = {"b": 2 * MIN_B_EVENTS, "double_tag": MIN_DOUBLE_TAGS} | dict.fromkeys(
    ("flavor", "cp_even", "cp_odd"), MIN_CHARM_EVENTS
)
_B_PLUS, _D0, _D_STAR, _KAON, _PION, _LEPTONS = 521, 421, 413, 321, 211, {11, 13}
# With these, a B decays to more than a D and one hadron: γ, π0, K*0, K*+, D*0, B0 and Bs.
_OF_OTHER_MODES = {22, 111, 313, 323, 423, 511, 531}
_BACHELOR_MASSES = {"b": 0.494, "b_dpi": 0.140}  # GeV
_BETWEEN_THE_KAONS = 0.4956  # GeV
_B_MASS_TOLERANCE = 0.3  # GeV; wide enough for a sample that is mostly background
_MAX_OTHER_HADRONS = 0.002
_B_NAME = r"(?<![a-z])b[upm]?_?(2|to)?_?d0?_?"
_MODE_NAMES = {"b": _B_NAME + r"k(?!s)", "b_dpi": _B_NAME + r"pi(?!pi|0)"}
# The mean sign of s₊ − s₋ is about 0.47 for D0 decays. Background dilutes it, so any clear lean counts.
_MIN_LEAN = 0.12
# The mean of 2C/(K + K̄) is about 0.37 for CP-even decays, −0.26 for CP-odd ones, and 0.08 for both flavours mixed.
_MIXED_CP_ASYMMETRY, _MIN_CP_DISTANCE = 0.07, 0.16
# Half of all decays lie in a band of the K*(892), and a fifth of a simulation that is flat.
_K_STAR_BAND, _MIN_K_STAR_SHARE = (0.7, 0.9), 0.35  # GeV²
_CHOICES = "Name this table: b, b_dpi, flavor, cp_even or cp_odd."


def guess_dalitz_sample(rows: Excerpt) -> Guess | None:
    """The table for a tree that holds D → KS π π, or None."""
    particles = particles_in(rows)
    decays = decays_from_momenta(particles, rows) or decays_from_columns(rows)
    if not decays:
        return None
    keys, remarks = weight_keys(rows)
    status = f"{decays[0].meson.refit}_status" if decays[0].meson else ""
    if status in rows.ntuple.branches:
        keys["cut"] = f"{status}[0] == 0" if rows.holds_arrays(status) else f"{status} == 0"
        remarks.append("The cut drops the candidates whose refit failed.")
    try:
        guess = _double_tags(rows, *decays) if decays[1:] else _single(rows, decays[0], particles)
    except InputError as error:
        guess = Guess(FILL_IN, decays[0].keys, (f"CHECK: `hepgamma gamma` would refuse these keys. {error}",))
    return Guess(guess.role, guess.keys | keys, (*guess.remarks, *remarks), guess.only_charge)


def _double_tags(rows: Excerpt, signal: Decay, tag: Decay) -> Guess:
    keys = _double_tag_keys(signal, tag)
    first, second = read_double_tags(rows.as_file(), **keys)
    # One is a D0 when the other is an anti-D0, so they lean to opposite sides. Which is the π+ of both is no matter.
    if np.mean(_sides(first) * _sides(second)) < 0:
        return Guess("double_tag", keys)
    if signal.order == tag.order == "charges":
        return Guess(FILL_IN, keys, ("CHECK: the two D mesons lean to the same side, so they are no double tags.",))
    remark = "The tag's pions are taken in the order that makes the two D mesons lean to opposite sides."
    return Guess("double_tag", _double_tag_keys(signal, tag.exchanged()), (remark,))


def _double_tag_keys(signal: Decay, tag: Decay) -> dict[str, Any]:
    if "particles" in signal.keys:
        return {"particles": signal.keys["particles"], "tag_particles": tag.keys["particles"]}
    tags = {f"tag_{name}": branch for name, branch in tag.keys["columns"].items()}
    return {"columns": signal.keys["columns"] | tags}


def _single(rows: Excerpt, decay: Decay, particles: list[Particle]) -> Guess:
    codes = {name: median(np.abs(rows[name])) for name in rows.matching(r"(.*_)?(ID|PDG)|.*PDG(\)|__bc)+")}
    present = set(codes.values())
    charges = [name for name in rows.matching(r"(.*_)?(charge|sign|q)|tag") if median(np.abs(rows[name])) == 1]

    def with_code(*wanted: int) -> list[str]:
        return [name for code in wanted for name in codes if codes[name] == code]

    if _D_STAR in present:
        return _signed(rows, decay, "flavor", with_code(_D_STAR)[0])
    if _B_PLUS in present and present & _LEPTONS:
        # In B− → D0 ℓ− ν, the B's sign is opposite to the D's.
        return _signed(rows, decay, "flavor", "-" + quoted(with_code(_B_PLUS)[0]))
    if _B_PLUS in present or _b_masses(rows, r"(.*_)?(M|MM|mass|InvM|Mbc)"):
        role, remark = _b_mode(rows, decay, particles, codes)
        sign = next(iter([*with_code(_B_PLUS), *(name for name in charges if "_" not in name)]), None)
        guess = _signed(rows, decay, role, sign, is_b=True) if sign else _unsigned(rows, decay, charges)
        mass, mass_remark = _b_mass(rows, decay)
        return Guess(guess.role, guess.keys | mass, (*guess.remarks, remark, mass_remark), guess.only_charge)
    if _D0 in present and _KAON not in present:
        # KS π π is its own conjugate, so the D's code may be +421 for both flavours. Then a slow pion tells.
        for sign in (*with_code(_D0, _PION), *charges):
            is_definite = decay.order != "nothing" or sign in with_code(_D0)
            if is_definite and _tells_flavor(_read(rows, decay, sign), may_be_mirrored=sign in with_code(_D0)):
                return _signed(rows, decay, "flavor", sign)
    return _unsigned(rows, decay, charges)


def _b_mode(rows: Excerpt, decay: Decay, particles: list[Particle], codes: dict[str, float]) -> tuple[str, str]:
    """Whether B decays are to D K or to D π, and how that is known."""
    if set(codes.values()) & _OF_OTHER_MODES:
        return FILL_IN, f"CHECK: the PDG codes show more than a D and one hadron. {_CHOICES}"
    for name in codes:
        if all(np.mean(np.abs(rows[name]) == code) > _MAX_OTHER_HADRONS for code in (_KAON, _PION)):
            return FILL_IN, f"CHECK: {name} has both kaons and pions. Cut on it, and name the table b or b_dpi."
    meson = decay.meson
    # Beside a refitted D stands its measured KS, which is 4 MeV heavier than a K+.
    tracks = [one for one in particles if meson and one.refit in (meson.refit, "") and one.names[0] not in meson.names]
    tracks = [one for one in tracks if median(one.masses) < _BETWEEN_THE_KAONS]
    by_role = {
        role: [one for one in tracks if one.distance_from(mass) < MASS_TOLERANCE]
        for role, mass in _BACHELOR_MASSES.items()
    }
    found = {
        role: one.names[0]
        for role, candidates in by_role.items()
        for one in candidates
        if meson and (meson + one).distance_from(B_MASS) < _B_MASS_TOLERANCE
    }
    if len(found) == 1:
        ((role, name),) = found.items()
        return role, f"{name} makes the B mass with the D, and has the mass of a {'kaon' if role == 'b' else 'pion'}."
    if found or by_role["b"]:
        return FILL_IN, f"CHECK: the momenta do not show one bachelor that makes the B mass with the D. {_CHOICES}"

    kaons = [name for name, code in codes.items() if code == _KAON]
    pions = [name for name, code in codes.items() if code == _PION and "bach" in name.lower()]
    if bool(kaons) != bool(pions):
        return ("b", f"{kaons[0]} is a kaon's code.") if kaons else ("b_dpi", f"{pions[0]} is a pion's code.")
    named = [role for role, mode in _MODE_NAMES.items() if re.search(mode, " ".join(rows.ntuple.origin).lower())]
    if len(named) == 1:
        return named[0], "CHECK: no branch shows the bachelor, so only a name tells B → D K (b) from B → D π (b_dpi)."
    return FILL_IN, "These are B decays, but no branch shows the bachelor. Name the table b for D K, or b_dpi for D π."


def _signed(rows: Excerpt, decay: Decay, role: str, sign: str, is_b: bool = False) -> Guess:
    """The table of a sample whose `sign` is known. How each sign's events lean must then agree with the pions."""
    sample = _read(rows, decay, sign)
    parts = {value: sample.of_sign(value) for value in (+1, -1) if len(sample.of_sign(value))}
    # A B− holds mostly a D0.
    leans = {value: _lean(part) * (-value if is_b else value) for value, part in parts.items()}
    mirrored = [value for value, lean in leans.items() if lean < 0]
    only_charge = next(iter(parts)) if is_b and len(parts) == 1 else 0
    keys = decay.keys | {"sign": sign}
    if not all(leans.values()) or (mirrored and decay.order == "charges"):
        remark = f"CHECK: the events do not fill the Dalitz plot as {sign} says they should. {_CHOICES}"
        return Guess(FILL_IN, keys, (remark,), only_charge)
    if decay.order == "charges" or (decay.order == "names" and not mirrored):
        return Guess(role, keys, (), only_charge)
    if len(mirrored) == len(parts) and decay.order == "names":
        remark = (
            f"CHECK: either {sign} has the opposite sign, or the pions' names are exchanged. The events cannot tell "
            f"which, and the wrong guess gives 180° − γ. Mend the one that is wrong, and name this table {role}."
        )
        return Guess(FILL_IN, keys, (remark,), only_charge)
    if len(mirrored) == len(parts):
        keys |= decay.exchanged().keys
    elif mirrored:
        keys["swap_pions_for_sign"] = mirrored[0]
    remark = f"No branch tells which pion is the π+. That follows from {sign}, and from how the events fill the plot."
    return Guess(role, keys, (remark,), only_charge)


def _unsigned(rows: Excerpt, decay: Decay, charges: list[str]) -> Guess:
    """The table of a sample in which no PDG code tells a flavour or a charge."""
    sample = _read(rows, decay)
    sign = next((name for name in charges if _tells_flavor(_read(rows, decay, name), may_be_mirrored=True)), None)
    lower = np.minimum(sample.s_plus, sample.s_minus)
    if np.mean((lower > _K_STAR_BAND[0]) & (lower < _K_STAR_BAND[1])) + 2 * len(sample) ** -0.5 < _MIN_K_STAR_SHARE:
        remark = "These events show no K* band. If they are a flat simulation, give them as a sample's `efficiency`."
        return Guess(None, decay.keys, (remark,))
    if sign is None and not _lean(sample):
        distance = _cp_asymmetry(sample) - _MIXED_CP_ASYMMETRY
        if abs(distance) - 2 * len(sample) ** -0.5 > _MIN_CP_DISTANCE:
            remark = (
                "The events interfere as CP tags of this kind do. For a tag that is not pure, add tag_cp_even_fraction."
            )
            return Guess("cp_even" if distance > 0 else "cp_odd", decay.keys, (remark,))
    remarks = [f"{_CHOICES} The first three need `sign`."]
    if decay.order == "nothing":
        remarks.append("CHECK: neither a branch nor a name tells which pion is the π+.")
    if sign:
        return Guess(FILL_IN, decay.keys | {"sign": sign}, tuple(remarks))
    return Guess(FILL_IN, decay.keys, tuple(remarks), only_charge=-_lean(sample))


def _b_mass(rows: Excerpt, decay: Decay) -> tuple[dict[str, str], str]:
    """The key `mass` if the background can be fitted, and a remark either way."""
    names = _b_masses(rows, r"(.*_)?(M|MM|mass|InvM)")
    refit = decay.meson.refit if decay.meson else ""
    if names:
        name = f"{refit}_M" if f"{refit}_M" in names else names[0]
        low, high = np.nanmin(in_gev(rows[name])), np.nanmax(in_gev(rows[name]))
        if low <= NEEDED_RANGE[0] and high >= NEEDED_RANGE[1]:
            return {"mass": name}, "`mass` subtracts the background with sWeights. Remove it if you have your own."
        finding = f"{name} runs only from {low:.3f} to {high:.3f} GeV, which is too narrow for a fit"
    elif delta_e := rows.matching(r"(.*_)?delta_?e"):
        return {}, f'CHECK: to subtract background with sWeights, add mass = "5.279 + {quoted(delta_e[0])}".'
    else:
        finding = "no B mass was found"
    return {}, f"CHECK: {finding}. Unless the sample is pure, give its sWeights as `weight`."


def _b_masses(rows: Excerpt, pattern: str) -> list[str]:
    return [name for name in rows.matching(pattern) if abs(median(in_gev(rows[name])) - B_MASS) < _B_MASS_TOLERANCE]


def _read(rows: Excerpt, decay: Decay, sign: str | None = None) -> DalitzSample:
    return read_sample(rows.as_file(), **decay.keys, sign=sign)


def _sides(sample: DalitzSample) -> Array:
    return np.sign(sample.s_plus - sample.s_minus)


def _lean(sample: DalitzSample) -> int:
    """+1 if the events fill the plot like D0 decays, −1 if like anti-D0 decays, and 0 if that is not clear."""
    lean = float(np.mean(_sides(sample)))
    return int(np.sign(lean)) if abs(lean) > max(3 * len(sample) ** -0.5, _MIN_LEAN) else 0


def _tells_flavor(sample: DalitzSample, may_be_mirrored: bool) -> bool:
    """Whether the events of both signs lean as if the sign were the D's flavour, or on request also the other way."""
    parts = {sign: sample.of_sign(sign) for sign in (+1, -1)}
    leans = [sign * _lean(part) for sign, part in parts.items() if len(part)]
    return all(lean > 0 or (lean < 0 and may_be_mirrored) for lean in leans)


def _cp_asymmetry(sample: DalitzSample) -> float:
    """The mean of 2C/(K + K̄) in the Belle 2018 model."""
    model = Belle2018()
    d0, anti_d0 = model.amplitude(sample.s_plus, sample.s_minus), model.amplitude(sample.s_minus, sample.s_plus)
    return float(np.mean(2 * (d0 * anti_d0.conj()).real / (np.abs(d0) ** 2 + np.abs(anti_d0) ** 2)))
