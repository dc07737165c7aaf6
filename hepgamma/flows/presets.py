"""A flow's architecture and schedule, chosen for the size of its sample."""

from __future__ import annotations

import numpy as np

from hepgamma._types import Preset
from hepgamma.flows.architecture import Architecture
from hepgamma.flows.training import Schedule, paper_schedule, validation_share

# A small sample cannot fix many knots: it gains more from a coarser flow than from early stopping alone.
# Each row: up to this many events, bins, nodes, learning rate, batch size, steps.
_SIZES = [
    (12_000, 6, 64, 0.01, 2048, 400),
    (60_000, 8, 64, 0.01, 2048, 600),
    (250_000, 12, 128, 0.02, 4096, 1200),
    (1_000_000, 16, 128, 0.03, 8192, 2400),
    (5_000_000, 24, 128, 0.03, 8192, 4800),
    (np.inf, 32, 256, 0.03, 16_384, 9600),
]


def flow_settings(preset: Preset, events: float) -> tuple[Architecture, Schedule]:
    """What a preset trains on a sample of this effective size."""
    if preset == "paper":
        architecture = Architecture(couplings=12, bins=24, hidden=128, nodes=384, base="normal")
        return architecture, paper_schedule(events, learning_rate=9e-3, batch_size=50_000, epochs=450)
    bins, nodes, rate, batch_size, steps = next(row[1:] for row in _SIZES if events <= row[0])
    rounds = 12 if steps > 1000 else 20
    schedule = Schedule(rate, batch_size, steps // rounds, rounds, 8, validation_fraction=validation_share(events))
    return Architecture(bins=bins, nodes=nodes), schedule
