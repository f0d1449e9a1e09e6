"""What the three kinds of plan share."""

import csv
import io
import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from solbound.errors import InputError
from solbound.hardware import Device, Hardware, list_devices, load_device
from solbound.render.formats import printable
from solbound.report import _Result
from solbound.settings import SettingArguments, Settings, flag
from solbound.targets import Model
from solbound.workload import Workload, load

Devices = Hardware | Sequence[Hardware]


class Plan(_Result):
    @property
    def warnings(self) -> list[str]:
        """Opaque operators, doubts about a translation, and what else the answer must be read with."""
        return list(self.to_dict()["warnings"])


def load_devices(hw: Devices) -> list[Device]:
    """Text may name several, with commas between them, and "all" is the catalog."""
    if isinstance(hw, str):
        hw = [name.strip() for name in hw.split(",") if name.strip()]
    devices: dict[str, Device] = {}
    for each in hw if isinstance(hw, Sequence) and not isinstance(hw, str) else [hw]:
        for device in list_devices() if isinstance(each, str) and each.lower() == "all" else [load_device(each)]:
            if devices.setdefault(device.name, device).to_dict() != device.to_dict():
                raise InputError(f"two different devices are named '{device.name}'; give one another `name`")
    if not devices:
        raise InputError("--hw names no device; give some, as in h100-sxm,l40s, or all")
    return list(devices.values())


def as_workload(model: Model | Workload, args: Any, settings: SettingArguments) -> Workload:
    if not isinstance(model, Workload):
        return load(model, args, **settings)
    for name in Settings.of(settings).given():
        raise InputError(f"{flag(name)} does not apply to a loaded workload; give it to solbound.load")
    return model


def _cell(value: object) -> object:
    if isinstance(value, bool):
        return str(value).lower()
    if not isinstance(value, str | list):
        return value
    text = printable(value if isinstance(value, str) else " ".join(value))
    # A spreadsheet would run these as formulas.
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def as_csv(rows: Iterable[Mapping[str, Any]]) -> str:
    """Of devices or points, with a column for each bound. What is unknown is blank."""
    buffer = io.StringIO()
    writer = csv.writer(buffer, lineterminator="\n")
    for position, row in enumerate(rows):
        cells = [
            *row.get("at", {}).items(),
            *(each for each in row.items() if each[0] not in ("at", "bound_seconds", "assumptions")),
            *((f"{name}_seconds", seconds) for name, seconds in row["bound_seconds"].items()),
        ]
        if position == 0:
            writer.writerow(_cell(name) for name, _ in cells)
        writer.writerow(_cell(value) for _, value in cells)
    return buffer.getvalue()


def with_warnings(result: str, warnings: Sequence[str]) -> str:
    fields = json.loads(result)
    fields["warnings"] += warnings
    return json.dumps(fields, separators=(",", ":"))
