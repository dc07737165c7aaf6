from .demo import demo_gamma as demo_gamma
from .gamma import measure_gamma as measure_gamma
from .gamma_config import GammaConfig as GammaConfig
from .gamma_result import GammaResult as GammaResult
from .simulation import simulate_dalitz as simulate_dalitz
