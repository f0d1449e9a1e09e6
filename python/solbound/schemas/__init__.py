"""JSON Schemas (2020-12) of what the commands print."""

from solbound.errors import InputError
from solbound.schemas import analysis, batch, plans, power, runs, system
from solbound.schemas.parts import Schema, finished

SCHEMAS = {
    "analyze": analysis.REPORT,
    "batch": batch.BATCH_LINE,
    "batch-summary": batch.BATCH_SUMMARY,
    "curve": analysis.CURVE,
    "headroom": runs.HEADROOM,
    "trace": runs.TRACE,
    "advise": runs.ADVICE,
    "diff": runs.DIFFERENCE,
    "power": power.POWER_REPORT,
    "compare": plans.COMPARISON,
    "provision": plans.PROVISION,
    "sweep": plans.GRID,
    "system": system.SYSTEM,
}


def schema(kind: str = "analyze") -> Schema:
    """The schema of a command's `--json`. It stands alone, and allows no field that it does not describe."""
    if kind not in SCHEMAS:
        raise InputError(f"there is no schema '{kind}'; there are {', '.join(SCHEMAS)}")
    return finished(f"solbound {kind}", SCHEMAS[kind])
