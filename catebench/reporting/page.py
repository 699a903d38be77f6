"""Self-contained HTML pages: all text is escaped, figures are inlined, and no script or request is allowed.

A page's template is in ``catebench/reporting/templates``, extends ``page.html`` and defines its ``content`` block.
``macros.html`` provides ``table(frame)`` and ``figure(uri, caption)``.
"""

import base64
import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jinja2

from catebench.core.files import write_file

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Okabe and Ito's palette, whose colors are distinguishable under color blindness.
COLORS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#999999")

_TEMPLATE_DIRECTORY = Path(__file__).resolve().parent / "templates"
_MATPLOTLIB_STYLE: Any = {
    "font.size": 10,
    "text.parse_math": False,  # a label may contain dollar signs
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.prop_cycle": f"cycler(color={list(COLORS)})",
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e8e8e8",
    "legend.frameon": False,
    "svg.fonttype": "none",  # the browser renders the text, in any writing system
    "svg.hashsalt": "catebench",
}


@contextmanager
def create_figure(width: float = 5.0, height: float = 3.4) -> Iterator["Figure"]:
    """Yield a figure in the pages' style, with its size in inches. Draw and save or encode it within the block."""
    import matplotlib
    from matplotlib.figure import Figure

    with matplotlib.rc_context(_MATPLOTLIB_STYLE):
        yield Figure(figsize=(width, height), layout="constrained")


def encode_figure(figure: "Figure") -> str:
    """Encode `figure` as an SVG data URI for an ``img`` element."""
    buffer = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(buffer, format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(buffer.getvalue()).decode()


def write_page(template: str, path: Path, title: str, **values: Any) -> Path:
    """Render a page, and return `path`.

    Parameters
    ----------
    template : str
        The name of a file in the template directory.
    path : Path
        The HTML file to write.
    title : str
        The page's title and first heading.
    **values
        The template's variables.
    """
    loader = jinja2.FileSystemLoader(_TEMPLATE_DIRECTORY)
    environment = jinja2.Environment(
        loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    return write_file(path, environment.get_template(template).render(title=title, **values))
