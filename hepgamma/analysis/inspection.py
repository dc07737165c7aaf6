"""What `hepgamma inspect` does: say what files hold, as a configuration to start from."""

from __future__ import annotations

import os
import re
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import tomli_w

from hepgamma._types import FilePath, Progress, no_progress
from hepgamma.analysis.recognition import Guess, recognise, writer_of
from hepgamma.io.config import FILL_IN
from hepgamma.io.files import open_ntuple, tree_names
from hepgamma.io.paths import is_url, require_files

MAX_FILES, _SHOWN_BRANCHES = 200, 300
_ONCE = ("flavor", "double_tag", "data", FILL_IN)


@dataclass(frozen=True, repr=False)
class Inspection:
    """It prints as TOML: the trees and branches in comments, and then a table for each sample that was recognised."""

    branches: dict[str, list[str]]
    """Of each tree, by its label."""
    text: str

    def __repr__(self) -> str:
        return self.text


def inspect_files(
    files: FilePath | Sequence[FilePath], *, all_branches: bool = False, progress: Progress = no_progress
) -> Inspection:
    """List the trees and branches of files, and guess their configuration from their first rows."""
    found = require_files(files)
    lines, branches, samples = [], dict[str, list[str]](), list[tuple[Guess, list[str]]]()
    for file in found[:MAX_FILES]:
        for tree in tree_names(file):
            with open_ntuple(file, tree) as ntuple:
                guess = recognise(ntuple, f"{tree or ''} {os.path.basename(file)}")
            lines += _comment(f"{ntuple.label}: {ntuple.entries:,} rows, {writer_of(ntuple, tree)}")
            if ntuple.branches not in branches.values():
                hidden = 0 if all_branches else max(len(ntuple.branches) - _SHOWN_BRANCHES, 0)
                shown = ", ".join(ntuple.branches[: len(ntuple.branches) - hidden])
                lines += _comment(shown + f", and {hidden:,} more (see --all-branches)" * bool(hidden), "    ")
            branches[ntuple.label] = ntuple.branches
            guess = replace(guess, keys=({"tree": tree} if tree else {}) | guess.keys)
            path = file if is_url(file) else os.path.abspath(file)
            if twin := next((paths for other, paths in samples if other == guess), None):
                twin.append(path)
            elif ntuple.entries:
                samples.append((guess, [path]))
    if len(found) > MAX_FILES:
        lines += _comment(
            f"CHECK: only the first {MAX_FILES} of the {len(found):,} files were opened and are named below."
        )
    return Inspection(branches, "\n".join([*lines, *_tables(samples)]))


def _tables(samples: Sequence[tuple[Guess, list[str]]]) -> Iterator[str]:
    roles: list[str] = []
    for guess, files in samples:
        yield ""
        if guess.role is None:
            yield from _comment(f"{guess.keys.get('tree', '')} of {files[0]}: {' '.join(guess.remarks)}".strip())
            continue
        is_repeated = guess.role not in _ONCE and sum(other.role == guess.role for other, _ in samples) > 1
        keys = {"files": files if files[1:] else files[0], **guess.keys}
        table = [
            f"[[{guess.role}]]" if is_repeated else f"[{guess.role}]",
            *(f"{key} = {_inline(value)}" for key, value in keys.items()),
        ]
        # One configuration has one [flavor], and serves one angle.
        if (guess.role in _ONCE and guess.role in roles) or (roles and ("data" in roles) != (guess.role == "data")):
            yield from ("# This sample needs a configuration of its own:", *(f"# {line}" for line in table))
            continue
        roles.append(guess.role)
        yield from table
        for remark in guess.remarks:
            yield from _comment(remark)
    if roles and "data" not in roles:
        if "b" not in roles:
            yield "\n# For γ, add a [b] table."
        elif not {"flavor", "cp_even", "cp_odd"} <= set(roles):
            yield "\n# Add [flavor], [cp_even], [cp_odd] and [double_tag], or run with --inputs or --method amplitude."


def _inline(value: Any) -> str:
    if isinstance(value, dict):
        return f"{{ {', '.join(f'{key} = {_inline(one)}' for key, one in value.items())} }}"
    if isinstance(value, list):
        return f"[{', '.join(map(_inline, value))}]"
    return tomli_w.dumps({"value": value}).removeprefix("value = ").rstrip("\n")


def _comment(text: str, indent: str = "") -> list[str]:
    printable = re.sub(r"[\x00-\x1f\x7f]", " ", text)
    start = f"# {indent}"
    return textwrap.wrap(
        printable, 120, initial_indent=start, subsequent_indent=start, break_long_words=False, break_on_hyphens=False
    )
