"""Named branches, from a file or from memory, read in chunks as checked columns."""

from __future__ import annotations

import difflib
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import AbstractContextManager
from functools import partial

import awkward as ak
import numpy as np

from hepgamma._types import Array
from hepgamma.errors import InputError, suggestion
from hepgamma.io.config import RowSelection
from hepgamma.io.expression import Expression
from hepgamma.io.rows import RowCounts

CHUNK_ROWS = 250_000
MAX_ROWS = 500_000_000
EVENT_NUMBERS = ("__event__", "eventNumber", "EVENTNUMBER")
"""As basf2, DecayTreeTuple and FunTuple name them."""
# basf2 writes `extraInfo(qrGNN)` to ROOT as `extraInfo__boqrGNN__bc`, and to Parquet and CSV as it is.
_CODES = {"(": "bo", ")": "bc", ",": "cm", " ": "sp", ":": "cl", "+": "pl", "-": "mi", "*": "mu", "/": "sl"}
_CODES |= {".": "pt", "=": "eq", "<": "st", ">": "gt", "[": "so", "]": "sc"}
_MANGLING = {ord(mark): f"__{code}" for mark, code in _CODES.items()}
ZFIT_WEIGHTS = "__zfit_weight__"
_SENTINELS = (-99, -999, -9999, -99999)
_CANDIDATES = "__ncandidates__"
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
    """One tree of one open file, or arrays in memory. Its `identity` is a UUID or a checksum."""

    def __init__(self, label: str, entries: int, readers: Mapping[str, Reader], identity: str = "") -> None:
        self.label, self.entries, self.identity, self._readers = label, entries, identity, readers
        self.branches, self._own_weight = list(readers), ZFIT_WEIGHTS if ZFIT_WEIGHTS in readers else None
        self._by_mangled = {name.translate(_MANGLING): name for name in readers}
        if self.entries > MAX_ROWS:
            raise InputError(f"{self.label} has {self.entries:,} rows, over the limit of {MAX_ROWS:,}. Skim it first.")

    @property
    def event_column(self) -> dict[str, str]:
        """The entry for `chunks` that reads the event number as "event", if a branch has it."""
        return next(({"event": name} for name in EVENT_NUMBERS if name in self._readers), {})

    def guarded(self, guard: Callable[[], AbstractContextManager[None]]) -> Ntuple:
        """The same branches, each read inside a block that explains what goes wrong."""

        def read(branch: str, start: int, stop: int) -> ak.Array:
            with guard():
                return self.read(branch, start, stop)

        return Ntuple(self.label, self.entries, {name: partial(read, name) for name in self.branches}, self.identity)

    def with_friend(self, friend: Ntuple) -> Ntuple:
        """This tree and the branches of another, row for row. A branch that both have must be the same."""
        if friend.entries != self.entries:
            raise InputError(
                f"{self.label} has {self.entries:,} rows, but its friend {friend.label} has {friend.entries:,}. "
                "Check that they belong together."
            )

        def shared(branch: str, start: int, stop: int) -> ak.Array:
            values = self.read(branch, start, stop)
            if not ak.array_equal(values, friend.read(branch, start, stop), equal_nan=True, dtype_exact=False):
                remedy = "They do not belong together" if branch in EVENT_NUMBERS else "Rename the friend's"
                raise InputError(
                    f"Both {self.label} and its friend {friend.label} have {branch!r}, with other values. {remedy}."
                )
            return values

        both = {branch: partial(shared, branch) for branch in self._readers.keys() & friend.branches}
        return Ntuple(self.label, self.entries, {**self._readers, **friend._readers, **both}, self.identity)

    def find(self, name: str) -> str | None:
        """The branch of this name, which may be written with or without basf2's mangling."""
        return name if name in self._readers else self._by_mangled.get(name.translate(_MANGLING))

    def by_candidate(self) -> Ntuple:
        """One row for each candidate, if this is basf2's tree with a row for each event and arrays of candidates."""
        if _CANDIDATES not in self.branches or "__candidate__" in self.branches or not self.entries:
            return self
        counts = ak.to_numpy(self.read(_CANDIDATES, 0, self.entries)).astype(np.int64)
        starts = np.append(0, np.cumsum(counts))

        def read(branch: str, start: int, stop: int) -> ak.Array:
            first, last = int(np.searchsorted(starts, start, "right")) - 1, int(np.searchsorted(starts, stop))
            values, own = self.read(branch, first, last), counts[first:last]
            if values.ndim > 1 and not ak.all(ak.num(values) == own):
                raise InputError(
                    f"{branch!r} in {self.label} does not have {_CANDIDATES} values in each row. Name another."
                )
            flat = ak.flatten(values) if values.ndim > 1 else values[np.repeat(np.arange(len(own)), own)]
            return flat[start - starts[first] : stop - starts[first]]

        if not any(self.read(name, 0, 1).ndim > 1 for name in self.branches if not name.startswith("__")):
            return self
        return Ntuple(self.label, int(starts[-1]), {name: partial(read, name) for name in self.branches}, self.identity)

    def require(self, branches: Collection[str]) -> None:
        """Refuse a name that is no branch."""
        for branch in branches:
            if not self.find(branch):
                raise InputError(f"{self.label} has no branch {branch!r}. {suggestion(branch, self.branches)}")

    def read(self, branch: str, start: int, stop: int) -> ak.Array:
        """Some rows of a branch, as they are stored."""
        return self._readers[self.find(branch) or branch](start, stop)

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
        weight = table.weight or self._own_weight
        texts = {**columns, **({"weight": weight} if weight else {})}
        plain = {name: text for name, text in texts.items() if self.find(text) and name != "weight"}
        computed = {name: self._expression(text) for name, text in texts.items() if name not in plain}
        cut = Expression(table.cut) if table.cut else None
        needed = [*plain.values(), *(name for part in (*computed.values(), cut) if part for name in part.branches)]
        self.require(needed)
        size = size or CHUNK_ROWS
        for start in range(0, self.entries, size):
            count = min(size, self.entries - start)
            arrays = {name: self.read(name, start, start + count) for name in dict.fromkeys(needed)}
            column = partial(self._column, arrays)
            chunk = {name: column(branch, 0 if arrays[branch].ndim > 1 else None) for name, branch in plain.items()}
            chunk |= {name: np.broadcast_to(expression.values(column), count) for name, expression in computed.items()}
            chunk = {name: values.astype(float, copy=False) for name, values in chunk.items()}
            chunk["row"] = rows.read + np.arange(count)
            rows.read += count
            if cut:
                chunk = rows.keep(chunk, np.broadcast_to(cut.passes(column), count), "failed the cut")
            if weight:
                chunk = rows.keep(chunk, ~np.isin(chunk["weight"], _SENTINELS), "the weight is a sentinel such as −999")
            yield rows.keep_finite(chunk, may_be_nan)

    def _expression(self, text: str) -> Expression:
        try:
            return Expression(text)
        except InputError as error:
            close = difflib.get_close_matches(text.translate(_MANGLING), self._by_mangled, n=1, cutoff=0.8)
            if not close:
                raise
            raise InputError(
                f"{self.label} has no branch {text!r}. Did you mean {self._by_mangled[close[0]]!r}?"
            ) from error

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
