"""Tables as Markdown and as LaTeX. Whatever a cell holds stays text."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

from tabulate import tabulate

Tables = Mapping[str, Sequence[Sequence[str]]]
"""By title, each with a first row of headings."""
_MATH = {
    **{"γ": r"\gamma", "δ": r"\delta", "σ": r"\sigma", "τ": r"\tau", "φ": r"\phi", "ε": r"\varepsilon", "π": r"\pi"},
    **{"Δ": r"\Delta", "±": r"\pm", "°": r"^\circ", "−": "-", "×": r"\times", "→": r"\to", "√": r"\surd", "′": "'"},
    **{"<": "<", ">": ">", "|": "|", "≤": r"\le", "²": "^2", "χ": r"\chi", "ψ": r"\psi", "ξ": r"\xi"},
}
_LATEX = str.maketrans(
    {symbol: f"${command}$" for symbol, command in _MATH.items()}
    | {special: "\\" + special for special in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "^": r"\^{}", "~": r"\~{}", "\n": " ", "[": "{[}", "*": "{*}"}
)
_SUBSCRIPT = re.compile(r"(\$\\[a-z]+\$|\br|\bm)\\_([A-Za-z]+)\b")


def markdown(tables: Tables) -> str:
    """A heading and a pipe table for each."""

    def escaped(text: str) -> str:
        return re.sub(r"([\\|<>*`\[\]$&~]|(?<!\w)_)", r"\\\1", " ".join(text.split()))

    return "\n".join(
        f"## {escaped(title)}\n\n{_formatted([[*map(escaped, row)] for row in rows], 'pipe')}\n"
        for title, rows in tables.items()
    )


def latex(tables: Tables) -> str:
    """A `table` environment for each, in plain ASCII for pdfLaTeX."""

    def escaped(text: str) -> str:
        return _SUBSCRIPT.sub(r"\1$_\\mathrm{\2}$", text.translate(_LATEX)).replace("$$", "")

    return "\n".join(
        f"\\begin{{table}}\n\\centering\n\\caption{{{escaped(title)}}}\n"
        f"{_formatted([[*map(escaped, row)] for row in rows], 'latex_raw')}\n\\end{{table}}\n"
        for title, rows in tables.items()
    )


def _formatted(rows: list[list[str]], style: str) -> str:
    alignment = ["left", *["right"] * (len(rows[0]) - 1)]
    return str(tabulate(rows[1:], rows[0], style, disable_numparse=True, colalign=alignment if rows[1:] else None))
