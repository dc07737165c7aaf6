"""One self-contained HTML page."""

from __future__ import annotations

import base64
from collections.abc import Mapping, Sequence

import jinja2

from hepgamma.report.drawing import Plot


def render_page(
    title: str,
    notes: Sequence[str],
    tables: Mapping[str, Sequence[Sequence[str]]],
    plots: Sequence[Plot],
    details: Mapping[str, str],
) -> str:
    """The page. A table's first row is its heading. All text is escaped, and the plots are embedded."""
    environment = jinja2.Environment(loader=jinja2.PackageLoader("hepgamma.report", "."), autoescape=True)
    environment.filters["base64"] = lambda data: base64.b64encode(data).decode()
    template = environment.get_template("page.html")
    return template.render(title=title, notes=notes, tables=tables, plots=plots, details=details)
