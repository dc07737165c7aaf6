from .dalitz import b_decays as b_decays
from .dalitz import cp_tags as cp_tags
from .dalitz import double_tags as double_tags
from .dalitz import flavor_tags as flavor_tags
from .decay_time import b0_candidates as b0_candidates
from .decay_time import default_truth as default_truth
