"""Which sample a tree holds, and which branches to read: from its names, and from the masses in its first rows."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from hepgamma._types import Array
from hepgamma.dalitz.config import SPELLINGS
from hepgamma.errors import InputError
from hepgamma.io.config import FILL_IN, RowSelection
from hepgamma.io.files import UnreadableError
from hepgamma.io.ntuple import Ntuple
from hepgamma.io.rows import RowCounts

_ROWS = 1000
_D0, _KS, _PION, _TOLERANCE = 1.865, 0.498, 0.140, 0.03  # GeV
_ROLES = {
    "cp_even": r"cp.?(even|plus)",
    "cp_odd": r"cp.?(odd|minus)",
    "b_dpi": r"b.*d0?.?pi(?![a-z])",
    "b": r"b.*d0?.?k|\bb\.",
    "flavor": r"flavou?r|dst",
}
_TIME_NAMES = {
    "dt": r"delta_?t|dt",
    "dt_error": r"(delta_?t|dt)_?err(or)?|sigma_?(delta_?t|dt)",
    "qr": r".*qr.*gnn.*|qr|.*qr(output|combined).*",
    "q_sig": r"q_?sig|(b0_)?pi(on)?_charge",
    "delta_e": r"delta_?e",
    "mbc": r"m_?bc",
}
_TRUTH = re.compile(r"true|^mc|_mc|^gen|^qrcombined(_bit)?$", re.IGNORECASE)
_PLUS, _MINUS = (re.compile(names, re.IGNORECASE) for names in (r"plus|pip(?![a-z])|~|\+", r"minus|pim(?![a-z])|#|-"))


@dataclass(frozen=True)
class Guess:
    """The name of a table, if the tree can fill one, its keys, and what the user should know."""

    role: str | None
    keys: dict[str, Any] = field(default_factory=dict)
    remarks: tuple[str, ...] = ()


def writer_of(ntuple: Ntuple, tree: str | None) -> str:
    """The program whose layout a tree has."""
    marks = {
        "__candidate__": "basf2, one row per candidate",
        "__ncandidates__": "basf2, one row per event",
        "eventNumber": "LHCb DecayTreeTuple",
        "EVENTNUMBER": "LHCb FunTuple",
        "genPdf": "AmpGen",
        "m13Sq": "Laura++",
        "nEvent": "RapidSim",
    }
    by_tree = "AmpGen" if tree == "DalitzEventList" else "LHCb's layout" if str(tree).endswith("/DecayTree") else ""
    return next((writer for name, writer in marks.items() if name in ntuple.branches), by_tree or "a plain table")


def recognise(ntuple: Ntuple, names: str) -> Guess:
    """`names` are those of the tree and its file, which may tell the kind of sample."""
    if guess := _decay_times(ntuple):
        return guess
    rows = _FirstRows(ntuple.by_candidate())
    if {"s_plus", "s_minus", "tag_s_plus", "tag_s_minus"} <= set(ntuple.branches):
        return Guess(
            "double_tag", {"columns": {name: name for name in ("s_plus", "s_minus", "tag_s_plus", "tag_s_minus")}}
        )
    if found := _momenta(rows) or _invariants(rows):
        return _with_role(found, rows, names)
    if {"pdg", "mother_pdg", "px"} <= set(ntuple.branches):
        return Guess(None, remarks=("Generator-level decays, for `hepgamma simulate tag-side --truth`.",))
    if _has_tracks(ntuple):
        return Guess(
            None, remarks=("Tracks for a flavour tagger. `hepgamma tagger train` and `apply` take the file as it is.",)
        )
    return Guess(
        None, remarks=("Found no D → KS π π momenta or masses, no Δt and no tracks. Name its columns yourself.",)
    )


class _FirstRows:
    def __init__(self, ntuple: Ntuple) -> None:
        self.branches, self._ntuple = ntuple.branches, ntuple

    def __getitem__(self, branch: str) -> Array:
        """NaN where the branch has no number."""
        try:
            return next(self._ntuple.chunks({"value": branch}, RowSelection(), RowCounts(), ["value"], _ROWS))["value"]
        except UnreadableError:
            raise
        except (InputError, StopIteration):
            return np.full(min(self._ntuple.entries, _ROWS), np.nan)

    def matching(self, pattern: str) -> list[str]:
        return [
            name for name in self.branches if re.fullmatch(pattern, name, re.IGNORECASE) and not _TRUTH.search(name)
        ]


def _median(values: Array) -> float:
    finite = values[np.isfinite(values)]
    return float(np.median(finite)) if len(finite) else np.nan


def _has_tracks(ntuple: Ntuple) -> bool:
    is_list = (
        ntuple.read(name, 0, 1).ndim > 1
        for name in ntuple.branches
        if name.lower().endswith("charge") and ntuple.entries
    )
    return any(re.search(r"charge_rank\d", name) for name in ntuple.branches) or any(is_list)


def _decay_times(ntuple: Ntuple) -> Guess | None:
    rows = _FirstRows(ntuple)
    # basf2's GFlaT is its best tagger.
    matches = {
        name: sorted(rows.matching(pattern), key=lambda one: "gnn" not in one.lower())
        for name, pattern in _TIME_NAMES.items()
    }
    columns = {name: next(iter(found), None) for name, found in matches.items()}
    if not columns["dt"]:
        return None
    remarks = [f"CHECK: qr could also be {', '.join(matches['qr'][1:])}."] * bool(matches["qr"][1:])
    if "__event__" in ntuple.branches and columns["dt"] == "DeltaT":
        columns |= {name: columns[name] and f"{columns[name]} / 1.002" for name in ("dt", "dt_error")}
        remarks.append("basf2's DeltaT lacks the factor γ_B = 1.002.")
    if not columns["qr"] and _has_tracks(ntuple):
        remarks.append(
            'For qr, run `hepgamma tagger apply` on the file. Then set friends = "NAME.qr.root" and qr = "qr".'
        )
    remarks.append(
        "With q_sig this is a sample for `hepgamma calibrate`."
        if columns["q_sig"]
        else "This is a sample for `hepgamma sin2phi1`. To calibrate on it, add q_sig, the charge of the pion in D− π+."
    )
    needed = ("dt_error", "qr")
    return Guess(
        "data",
        {"columns": {name: text or FILL_IN for name, text in columns.items() if text or name in needed}},
        tuple(remarks),
    )


def _four_momenta(rows: _FirstRows) -> Iterator[tuple[str, Array]]:
    for first in rows.matching(r".+_px"):
        names = [
            next((name for suffix in SPELLINGS[axis] if (name := f"{first[:-3]}_{suffix}") in rows.branches), "")
            for axis in ("E", "px", "py", "pz")
        ]
        if all(names):
            yield first[:-3], np.array([rows[name] for name in names])


def _masses(momenta: Array) -> Array:
    masses = np.sqrt(np.abs(momenta[0] ** 2 - np.sum(momenta[1:] ** 2, axis=0)))
    return masses / 1000 if _median(masses) > 50 else masses


def _momenta(rows: _FirstRows) -> Guess | None:
    """The KS and two pions that come closest to the D mass. Refitted momenta, if there are any, come closest."""
    momenta = dict(_four_momenta(rows))
    kaons, pions = (
        [name for name, p in momenta.items() if abs(_median(_masses(p)) - mass) < _TOLERANCE] for mass in (_KS, _PION)
    )
    gaps = {
        (ks, *pair): _median(np.abs(_masses(momenta[ks] + momenta[pair[0]] + momenta[pair[1]]) - _D0))
        for ks in kaons
        for pair in itertools.combinations(pions, 2)
    }
    if not (close := [names for names, gap in gaps.items() if gap < 2 * _TOLERANCE]):
        return None
    ks, *pair = min(close, key=gaps.__getitem__)
    plus, minus, remarks = _by_name(*pair)
    particles = {"ks": ks, "pi_plus": plus, "pi_minus": minus}
    charges = {
        pion: name
        for pion in pions
        for suffix in SPELLINGS["charge"][::-1]
        if (name := f"{pion}_{suffix}") in rows.branches
    }
    if charges.keys() & pair:
        return Guess(FILL_IN, {"particles": particles})
    # A refit may leave the charge with the same track's first momentum.
    for pion, name in charges.items():
        if _median(np.linalg.norm(momenta[pion] - momenta[plus], axis=0) / momenta[plus][0]) < _TOLERANCE:
            return Guess(FILL_IN, {"particles": particles | {"pi_plus_charge": name}})
    return Guess(FILL_IN, {"particles": particles}, remarks)


def _by_name(first: str, second: str) -> tuple[str, str, tuple[str, ...]]:
    """The branches of the π+ and of the π−, and what to check about them."""
    votes = [len(_PLUS.findall(name)) - len(_MINUS.findall(name)) for name in (first, second)]
    remark = (
        "CHECK: no branch gives the pions' charges, so their names must. If they are exchanged for one flavour or "
        "charge, add swap_pions_for_sign = -1."
    )
    if votes[0] == votes[1]:
        remark = (
            "CHECK: neither a branch nor a name tells which pion is the π+. Exchange the two if need be or, if the "
            "tuple includes charge conjugates, add swap_pions_for_sign = -1."
        )
    return (second, first, (remark,)) if votes[0] < votes[1] else (first, second, (remark,))


def _invariants(rows: _FirstRows) -> Guess | None:
    """Two columns that span what m(KS π) or its square does."""
    if {"s_plus", "s_minus"} <= set(rows.branches):
        return Guess(FILL_IN, {"columns": {"s_plus": "s_plus", "s_minus": "s_minus"}})
    names = rows.matching(r"m[123]{2}(Sq)?|.*_M2?|.*InvM.*|[sm]2?_?(p|m|plus|minus)2?|m2?_?ks.*|s[123]{2}")
    for key, power in (("s", 2), ("m", 1)):
        found = []
        for name in names:
            values = np.abs(rows[name]) ** (1 / power)
            values = values[np.isfinite(values)] / (1000 if _median(values) > 50 else 1)
            low, high = np.quantile(values, [0.01, 0.99]) if len(values) else (0, 0)
            found += [name] * bool(0.62 < low < 0.95 and 1.45 < high < 1.75)
        if len(found) == 2:
            plus, minus, remarks = _by_name(*found)
            return Guess(FILL_IN, {"columns": {f"{key}_plus": plus, f"{key}_minus": minus}}, remarks)
    return None


def _with_role(found: Guess, rows: _FirstRows, names: str) -> Guess:
    codes = {name: _median(np.abs(rows[name])) for name in rows.matching(r"(.*_)?(ID|PDG)|charge|sign|q|tag")}
    b_sign, d_sign, charge = (
        next((name for name, code in codes.items() if code in wanted), None) for wanted in ((521,), (421, 413), (1,))
    )
    role = next(
        (role for role, pattern in _ROLES.items() for name in names.lower().split(" ", 1) if re.search(pattern, name)),
        None,
    )
    has_b_mass = any(5 < _median(rows[name]) < 6 for name in rows.matching(_TIME_NAMES["mbc"]))
    if (b_sign or has_b_mass) and role != "b_dpi":
        role = "b"
    is_assumed = role is None and d_sign
    role = role or ("flavor" if d_sign else FILL_IN)
    keys, remarks = dict(found.keys), [] if role.startswith("cp") else list(found.remarks)  # CP tags are symmetric
    remarks += [f"CHECK: taken for flavour tags because of {d_sign}. Rename the table if they are not."] * bool(
        is_assumed
    )
    if role in ("b", "b_dpi"):
        keys["sign"] = b_sign or charge or FILL_IN
        remarks += _b_mass(rows, keys)
    elif role == "flavor" and (d_sign or charge):
        keys["sign"] = d_sign or charge
    elif role == "flavor":
        remarks.append("CHECK: without `sign`, every decay is taken to be a D0.")
    elif role == FILL_IN:
        remarks.append(
            "Name this table: b, b_dpi, flavor, cp_even or cp_odd."
            + f' The first three need sign = "{charge}".' * bool(charge)
        )
    if role == "b" and not re.search(_ROLES["b"], names.lower()):
        remarks.append("CHECK: if these are B → D π decays, name the table b_dpi.")
    if weights := rows.matching(r"(evt|event|.*_)?s?_?(weight|sw)"):
        remarks.append(f'If the events are weighted, add weight = "{weights[0]}".')
    return Guess(role, keys, tuple(remarks))


def _b_mass(rows: _FirstRows, keys: dict[str, Any]) -> list[str]:
    """Add the mass to the keys if it has sidebands, which mean background."""
    for name in rows.matching(r"(.*_)?(M|MM|mass|InvM)"):
        values = rows[name] / (1000 if _median(rows[name]) > 50 else 1)
        if 5.1 < _median(values) < 5.7:
            if np.mean(values > 5.45) > 0.02:
                keys["mass"] = name
                return ["`mass` subtracts the background with sWeights. Remove it if you have weights of your own."]
            return [f"{name} has no sidebands, so the sample is taken as free of background."]
    if names := rows.matching(_TIME_NAMES["delta_e"]):
        return [f'CHECK: to subtract background with sWeights, add mass = "5.279 + {names[0]}".']
    return ["No B mass was found, so the sample is taken as free of background."]
