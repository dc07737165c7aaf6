"""TOML configurations: reading them, and the keys that every sample has."""

from __future__ import annotations

import glob
import os
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, ValidationInfo, field_validator, model_validator

from hepgamma._types import FilePath
from hepgamma.errors import InputError, suggestion
from hepgamma.io.expression import Expression

_PLAINER = {"missing": "This key is required.", "model_type": "This must be a table, as in { key = ... }."}


class Table(BaseModel):
    """A TOML table that refuses keys it does not know."""

    model_config = ConfigDict(frozen=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, table: Any) -> Any:
        for key in table if isinstance(table, Mapping) else ():
            if key == "blind" and key not in cls.model_fields:
                raise InputError("`blind` belongs at the top of the file, above the first table.")
            if key not in cls.model_fields:
                raise InputError(f"There is no key {key!r}. {suggestion(key, cls.model_fields)}")
        return table

    @classmethod
    def from_dict(cls, table: Mapping[str, Any], folder: FilePath = "", source: str = "the configuration") -> Self:
        """Check a table whose paths are relative to `folder`."""
        try:
            return cls.model_validate(table, context={"folder": os.fspath(folder)})
        except ValidationError as error:
            problems = [
                f"{'.'.join(str(part) for part in problem['loc'] if part != 0) or 'top level'}: "
                + _PLAINER.get(problem["type"], problem["msg"].removeprefix("Value error, "))
                for problem in error.errors()
            ]
            raise InputError(f"In {source}, " + "\n".join(problems)) from None

    @classmethod
    def of(cls, given: FilePath | Mapping[str, Any] | Self) -> Self:
        """A checked table from a TOML file, or from a dict of the same shape."""
        if isinstance(given, str | os.PathLike):
            return cls.from_file(given)
        return cls.from_dict(given) if isinstance(given, Mapping) else given

    @classmethod
    def from_file(cls, path: FilePath) -> Self:
        """Read and check a TOML file. Its paths are relative to the file."""
        try:
            table = tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
        except OSError as error:
            raise InputError(f"Cannot open the configuration {path}: {error.strerror}. Check the path.") from error
        except UnicodeDecodeError as error:
            raise InputError(f"{path} is not UTF-8 text. Give a TOML configuration, saved as UTF-8.") from error
        except tomllib.TOMLDecodeError as error:
            raise InputError(
                f'{path} is not valid TOML: {error}. Text needs straight quotes: key = "value".'
            ) from error
        return cls.from_dict(table, Path(path).absolute().parent, os.fspath(path))


def resolved(path: str, info: ValidationInfo, is_glob: bool = True) -> str:
    """A path or glob of a configuration, as seen from the working directory."""
    if "://" in path:
        return path
    folder, path = (info.context or {}).get("folder", ""), os.path.expanduser(path)
    literal = os.path.join(folder, path)
    return literal if os.path.exists(literal) or not is_glob else os.path.join(glob.escape(folder), path)


class RowSelection(Table):
    """Which rows count, and for how much."""

    cut: str | None = None
    weight: str | None = None

    @field_validator("cut", "weight")
    @classmethod
    def _parses(cls, text: str | None) -> str | None:
        return Expression(text).text if text and text.strip() else None


class SampleTable(RowSelection):
    """Where a sample's rows are. Each of `friends` adds branches to one of `files`."""

    files: list[str]
    tree: str | None = None
    friends: list[str] = Field(default_factory=list)

    @field_validator("files", "friends", mode="before")
    @classmethod
    def _as_list(cls, files: Any) -> Any:
        files = files if isinstance(files, list | tuple) else [files]
        return [os.fspath(file) if isinstance(file, os.PathLike) else file for file in files]

    @field_validator("files", "friends")
    @classmethod
    def _resolve(cls, files: list[str], info: ValidationInfo) -> list[str]:
        return [resolved(file, info) for file in files]
