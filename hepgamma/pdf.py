"""Every zfit PDF of hepgamma. Importing this module loads zfit and TensorFlow."""

from hepgamma.flows.pdf import FlowPDF
from hepgamma.gamma.pdf import BDalitz, BDalitzCartesian, dalitz_data, dalitz_space

__all__ = ["BDalitz", "BDalitzCartesian", "FlowPDF", "dalitz_data", "dalitz_space"]
