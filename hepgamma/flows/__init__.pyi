from .architecture import Architecture as Architecture
from .bijector import SplineBijector as SplineBijector
from .flow import SplineFlow as SplineFlow
from .posterior import flow_posterior as flow_posterior
from .training import Schedule as Schedule
