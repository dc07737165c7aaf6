from .fit import GammaFit as GammaFit
from .fit import charm_covariance as charm_covariance
from .fit import fit_gamma as fit_gamma
from .learned import LearnedInputs as LearnedInputs
from .learning import learn_charm_inputs as learn_charm_inputs
from .rates import b_rate as b_rate
from .rates import canonical as canonical
from .rates import to_cartesian as to_cartesian
