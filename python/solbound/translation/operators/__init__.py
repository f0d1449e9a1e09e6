"""Fills in the opaque operators of a captured model with definitions that have been checked against them."""

import json
import re
from contextlib import suppress
from dataclasses import dataclass, field
from difflib import get_close_matches
from pathlib import Path

from solbound import _core
from solbound.errors import InputError, TranslationFailed, read_text
from solbound.settings import Settings
from solbound.targets.provenance import Provenance
from solbound.translation.operators.calls import Call, Row
from solbound.translation.operators.fitting import Fit, fit
from solbound.validation.checking import Verdict, check_program, declared_by, signature_of
from solbound.validation.reference import Reference
from solbound.validation.sources import Source, open_reference
from solbound.validation.sources.executed import Executed

_WAY_OUT = "Give what it should compute with --reference FILE.py:NAME, or recorded runs with --reference FILE.npz"


@dataclass
class _Definition:
    text: str
    provenance: Provenance
    checked: dict[str, _core.Program] = field(default_factory=dict)
    """By the key of a call, at its sizes."""

    @property
    def name(self) -> str:
        return self.provenance.file or f"the translation by {self.provenance.model}"

    def check(self, text: str, reference: Reference) -> Verdict:
        verdict = check_program(text, reference, file=self.name, by_hand=True)
        if verdict.kind == "reference":
            raise InputError(f"{self.name} cannot be checked: {verdict.fault}. {_WAY_OUT}")
        if not verdict.passed:
            raise TranslationFailed(f"{self.name} does not agree with {reference.description}: {verdict.fault}")
        return verdict


class Definitions:
    """Those of one workload, which may have several op graphs."""

    def __init__(self, settings: Settings, is_pytorch: bool) -> None:
        self._settings, self._is_pytorch = settings, is_pytorch
        self._opaque: set[str] = set()
        self._known: dict[str, list[_Definition]] = {op: [] for op in settings.define}
        for op, where in settings.define.items():
            if where != "llm":
                text = read_text(Path(where))
                declared_by(text, where)
                self._known[op].append(_Definition(text, Provenance(op, file=where)))

    def fill(self, op_graph: str) -> str:
        """The op graph with each call of a defined operator replaced."""
        labels = re.findall(r'^ *call opaque "([^"]*)"', _core.lower(op_graph).text(), re.MULTILINE)
        self._opaque.update(labels)
        graph = json.loads(op_graph)
        for position, row in enumerate(graph["signatures"]):
            if row["op"] in self._known and row["op"] in labels:
                graph["signatures"][position] = self._defined(Call.of(row, graph["layouts"]))
        return json.dumps(graph)

    def finish(self) -> list[Provenance]:
        """Raises if a name has matched nothing."""
        for op in sorted(self._known.keys() - self._opaque):
            close = get_close_matches(op, self._opaque, 1) or [e for e in self._opaque if e.endswith(f"::{op}")]
            listed = f"Its opaque operators: {', '.join(sorted(self._opaque))}" if self._opaque else "It has none"
            raise InputError(
                f"--define names '{op}', which is no opaque operator of the model. "
                + (f"Did you mean '{close[0]}'?" if close else listed)
            )
        return [each.provenance for known in self._known.values() for each in known]

    def _defined(self, call: Call) -> Row:
        known = self._known[call.op]
        if self._settings.define[call.op] == "llm":
            for definition in known:
                # It may rest on a number, or on two extents being equal, in the call that it was written for.
                with suppress(InputError, TranslationFailed):
                    return self._applied(definition, call)
            known.append(self._translated(call))
        return self._applied(known[-1], call)

    def _applied(self, definition: _Definition, call: Call) -> Row:
        program = _core.parse_program(definition.text, definition.name)
        try:
            fitted = fit(program, call)
        except InputError as error:
            raise InputError(f"{definition.name} does not fit the call {call}: {error}") from error
        if call.key not in definition.checked:
            reference = self._reference(fitted, program)
            # As written, a fault names the file's lines. Tidied and at the call's sizes, it is what gets counted.
            verdict = definition.check(definition.text, reference)
            tidy = program.resize(fitted.sizes).tidied()
            definition.check(tidy.text(), reference)
            definition.provenance.add_check(verdict.checked_on, verdict.notes)
            definition.checked[call.key] = tidy
        return fitted.signature_row(definition.checked[call.key])

    def _reference(self, fitted: Fit, program: _core.Program) -> Reference:
        """Among several definitions, --reference is for the one whose operator cannot be run."""
        given, fault = self._settings.reference, "only PyTorch's operators are run here"
        if self._is_pytorch and not (given and len(self._known) == 1):
            from solbound.translation.operators.pytorch import OperatorRun

            try:
                return Executed(OperatorRun.of(fitted))
            except InputError as error:
                fault = str(error)
        if given is None:
            raise InputError(f"the definition of {fitted.call.op} cannot be checked: {fault}\n{_WAY_OUT}")
        return open_reference(given, {}, signature_of(program))

    def _translated(self, call: Call) -> _Definition:
        advice = f"write it as Loop IR, or have `solbound translate` do that, and give --define {call.op}=FILE.loop"
        if not self._is_pytorch:
            raise InputError(f"only the source of a PyTorch operator can be found; {advice}")
        from solbound.translation.operators.pytorch import OperatorRun
        from solbound.translation.translate import options_of, translate_source

        run, given = OperatorRun.guessed(call), self._settings.reference
        if not run.text:
            raise InputError(f"{call.op} has no Python source, as a custom_op or a triton_op has; {advice}")
        try:
            reference = None if given and len(self._known) == 1 else Executed(run)
        except InputError as error:
            if given is None:
                raise InputError(f"a translation of {call.op} cannot be checked: {error}\n{_WAY_OUT}") from error
            reference = None
        language = "Triton" if "triton.jit" in run.text else "PyTorch"
        source = Source(language, run.text, reference or open_reference(str(given), {}))
        made = translate_source(source, **options_of(self._settings))
        written = Provenance(call.op, made.model, None, made.attempts, made.cached, warnings=list(made.warnings))
        return _Definition(made.program.text(), written)
