"""Measured figures, and the device file that holds them."""

import json
from dataclasses import dataclass, field, replace
from typing import Any

from solbound.support.formats import amount

# A type can always be computed as the one that it maps to. Wider types come first.
_WIDER = {"fp32": "fp64", "tf32": "fp32", "bf16": "fp32", "fp16": "fp32", "fp8": "fp16", "int8": "fp16"}


@dataclass(frozen=True)
class Roof:
    value: float
    source: str
    doubt: str = ""
    """Why it may be too low."""


@dataclass
class Findings:
    title: str
    roofs: dict[str, Roof] = field(default_factory=dict)
    """By their key in the device file."""
    stated: dict[str, dict[str, Any]] = field(default_factory=dict)
    """Figures that were not measured."""
    warnings: list[str] = field(default_factory=list)

    def offer(self, key: str, value: float, source: str) -> None:
        """The highest is kept, since a roof that is too low makes a floor that is too high."""
        if value > (self.roofs[key].value if key in self.roofs else 0):
            self.roofs[key] = Roof(value, source)

    def state(self, key: str, value: str | float, evidence: str, note: str = "") -> None:
        self.stated[key] = {"value": value, "evidence": evidence} | ({"note": note} if note else {})

    def raise_narrow_types(self, *wanted: str) -> None:
        """No type is slower than a wider one. Types that were not measured are left out, but for those wanted."""
        for unit in ("matrix", "vector"):
            best: dict[str, Roof | None] = {"fp64": self.roofs.get(f"peak.{unit}.fp64")}
            for narrow, wide in _WIDER.items():
                key = f"peak.{unit}.{narrow}"
                if (wider := best[wide]) and (key in self.roofs or narrow in wanted):
                    self.offer(key, wider.value, wider.source)
                best[narrow] = self.roofs.get(key, wider)

    def doubt(self, key: str, reason: str) -> None:
        if roof := self.roofs.get(key):
            self.roofs[key] = replace(roof, doubt=f"{roof.doubt} {reason}".strip())

    def figures(self) -> dict[str, dict[str, Any]]:
        figures = dict(self.stated)
        for key, roof in self.roofs.items():
            unit = "B/s" if "bandwidth" in key else "OP/s" if "int" in key else "FLOP/s"
            figures[key] = {"value": amount(roof.value, unit), "evidence": "measured", "source": roof.source}
            figures[key] |= {"weak": True, "note": roof.doubt} if roof.doubt else {}
        return dict(sorted(figures.items()))


def toml_text(entries: dict[str, Any]) -> str:
    """One line for each dotted key. JSON's strings, numbers and lists are TOML's too."""

    def written(value: Any) -> str:
        if isinstance(value, dict):
            return "{ " + ", ".join(f"{key} = {written(each)}" for key, each in value.items()) + " }"
        return json.dumps(value, ensure_ascii=False)

    return "".join(f"{key} = {written(value)}\n" for key, value in entries.items())
