"""What all charts share: safe labels, logarithmic axes with units, and the frame."""

import math
import textwrap
from collections.abc import Callable, Iterable, Sequence

from solbound.support.formats import one_line
from solbound.views.blocks import Fields
from solbound.views.page import COLOURS, Chart

_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;", "%": "&#37;"})
_HOVER_WIDTH, _HOVER_LINES = 52, 3
_GRID = "rgba(139,146,156,0.18)"
_CLEAR = "rgba(0,0,0,0)"


def label(text: str) -> str:
    """Plotly reads tags, entities and %{...} in every label, so all text from a result goes through this."""
    return one_line(text).translate(_ENTITIES)


def hover(title: str, *lines: str) -> str:
    def wrapped(text: str) -> str:
        # A C++ kernel's name can be pages long, and with no space in it.
        parts = textwrap.wrap(text, _HOVER_WIDTH) if len(text) > _HOVER_WIDTH else [text]
        return "<br>".join(map(label, parts[:_HOVER_LINES])) + "..." * (len(parts) > _HOVER_LINES)

    return "<br>".join([f"<b>{wrapped(title)}</b>", *(wrapped(line) for line in lines if line)])


def scatter(name: str, points: Iterable[tuple[float, float, str]], mode: str, **style: object) -> Fields:
    """Each point is x, y and its `hover`. A series with no name is not in the legend."""
    x, y, texts = list(zip(*points, strict=True)) or ((), (), ())
    series = {"type": "scatter", "name": label(name), "showlegend": bool(name), "mode": mode}
    return series | {"x": x, "y": y, "hovertext": texts, "hoverinfo": "text" if any(texts) else "skip", **style}


def padded(values: Iterable[float], factor: float) -> tuple[float, float]:
    positive = [each for each in values if each > 0] or [1]
    return min(positive) / factor, max(positive) * factor


def axis(title: str, **style: object) -> Fields:
    frame = {"gridcolor": _GRID, "zeroline": False, "automargin": True, "tickangle": 0, "ticklabelstandoff": 4}
    return {"title": {"text": label(title), "standoff": 8, "font": {"size": 12}}, **frame, **style}


def log_axis(title: str, span: tuple[float, float], show: Callable[[float], str], base: int = 10) -> Fields:
    """About six ticks, written as the rest of the page writes such figures."""
    low, high = (math.log(end, base) for end in span)
    stride = math.ceil((high - low) / 7)
    steps: Sequence[int] = (1, 2, 5) if base == 10 and high - low < 2.5 else (1,)
    powers = range(math.floor(low / stride) * stride, math.ceil(high) + 1, stride)
    ticks = [step * base**power for power in powers for step in steps]
    texts = [label(show(each)) for each in ticks]
    return axis(title, type="log", range=[math.log10(end) for end in span], tickvals=ticks, ticktext=texts)


def chart(data: list[Fields], item_sizing: str = "trace", **layout: object) -> Chart:
    """The style sheet colours the text, so one figure serves light, dark and paper."""
    frame = {
        "paper_bgcolor": _CLEAR,
        "plot_bgcolor": _CLEAR,
        "font": {"family": "inherit", "size": 12, "color": COLOURS["neutral"]},
        # The toolbar has the top margin to itself, and the legend is at the foot.
        "margin": {"l": 8, "r": 12, "t": 28, "b": 8},
        "legend": {"orientation": "h", "x": 0, "yref": "container", "y": 0, "itemsizing": item_sizing},
        "hovermode": "closest",
        "hoverlabel": {
            "bgcolor": "#1f242b",
            "bordercolor": "#59616c",
            "font": {"color": "#fff", "family": "inherit"},
            "align": "left",
        },
        "modebar": {"bgcolor": _CLEAR, "color": COLOURS["neutral"], "activecolor": COLOURS["memory"]},
    }
    return Chart([each for each in data if each.get("x", True)], frame | layout)
