"""Time every feature through each interface, and against its peers. Prints the tables of docs/performance.md.

    python benchmarks/run.py [--torch PYTHON] [--root PYTHON] [--roofit COMMAND] [--sizes SIZE ...] [WORD ...]

--torch has torch, nflows, zuko and weaver-core, and --root has ROOT. `COMMAND cp|calibration --save STEM` must fit a
toy in RooFit, and write STEM.npz and STEM.json like the roofit-* files in HEPGAMMA_REFERENCE_DATA. A peer that is
missing is skipped by name. WORDs choose the jobs whose function names contain one.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from harness import COMPARISONS, SIZES, TIMINGS, load_jobs
from tabulate import tabulate

_TIMEOUT = 1800


def in_new_process(name, size, settings):
    """What a job printed last, or why it failed."""
    command = [sys.executable, Path(__file__).with_name("harness.py"), name, size, json.dumps(settings)]
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=_TIMEOUT)
    except subprocess.TimeoutExpired:
        return f"over {_TIMEOUT} s"
    found = f"failed: {done.stderr[-1500:]}" if done.returncode else json.loads(done.stdout.splitlines()[-1])
    print(name, size, found, file=sys.stderr, flush=True)
    return found


def short(number):
    return f"{number:,.0f}" if number >= 9.95 else f"{number:.2g}"


def timing_cell(found):
    if isinstance(found, str):
        return found.splitlines()[0]
    warm = f" / {short(found['warm'])}" if found["warm"] else ""
    return f"{short(found['cold'])}{warm} s, {found['peak']:.1f} GB"


def comparison_row(found):
    if "skipped" in found:
        return [found["job"], found["peer"], "", "skipped", "", found["target"]]
    times = [f"{short(found[who])} s" for who in ("ours", "theirs")]
    return [found["job"], found["peer"], *times, short(found["theirs"] / found["ours"]), found["target"]]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("words", nargs="*", metavar="WORD")
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=SIZES)
    parser.add_argument("--folder", help="keep the generated inputs here, for the next run")
    for peer in ("torch", "root", "roofit"):
        parser.add_argument(f"--{peer}")
    options, scratch = parser.parse_args(), tempfile.TemporaryDirectory()
    settings = vars(options) | {"folder": os.path.abspath(options.folder or scratch.name)}
    os.makedirs(settings["folder"], exist_ok=True)
    load_jobs()

    def chosen(jobs):
        return {name: job for name, job in jobs.items() if any(word in name for word in options.words or [""])}

    timings, comparisons, failed = [], [], []
    for name, job in chosen(TIMINGS).items():
        found = {size: in_new_process(name, size, settings) for size in options.sizes if size in job.sizes}
        failed += [name for one in found.values() if isinstance(one, str)]
        timings.append(
            [job.title, job.interface, *(timing_cell(found[size]) if size in found else "" for size in SIZES)]
        )
    for name in chosen(COMPARISONS) if "paper" in options.sizes else ():
        found = in_new_process(name, "paper", settings)
        failed += [name] * isinstance(found, str)
        comparisons += [] if isinstance(found, str) else map(comparison_row, found)
    print(tabulate(comparisons, ["Job", "Peer", "hepgamma", "Peer's", "Ratio", "Target"], "github"), end="\n\n")
    print(tabulate(timings, ["Job", "Interface", "Small", "Papers' size", "Ten times"], "github"))
    sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
