"""Finds the parts of a program that the runs did not reach."""

import re
from collections.abc import Sequence

from solbound import _core
from solbound.validation.checking.verdict import FaultError


def unreached_predicates(
    run: Sequence[_core.Program], full: Sequence[_core.Program], reach: int
) -> list[_core.IndexPredicate]:
    """Those that went one way in every run, and go another at full size or once a size is above `reach`."""
    found = []
    for predicates in zip(*(program.index_predicates() for program in (*run, *full)), strict=True):
        outcomes = [{each.low, each.high} for each in predicates]
        seen, possible = set().union(*outcomes[: len(run)]), set().union(*outcomes)
        if len(seen) == 1 and (len(possible) > 1 or predicates[0].threshold > reach):
            found.append(predicates[0])
    return found


def _located(predicate: _core.IndexPredicate, text: str) -> str:
    line = text.encode()[: predicate.offset].count(b"\n") + 1
    return f"line {line}: {predicate.text}" if predicate.offset >= 0 else predicate.text


def unreached_fault(predicate: _core.IndexPredicate, text: str) -> FaultError:
    return FaultError(
        "dormant",
        f"{_located(predicate, text)} takes effect only at sizes that were not run, so it cannot be checked; "
        "write what holds at every size, without tiles or limits of your own",
    )


def refuse_single_points(predicates: Sequence[_core.IndexPredicate], rounding: float, text: str) -> None:
    """One term far along a sum is within a narrow type's rounding, so reaching it shows nothing."""
    for predicate in predicates:
        if re.search(" [=!]= ", predicate.text) and predicate.threshold * rounding > 1 / 16:
            raise FaultError(
                "dormant", f"{_located(predicate, text)} singles out one position, which this precision cannot check"
            )
