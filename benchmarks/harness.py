"""The list of jobs, and the process in which one of them is measured."""

import contextlib
import importlib
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from types import SimpleNamespace

import psutil

SIZES = ("small", "paper", "tenfold")
SEED = 2027  # no default of hepgamma was chosen on its samples
TIMINGS, COMPARISONS = {}, {}
settings = {}
_NO_SECOND_CALL = 20  # seconds; beyond that, start-up hardly counts


def timing(title, interface, *counts):
    """Marks `job(count)`, which prepares its input and returns the work to time, or a command line's arguments."""

    def register(job):
        sizes = {size: count for size, count in zip(SIZES, counts, strict=False) if count}
        TIMINGS[job.__name__] = SimpleNamespace(title=title, interface=interface, sizes=sizes, prepare=job)
        return job

    return register


def comparison(job):
    """Marks a generator of `versus` rows."""
    COMPARISONS[job.__name__] = job
    return job


def versus(job, peer, target, ours=None, theirs=None):
    """A row of seconds. Without them the peer is missing."""
    return {"job": job, "peer": peer, "target": target} | (
        {"ours": ours, "theirs": theirs} if theirs else {"skipped": True}
    )


def seconds(work, repeats=1):
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return sorted(times)[repeats // 2]


def run_peer(python, script, *arguments):
    """The JSON that a peer's script prints last, or None if its environment or a package of it is missing."""
    if not python:
        return None
    command = [python, Path(__file__).parent / "peers" / script, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True)
    if "ModuleNotFoundError" in done.stderr:
        return None
    if done.returncode:
        raise RuntimeError(done.stderr)
    return json.loads(done.stdout.splitlines()[-1])


def made(name, *arguments):
    """The path of what a hepgamma command writes. It runs only once."""
    path = Path(settings["folder"], name)
    if not (marker := path.with_name(f"{name}.done")).exists():
        hepgamma(*arguments, "--out", path, "--overwrite")
        marker.touch()
    return path


def scratch(name="out"):
    return Path(tempfile.mkdtemp(dir=settings["scratch"]), name)


def hepgamma(*arguments, status=0):
    """Run a command. Returns the peak of the summed memory of its processes, in bytes."""
    with tempfile.TemporaryFile("w+") as log:
        process, peak = (
            psutil.Popen([sys.executable, "-m", "hepgamma", *map(str, arguments)], stdout=log, stderr=log),
            0,
        )
        while process.poll() is None:
            with contextlib.suppress(psutil.Error):
                peak = max(peak, sum(one.memory_info().rss for one in (process, *process.children(recursive=True))))
            with contextlib.suppress(psutil.TimeoutExpired):
                process.returncode = process.wait(0.05)
        log.seek(0)
        assert process.returncode == status, log.read()
    return peak


def load_jobs():
    for module in ("flows", "gamma", "decay_time", "taggers", "files"):
        importlib.import_module(f"jobs.{module}")


def measure(name, size):
    if name in COMPARISONS:
        return list(COMPARISONS[name]())
    import resource

    work, peaks = TIMINGS[name].prepare(TIMINGS[name].sizes[size]), []
    if not callable(work):
        return {"cold": seconds(lambda: peaks.append(hepgamma(*work))), "warm": None, "peak": peaks[0] / 1e9}
    cold = seconds(work)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    return {
        "cold": cold,
        "warm": seconds(work, 5 if cold < 0.5 else 1) if cold < _NO_SECOND_CALL else None,
        "peak": peak,
    }


if __name__ == "__main__":
    import harness  # the jobs register there, and not in __main__

    with tempfile.TemporaryDirectory() as folder:
        harness.settings.update(json.loads(sys.argv[3]), scratch=folder)
        harness.load_jobs()
        print(json.dumps(harness.measure(*sys.argv[1:3])))
