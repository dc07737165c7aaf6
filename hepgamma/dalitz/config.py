"""How a configuration describes a sample of D → KS π π decays."""

from __future__ import annotations

from typing import Literal, Self

from pydantic import Field, ValidationInfo, field_validator, model_validator

from hepgamma.errors import InputError
from hepgamma.io.config import SampleTable, Table, resolved

# LHCb's spellings, then basf2's and AmpGen's.
SPELLINGS = {
    "E": ("PE", "ENERGY", "E"),
    "px": ("PX", "px", "Px"),
    "py": ("PY", "py", "Py"),
    "pz": ("PZ", "pz", "Pz"),
    "code": ("ID", "PARTICLE_ID", "PDG"),
    "charge": ("CHARGE", "charge", "ID", "PARTICLE_ID", "PDG"),
}
AXES = ("px", "py", "pz", "E")


class Particles(Table):
    """The prefixes of the daughters' four-momentum branches. `ks` may be those of its two pions."""

    ks: str | tuple[str, str]
    pi_plus: str
    pi_minus: str
    pi_plus_charge: str | None = None
    """The charge or PDG code of the pion called pi_plus, if no branch with its prefix has it."""

    @property
    def ks_parts(self) -> tuple[str, ...]:
        """The particles whose momenta add up to that of the KS."""
        return (self.ks,) if isinstance(self.ks, str) else self.ks

    @model_validator(mode="after")
    def _distinct(self) -> Self:
        prefixes = [*self.ks_parts, self.pi_plus, self.pi_minus]
        if len(set(prefixes)) < len(prefixes):
            raise InputError("ks, pi_plus and pi_minus must be different prefixes.")
        return self


class Columns(Table):
    """The branches that hold m²(KS π±), or else m(KS π±), and the charge of the pion in the first."""

    s_plus: str | None = None
    s_minus: str | None = None
    m_plus: str | None = None
    m_minus: str | None = None
    pi_plus_charge: str | None = None

    @model_validator(mode="after")
    def _one_pair(self) -> Self:
        pair = self.model_dump(exclude_none=True, include={"s_plus", "s_minus", "m_plus", "m_minus"})
        if set(pair) not in ({"s_plus", "s_minus"}, {"m_plus", "m_minus"}) or len(set(pair.values())) < 2:
            raise InputError("Name two different branches: s_plus and s_minus, or m_plus and m_minus.")
        return self


class DoubleTagColumns(Table):
    """The Dalitz variables of both D mesons."""

    s_plus: str
    s_minus: str
    tag_s_plus: str
    tag_s_minus: str

    @model_validator(mode="after")
    def _distinct(self) -> Self:
        if len(set(self.model_dump().values())) < 4:
            raise InputError("Name four different branches.")
        return self


class DalitzTable(SampleTable):
    """A sample with one D decay per row."""

    particles: Particles | None = None
    columns: Columns | None = None
    sign: str | dict[str, Literal[-1, 1]] | None = None
    """A branch or an expression; or the sign of all rows of each tree or file, by its name."""
    swap_pions_for_sign: Literal[-1, 1] | None = None

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if (self.particles is None) == (self.columns is None):
            raise InputError(
                "Give either particles = { ks = ..., pi_plus = ..., pi_minus = ... } "
                "or columns = { s_plus = ..., s_minus = ... }."
            )
        if self.swap_pions_for_sign and not self.sign:
            raise InputError("swap_pions_for_sign needs `sign`.")
        return self


class EfficiencyTable(DalitzTable):
    """The reconstructed events of a simulation that was flat in the Dalitz plot."""

    degree: int = Field(default=4, ge=1, le=8)


class EfficiencyMap(Table):
    """A TH2 of the efficiency. Its name can be left out if the file has only one."""

    file: str
    histogram: str | None = None

    @field_validator("file")
    @classmethod
    def _resolve(cls, path: str, info: ValidationInfo) -> str:
        return resolved(path, info, is_glob=False)


class DetectorKeys(Table):
    """Where a sample's efficiency comes from."""

    efficiency: EfficiencyTable | None = None
    efficiency_map: EfficiencyMap | None = None

    @model_validator(mode="after")
    def _one_efficiency(self) -> Self:
        if self.efficiency and self.efficiency_map:
            raise InputError("Give `efficiency`, a simulated sample, or `efficiency_map`, a histogram, and not both.")
        return self


class DoubleTagTable(SampleTable, DetectorKeys):
    """A sample of ψ(3770) events in which both D mesons decay to KS π π."""

    columns: DoubleTagColumns | None = None
    particles: Particles | None = None
    tag_particles: Particles | None = None

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if not (self.particles is None) == (self.tag_particles is None) == (self.columns is not None):
            raise InputError(
                "Give either `particles` and `tag_particles`, for the two D mesons, "
                "or `columns` with s_plus, s_minus, tag_s_plus and tag_s_minus."
            )
        if self.particles and self.particles == self.tag_particles:
            raise InputError("`particles` and `tag_particles` must be those of different D mesons.")
        return self
