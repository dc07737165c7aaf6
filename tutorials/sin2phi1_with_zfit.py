"""S and C with sWeights in your own zfit fit:  python sin2phi1_with_zfit.py JPSI_KS.root CALIBRATION_DIR

`hepgamma simulate decay-time` writes such an ntuple.
"""

import sys

import numpy as np
import uproot
import zfit

from hepgamma import decaytime, pdf, stats

events = uproot.open(sys.argv[1])["tree"].arrays(library="np")

# Any sum of extended PDFs will do for ΔE.
obs = zfit.Space("deltaE", -0.1, 0.25)
mean, width = zfit.Parameter("mean", 0, -0.02, 0.02), zfit.Parameter("width", 0.01, 0.002, 0.05)
peak = zfit.pdf.DoubleCB(mean, width, 1.6, 4, 1.9, 5, obs, extended=zfit.Parameter("signal", 5000))
smooth = zfit.pdf.Exponential(zfit.Parameter("slope", -1), obs, extended=zfit.Parameter("background", 500))
spectrum = zfit.pdf.SumPDF([peak, smooth])
assert (
    zfit.minimize.Minuit().minimize(zfit.loss.ExtendedUnbinnedNLL(spectrum, zfit.Data(events["deltaE"], obs=obs))).valid
)
weights = stats.sweights(spectrum, events["deltaE"], signal=[peak])

# The calibration's parameters float within their covariance.
sample = decaytime.TimeSample.from_arrays(events["DeltaT"], events["DeltaTErr"], events["qrGNN"], weights=weights)
model, constraint = pdf.constrained_model(decaytime.Calibration.load(sys.argv[2]))
params = {name: zfit.Parameter(name, 0.0) for name in ("S", "C")}
loss = zfit.loss.UnbinnedNLL(pdf.DeltaTCP(model.with_values(params)), pdf.time_data(sample), constraints=constraint)
result = zfit.minimize.Minuit(gradient="zfit").minimize(loss)

covariance = stats.weighted_covariance(result, list(params.values()))  # zfit's own would lose the constraint
for param, variance in zip(params.values(), np.diag(covariance), strict=True):
    print(f"{param.name} = {result.params[param]['value']:.3f} ± {variance**0.5:.3f}")
