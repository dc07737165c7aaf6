"""Run a command, and show its progress and its outcome."""

from __future__ import annotations

import itertools
import os
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hepgamma import analysis
from hepgamma.cli.arguments import DEMO_FOLDER, build_parser
from hepgamma.errors import FitError, InputError


def main(arguments: Sequence[str] | None = None) -> int:
    """Returns the exit status: 0, or 2 for bad input, 1 for a failed fit and 130 for an interruption."""
    options = vars(build_parser().parse_args(arguments))
    # oneDNN announces itself whatever the log level, and XLA, which runs the networks, does not need it.
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")
    try:
        print(_run(options.pop("command"), options))
    except (InputError, FitError) as error:
        print(f"hepgamma: error: {error}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    except KeyboardInterrupt:
        print("hepgamma: interrupted", file=sys.stderr)
        return 130
    return 0


def _run(command: str, options: dict[str, Any]) -> str:
    from hepgamma.cli.progress import progress_bars

    with progress_bars() as progress:
        if command == "simulate":
            del options["kind"]
            config = analysis.simulate_dalitz(**options, progress=progress)
            return f"Wrote the ntuples and {config}. Next: hepgamma gamma {shlex.quote(str(config))} --out results"
        if command == "demo":
            del options["angle"]
            options.setdefault("out", _unused_folder(DEMO_FOLDER))
            result = analysis.demo_gamma(**options, progress=progress)
        else:
            result = analysis.measure_gamma(**options, progress=progress)
    rows = [f"{name}: {sample.rows}" for name, sample in result.samples.items()]
    return "\n".join([*rows, "", repr(result), "", f"Report: {Path(options['out'], 'report.html')}"])


def _unused_folder(name: str) -> str:
    candidates = itertools.chain([name], (f"{name}-{number}" for number in itertools.count(2)))
    return next(candidate for candidate in candidates if not os.path.exists(candidate))
