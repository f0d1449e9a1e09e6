"""Results as web pages. A page draws the figures of a result's JSON, and derives no bound of its own."""

from collections.abc import Callable

from solbound.page import advice, batch, model, plans, power, runs, system, writing
from solbound.page.blocks import Page
from solbound.render.document import Document, Fields, Title
from solbound.render.summaries import document

_PAGES: dict[str, Callable[[Fields, Document], Page]] = {
    "analyze": model.analysis_page,
    "curve": model.curve_page,
    "headroom": runs.headroom_page,
    "trace": runs.trace_page,
    "diff": runs.difference_page,
    "power": power.power_page,
    "advise": advice.advice_page,
    "compare": plans.comparison_page,
    "sweep": plans.sweep_page,
    "provision": plans.provision_page,
    "system": system.system_page,
    "batch": batch.batch_page,
}
"""Each is given what the terminal says too, whose sentences and small tables it shows as they are."""


def _described(kind: str, fields: Fields) -> tuple[str, Page]:
    said = document(kind, fields)
    return next(each.text for each in said if isinstance(each, Title)), _PAGES[kind](fields, said)


def html(kind: str, fields: Fields, *, curve: Fields | None = None, comparison: Fields | None = None) -> str:
    """A whole page that needs no other file and no network.

    Args:
        kind: The command that gave the result.
        fields: The result's JSON.
        curve: For `analyze` and `headroom`, the JSON of the workload's curve on the same device.
        comparison: For those two, the JSON of its comparison over devices.
    """
    return writing.whole_page(kind, fields, *_described(kind, fields | {"curve": curve, "comparison": comparison}))


def notebook(kind: str, fields: Fields) -> str:
    """The head of the page as a small fragment with no script, for Jupyter."""
    return writing.fragment(fields, *_described(kind, fields))
