"""Run a command, and show its progress and its outcome."""

from __future__ import annotations

import io
import itertools
import os
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from hepgamma import analysis
from hepgamma.cli.arguments import DEMO_FOLDER, build_parser
from hepgamma.errors import FitError, InputError
from hepgamma.validity import Judged, quietly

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


DONE, FAILED, BAD_INPUT, INVALID = 0, 1, 2, 3
"""The exit statuses. A signal gives 128 plus its number."""
_OUT_OF_MEMORY = "Out of memory. Cut the samples harder, or raise the job's limit."


def main(arguments: Sequence[str] | None = None) -> int:
    """Returns the exit status: 0; 1 for a failed fit, 2 for bad input, and 3 for a result that is invalid."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")  # not every terminal has a γ
    options = vars(build_parser().parse_args(arguments))
    try:
        with _stoppable():
            return _carry_out(options)
    except (InputError, FitError) as error:
        return _failed(str(error), BAD_INPUT if isinstance(error, InputError) else FAILED)
    except MemoryError:
        return _failed(_OUT_OF_MEMORY)
    except BrokenPipeError:  # as in `hepgamma inspect FILE | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return DONE
    except KeyboardInterrupt as stop:
        print("hepgamma: interrupted", file=sys.stderr)
        return 128 + int(stop.args[0] if stop.args else signal.SIGINT)
    except Exception as error:
        if os.environ.get("HEPGAMMA_TRACEBACK"):
            raise
        reason = FitError(" ".join(f"{type(error).__name__}: {error}".split()))
        return _failed(f"{reason} (Check the job's limits. To report a fault, run with HEPGAMMA_TRACEBACK=1.)")


def _failed(message: str, status: int = FAILED) -> int:
    print(f"hepgamma: error: {message}", file=sys.stderr)
    return status


@contextmanager
def _stoppable() -> Iterator[None]:
    """A block that a batch system's SIGTERM ends as Ctrl-C does, so that workers and scratch files are cleared away."""

    def stop(number: int, frame: object) -> None:
        raise KeyboardInterrupt(number)

    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(signal.SIGTERM, stop)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)


def _carry_out(options: dict[str, Any]) -> int:
    from hepgamma.cli.limits import tensorflow_guarded

    for name, value in _environment(options).items():
        os.environ.setdefault(name, value)
    if options["command"] == "inspect" and isinstance(sys.stdout, io.TextIOWrapper) and not sys.stdout.isatty():
        sys.stdout.reconfigure(encoding="utf-8", errors="replace")  # as TOML must be
    status = DONE
    with quietly(), tensorflow_guarded():
        for outcome, text in _run(options.pop("command"), options):
            print(text, flush=True)
            if isinstance(outcome, Judged) and not outcome.valid:
                print("hepgamma: the result is invalid, and must not be quoted. Its warnings say why.", file=sys.stderr)
                status = INVALID
    return status


def _environment(options: dict[str, Any]) -> dict[str, str]:
    from hepgamma.cli.limits import available_cores, thread_settings

    settings = {"TF_CPP_MIN_LOG_LEVEL": "3", "ZFIT_DISABLE_TF_WARNINGS": "1", **thread_settings()}
    if options["command"] == "tagger":
        # A tagger's operations are small, and run best side by side on a core each.
        settings["TF_NUM_INTRAOP_THREADS"] = str(max(available_cores() // 4, 1))
    if options.get("kind") != "train":
        # oneDNN announces itself whatever the log level. Only a tagger's training gains enough from it.
        settings["TF_ENABLE_ONEDNN_OPTS"] = "0"
    return settings


def _run(command: str, options: dict[str, Any]) -> Iterator[tuple[Any, str]]:
    """Carry out a command, and yield each part's outcome and what to print of it."""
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
        yield outcome, _message(name, outcome, arguments.get("out", ""))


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
