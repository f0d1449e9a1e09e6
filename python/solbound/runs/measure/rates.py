"""A measurement that is a throughput, like "9000 tokens/s"."""

import re
from typing import NamedTuple

from solbound import _core
from solbound.errors import InputError
from solbound.support.counts import read_count

_RATE = re.compile(
    r"(?P<count>.{1,40}?)(?P<unit>tok(en)?|sample|image|img)s? ?(/|per) ?s(ec(ond)?)?"
    r"(?P<each> ?(/|per) ?(gpu|device|chip))?"
)


class Rate(NamedTuple):
    per_second: float
    is_of_tokens: bool
    is_of_one_device: bool

    def seconds(self, workload: _core.Workload, devices: int) -> float:
        """Of one run of the workload."""
        samples, tokens = _core.samples_and_tokens(workload)
        if self.is_of_tokens and (request := workload.request) and workload.decode_steps:
            if request.prompt_tokens > 1:
                raise InputError(
                    "a rate of tokens does not say whether it includes the prompt; give the time of the whole request, "
                    "or for decoding alone --prompt 1 with --context"
                )
            tokens = request.batch * (workload.decode_steps + 1)
        count = tokens if self.is_of_tokens else samples
        if not count:
            way = "is no batch of token numbers; give samples/s or" if self.is_of_tokens else "has no batch; give"
            raise InputError(f"the model's first input {way} the time of a step")
        return count / (self.per_second * (devices if self.is_of_one_device else 1))


def read_rate(measured: object) -> Rate | None:
    if not isinstance(measured, str) or not (found := _RATE.fullmatch(measured.strip().lower())):
        return None
    per_second = read_count(found["count"])
    if per_second is None:
        return None
    if not 0 < per_second < 1e18:
        raise InputError(f"a rate must be above zero and below 1e18, not '{measured}'")
    return Rate(per_second, found["unit"].startswith("tok"), bool(found["each"]))
