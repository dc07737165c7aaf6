"""Run a command, and show its progress and its outcome."""

from __future__ import annotations

import itertools
import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from hepgamma import analysis
from hepgamma.cli.arguments import DEMO_FOLDER, build_parser
from hepgamma.errors import FitError, InputError

# By name, so that a command loads only what it needs.
_CALLS = {
    "inspect": "inspect_files",
    "gamma": "measure_gamma",
    "charm": "measure_charm",
    "combine": "combine_results",
    "calibrate": "calibrate_tagger",
    "sin2phi1": "measure_sin2phi1",
    "simulate dalitz": "simulate_dalitz",
    "simulate decay-time": "simulate_decay_time",
    "simulate tag-side": "simulate_tag_side",
    "tagger train": "train_tagger",
    "tagger evaluate": "evaluate_tagger",
    "tagger apply": "apply_tagger",
    "tagger export": "export_tagger",
    **{f"study {kind}": f"study_{kind}" for kind in ("closure", "bootstrap", "systematics", "toys", "projection")},
    "demo gamma": "demo_gamma",
    "demo sin2phi1": "demo_sin2phi1",
}


def main(arguments: Sequence[str] | None = None) -> int:
    """Returns the exit status: 0, or 2 for bad input, 1 for a failed fit and 130 for an interruption."""
    options = vars(build_parser().parse_args(arguments))
    for name, value in _environment(options).items():
        os.environ.setdefault(name, value)
    try:
        for text in _run(options.pop("command"), options):
            print(text, flush=True)
    except (InputError, FitError) as error:
        print(f"hepgamma: error: {error}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    except MemoryError:
        print("hepgamma: error: Out of memory. Cut the samples harder, or take a larger machine.", file=sys.stderr)
        return 1
    except BrokenPipeError:  # as in `hepgamma inspect FILE | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except KeyboardInterrupt:
        print("hepgamma: interrupted", file=sys.stderr)
        return 130
    return 0


def _environment(options: dict[str, Any]) -> dict[str, str]:
    settings = {"TF_CPP_MIN_LOG_LEVEL": "3", "ZFIT_DISABLE_TF_WARNINGS": "1"}
    if options["command"] == "tagger":
        # A tagger's operations are small, and run best side by side on a core each.
        settings["TF_NUM_INTRAOP_THREADS"] = str(max((os.cpu_count() or 1) // 4, 1))
    if options.get("kind") != "train":
        # oneDNN announces itself whatever the log level. Only a tagger's training gains enough from it.
        settings["TF_ENABLE_ONEDNN_OPTS"] = "0"
    return settings


def _run(command: str, options: dict[str, Any]) -> Iterator[str]:
    """Carry out a command, and yield what to print as each part ends."""
    from hepgamma.cli.progress import progress_bars

    jobs = [(command, options)]
    if command == "demo":
        angle, out = options.pop("angle"), options.pop("out", None) or _unused_folder(DEMO_FOLDER)
        folders = {angle: out} if angle else {name: Path(out, name) for name in ("gamma", "sin2phi1")}
        jobs = [(f"demo {name}", options | {"out": folder}) for name, folder in folders.items()]
    elif "kind" in options:
        jobs = [(f"{command} {options.pop('kind')}", options)]
    for name, arguments in jobs:
        with progress_bars() as progress:
            outcome = getattr(analysis, _CALLS[name])(**arguments, progress=progress)
        yield _message(name, outcome, arguments.get("out", ""))


def _message(command: str, outcome: Any, out: str) -> str:
    match command.split():
        case ["simulate", "tag-side"]:
            return f"Wrote {out}"
        case ["simulate", _]:
            configs = outcome if isinstance(outcome, list) else [outcome]
            return f"Wrote the ntuples, and to read them: {', '.join(map(str, configs))}"
        case ["tagger", "train"]:
            return f"{outcome!r}\n\nWrote {out}"
        case ["tagger", "apply"]:
            return "\n".join(f"Wrote {path}\n{counts}" for path, counts in outcome.items())
        case ["tagger", "export"] | ["inspect"]:
            return str(outcome)
    return f"{outcome!r}\n\nReport: {Path(out, 'report.html')}\n"


def _unused_folder(name: str) -> str:
    candidates = itertools.chain([name], (f"{name}-{number}" for number in itertools.count(2)))
    return next(candidate for candidate in candidates if not os.path.exists(candidate))
