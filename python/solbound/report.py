"""The result of an analysis."""

import json
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal


@dataclass(frozen=True)
class Bound:
    """A least time, and the work and traffic that force it. docs/bounds.md defines each."""

    seconds: float
    bytes: int
    bottleneck: Literal["memory", "compute"]
    macs: int
    vector_ops: int
    read_bytes: int
    written_bytes: int
    flops_per_byte: float | None
    compute_seconds: float
    memory_seconds: float


class _Result:
    def __init__(self, json_text: str) -> None:
        self._json = json_text

    def to_json(self) -> str:
        """On one line, as docs/report.md describes it."""
        return self._json

    def to_dict(self) -> dict[str, Any]:
        """`to_json()`, parsed."""
        parsed: dict[str, Any] = json.loads(self._json)
        return parsed


class Curve(_Result):
    """Proven and attainable traffic against on-chip capacity. `str()` gives the terminal's table."""

    def __str__(self) -> str:
        from solbound.render import as_text
        from solbound.render.traffic import curve_table

        return as_text(curve_table(self.to_dict()))


class Report(_Result):
    """The bounds of one workload on one device, and on several if asked. `str()` gives the terminal report."""

    @cached_property
    def _fields(self) -> dict[str, Any]:
        return self.to_dict()

    @property
    def fused(self) -> Bound:
        """What no implementation can beat from a cold chip."""
        return Bound(**self._fields["bounds"]["fused"])

    @property
    def cache_aware(self) -> Bound:
        """`fused`, with the traffic that finite on-chip storage provably forces."""
        return Bound(**self._fields["bounds"]["cache_aware"])

    @property
    def hard_floor(self) -> Bound:
        """What no measurement can beat, even from a warm chip at its highest clock."""
        return Bound(**self._fields["bounds"]["hard_floor"])

    @property
    def unfused(self) -> Bound:
        """What cannot be beaten with one kernel for each operator."""
        return Bound(**self._fields["bounds"]["unfused"])

    @property
    def parallel(self) -> dict[str, Any] | None:
        """The floors on several devices, as docs/parallelism.md describes them. The other bounds are of one."""
        section: dict[str, Any] | None = self._fields.get("parallel")
        return section

    @property
    def warnings(self) -> list[str]:
        """Opaque operators, doubts about a translation, and a model that does not fit the device."""
        return list(self._fields["warnings"])

    def __str__(self) -> str:
        from solbound.render import as_text
        from solbound.render.report import summary

        return as_text(summary(self._fields))

    def __repr__(self) -> str:
        from solbound.render.report import headline

        return f"<Report: {headline(self._fields)}>"
