"""Every zfit PDF of hepgamma, and what goes with them. Importing this module loads zfit and TensorFlow."""

from hepgamma.decaytime.pdf import DeltaTCP, DeltaTFlavor, DeltaTLifetime, constrained_model, time_data, time_space
from hepgamma.flows.pdf import FlowPDF
from hepgamma.gamma.pdf import BDalitz, BDalitzCartesian, BDalitzDPi, DalitzBackground, dalitz_data, dalitz_space

__all__ = [
    "BDalitz",
    "BDalitzCartesian",
    "BDalitzDPi",
    "DalitzBackground",
    "DeltaTCP",
    "DeltaTFlavor",
    "DeltaTLifetime",
    "FlowPDF",
    "constrained_model",
    "dalitz_data",
    "dalitz_space",
    "time_data",
    "time_space",
]
