"""What a language model is told. The fixed part comes first, where servers cache it."""

import re
import tomllib
from collections import Counter
from functools import cache
from importlib import resources
from typing import NamedTuple

from solbound.translation.chat import Message

_ALWAYS_SHOWN = 4
_NEAREST_SHOWN = 2
_REFERENCE = """\
Translate source code to Loop IR. State the mathematics with the least work: leave out threads, blocks, tiles, \
pointers and bounds checks. The declarations are given. Reply with one ```loop block that writes the results.

A statement is `for AXES where GUARDS: TARGET = VALUE`. Name its axes i, j, k, l, m, n in order.
- `i < N` is a subscript of the target. Each element is written once, and is 0 if never written.
- `reduce k < N` is summed over with `+=`, or combined with `*=`, `max=` or `min=`.
- `scan j < N` gives a running total.
- `where 0 <= i + j - 1 < N` skips points. Subscripts are affine, or read an integer tensor.
- `temp t1: f32[M]` declares an intermediate. Use one for each reduction that is not the last step.
- `loop t < T { ... }` runs in order, and may read step t - 1.
- `call argsort(a) -> (b)` works on the last axis; so do fft, cholesky and solve.
Values use + - * / %, comparisons, select(condition, a, b), min, max, pow, abs, exp, log, sqrt, rsqrt, sigmoid, erf, \
relu, silu and the like. A mean is a sum with each term divided by N."""


class Task(NamedTuple):
    language: str
    source: str
    declarations: str

    def message(self) -> Message:
        return Message("user", f"{self.language}:\n{_fenced(self.source)}\nDeclarations:\n{self.declarations.strip()}")


class Example(NamedTuple):
    task: Task
    answer: str
    harness: str


def _fenced(text: str, label: str = "") -> str:
    return f"```{label}\n{text.strip()}\n```"


@cache
def examples() -> list[Example]:
    stored = tomllib.loads(resources.files(__package__).joinpath("examples.toml").read_text(encoding="utf-8"))
    return [
        Example(Task(*(each[name] for name in Task._fields)), each["answer"], each["harness"])
        for each in stored["example"]
    ]


def _features(task: Task) -> set[str]:
    """The words of the source, and the ranks and kinds of the operands."""
    forms = re.findall(r"^(\w+) .*: (\w)\w*\[(.*)\]", task.declarations, re.MULTILINE)
    ranks = [f"{role}:{kind}:{shape.count(',')}" for role, kind, shape in forms]
    return {*re.findall(r"[a-z]{3,}|@", task.source.lower()), *ranks, " ".join(ranks), task.language}


def _nearest(task: Task) -> list[Example]:
    """The nearest comes last. A feature that few examples have counts for more."""
    known = [(each, _features(each.task)) for each in examples()[_ALWAYS_SHOWN:]]
    uses = Counter(feature for _, features in known for feature in features)
    wanted = _features(task)
    known.sort(key=lambda pair: sum(1 / uses[each] for each in sorted(pair[1] & wanted)) / len(pair[1]) ** 0.5)
    return [each for each, _ in known[-_NEAREST_SHOWN:]]


def opening(task: Task) -> list[Message]:
    shown = [
        message
        for each in examples()[:_ALWAYS_SHOWN] + _nearest(task)
        for message in (each.task.message(), Message("assistant", _fenced(each.answer, "loop")))
    ]
    return [Message("system", _REFERENCE), *shown, task.message()]


def repair(answer: str, fault: str) -> list[Message]:
    request = f"That is wrong: {fault}\nWrite the whole block again, corrected."
    return [Message("assistant", _fenced(answer, "loop")), Message("user", request)]


def ask_for_cheaper(answer: str) -> list[Message]:
    request = "That is right. Write it again with less arithmetic, or unchanged if it needs all that it has."
    return [Message("assistant", _fenced(answer, "loop")), Message("user", request)]


def answer_in(reply: str) -> str:
    """The last fenced block after any reasoning, by preference one marked as Loop IR, or else all of the reply."""
    reply = reply.rpartition("</think>")[2]
    blocks = re.findall(r"```([^\n`]*)\n(.*?)(?:```|\Z)", reply, re.DOTALL)
    marked = [text for label, text in blocks if label.strip() == "loop"]
    return str((marked or [text for _, text in blocks] or [reply])[-1]).strip()
