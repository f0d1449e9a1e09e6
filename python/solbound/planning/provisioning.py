"""The inverse roofline."""

from typing import Any, Unpack

from solbound import _core
from solbound.errors import naming
from solbound.hardware import Capacity, written_capacity
from solbound.planning.common import Devices, Per, as_workload, load_devices
from solbound.result import Result
from solbound.sharing import PlanArguments, check_most_devices, split_arguments
from solbound.support import progress
from solbound.targets.kinds import Model
from solbound.workload import Fp32Policy, Workload

_MOST_DEVICES = {False: 64, True: 4096}
"""By whether it trains."""


class Provision(Result):
    """The least hardware that could meet a target."""

    kind = "provision"


def provision(
    model: Model | Workload,
    args: Any = (),
    *,
    target: str | float,
    efficiency: str | float | None = None,
    hw: Devices = "all",
    per: Per | None = None,
    fp32: Fp32Policy = "tf32",
    on_chip: Capacity | None = None,
    max_devices: int | None = None,
    **settings: Unpack[PlanArguments],
) -> Provision:
    """The least compute, bandwidth and memory that could meet a target, and the devices that are ruled out.

    Args:
        model: A loaded workload, or what `solbound.analyze` takes, with its `args` and `settings`.
        target: Like "20ms" or "500Hz", or seconds.
        efficiency: The share of the speed of light that software reaches, like "60%" or 0.6.
        hw: The devices to judge.
        per: What the target is of, for a language model. By default the whole answer.
        on_chip: The capacity of the device to be built. By default the largest of those of `hw`.
        max_devices: Without `parallel`, the most devices of a kind to try: by default 64, or 4,096 with `train`.
    """
    with naming("--target"):
        seconds = _core.parse_duration(target) if isinstance(target, str) else target
    with naming("--efficiency"):
        share = _core.parse_share(efficiency) if isinstance(efficiency, str) else efficiency
    devices = [each._core for each in load_devices(hw)]
    check_most_devices(max_devices, settings)
    sharing, chosen = split_arguments(settings)
    workload = as_workload(model, args, chosen)
    most = max_devices or _MOST_DEVICES[bool(workload._settings.train)]
    capacity = None if on_chip is None else written_capacity(on_chip)
    timed = workload._core.timed_per(per or "")
    with progress.stage("judging the devices"):
        return Provision(_core.provision_json(timed, seconds, share, capacity, devices, fp32, sharing, most))
