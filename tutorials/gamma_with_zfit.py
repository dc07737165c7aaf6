"""γ from LHCb-style ntuples in your own zfit fit:  python gamma_with_zfit.py FILE.root"""

import sys

import numpy as np
import zfit

from hepgamma import dalitz, gamma, pdf

particles = {"ks": "KS0", "pi_plus": "piplus", "pi_minus": "piminus"}
signs = {"Flavour": "D0_ID", "CPEven": None, "CPOdd": None, "Bu2DK": "Bu_ID"}
*charm, b = (dalitz.read_sample(sys.argv[1], f"{t}/DecayTree", particles=particles, sign=s) for t, s in signs.items())
inputs = gamma.learn_charm_inputs(*charm)  # K, C and S, with replicas for their error
data = [pdf.dalitz_data(b.of_sign(charge)) for charge in (+1, -1)]
params = [zfit.Parameter(name, start) for name, start in {"r_B": 0.05, "delta_B": 1.0, "gamma": 1.0}.items()]


def fit(inputs):
    models = [pdf.BDalitz(*params, inputs, charge) for charge in (+1, -1)]
    result = zfit.minimize.Minuit().minimize(zfit.loss.UnbinnedNLL(models, data))
    assert result.valid, "the fit failed"
    return gamma.canonical(*(result.params[param]["value"] for param in params)), result.covariance(params)


values, covariance = fit(inputs)
covariance += gamma.charm_covariance(inputs, lambda replica: fit(replica)[0], values)  # Hesse alone is too small
for param, value, variance, scale in zip(params, values, np.diag(covariance), [1, *np.degrees([1, 1])], strict=True):
    print(f"{param.name} = {scale * value:.3f} ± {scale * variance**0.5:.3f}")
