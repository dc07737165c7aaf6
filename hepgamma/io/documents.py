"""Small text files: TOML and JSON."""

from __future__ import annotations

import json
import tomllib
from pathlib import Path
from typing import Any

from hepgamma._types import FilePath
from hepgamma.errors import InputError

MAX_BYTES = 100_000_000


def read_text(path: FilePath) -> str:
    """UTF-8 text, with or without a byte-order mark."""
    try:
        if Path(path).stat().st_size > MAX_BYTES:
            raise InputError(
                f"{path} is over the limit of {MAX_BYTES:,} bytes for a text. Check that it is the right file."
            )
        return Path(path).read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"Cannot open {path}: {error.strerror}. Check the path.") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Check that it is the right file, and save it as UTF-8.") from error


def read_toml(path: FilePath) -> dict[str, Any]:
    """A TOML document."""
    try:
        return tomllib.loads(read_text(path))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f'{path} is not valid TOML: {error}. Text needs straight quotes: key = "value".') from error


def read_json(path: FilePath) -> dict[str, Any]:
    """A JSON object."""
    try:
        found = json.loads(read_text(path))
    except (json.JSONDecodeError, RecursionError) as error:
        raise InputError(f"{path} is truncated, or is not valid JSON: {error}.") from error
    if not isinstance(found, dict):
        raise InputError(f"{path} must hold a JSON object, with named entries.")
    return found
