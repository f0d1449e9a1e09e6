"""One workload on several devices."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Unpack

from solbound import _core
from solbound.planning.common import Devices, as_workload, load_devices, with_warnings
from solbound.planning.prices import match_prices, parse_price, read_prices
from solbound.result import Result
from solbound.settings import SettingArguments
from solbound.sweeps import BoundName, Per
from solbound.targets.kinds import Model
from solbound.translation.provenance import with_provenance
from solbound.workload import Fp32Policy, Workload


class Comparison(Result):
    """Devices side by side, the fastest first."""

    kind = "compare"


def compare(
    model: Model | Workload,
    args: Any = (),
    *,
    hw: Devices = "all",
    prices: Mapping[str, str | float] | None = None,
    price_file: str | os.PathLike[str] | None = None,
    bound: BoundName = "cache_aware",
    per: Per | None = None,
    fp32: Fp32Policy = "tf32",
    **settings: Unpack[SettingArguments],
) -> Comparison:
    """The bound, the fit in memory and the ceilings on throughput of each device, from one capture.

    Args:
        model: A loaded workload, or what `solbound.analyze` takes, with its `args` and `settings`.
        prices: Dollars by device: all hourly, like "2.50/h", or all for a purchase. They override the file's.
        price_file: A table of names and prices.
        per: What is timed of a language model. By default the whole answer.
    """
    devices = load_devices(hw)
    listed = [] if price_file is None else read_prices(Path(price_file))
    known, warnings = match_prices(listed, [parse_price(*each) for each in (prices or {}).items()], devices)
    workload = as_workload(model, args, settings)
    found = _core.PlanSubject(workload._core, per or "").compare(
        workload.source,
        [each._core for each in devices],
        fp32,
        bound,
        any(each.is_hourly for each in known.values()),
        [known[each.name].dollars if each.name in known else None for each in devices],
    )
    return Comparison(with_warnings(with_provenance(found, workload._translations), warnings))
