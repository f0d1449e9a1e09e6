"""The document of each kind of result."""

from collections.abc import Callable

from solbound.render import (
    advice,
    batch,
    compare,
    diff,
    gap,
    headroom,
    power,
    provision,
    report,
    sweep,
    system,
    traffic,
)
from solbound.render.document import Document, Fields

_SUMMARIES: dict[str, Callable[[Fields], Document]] = {
    "analyze": report.summary,
    "batch": batch.batch_summary,
    "curve": traffic.curve_table,
    "headroom": headroom.headroom_summary,
    "trace": gap.trace_summary,
    "diff": diff.difference_summary,
    "power": lambda fields: power.power_summary(fields["power"]),
    "advise": advice.advice_summary,
    "compare": compare.comparison_summary,
    "sweep": sweep.grid_summary,
    "provision": provision.provision_summary,
    "system": system.system_summary,
}


def document(kind: str, fields: Fields) -> Document:
    """Its first block is the answer, as a `Title`."""
    return _SUMMARIES[kind](fields)
