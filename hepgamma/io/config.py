"""TOML configurations: reading them, and the keys that every sample has."""

from __future__ import annotations

import glob
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, ValidationInfo, field_validator, model_validator

from hepgamma._types import FilePath
from hepgamma.errors import InputError, suggestion
from hepgamma.io.documents import read_toml
from hepgamma.io.expression import Expression

if TYPE_CHECKING:
    from hepgamma.io.ntuple import Ntuple

FILL_IN = "FILL_IN"
"""What `hepgamma inspect` writes where it cannot tell."""
_PLAINER = {"missing": "This key is required.", "model_type": "This must be a table, as in { key = ... }."}


class Table(BaseModel):
    """A TOML table that refuses keys it does not know."""

    model_config = ConfigDict(frozen=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, table: Any) -> Any:
        for key in table if isinstance(table, Mapping) else ():
            if key == FILL_IN or (isinstance(table[key], str) and table[key] == FILL_IN):
                raise InputError(
                    f"Replace {FILL_IN}" + (" by the table's name." if key == FILL_IN else f" in `{key}`.")
                )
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
        return cls.from_dict(read_toml(path), Path(path).absolute().parent, os.fspath(path))


class VariedTable(Table):
    """A configuration with any number of `[[variation]]` tables, for `study systematics`.

    Each has a `source`, perhaps a `name`, and the keys that differ from the configuration's own.
    """

    variation: list[dict[str, Any]] | None = None

    @model_validator(mode="wrap")
    @classmethod
    def _complete_variations(cls, table: Any, validate: Callable[[Any], Self], info: ValidationInfo) -> Self:
        checked = validate(table)
        if not (isinstance(table, Mapping) and checked.variation):
            return checked
        base = {key: value for key, value in table.items() if key != "variation"}
        complete: list[dict[str, Any]] = []
        for number, given in enumerate(checked.variation, 1):
            changes = dict(given)
            source = changes.pop("source", None)
            if not (isinstance(source, str) and source.strip() and changes.keys() - {"name"}) or "blind" in changes:
                raise InputError(
                    f'Variation {number} needs a `source`, such as "alignment", and the keys that it changes, such as '
                    'data.files = "other.root". It cannot change `blind`.'
                )
            name = str(changes.pop("name", 1 + sum(one["source"] == source for one in complete)))
            if any((one["source"], one["name"]) == (source, name) for one in complete):
                raise InputError(f"Two variations of {source!r} have the name {name!r}. Rename one.")
            varied = cls.from_dict(merged(base, changes), (info.context or {}).get("folder", ""), f"variation {number}")
            complete.append({"source": source, "name": name} | varied.model_dump(exclude_none=True))
        return checked.model_copy(update={"variation": complete})

    def variations(self) -> dict[tuple[str, str], Self]:
        """The whole configuration for each (source, name)."""
        return {
            (one["source"], one["name"]): self.from_dict({key: one[key] for key in one.keys() - {"source", "name"}})
            for one in self.variation or ()
        }

    def changed(self, changes: Mapping[str, Any]) -> Self:
        """A copy with these keys replaced, and without variations."""
        return self.from_dict(merged(self.model_dump(exclude_none=True, exclude={"variation"}), changes))


def merged(base: Any, changes: Any) -> Any:
    """A table with the keys of another put in, at any depth. Changes to a list of tables go into each of them."""
    if not isinstance(changes, Mapping):
        return changes
    if isinstance(base, list):
        return [merged(table, changes) for table in base]
    base = base if isinstance(base, Mapping) else {}
    return {**base, **{key: merged(base.get(key), value) for key, value in changes.items()}}


def resolved(path: str, info: ValidationInfo, is_glob: bool = True) -> str:
    """A path or glob of a configuration, as seen from the working directory."""
    if "://" in path:
        return path
    folder, path = (info.context or {}).get("folder", ""), os.path.expanduser(path)
    literal = os.path.join(folder, path)
    return literal if os.path.exists(literal) or not is_glob else os.path.join(glob.escape(folder), path)


class InMemory(str):
    """Arrays in the place of a file. As text, it names them by their checksum."""

    ntuple: Ntuple

    @classmethod
    def of(cls, arrays: Any) -> InMemory:
        """From what `arrays_ntuple` takes."""
        if not hasattr(arrays, "__len__") and not hasattr(arrays, "obs"):
            raise InputError("This must be a path in quotes, a glob, or a list of them.")
        from hepgamma.io.arrays import arrays_ntuple

        ntuple = arrays_ntuple(arrays)
        named = cls(f"the arrays {ntuple.identity}")
        named.ntuple = ntuple
        return named


class RowSelection(Table):
    """Which rows count, and for how much."""

    cut: str | None = None
    weight: str | None = None

    @field_validator("cut", "weight")
    @classmethod
    def _parses(cls, text: str | None) -> str | None:
        return Expression(text).text if text and text.strip() else None


class SampleTable(RowSelection):
    """Where a sample's rows are. Each of `friends` adds branches to one of `files`. In Python they can be arrays."""

    files: list[Any]
    tree: str | None = None
    friends: list[str] = Field(default_factory=list)

    @field_validator("files", "friends", mode="before")
    @classmethod
    def _as_list(cls, files: Any) -> Any:
        files = files if isinstance(files, list | tuple) else [files]
        return [os.fspath(file) if isinstance(file, str | os.PathLike) else InMemory.of(file) for file in files]

    @field_validator("files", "friends")
    @classmethod
    def _resolve(cls, files: list[str], info: ValidationInfo) -> list[str]:
        return [file if isinstance(file, InMemory) else resolved(file, info) for file in files]
