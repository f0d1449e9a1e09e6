"""The objects of a long JSON array, one at a time, up to where the file is cut off or damaged."""

import codecs
import json
import re
from collections.abc import Iterator
from typing import Any

from solbound.errors import InputError

_MOST_RECORD_CHARACTERS = 16 << 20
_BETWEEN = re.compile(r"[\s,]*")
_SURROGATE = re.compile("[\ud800-\udfff]")


def text_of(value: Any) -> str:
    """Empty if it is not text. JSON can hold halves of characters, which the core does not take."""
    return _SURROGATE.sub("\ufffd", value) if isinstance(value, str) else ""


def amount_of(value: Any) -> float | None:
    """A number that could be a time, which may have been saved as text."""
    try:
        amount = float(value)
    except (TypeError, ValueError, OverflowError):
        return None
    return amount if 0 <= amount < 2**52 else None


class Records:
    """Reads the first array in the text."""

    def __init__(self, chunks: Iterator[bytes], most: int) -> None:
        self._texts = codecs.iterdecode(chunks, "utf-8", errors="replace")
        self._most = most
        self.warning = ""
        """Set once the records have been read, if the array did not end as it should."""

    def __iter__(self) -> Iterator[dict[str, Any]]:
        decoder, text, count = json.JSONDecoder(strict=False), next(self._texts, ""), 0
        at = text.find("[") + 1
        while True:
            gap = _BETWEEN.match(text, at)
            at = gap.end() if gap else at
            if text.startswith("]", at):
                break
            try:
                record, at = decoder.raw_decode(text, at)
            except (ValueError, RecursionError):
                more = next(self._texts, "") if len(text) - at < _MOST_RECORD_CHARACTERS else ""
                if not more:
                    self.warning = f"The file is cut off or damaged after {count} records. Only those were read."
                    return
                text, at = text[at:] + more, 0
                continue
            count += 1
            if count > self._most:
                raise InputError(f"it has more than the limit of {self._most:,} records; record fewer runs")
            if isinstance(record, dict):
                yield record
        # Reading on also has a gzip file's checksum tested.
        if text[at + 1 :].strip("} \t\r\n") or any(each.strip("} \t\r\n") for each in self._texts):
            self.warning = "More text follows the profile. It was not read."
