from .estimate import Estimate as Estimate
from .splot import sweights as sweights
from .zfit_errors import weighted_covariance as weighted_covariance
