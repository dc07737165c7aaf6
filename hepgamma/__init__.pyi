from . import analysis as analysis
from . import dalitz as dalitz
from . import decaytime as decaytime
from . import flows as flows
from . import gamma as gamma
from . import mistag as mistag
from . import pdf as pdf
from . import simulate as simulate
from . import stats as stats
from . import tagging as tagging
from .errors import FitError as FitError
from .errors import InputError as InputError
from .errors import ResultWarning as ResultWarning

__version__: str
