"""What every HTML report shares: templates, charts and the notebook view."""

from __future__ import annotations

import io
import threading
import warnings
from collections.abc import Callable

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from matplotlib import style
from matplotlib.figure import Figure

from trainedon.report.words import printable, probability

# Told apart with any colour blindness. base.html has the same colours.
ORANGE, BLUE, GREY, INK = "#c2510a", "#1768ac", "#66707a", "#1c2329"

_CHART_STYLE = {
    "axes.edgecolor": GREY,
    "axes.labelcolor": INK,
    "axes.spines.right": False,
    "axes.spines.top": False,
    # The first ships with matplotlib, so every machine lays a chart out alike.
    "font.sans-serif": ["DejaVu Sans", "Helvetica", "Arial"],
    "font.size": 10,
    "legend.frameon": False,
    "svg.fonttype": "none",  # text stays text: searchable, and in any script the browser has
    "svg.hashsalt": "trainedon",  # the same chart gives the same bytes
    "text.color": INK,
    "text.parse_math": False,
    "xtick.color": GREY,
    "ytick.color": GREY,
}
_styling = threading.Lock()  # matplotlib keeps its style in one place for all threads


def _shown(value: object) -> object:
    return value if isinstance(value, Markup) else printable(value)


_templates = Environment(
    loader=PackageLoader("trainedon.report"),
    autoescape=True,
    finalize=_shown,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.filters |= {"probability": probability, "count": "{:,}".format}


def render_page(template: str, /, **values: object) -> str:
    """Fill a file of templates/. Every value is escaped, except charts."""
    return _templates.get_template(template).render(values)


def chart(
    draw: Callable[[Figure], None], description: str, size: tuple[float, float] = (4.4, 2.9)
) -> Markup:
    """Let `draw` fill a figure of `size` inches, and return it as inline SVG.

    A dollar sign is plain text here, so a log axis needs its own tick formatter. The caller's
    matplotlib settings neither apply nor change.
    """
    buffer = io.StringIO()
    with _styling, style.context(_CHART_STYLE, after_reset=True), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the browser draws the text
        figure = Figure(figsize=size, layout="constrained")
        draw(figure)
        no_metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
        figure.savefig(buffer, format="svg", transparent=True, metadata=no_metadata)
    drawing = printable(buffer.getvalue().partition("<svg")[2])
    return Markup('<svg role="img" aria-label="{}"').format(description) + Markup(drawing)


def framed(page: str, height: int = 720) -> str:
    """A page for a notebook cell, in a frame, so that neither one's style reaches the other."""
    frame = Markup(
        '<iframe sandbox title="trainedon report" srcdoc="{}" '
        'style="width:100%;height:{}px;border:1px solid #d5dae0"></iframe>'
    )
    return str(frame.format(page, height))
