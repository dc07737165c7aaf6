"""K, C and S as networks learned them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace

import numpy as np

from hepgamma._types import Array, FilePath
from hepgamma.dalitz.interference import SQUARE_GRID, CharmInputs
from hepgamma.dalitz.phase_space import PhaseSpace, mirror
from hepgamma.flows.flow import SplineFlow
from hepgamma.gamma.config import LEARNED_KIND
from hepgamma.gamma.h_network import HNetwork
from hepgamma.gamma.three_flow import ThreeFlow
from hepgamma.io.archive import State, load_archive, save_archive


@dataclass(eq=False, repr=False)
class LearnedInputs(CharmInputs):
    """K from a flow, cos Δδ from the h-network or from two more flows, and the sign of S from a model.

    `learn_charm_inputs` makes them.
    """

    flavor: SplineFlow
    phase: HNetwork | ThreeFlow
    positive_sine: Array
    """Where the amplitude model has S > 0, on `SQUARE_GRID`: a table, so that saved inputs hold no code."""
    phase_space: PhaseSpace
    replicas: Sequence[LearnedInputs] = ()
    bias: Array | None = None
    provenance: State = field(default_factory=dict)
    is_learned = True

    @property
    def method(self) -> str:
        """The route to cos Δδ: "h-network" or "three-flow"."""
        return "h-network" if isinstance(self.phase, HNetwork) else "three-flow"

    def _evaluate(self, points: Array) -> Array:
        k, k_bar = self.flavor.prob(points), self.flavor.prob(mirror(points))
        root = np.sqrt(k * k_bar)
        cosine = np.clip(self.phase.cosine(points, root), -1, 1)
        sign = np.where(self.positive_sine[SQUARE_GRID.cell_of(points)], 1, -1)
        return np.stack([k, k_bar, root * cosine, sign * root * np.sqrt(1 - cosine**2)])

    def save(self, path: FilePath, overwrite: bool = False) -> None:
        """Write the inputs and their replicas to an .npz file."""
        networks = [
            {"flavor": part.flavor.to_state(), "phase": part.phase.to_state()} for part in (self, *self.replicas)
        ]
        state = {
            "method": self.method,
            "networks": networks,
            "positive_sine": self.positive_sine,
            "phase_space": asdict(self.phase_space),
            "bias": self.bias,
            "provenance": self.provenance,
        }
        save_archive(path, LEARNED_KIND, state, overwrite)

    @classmethod
    def load(cls, path: FilePath) -> LearnedInputs:
        """Read inputs that `save` wrote."""
        return load_archive(path, LEARNED_KIND, cls.from_state)

    @classmethod
    def from_state(cls, state: State) -> LearnedInputs:
        """From the contents of a saved file."""
        space, parts = PhaseSpace(**state["phase_space"]), []
        for networks in state["networks"]:
            flavor = SplineFlow.from_state(networks["flavor"])
            phase: HNetwork | ThreeFlow
            if state["method"] == "h-network":
                phase = HNetwork.from_state(networks["phase"], space)
            else:
                phase = ThreeFlow.from_state(networks["phase"], flavor)
            parts.append(cls(flavor, phase, state["positive_sine"], space))
        return replace(parts[0], replicas=parts[1:], bias=state["bias"], provenance=state["provenance"])
