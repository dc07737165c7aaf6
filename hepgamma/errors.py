"""The two failures that users can mend, and the one warning. The command line shows them without a traceback."""

import difflib
import importlib
from collections.abc import Collection
from typing import Any

_MAX_MESSAGE = 900


class _Failure(Exception):
    """A message stays short, however long the value that it quotes. The remedy stands at its end."""

    def __init__(self, message: str) -> None:
        if len(message) > _MAX_MESSAGE:
            half = _MAX_MESSAGE // 2 - 2
            message = f"{message[:half]} … {message[-half:]}"
        super().__init__(message)


class InputError(_Failure, ValueError):
    """A file, a configuration or a sample cannot be used. The message gives the remedy."""


class FitError(_Failure, RuntimeError):
    """A fit or a training ended without a result that can be trusted."""


class ResultWarning(UserWarning):
    """A result is invalid, or needs a look before it is quoted. Its `warnings` hold the same text."""


def suggestion(name: str, known: Collection[str]) -> str:
    """The names nearest to a wrong one, or failing that the first few, as a sentence."""
    by_lower_case = {other.lower(): other for other in known}
    if close := difflib.get_close_matches(str(name).lower(), by_lower_case, n=3):
        return f"Did you mean {' or '.join(repr(by_lower_case[other]) for other in close)}?"
    return f"Choose from: {', '.join(list(known)[:20]) or '(none)'}{', …' if len(known) > 20 else ''}."


def import_extra(module: str, extra: str) -> Any:
    """A module that only an extra installs."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise InputError(f'This needs {error.name}. Install it with: pip install "hepgamma[{extra}]"') from error
