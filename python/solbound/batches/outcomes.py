"""What becomes of one workload."""

import json
from dataclasses import dataclass
from typing import Any, Literal

from solbound.errors import InputError, TranslationFailed, ran_out_of_memory
from solbound.report import Report
from solbound.runs.traces.report import TraceReport

Cause = Literal["input", "translation", "timeout", "memory", "crash", "cluster", "fault"]
Kind = Literal["model", "trace", "failure"]


@dataclass(frozen=True)
class Failure:
    """A workload that gave no report. docs/batch.md lists the causes."""

    source: str
    error: str
    cause: Cause

    @staticmethod
    def of(source: str, error: Exception) -> "Failure":
        if ran_out_of_memory(error):
            return Failure(source, f"it ran out of memory ({str(error) or 'MemoryError'})", "memory")
        if isinstance(error, InputError | TranslationFailed):
            return Failure(source, str(error), "input" if isinstance(error, InputError) else "translation")
        return Failure(source, f"solbound failed with {type(error).__name__}: {error}", "fault")

    def to_dict(self) -> dict[str, Any]:
        return {"schema": 1, "workload": {"source": self.source}, "error": self.error, "cause": self.cause}

    def to_json(self) -> str:
        return json.dumps(self.to_dict())


Outcome = Report | TraceReport | Failure


def outcome_kind(outcome: Outcome) -> Kind:
    return "failure" if isinstance(outcome, Failure) else "trace" if isinstance(outcome, TraceReport) else "model"


def read_outcome(kind: Kind, json_text: str) -> Outcome:
    if kind == "failure":
        fields = json.loads(json_text)
        return Failure(fields["workload"]["source"], fields["error"], fields["cause"])
    return TraceReport(json_text) if kind == "trace" else Report(json_text)
