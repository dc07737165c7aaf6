from .dalitz import b_decays as b_decays
from .dalitz import cp_tags as cp_tags
from .dalitz import double_tags as double_tags
from .dalitz import flavor_tags as flavor_tags
