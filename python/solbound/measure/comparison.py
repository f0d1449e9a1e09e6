"""A measured time against the bounds."""

import json
import os
from typing import Any, Unpack

from solbound import _core
from solbound.errors import InputError
from solbound.hardware import Capacity, Hardware, load_device
from solbound.measure.running import check_runnable, mismatch, time_model
from solbound.measure.timing import Plan
from solbound.report import Report
from solbound.settings import SettingArguments, Settings
from solbound.targets import Model
from solbound.workload import Fp32Policy, load

Time = str | float
"""Seconds, or like "3.2ms"."""
File = str | os.PathLike[str]


class Headroom(Report):
    """A report with a measurement held against it. docs/headroom.md describes the fields."""

    @property
    def efficiency(self) -> float | None:
        """`cache_aware` over the median time. None if that time is impossible."""
        efficiency: float | None = self._fields["efficiency"]
        return efficiency

    @property
    def seconds(self) -> float:
        """The median time."""
        return float(self._fields["latency"]["median_seconds"])

    @property
    def impossible(self) -> bool:
        """The median time is below the hard floor."""
        return bool(self._fields["impossible"])

    def __str__(self) -> str:
        from solbound.render import as_text
        from solbound.render.headroom import headroom_summary

        return as_text(headroom_summary(self._fields))

    def __repr__(self) -> str:
        from solbound.render.headroom import answer

        return f"<Headroom: {answer(self._fields)}>"


def _seconds(time: Time) -> float:
    return _core.parse_duration(time) if isinstance(time, str) else float(time)


def _check_request(tokens: dict[str, Any] | None, settings: Settings, source: str) -> None:
    """The bounds of a language model are for a whole request, so the time must be too."""
    if tokens is None:
        return
    if source != "measured" and source != "samples":
        raise InputError(
            f"the bounds are for a whole request, a prefill and {tokens['decode_steps']:,} decode steps with a cache, "
            f"and --{source} would time something else. Give the request's latency as --measured, with --prompt and "
            "--generate as they were; or give one pass as FILE.py:NAME"
        )
    if settings.prompt is None and tokens["prompt_tokens"] > 1:
        raise InputError("a language model's time depends on the request; give --prompt and --generate as they were")


def _plan(report: dict[str, Any], model: Model, compile: bool, runs: int | None, on: str | None) -> Plan:
    memory = report["memory"]
    needed = memory["peak_live_bytes"] - (memory["weight_bytes"] if callable(model) else 0)
    return Plan(compile, runs, on, report["hardware"]["fp32"], needed, report["training"] is not None)


def headroom(
    model: Model,
    args: Any = (),
    hw: Hardware | None = None,
    *,
    measured: Time | None = None,
    run: bool = False,
    compile: bool = False,
    runs: int | None = None,
    on: str | None = None,
    baseline_time: Time | None = None,
    fp32: Fp32Policy = "tf32",
    on_chip: Capacity | None = None,
    **settings: Unpack[SettingArguments],
) -> Headroom:
    """How far a measured time of `model(*args)` is from its bounds."""
    if hw is None:
        raise InputError("name the device that the time is from with --hw")
    chosen, device = Settings.of(settings), load_device(hw).with_on_chip(on_chip)
    baseline = None if baseline_time is None else _seconds(baseline_time)
    if run:
        check_runnable(model, chosen)
    workload = load(model, args, **settings)
    report = workload.analyze(device, fp32=fp32).to_dict()
    _check_request(report["generation"], chosen, "run" if run else "measured")
    if run:
        timed = time_model(model, args, chosen, _plan(report, model, compile, runs, on))
        times = timed.samples
    else:
        assert measured is not None
        times = [_seconds(measured)]
    fields = json.loads(workload._headroom(device, fp32, _core.Measurement(times, baseline, run)))
    fields["measurement"] = {"run": None}
    fields["warnings"] += mismatch(device, timed) if run else []
    return Headroom(json.dumps(fields, separators=(",", ":")))
