"""nflows with the flow paper's architecture and batches, or zuko with small couplings that suit a CPU."""

import torch
from budget import NAME, race


class Conditioner(torch.nn.Module):
    def __init__(self, *sizes):
        super().__init__()
        self.linear = torch.nn.ModuleList(map(torch.nn.Linear, (sizes[0], 128, 128), (128, 128, sizes[1])))
        for weights in self.linear[-1].parameters():
            weights.data.zero_()

    def forward(self, values, context):
        for layer in self.linear[:-1]:
            values = torch.nn.functional.silu(layer(values))
        return self.linear[-1](values) * 0.3


if NAME == "nflows":
    from nflows import distributions, flows, transforms

    spline, options = (
        transforms.PiecewiseRationalQuadraticCouplingTransform,
        {"num_bins": 24, "tails": "linear", "tail_bound": 5},
    )
    couplings = [spline(mask, Conditioner, **options) for mask in [[1, 0], [0, 1]] * 6]
    flow = flows.Flow(transforms.CompositeTransform(couplings), distributions.StandardNormal([2]))
    density, draw, recipe = flow.log_prob, flow.sample, (50_000, 9e-3)
else:
    import zuko

    flow = zuko.flows.NSF(2, transforms=3, bins=16, hidden_features=(64, 64))
    density, draw, recipe = lambda x: flow().log_prob(x), lambda count: flow().sample((count,)), (4096, 1e-2)
adam = torch.optim.Adam(flow.parameters())


def log_prob(points):
    points = torch.from_numpy(points).clamp(1e-6, 1 - 1e-6)
    # zuko's splines end at ±5, so the logits are scaled to lie inside.
    scale = 1.0 if NAME == "nflows" else 0.5
    return density(scale * points.logit()) - (points * (1 - points) / scale).log().sum(axis=1)


def step(batch, rate):
    adam.param_groups[0]["lr"] = rate
    log_prob(batch).mean().neg().backward()
    adam.step()
    adam.zero_grad()


race(step, torch.no_grad()(log_prob), torch.no_grad()(lambda count: draw(count).sigmoid()), *recipe)
