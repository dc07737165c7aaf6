"""Whether a varied sample is the data's events again, and which row is which."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np

from hepgamma._types import Array
from hepgamma.errors import InputError

UNMATCHED = -1
_MIN_MATCHED_SHARE, _MIN_CORRELATION = 0.5, 0.5


def matched_rows(
    keys: Iterable[tuple[Array | None, Array | None]], nominal_values: Array, varied_values: Array
) -> Array | None:
    """For each varied row, the nominal row of the same event or `UNMATCHED`. None if the events are other ones.

    Args:
        keys: Ways to match, each a nominal and a varied column that may name the events, such as the row numbers.
        nominal_values: Something that a variation changes only a little, such as Δt.
        varied_values: The same in the varied sample. Every simulation has a row 1 and an event 1, so a match
            counts only if these values go along with it.
    """
    for nominal, varied in keys:
        if nominal is None or varied is None:
            continue
        order = np.argsort(nominal, kind="stable")
        rows = order[np.minimum(np.searchsorted(nominal[order], varied), len(order) - 1)]
        is_matched = nominal[rows] == varied
        if is_matched.sum() < _MIN_MATCHED_SHARE * min(len(nominal), len(varied)):
            continue
        pairs = [_ranks(nominal_values[rows[is_matched]]), _ranks(varied_values[is_matched])]
        if abs(np.corrcoef(pairs)[0, 1]) > _MIN_CORRELATION:
            return np.where(is_matched, rows, UNMATCHED)
    return None


def require_comparable(varied_is_data: Sequence[bool], reference_is_data: Sequence[bool]) -> None:
    """Refuse to compare a simulation with the data. That measures their true values, and gives a blind one away."""
    if list(varied_is_data) != list(reference_is_data):
        raise InputError(
            "This variation's sample and the one that it is compared with are not the same events, nor two "
            'simulations. For a simulation, name the unvaried one too, as in reference.data.files = "aligned.root" '
            "(for γ, reference.b.files)."
        )


def _ranks(values: Array) -> Array:
    return np.argsort(np.argsort(values))
