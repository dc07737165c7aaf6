"""Tables as Markdown and as LaTeX. Whatever a cell holds stays text."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Mapping, Sequence

from pylatexenc.latexencode import unicode_to_latex
from tabulate import tabulate

from hepgamma.validity import VALID, Validity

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
    | {"\\": r"\textbackslash{}", "^": r"\^{}", "~": r"\~{}", "\n": " ", "\r": " ", "[": "{[}", "*": "{*}"}
)
_SUBSCRIPT = re.compile(r"(\$\\[a-z]+\$|\br|\bm)\\_([A-Za-z]+)\b")


def markdown(tables: Tables, validity: Validity = VALID) -> str:
    """A heading and a pipe table for each, and any warnings above them."""

    def escaped(text: str) -> str:
        return re.sub(r"([\\|<>*`\[\]$&~]|(?<!\w)_)", r"\\\1", " ".join(text.split()))

    parts = [f"**{escaped(warning)}**\n" for warning in validity.warnings]
    for title, rows in tables.items():
        table = _formatted([[*map(escaped, row)] for row in rows], "pipe")
        parts.append(f"## {escaped(_marked(title, validity))}\n\n{table}\n")
    return "\n".join(parts)


def latex(tables: Tables, validity: Validity = VALID) -> str:
    """A `table` environment for each, in plain ASCII for pdfLaTeX, and any warnings as comments."""

    def escaped(text: str) -> str:
        return _SUBSCRIPT.sub(r"\1$_\\mathrm{\2}$", "".join(map(_as_latex, text))).replace("$$", "")

    parts = [f"% {escaped(warning)}" for warning in validity.warnings]
    for title, rows in tables.items():
        table = _formatted([[*map(escaped, row)] for row in rows], "latex_raw")
        caption = escaped(_marked(title, validity))
        parts.append(f"\\begin{{table}}\n\\centering\n\\caption{{{caption}}}\n{table}\n\\end{{table}}\n")
    return "\n".join(parts)


def _marked(title: str, validity: Validity) -> str:
    return title if validity.valid else f"INVALID, DO NOT QUOTE: {title}"


def _as_latex(character: str) -> str:
    if character.isascii() or ord(character) in _LATEX:
        return character.translate(_LATEX)
    if unicodedata.decomposition(character).startswith(("<super>", "<sub>")):
        place = "^" if "super" in unicodedata.decomposition(character) else "_"
        return f"${{}}{place}{{\\mbox{{\\scriptsize {_as_latex(unicodedata.normalize('NFKC', character))}}}}}$"
    return unicode_to_latex(
        character, replacement_latex_protection="braces-all", unknown_char_policy="unihex", unknown_char_warning=False
    )


def _formatted(rows: list[list[str]], style: str) -> str:
    alignment = ["left", *["right"] * (len(rows[0]) - 1)]
    return str(tabulate(rows[1:], rows[0], style, disable_numparse=True, colalign=alignment if rows[1:] else None))
