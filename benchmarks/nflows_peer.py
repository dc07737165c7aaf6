"""Time the flow paper's architecture in nflows, on the points in a .npy file. benchmarks/flows.py runs this."""

import json
import sys
import time

import numpy as np
import torch
from nflows.distributions import StandardNormal
from nflows.flows import Flow
from nflows.transforms import CompositeTransform, PiecewiseRationalQuadraticCouplingTransform

BATCH = 50_000


class ScaledNetwork(torch.nn.Module):
    def __init__(self, *sizes):
        super().__init__()
        self.linear = torch.nn.ModuleList(map(torch.nn.Linear, (sizes[0], 128, 128), (128, 128, sizes[1])))
        for weights in self.linear[-1].parameters():
            weights.data.zero_()

    def forward(self, values, context):
        for layer in self.linear[:-1]:
            values = torch.nn.functional.silu(layer(values))
        return self.linear[-1](values) * 0.3


def coupling(mask):
    return PiecewiseRationalQuadraticCouplingTransform(mask, ScaledNetwork, num_bins=24, tails="linear", tail_bound=5)


flow = Flow(CompositeTransform([coupling(mask) for mask in [[1, 0], [0, 1]] * 6]), StandardNormal([2]))
batches = torch.from_numpy(np.load(sys.argv[1])).float().logit(1e-6).split(BATCH)
training, validation = batches[: len(batches) * 9 // 10], batches[len(batches) * 9 // 10 :]
adam = torch.optim.Adam(flow.parameters(), lr=9e-3)

start = time.perf_counter()
for batch in training:
    flow.log_prob(batch).mean().neg().backward()
    adam.step()
    adam.zero_grad()
trained = time.perf_counter()
with torch.inference_mode():
    evaluated = sum(len(flow.log_prob(batch)) for batch in validation)
end = time.perf_counter()
print(json.dumps({"epoch": end - start, "evaluation": (end - trained) / evaluated}))
