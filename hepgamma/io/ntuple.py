"""Named branches, from a file or from memory, read in chunks as checked columns."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Collection, Iterator, Mapping
from functools import partial
from typing import Any

import awkward as ak
import numpy as np

from hepgamma._types import Array
from hepgamma.errors import InputError, suggestion
from hepgamma.io.config import RowSelection
from hepgamma.io.expression import Expression
from hepgamma.io.rows import RowCounts

CHUNK_ROWS = 250_000
MAX_ROWS = 500_000_000
Reader = Callable[[int, int], ak.Array]
"""Gives a branch's rows from a start to a stop."""


def check_signs(labels: Array, name: str, source: str) -> None:
    """Refuse a flag of 0 and 1, which would lose every row of one flavour, and a column that is no label at all."""
    is_flag = len(labels) and labels.min() == 0 < labels.max() and np.mean(labels == 0) > 0.25
    if is_flag or np.any(labels != np.rint(labels)):
        raise InputError(
            f"{name} in {source} runs from {labels.min():g} to {labels.max():g}. It must be a charge "
            "or a PDG code, whose sign tells a particle from its antiparticle."
        )


class Ntuple:
    """One tree of one open file, whose UUID is its `identity`, or arrays in memory."""

    def __init__(self, label: str, entries: int, readers: Mapping[str, Reader], identity: str = "") -> None:
        self.label, self.entries, self.identity, self._readers = label, entries, identity, readers
        self.branches = list(readers)
        if self.entries > MAX_ROWS:
            raise InputError(f"{self.label} has {self.entries:,} rows, over the limit of {MAX_ROWS:,}. Skim it first.")

    @classmethod
    def of_arrays(cls, given: Any) -> Ntuple:
        """The fields of an awkward array, or the entries of a dict. Nested fields are named like "track.px"."""

        def leaves(name: str, values: ak.Array) -> Iterator[tuple[str, ak.Array]]:
            for field in values.fields:
                yield from leaves(f"{name}.{field}".lstrip("."), values[field])
            if not values.fields:
                yield name, values

        def part(values: ak.Array, start: int, stop: int) -> ak.Array:
            return values[start:stop]

        try:
            arrays = ak.Array(dict(given) if hasattr(given, "keys") else given)
        except (TypeError, ValueError) as error:
            raise InputError("Give an awkward array of records, or a dict of equally long arrays.") from error
        return cls("the arrays", len(arrays), {name: partial(part, values) for name, values in leaves("", arrays)})

    def with_friend(self, friend: Ntuple) -> Ntuple:
        """This tree and the branches of another, row for row. A name that both have cannot be read."""
        if friend.entries != self.entries:
            raise InputError(
                f"{self.label} has {self.entries:,} rows, but its friend {friend.label} has {friend.entries:,}. "
                "Check that they belong together."
            )

        def ambiguous(branch: str, start: int, stop: int) -> ak.Array:
            raise InputError(f"Both {self.label} and its friend {friend.label} have {branch!r}. Rename the friend's.")

        shared = {branch: partial(ambiguous, branch) for branch in self._readers.keys() & friend.branches}
        return Ntuple(self.label, self.entries, {**self._readers, **friend._readers, **shared}, self.identity)

    def checksum(self) -> str:
        """What stands in for the identity of arrays in memory."""
        value = 0
        for branch in self.branches:
            for buffer in ak.to_buffers(ak.to_packed(self.read(branch, 0, self.entries)))[2].values():
                value = zlib.crc32(np.ascontiguousarray(buffer).data, value)
        return f"{value:08x}"

    def require(self, branches: Collection[str]) -> None:
        """Refuse a name that is no branch."""
        for branch in branches:
            if branch not in self._readers:
                raise InputError(f"{self.label} has no branch {branch!r}. {suggestion(branch, self.branches)}")

    def read(self, branch: str, start: int, stop: int) -> ak.Array:
        """Some rows of a branch, as they are stored."""
        return self._readers[branch](start, stop)

    def chunks(
        self,
        columns: Mapping[str, str],
        table: RowSelection,
        rows: RowCounts,
        may_be_nan: Collection[str] = (),
        size: int | None = None,
    ) -> Iterator[dict[str, Array]]:
        """The rows that pass the table's cut and are finite, as float64, counted in `rows`.

        `columns` maps the names wanted to branches or expressions. The chunks also have "row", which
        numbers the rows read across files, and "weight" if the table has one. A branch that holds an
        array in each row, as refitted momenta do, gives its first element.
        """
        texts = {**columns, **({"weight": table.weight} if table.weight else {})}
        plain = {name: text for name, text in texts.items() if text in self.branches and name != "weight"}
        computed = {name: Expression(text) for name, text in texts.items() if name not in plain}
        cut = Expression(table.cut) if table.cut else None
        needed = [*plain.values(), *(name for part in (*computed.values(), cut) if part for name in part.branches)]
        self.require(needed)
        size = size or CHUNK_ROWS
        for start in range(0, self.entries, size):
            count = min(size, self.entries - start)
            arrays = {name: self.read(name, start, start + count) for name in set(needed)}
            column = partial(self._column, arrays)
            chunk = {name: column(branch, 0 if arrays[branch].ndim > 1 else None) for name, branch in plain.items()}
            chunk |= {name: np.broadcast_to(expression.values(column), count) for name, expression in computed.items()}
            chunk = {name: values.astype(float, copy=False) for name, values in chunk.items()}
            chunk["row"] = rows.read + np.arange(count)
            rows.read += count
            if cut:
                chunk = rows.keep(chunk, np.broadcast_to(cut.passes(column), count), "failed the cut")
            yield rows.keep_finite(chunk, may_be_nan)

    def _column(self, arrays: Mapping[str, ak.Array], branch: str, element: int | None) -> Array:
        values = arrays[branch]
        if values.ndim == 1 and element is not None:
            raise InputError(f"{branch!r} in {self.label} is one number per row. Remove the [{element}].")
        if values.ndim > 1 and element is None:
            raise InputError(f"{branch!r} in {self.label} is an array in each row. Pick an element: {branch}[0].")
        if element is not None:
            values = ak.fill_none(ak.firsts(values[:, element:]), np.nan)
        flat = ak.to_numpy(values) if values.ndim == 1 else None
        if flat is None or flat.dtype.kind not in "biuf":
            raise InputError(
                f"{branch!r} in {self.label} holds {arrays[branch].type.content}. Name a branch of numbers."
            )
        return np.asarray(flat)
