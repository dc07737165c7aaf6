"""Cuts and weights, in ROOT's or NumPy's spelling. They are parsed and walked, never executed."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from hepgamma._types import Array
from hepgamma.errors import InputError

MAX_LENGTH = 4000
_OPERATORS: dict[type, Any] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.Mod: np.fmod,
    ast.Pow: np.power,
    ast.USub: np.negative,
    ast.UAdd: np.positive,
    ast.Eq: np.equal,
    ast.NotEq: np.not_equal,
    ast.Lt: np.less,
    ast.LtE: np.less_equal,
    ast.Gt: np.greater,
    ast.GtE: np.greater_equal,
}
_FUNCTIONS: dict[str, np.ufunc] = {
    name: getattr(np, name) for name in ("abs", "fabs", "sqrt", "exp", "log", "log10", "sin", "cos", "tan", "power")
} | {"pow": np.power, "min": np.minimum, "max": np.maximum, "atan2": np.arctan2, "isnan": np.isnan}
# & and | become `and` and `or`, so that `a > 1 & b < 2` means what its author meant.
_SPELLINGS = [
    ("[−–]", "-"),  # as pasted from a paper
    (r"TMath::|std::|\bnp\.", ""),
    (r"&&?", " and "),
    (r"\|\|?", " or "),
    (r"!(?!=)|~", " not "),
    (r"\^", "**"),
    (r"\btrue\b", "1"),
    (r"\bfalse\b", "0"),
    (r"\s+", " "),
]

Column = Callable[[str, int | None], Array]
"""Gives a branch by name, or one element of each of its rows."""


class Expression:
    """Arithmetic and logic on the branches of a tree.

    >>> cut = Expression("abs(m - 5280) < 50 && !veto")
    >>> cut.branches
    ['m', 'veto']
    >>> cut.passes(lambda name, element: np.array({"m": [5300, 5400], "veto": [0, 0]}[name]))
    array([ True, False])
    """

    def __init__(self, text: str) -> None:
        if len(text) > MAX_LENGTH:
            raise InputError(f"An expression of {len(text):,} characters is over the limit of {MAX_LENGTH:,}.")
        self.text, self.branches = text, list[str]()
        parts = text.split("`")
        self._quoted = {f"_quoted_{index}": parts[index] for index in range(1, len(parts) - 1, 2)}
        if len(parts) % 2:
            text = "".join(f" _quoted_{index} " if index % 2 else part for index, part in enumerate(parts))
        for pattern, replacement in _SPELLINGS:
            text = re.sub(pattern, replacement, text)

        def record(name: str, element: int | None) -> Array:
            if name not in self.branches:
                self.branches.append(name)
            return np.zeros(0)

        try:
            self._root = ast.parse(text.strip(), mode="eval").body
            self.values(record)
        except InputError:
            raise
        except (SyntaxError, ValueError, RecursionError, OverflowError, MemoryError) as error:
            raise InputError(
                f"Cannot parse {self.text!r}. Write it like 'abs(B_M - 5280) < 50 && bdt > 0.2', with == for equality."
            ) from error

    def values(self, column: Column) -> Array:
        """The expression's value in every row, or one number if it names no branch."""
        with np.errstate(all="ignore"):
            return np.asarray(self._walk(self._root, column))

    def passes(self, column: Column) -> Array:
        """The expression as a cut."""
        return self._truth(self._root, self.values(column))

    def _walk(self, node: ast.expr, column: Column) -> Any:
        def number(child: ast.expr) -> Any:
            # Unsigned and small integers would wrap around.
            return np.asarray(self._walk(child, column), dtype=float)

        def condition(child: ast.expr) -> Array:
            return self._truth(child, self._walk(child, column))

        match node:
            case ast.Constant(value=int() | float() as value):
                return value
            case ast.Name() | ast.Attribute():
                return column(self._name(node), None)
            case ast.Subscript(value=branch, slice=ast.Constant(value=int() as element)):
                return column(self._name(branch), element)
            case ast.BoolOp(op=op, values=children):
                return reduce(np.logical_and if isinstance(op, ast.And) else np.logical_or, map(condition, children))
            case ast.UnaryOp(op=ast.Not(), operand=child):
                # A flag that is missing is neither true nor false.
                values = self._walk(child, column)
                return ~self._truth(child, values) & ~np.isnan(values)
            case ast.UnaryOp(op=op, operand=child) if type(op) in _OPERATORS:
                return _OPERATORS[type(op)](number(child))
            case ast.BinOp(left=left, op=ast.Mod(), right=ast.Constant(value=int() as divisor)) if 0 < divisor < 2**31:
                # A float cannot hold the last digits of a 64-bit event number.
                values = np.asarray(self._walk(left, column))
                return (
                    np.fmod(values, divisor)
                    if values.dtype in (np.int64, np.uint64)
                    else np.fmod(values, divisor, dtype=float)
                )
            case ast.Constant(value=str()):
                raise InputError(f"In {self.text!r}, text cannot be compared. Give each kind a number in the file.")
            case ast.BinOp(left=left, op=op, right=right) if type(op) in _OPERATORS:
                return _OPERATORS[type(op)](number(left), number(right))
            case ast.Compare(left=left, ops=ops, comparators=others) if all(type(op) in _OPERATORS for op in ops):
                sides = [self._walk(side, column) for side in (left, *others)]
                pairs = zip(ops, sides[:-1], sides[1:], strict=True)
                return reduce(np.logical_and, (_OPERATORS[type(op)](a, b) for op, a, b in pairs))
            case ast.Call(func=ast.Name(id=name), args=arguments, keywords=[]):
                function = _FUNCTIONS.get(name.lower())
                if function is not None and function.nin == len(arguments):
                    return function(*map(number, arguments))
        raise self._unsupported(node)

    def _name(self, node: ast.expr) -> str:
        match node:
            case ast.Name(id=name):
                return self._quoted.get(name, name)
            case ast.Attribute(value=record, attr=field):
                return f"{self._name(record)}.{field}"
        raise self._unsupported(node)

    def _truth(self, node: ast.expr, values: Any) -> Array:
        """A condition or a flag. Other numbers are refused, because `bits & 4` would pass for a logical and."""
        values = np.asarray(values)
        if values.dtype != bool and np.any((values != 0) & (values != 1) & ~np.isnan(values)):
            raise InputError(
                f"In {self.text!r}, {ast.unparse(node)!r} is used as true or false but has values other than 0 and 1. "
                "Compare it with a number."
            )
        return np.asarray(values == 1)

    def _unsupported(self, node: ast.expr) -> InputError:
        return InputError(
            f"In {self.text!r}, {ast.unparse(node)!r} is not supported. Use branches, numbers, + - * / % **, "
            f"comparisons, && || !, and the functions {', '.join(_FUNCTIONS)}. Put a branch with other marks in its "
            "name between backticks."
        )
