"""weaver's ParticleNet at GFlaT's widths, on events with the multiplicities given. Prints events per second as JSON.

It runs in an environment with torch and `pip install --no-deps weaver-core`.
"""

import json
import sys
import time

import numpy as np
import torch
from weaver.nn.model.ParticleNet import ParticleNet

counts = torch.from_numpy(np.load(sys.argv[1])[: 512 * 70]).reshape(70, 512, 1, 1)
masks = (torch.arange(16) < counts.clamp(min=1)).float()
batches = [(torch.randn(512, 3, 16) * mask, torch.randn(512, 22, 16) * mask, mask) for mask in masks]
network = ParticleNet(22, 1, conv_params=[(5, (32,) * 3), (5, (64,) * 3)], use_fusion=False)
adam, truth = torch.optim.Adam(network.parameters()), torch.rand(512, 1).round()


def learn(batch):
    adam.zero_grad()
    torch.nn.BCEWithLogitsLoss()(network(*batch), truth).backward()
    adam.step()


def events_per_second(work):
    clock = [(work(batch), time.perf_counter())[1] for batch in batches]
    return 512 * 60 / (clock[-1] - clock[9])


rates = {"training": events_per_second(learn)}
network.eval()
with torch.inference_mode():
    rates["inference"] = events_per_second(lambda batch: network(*batch))
print(json.dumps(rates))
