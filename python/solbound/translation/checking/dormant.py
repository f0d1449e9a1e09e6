"""Finds the parts of a program that the runs did not reach."""

import re
from collections.abc import Sequence

from solbound import _core
from solbound.translation.checking.verdict import FaultError


def dormant_switches(run: Sequence[_core.Program], full: Sequence[_core.Program], reach: int) -> list[_core.IndexPredicate]:
    """Those that went one way in every run, and go another at full size or once a size is above `reach`."""
    found = []
    for switches in zip(*(program.index_predicates() for program in (*run, *full)), strict=True):
        outcomes = [{each.low, each.high} for each in switches]
        seen, possible = set().union(*outcomes[: len(run)]), set().union(*outcomes)
        if len(seen) == 1 and (len(possible) > 1 or switches[0].threshold > reach):
            found.append(switches[0])
    return found


def _located(switch: _core.IndexPredicate, text: str) -> str:
    line = text.encode()[: switch.offset].count(b"\n") + 1
    return f"line {line}: {switch.text}" if switch.offset >= 0 else switch.text


def dormant_fault(switch: _core.IndexPredicate, text: str) -> FaultError:
    return FaultError(
        "dormant",
        f"{_located(switch, text)} takes effect only at sizes that were not run, so it cannot be checked; "
        "write what holds at every size, without tiles or limits of your own",
    )


def refuse_single_points(switches: Sequence[_core.IndexPredicate], rounding: float, text: str) -> None:
    """One term far along a sum is within a narrow type's rounding, so reaching it shows nothing."""
    for switch in switches:
        if re.search(" [=!]= ", switch.text) and switch.threshold * rounding > 1 / 16:
            raise FaultError(
                "dormant", f"{_located(switch, text)} singles out one position, which this precision cannot check"
            )
