"""report.html: one self-contained page, made from a template that extends templates/report.html."""

import base64
import io
import math
import re
import threading
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jinja2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from regsure.report.locations import fit_to_pass_on
from regsure.report.record import PAGE, THUMBNAIL, Record
from regsure.report.review import LEVELS, REVIEW_FORMAT, result_id
from regsure.selection.names import metric_name, readable
from regsure.verdict import Verdict

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MOST_PAGE_BYTES = 9_900_000  # Under the 10 MB that mail takes, with room for a review.
_DETAILS = (1.0, 0.4, 0.1, 0.02)
_PICTURE = re.compile(rb'<img [^>]*?src="data:[^>]*>')
_THUMBNAIL_PIXELS = 192
_drawing = threading.Lock()  # matplotlib's settings and fonts are shared by all threads.


def data_uri(content: io.BytesIO, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content.getvalue()).decode('ascii')}"


def figure_uri(figure: "Figure") -> str:
    """A matplotlib figure as the source of an <img>. SVG with live text is sharp, small and quick to draw."""
    import matplotlib

    content = io.BytesIO()
    with _drawing, matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "regsure"}):
        figure.savefig(content, format="svg", metadata={"Date": None, "Creator": None})
    return data_uri(content, "svg+xml")


def picture_uri(pixels: NDArray[np.uint8]) -> str:
    """A grey (y, x) or RGB (y, x, 3) picture as the source of an <img>."""
    content = io.BytesIO()
    Image.fromarray(pixels).save(content, format="JPEG", quality=88, subsampling=0)
    return data_uri(content, "jpeg")


def write_thumbnail(folder: Path, pixels: NDArray[np.uint8]) -> None:
    """The small picture that stands for this result in a batch summary."""
    picture = Image.fromarray(pixels).convert("RGB")
    picture.thumbnail((_THUMBNAIL_PIXELS, _THUMBNAIL_PIXELS))
    picture.save(folder / THUMBNAIL, quality=85)


def _number(value: float | None, digits: int = 2) -> str:
    return "\N{EN DASH}" if value is None else f"{value:z.{digits}f}".replace("-", "\N{MINUS SIGN}")


def _decimals(scale: float | None) -> int:
    """Enough for lengths of about this size, which under a microscope is a few micrometres."""
    return max(2, min(1 - math.floor(math.log10(scale)), 9)) if scale else 2


def _setting(value: Any) -> str:
    """A setting as text."""
    if isinstance(value, list):
        return ", ".join(map(_setting, value))
    if isinstance(value, bool):
        return "yes" if value else "no"
    return str(value)


@cache
def _templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("regsure.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters.update(
        figure=figure_uri, picture=picture_uri, number=_number, decimals=_decimals, setting=_setting
    )
    templates.filters["norm"] = lambda vector: math.hypot(*vector)
    templates.filters.update(result_id=result_id, readable=readable, metric_name=metric_name)
    templates.globals.update(Verdict=Verdict, levels=LEVELS, review_format=REVIEW_FORMAT)
    return templates


def render(template: str, **context: Any) -> str:
    return _templates().get_template(template).render(context)


def _without_largest_pictures(page: bytes) -> bytes:
    """The last resort, for a page that is too large at any detail."""
    for picture in sorted(_PICTURE.findall(page), key=len, reverse=True):
        if len(page) > MOST_PAGE_BYTES:
            page = page.replace(picture, b"<p class=note>A picture is left out, to keep this page small.</p>")
    return page


def write_page(
    folder: Path,
    template: str,
    record: Record,
    sized: Callable[[float], dict[str, Any]] | None = None,
    /,
    **context: Any,
) -> None:
    """Write report.html. The template sees `record`, `context` and the filters figure, picture and number.

    `sized(detail)` gives further context, in that part of its full detail. That is lowered until the page fits.
    """
    record = fit_to_pass_on(record)
    for detail in _DETAILS if sized else _DETAILS[:1]:
        page = render(template, record=record, **context, **(sized(detail) if sized else {})).encode(errors="replace")
        if len(page) <= MOST_PAGE_BYTES:
            break
    else:
        page = _without_largest_pictures(page)
    (folder / PAGE).write_bytes(page)
