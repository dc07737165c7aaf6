"""The two failures that users can mend. The command line shows them without a traceback."""

import difflib
import importlib
from collections.abc import Collection
from typing import Any


class InputError(ValueError):
    """A file, a configuration or a sample cannot be used. The message gives the remedy."""


class FitError(RuntimeError):
    """A fit or a training ended without a result that can be trusted."""


def suggestion(name: str, known: Collection[str]) -> str:
    """The names nearest to a wrong one, or failing that the first few, as a sentence."""
    by_lower_case = {other.lower(): other for other in known}
    if close := difflib.get_close_matches(name.lower(), by_lower_case, n=3):
        return f"Did you mean {' or '.join(repr(by_lower_case[other]) for other in close)}?"
    return f"Choose from: {', '.join(list(known)[:20]) or '(none)'}{', …' if len(known) > 20 else ''}."


def import_extra(module: str, extra: str) -> Any:
    """A module that only an extra installs."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise InputError(f'This needs {error.name}. Install it with: pip install "hepgamma[{extra}]"') from error
