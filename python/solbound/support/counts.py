"""Large numbers as people write them."""

import re

_COUNT = re.compile(r"(?P<number>(\d{1,3}([,_]\d{3})+|\d+)(\.\d*)?(e[-+]?\d+)?) ?(?P<multiple>[kmbgt]?)")
_MULTIPLES = {"": 1, "k": 1e3, "m": 1e6, "b": 1e9, "g": 1e9, "t": 1e12}


def read_count(text: str) -> float | None:
    """Of text like "9,000", "1.5e6" or "15T". None for any other."""
    found = _COUNT.fullmatch(text.strip().lower())
    return float(found["number"].replace(",", "")) * _MULTIPLES[found["multiple"]] if found else None
