"""Three steps of the flow paper's h-network recipe in PyTorch, extrapolated to its 100 epochs on 2 × 2 M events."""

import itertools
import json
import time

import torch

BATCH, NORMALISATION, STEPS = 20_000, 250_000, 100 * int(0.9 * 4_000_000 / 20_000)
layers = torch.nn.ModuleList(itertools.starmap(torch.nn.Linear, itertools.pairwise([2, *[256] * 5, 1])))
adam, points = torch.optim.Adam(layers.parameters(), 1e-4), torch.rand(BATCH + NORMALISATION, 2)
coherence, cp = torch.rand(len(points)), torch.rand(BATCH).round() * 2 - 1


def cosine(values):
    for layer in layers[:-1]:
        values = torch.sin(15 * layer(values))
    return layers[-1](values)[:, 0].tanh()


clock = []
for _ in range(4):
    asymmetry = coherence * (cosine(points) + cosine(torch.stack([points[:, 0], 1 - points[:, 1]], 1))) / 2
    ((cp * asymmetry[BATCH:].mean()).log1p() - (cp * asymmetry[:BATCH]).log1p()).mean().backward()
    adam.step()
    adam.zero_grad()
    clock.append(time.perf_counter())
print(json.dumps({"whole": (clock[-1] - clock[0]) / 3 * STEPS}))
