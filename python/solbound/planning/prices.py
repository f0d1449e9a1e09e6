"""The user's prices, typed or saved from a spreadsheet."""

import math
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from solbound.errors import InputError, naming, read_text
from solbound.hardware import Device, load_device
from solbound.support.table import Column, Table, parse_table
from solbound.support.table.cells import shown_mark, split_number, to_float, words

_UNIT = re.compile(r"(?:us\$|\$|usd|dollars?)?((?:/|per)(?:h|hr|hour))?")
# Each is matched against a heading's words, joined by spaces.
_NAME = re.compile(r"name|device|gpu|hardware|hw|accelerator")
_PRICE = re.compile(r"price|cost|usd|dollar|hourly")
_HOURLY = re.compile(r"\b(hourly|hour|hr|h)\b")
_PER = re.compile(r"\bper (?!((gpu|device|card|unit) )?(hour|hr|h)\b|(gpu|device|card|unit)( (usd|dollars?|per)\b|$))")
_OTHER_UNIT = re.compile(
    r"\b(s|secs?|seconds?|mins?|minutes?|days?|daily|weeks?|weekly|mo|months?|monthly|yr|years?|yearly|annual|cents?|ct"
    r"|k|kusd|thousands?|millions?|credits?|tokens?|euros?|pounds?|yen|yuan|rupees?|eur|gbp|jpy|cny|rmb|inr|chf|cad|aud)\b"
)
# A sign or a code of another currency, such as €, C$ or (SEK).
_OTHER_CURRENCY = re.compile(r"[¢-¥\u20a0-\u20cf元円]|(?<!US)(?<=[A-Z])\$|(?<=[a-z][ _]|.[(\[])(?!USD|GPU)[A-Z]{3}\b")
_UNKNOWN = ("", "-", "n/a", "na", "#n/a", "null", "none")


class Price(NamedTuple):
    device: str
    dollars: float
    is_hourly: bool


class Prices(list[Price]):
    def __init__(self, prices: Iterable[Price] = (), notes: Iterable[str] = ()) -> None:
        super().__init__(prices)
        self.notes = list(notes)
        """Which column and unit were taken."""


def _dollars(digits: str, is_hourly: bool, table: Table | None, column: Column | None) -> float:
    """A mark before three digits separates thousands in a purchase price, which is never given to a tenth of a cent."""
    if (mark := shown_mark(digits)) or digits.isdecimal():
        return to_float(digits, mark or ".")
    if not is_hourly:
        return to_float(digits, "." if "," in digits else ",")
    if table is not None and column is not None:
        return to_float(digits, table.decimal_mark(column))
    if "," in digits:
        raise InputError(f"the mark in '{digits}' could mean decimals or thousands; write it with two or four decimals")
    return float(digits)


def parse_price(
    device: str, written: str | float, is_hourly: bool = False, table: Table | None = None, column: Column | None = None
) -> Price:
    """ "2.50/h" is hourly, and a bare amount is a purchase."""
    digits, unit = split_number(re.sub(r"(?<=\D) +| +(?=\D)", "", str(written).strip())) or ("0", "")
    found = _UNIT.fullmatch(unit.lower())
    is_hourly = is_hourly or bool(found and found[1])
    dollars = _dollars(digits, is_hourly, table, column) if isinstance(written, str) else float(written)
    if not (found and dollars > 1e-9 and math.isfinite(dollars)):
        raise InputError(f"the price of {device} is '{written}'; give dollars above zero, as in 2.50/h or 30000")
    return Price(device, dollars, is_hourly)


def _columns(table: Table) -> tuple[Column, Column]:
    """Those of the names and the prices."""
    named = {column: " ".join(words(column.heading.replace("$", " usd "))) for column in table.columns}
    prices = [column for column, name in named.items() if _PRICE.search(name)]
    names = [column for column, name in named.items() if _NAME.search(name) and column not in prices]
    if not (names and prices):
        raise InputError("it needs a header with a column of names and one of prices, like `device,price per hour`")
    if len(prices) > 1:
        raise InputError(f"both '{prices[0].heading}' and '{prices[1].heading}' look like prices; keep one column")
    heading = prices[0].heading
    if _PER.search(named[prices[0]]) or _OTHER_UNIT.search(named[prices[0]]) or _OTHER_CURRENCY.search(heading):
        raise InputError(f"'{heading}' is neither dollars an hour nor dollars for a purchase; convert it")
    # Of "GPU count" and "GPU", the names are in the one without numbers.
    return min(names, key=lambda each: all(map(split_number, each.head()))), prices[0]


def _prices(table: Table) -> Prices:
    names, column = _columns(table)
    table.refuse_long_rows()
    devices, is_hourly = dict(names), bool(_HOURLY.search(" ".join(words(column.heading))))
    units = [dict(each) for each in table.columns if re.fullmatch("(?i)currency|units?|per|period", each.heading)]
    prices = Prices()
    for row, written in column:
        if written.lower() not in _UNKNOWN:
            own = sorted((each.get(row, "") for each in units), key=lambda unit: bool(_HOURLY.search(unit.lower())))
            unit = "".join(re.sub(r"(?i)^(hourly|hour|hr|h)$", "/h", each) for each in own)
            unit = re.sub(r"(?i)^(usd|\$)", "", unit) if re.search(r"(?i)usd|\$", written) else unit
            with naming(table.place(row)):
                text = f"{written} {unit}".strip()
                prices.append(parse_price(devices.get(row, ""), text, is_hourly, table, column))
    if prices:
        kind = "an hour" if prices[0].is_hourly else "for a purchase"
        prices.notes = [f"The prices are those in '{column.heading}', in dollars {kind}.", *dict.fromkeys(table.notes)]
    return prices


def read_prices(path: Path) -> Prices:
    text = read_text(path)
    with naming(path):
        return _prices(parse_table(text))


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
