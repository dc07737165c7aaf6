"""What the peer flows share: training for a fixed time, and the report."""

import json
import math
import sys
import time

import numpy as np

NAME, BUDGET = sys.argv[1], float(sys.argv[3])
POINTS, TEST = (np.load(sys.argv[2])[name].astype(np.float32) for name in ("points", "test"))


def race(step, log_prob, sample, batch_size, rate):
    """`step(batch, rate)` until the time is up, with a cosine decay that ends then. No compilation is counted."""
    batches = POINTS[: len(POINTS) // batch_size * batch_size].reshape(-1, batch_size, 2)
    step(batches[0], 0.0)
    start, steps = time.perf_counter(), 0
    while (done := (time.perf_counter() - start) / BUDGET) < 1:
        steps += 1
        step(batches[steps % len(batches)], rate * min(done / 0.02 + 0.05, 1) * (1 + math.cos(math.pi * done)) / 2)
    found, blocks = {"training": time.perf_counter() - start}, TEST.reshape(-1, 10_000, 2)
    for job, work in (("sampling", lambda block: sample(len(block))), ("evaluation", log_prob)):
        work(blocks[0])
        start = time.perf_counter()
        values = [np.asarray(work(block)) for block in blocks]
        found[job] = time.perf_counter() - start
    print(json.dumps(found | {"log_prob": float(np.mean(values, dtype=float))}))
