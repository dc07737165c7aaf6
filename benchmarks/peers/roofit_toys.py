"""RooFit generating tagged flavour-specific decays, with a σ for each event and a core and a tail in the resolution."""

import json
import sys
import time

import numpy as np
import ROOT

workspace = ROOT.RooWorkspace()
for line in (
    "GaussModel::core(dt[-30, 30], mean[-0.18], width[1.42], sigma[0.02, 2])",
    "GExpModel::tail(dt, tail_mean[0.2], tail_width[1.16], length[2.94], sigma, sigma, sigma)",
    "AddModel::resolution({tail, core}, fraction[0.3])",
    "BMixDecay::decay(dt, mixed[unmixed=1, mixed=-1], tag[B0=1, B0bar=-1], 1.519, 0.5065, w[0, 0.5], 0.01, "
    "resolution, DoubleSided)",
):
    workspace.factory(line)
rng, count, times = np.random.default_rng(0), int(sys.argv[1]), []
for _ in range(3):
    start = time.perf_counter()
    given = {"sigma": rng.lognormal(np.log(0.33), 0.45, count).clip(0.03, 1.99), "w": rng.uniform(0, 0.5, count)}
    prototype = ROOT.RooDataSet.from_numpy(given, [workspace[name] for name in given])
    toy = workspace["decay"].generate({workspace[name] for name in ("dt", "mixed", "tag")}, ProtoData=prototype)
    assert toy.numEntries() == count
    times.append(time.perf_counter() - start)
print(json.dumps({"seconds": min(times)}))
