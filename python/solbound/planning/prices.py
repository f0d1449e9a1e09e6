"""The user's prices, typed or saved from a spreadsheet."""

import csv
import io
import math
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from solbound.errors import InputError, naming, read_text
from solbound.hardware import Device, load_device

_PRICE = re.compile(r"(?:us\$|\$|usd)?([\d.,]+(?:e[+-]?\d+)?)(?:\$|usd)?((?:/|per)(?:h|hr|hour))?")
_NAME_HEADING = re.compile(r"name|device|gpu|hardware|hw|accelerator", re.IGNORECASE)
_PRICE_HEADING = re.compile(r"price|cost|usd|dollar|\$|hourly", re.IGNORECASE)
_HOURLY_HEADING = re.compile(r"hour|(/|per)[\s_]*hr?\b", re.IGNORECASE)
_OTHER_HEADING = re.compile(
    r"(?<![a-z])(second|min|minute|day|daily|week(ly)?|mo|month(ly)?|yr|year(ly)?|eur|gbp)(?![a-z])|[€£¥]",
    re.IGNORECASE,
)
_UNKNOWN = ("", "-", "n/a", "na", "#n/a", "null", "none")


class Price(NamedTuple):
    device: str
    dollars: float
    is_hourly: bool


def _dollars(digits: str, is_hourly: bool, delimiter: str) -> float:
    """A mark before three digits separates thousands in a purchase price, which is never given to a tenth of a cent."""
    grouped = re.fullmatch(r"[1-9]\d{0,2}([.,])\d{3}(?:\1\d{3})*((?!\1)[.,]\d+)?", digits)
    if grouped and (grouped[2] or not is_hourly):
        return float(digits.replace(grouped[1], "").replace(",", "."))
    if grouped and (grouped[1] == ",") != (delimiter == ";"):
        raise InputError(f"the mark in '{digits}' could mean decimals or thousands; write it with two or four decimals")
    return float(digits.replace(",", "."))


def parse_price(device: str, written: str | float, is_hourly: bool = False, delimiter: str = ",") -> Price:
    """ "2.50/h" is hourly, and a bare amount is a purchase."""
    found = _PRICE.fullmatch("".join(str(written).lower().split()))
    is_hourly = is_hourly or bool(found and found[2])
    try:
        dollars = _dollars(found[1], is_hourly, delimiter) if found else 0
    except ValueError:
        dollars = 0
    if not (dollars > 1e-9 and math.isfinite(dollars)):
        raise InputError(f"the price of {device} is '{written}'; give dollars above zero, as in 2.50/h or 30000")
    return Price(device, dollars if isinstance(written, str) else written, is_hourly)


def _columns(row: list[str]) -> tuple[int, int] | None:
    """Those of the names and the prices, if this is the header."""
    prices = [k for k, cell in enumerate(row) if _PRICE_HEADING.search(cell) and not re.search(r"\d", cell)]
    names = [k for k, cell in enumerate(row) if _NAME_HEADING.search(cell) and k not in prices]
    if not (names and prices):
        return None
    if len(prices) > 1:
        raise InputError(f"both '{row[prices[0]]}' and '{row[prices[1]]}' look like prices; keep one column")
    if _OTHER_HEADING.search(row[prices[0]]):
        raise InputError(f"'{row[prices[0]]}' is neither dollars an hour nor dollars for a purchase; convert it")
    return names[0], prices[0]


def _rows_of(text: str) -> Iterator[Price]:
    for delimiter in ",;\t":
        rows = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        header = next((row for row in rows if _columns(row)), [])
        if columns := _columns(header):
            break
    else:
        raise InputError("it needs a header with a column of names and one of prices, like `device,price per hour`")
    is_hourly = bool(_HOURLY_HEADING.search(header[columns[1]]))
    for row in rows:
        name, written = (row[k].strip() if k < len(row) else "" for k in columns)
        with naming(f"line {rows.line_num}"):
            if any(cell.strip() for cell in row[len(header) :]):
                raise InputError("it has more cells than the header; put a price with a comma in quotes")
            if written.lower() not in _UNKNOWN and row != header:
                yield parse_price(name, written, is_hourly, delimiter)


def read_prices(path: Path) -> list[Price]:
    text = read_text(path)
    try:
        return list(_rows_of(text))
    except (InputError, csv.Error) as error:
        raise InputError(f"{path}: {error}") from None


def _device_name(written: str, devices: Sequence[Device]) -> str | None:
    for device in devices:
        if device.name.casefold() == written.casefold():
            return device.name
    try:
        return load_device(written).name
    except InputError:
        return None


def match_prices(
    listed: Sequence[Price], typed: Sequence[Price], devices: Sequence[Device]
) -> tuple[dict[str, Price], list[str]]:
    """By the name of a device, with warnings. A list may hold other devices too, and what is typed overrides it."""
    matched: dict[str, Price] = {}
    names, warnings = [each.name for each in devices], []
    for prices in (listed, typed):
        own: dict[str, Price] = {}
        for price in prices:
            name = _device_name(price.device, devices)
            if name in names:
                if own.setdefault(name, price)[1:] != price[1:]:
                    raise InputError(f"{name} has two different prices; keep one")
            elif prices is typed:
                raise InputError(f"--price names '{price.device}', but the devices compared are {', '.join(names)}")
            elif name is None:
                warnings.append(f"The price of '{price.device}' is not used: no device has that name.")
        matched |= own
    by_kind = {price.is_hourly: name for name, price in matched.items()}
    if len(by_kind) > 1:
        raise InputError(
            f"{by_kind[True]} has an hourly price and {by_kind[False]} a purchase price, which cannot be compared; "
            "give all with /h or all without"
        )
    return matched, warnings
