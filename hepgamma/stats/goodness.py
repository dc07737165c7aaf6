"""The one rule for when a fit is bad."""

from __future__ import annotations

from typing import NamedTuple

from hepgamma.validity import VALID, Validity

DOUBTFUL = 1e-3
"""Below this p-value a result gets a warning."""
BAD = 1e-4
"""Below this one it is invalid."""
HOPELESS = 1e-6
"""Below this one a fit that only prepares a sample, such as that of its mass, ends the run."""


def verdict(p_value: float, finding: str) -> Validity:
    """The validity of a result, given the p-value of a test and a sentence on what its failure means."""
    if not p_value >= BAD:
        return Validity.invalid(finding)
    if p_value < DOUBTFUL:
        return Validity.doubtful(finding)
    return VALID


def p_value_of_excess(errors: float) -> float:
    """The chance that a Gaussian lies this many errors above its mean, or more. Double it to test both sides."""
    from scipy.special import ndtr

    return float(ndtr(-errors))


class Goodness(NamedTuple):
    """A χ² test."""

    chi2: float
    degrees_of_freedom: int
    p_value: float

    @classmethod
    def of(cls, chi2: float, degrees_of_freedom: int) -> Goodness:
        """With its p-value, which is 1 if nothing is left to test."""
        from scipy.special import chdtrc

        p_value = float(chdtrc(degrees_of_freedom, chi2)) if degrees_of_freedom > 0 else 1.0
        return cls(float(chi2), int(degrees_of_freedom), p_value)

    @property
    def is_hopeless(self) -> bool:
        """Whether nothing should be built on the fit."""
        return not self.p_value >= HOPELESS

    def verdict(self, subject: str, advice: str) -> Validity:
        """The validity of a fit to this subject. `advice` is a sentence on what to look for if it is bad."""
        return verdict(self.p_value, f"the fit does not describe {subject}, with {self}. {advice}")

    def __str__(self) -> str:
        return f"χ² = {self.chi2:.0f} for {self.degrees_of_freedom} degrees of freedom (p = {self.p_value:.2g})"
