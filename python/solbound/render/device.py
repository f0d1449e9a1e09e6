"""The catalog, and one device with its sources."""

from solbound.render.document import Document, Fields, Table, Title
from solbound.support.formats import amount, binary


def _figure(device: Fields, unit: str, *keys: str) -> str:
    found = [device["figures"][key] for key in keys if key in device["figures"]]
    return amount(found[0]["value"], unit) + "?" * found[0]["weak"] if found else "-"


def device_list(devices: list[Fields]) -> Document:
    rows = (
        [
            each["name"],
            each["title"],
            _figure(each, "FLOP/s", "peak.matrix.bf16", "peak.matrix.fp16", "peak.vector.fp16"),
            _figure(each, "B/s", "memory.bandwidth"),
            _figure(each, "B", "memory.capacity"),
        ]
        for each in devices
    )
    return [
        Table(("name", "device", ">dense 16-bit", ">bandwidth", ">memory"), rows),
        "",
        "? marks a weakly sourced figure. `solbound calibrate` measures this machine as `local`.",
    ]


def _origin(device: Fields) -> Document:
    if "calibration" not in device:
        return []
    date = device["calibration"].get("date", "an unknown date")
    return [f"These roofs were measured, on {date}. They are not the vendor's ratings."]


def device_details(device: Fields) -> Document:
    sources = list(dict.fromkeys(each["source"] for each in device["figures"].values() if each["source"]))
    rows = (
        [
            key,
            each["written"],
            each["evidence"] + ", weak" * each["weak"],
            str(sources.index(each["source"]) + 1) if each["source"] else "",
            each["note"],
        ]
        for key, each in device["figures"].items()
    )
    return [
        Title(f"{device['name']}: {device['title']}"),
        *_origin(device),
        "",
        Table(("figure", ">value", "evidence", ">source", "note"), rows),
        "",
        f"On chip, all levels together: {binary(round(device['on_chip_bytes']))}.",
        "Peaks are dense, and a multiply-add is 2 FLOP.",
        *(f"[{number}] {source}" for number, source in enumerate(sources, 1)),
    ]
