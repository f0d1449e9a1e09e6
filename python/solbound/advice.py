"""What to optimise, ranked by the time that it would save."""

from typing import Any, Unpack

from solbound import _core
from solbound.errors import InputError, naming
from solbound.hardware import Capacity, Hardware, load_device
from solbound.result import Result
from solbound.runs.measure.comparison import File, Time, check_request, in_seconds, only_with
from solbound.runs.measure.running import mismatch
from solbound.runs.traces import recognise_device
from solbound.runs.traces.captures import Files, open_with_capture
from solbound.runs.traces.devices import traced_on
from solbound.sharing import PlanArguments, split_arguments
from solbound.support import progress
from solbound.targets.kinds import Model, onnx_file
from solbound.workload import Fp32Policy, load

Share = str | float
"""A fraction, or like "25%"."""


class Advice(Result):
    """Changes that would save time, the largest first."""

    kind = "advise"

    @property
    def opportunities(self) -> list[dict[str, Any]]:
        """The largest saving first. The savings do not add up."""
        return list(self._fields["opportunities"])

    @property
    def stop_tuning(self) -> str | None:
        """Why further work on the kernels would gain little, if that is so."""
        reason: str | None = self._fields["stop_tuning"]
        return reason


def _fraction(option: str, share: Share | None) -> float | None:
    with naming(option):
        return _core.parse_share(share) if isinstance(share, str) else share


def _seconds(option: str, time: Time | None) -> float | None:
    with naming(option):
        return None if time is None else in_seconds(time)


def advise(
    model: Model,
    args: Any = (),
    hw: Hardware | None = None,
    *,
    measured: Time | None = None,
    trace: File | None = None,
    capture: Files | None = None,
    step: int | str | None = None,
    launch: Time | None = None,
    prune: Share | None = None,
    near: Share | None = None,
    least: Share | None = None,
    fp32: Fp32Policy = "tf32",
    on_chip: Capacity | None = None,
    **settings: Unpack[PlanArguments],
) -> Advice:
    """What would make `model(*args)` faster, and by how much. The other arguments are those of `analyze`.

    Args:
        measured: The time of one call, in seconds or like "3.2ms". It caps the savings.
        trace: A profiler's file, whose times then decide the ranking; `step` picks one step. It may name `hw` itself.
        capture: As for `solbound.trace`.
        launch: The host's time for each kernel. By default the device's `estimate.launch_time`, or 5 us. A
            trace measures it.
        prune: The share of each weight's input channels to prune, 25% by default.
        near: Within this share of `cache_aware`, 10% by default, the advice is to stop tuning.
        least: Savings below this share of the time, 1% by default, are left out.

    Raises:
        InputError: An argument is at fault, or the time is below the hard floor.
    """
    if trace is not None and (measured is not None or launch is not None):
        raise InputError("a trace has its own times; give --measured and --launch only without --trace")
    only_with("--trace", trace is not None, step=step, capture=capture)
    if hw is None and trace is None:
        raise InputError("name a device with --hw; `solbound hw list` gives the catalog")
    options = _core.AdviceOptions(
        fp32,
        _seconds("--measured", measured),
        _seconds("--launch", 0 if launch == "0" else launch),
        _fraction("--prune", prune),
        _fraction("--near", near),
        _fraction("--least", least),
    )
    timeline = None if trace is None else open_with_capture(trace, capture, model=onnx_file(model))
    device = (recognise_device(timeline) if hw is None and timeline else load_device(hw or "")).with_on_chip(on_chip)
    sharing, chosen = split_arguments(settings)
    sharing.check(device._core)
    workload = load(model, args, **chosen)
    chosen_step = "" if step is None else str(step)
    if measured is not None:
        check_request(workload, "measured")
    warnings = mismatch(device, traced_on(timeline)) if timeline else []
    with progress.stage("looking for savings"):
        text = _core.advice_json(workload._core, device._core, options, timeline, chosen_step, warnings, sharing)
    return Advice(text)
