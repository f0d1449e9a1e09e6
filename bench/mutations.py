"""Mutates right programs, and counts the wrong ones that validation accepts.

Whether a mutant computes something else is decided apart from validation: it is run beside the unmutated program in
double precision, at other sizes and on other values.
"""

import argparse
import random
import re
import tomllib
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from solbound import InputError, _core
from solbound.validation.checking import check_program, signature_of
from solbound.validation.reference import Reference, Sample, Sizes
from solbound.validation.sources import open_source, small_settings

Values = NDArray[np.float64]
NAME = r"[A-Za-z_][\w.]*"
LONGEST = 3100
"""How far the judge stretches a size. Dormant changes begin below that."""
SWAPS = {
    " + ": " - ", " - ": " + ", " * ": " + ", " / ": " * ", " <= ": " < ", "max(": "min(", "min(": "max(",
    "exp(": "exp2(", "rsqrt(": "sqrt(", "sigmoid(": "tanh(", "abs(": "(", "tanh(": "erf(",
}  # fmt: skip


def edits(text: str, pattern: str, changes: Callable[[re.Match[str]], list[str]]) -> Iterator[str]:
    for found in re.finditer(pattern, text):
        for change in changes(found):
            yield text[: found.start()] + change + text[found.end() :]


def statement_mutants(head: str, body: str, sizes: Sizes, small: Sizes) -> dict[str, Iterator[str]]:
    """By kind. `head` is the axes and guards, and `body` what follows the colon."""
    axes = dict(re.findall(rf"({NAME}) < ([^,]+)", head.partition(" where ")[0]))
    axis, size = (rf"(?<![\w.])({'|'.join(map(re.escape, each)) or '$^'})(?![\w.])" for each in (axes, sizes))
    target, combine, value = re.split(r" (\S*=) ", body, maxsplit=1)
    element = rf"{NAME}\[[^\[\]]*\]"
    far = [(name, n) for name, extent in axes.items() for n in (40, 100, 700, 3000) if n < sizes.get(extent, 0)]
    large = [(name, n) for name in sizes for n in (100, 3000) if n < sizes[name]]

    def in_head(pattern: str, changes: Callable[[re.Match[str]], list[str]]) -> Iterator[str]:
        return (f"{each}: {body}" for each in edits(head, pattern, changes))

    def in_value(pattern: str, changes: Callable[[re.Match[str]], list[str]]) -> Iterator[str]:
        return (f"{head}: {target} {combine} {each}" for each in edits(value, pattern, changes))

    def guarded(guards: list[str]) -> Iterator[str]:
        return (f"{head} {'and' if ' where ' in head else 'where'} {each}: {body}" for each in guards)

    def scaled(factors: list[str]) -> Iterator[str]:
        return in_value(r".+", lambda found: [f"({found[0]}) * {each}" for each in factors])

    def wrapped(found: re.Match[str], forms: list[str]) -> list[str]:
        return [form.format(i=found[0], n=axes[found[0]], j=other) for form in forms for other in axes]

    return {
        "index swapped": in_value(axis, lambda found: wrapped(found, ["{j}", "({j}) % ({n})", "({n} - 1 - {i})"])),
        "offset off by one": in_value(axis, lambda found: wrapped(found, ["({i} + 1)", "({i} + 1) % ({n})", "0"])),
        "bound off by one": in_head(r"< [^,]+?(?=,| where |$)", lambda found: [f"{found[0]} - 1", f"{found[0]} + 1"]),
        "term dropped": in_value(rf" [-+*/] ({element}|[\d.]+(e-?\d+)?)|{element} [-+*] ", lambda _: [""]),
        "operator changed": in_value("|".join(map(re.escape, SWAPS)), lambda found: [SWAPS[found[0]]]),
        "constant changed": in_value(
            r"(?<![\w.])\d+\.?\d*(e-?\d+)?", lambda found: [f"({found[0]} + 1)", f"({found[0]} * 1.1)"]
        ),
        "factor added": scaled(["1.05", "0.9", "-1"]),
        "reduction changed": (f"{head}: {target} {each} {value}" for each in ("+=", "*=", "max=", "min=")),
        "guard added": guarded([*(f"{a} >= 1" for a in axes), *(f"{a} <= {b}" for a in axes for b in axes)]),
        "guard changed": in_head(r" where .*|<=", lambda found: ["<" if found[0] == "<=" else ""]),
        "size changed": in_value(size, lambda found: [f"({found[0]} - 1)", f"({found[0]} + 1)", *sizes]),
        "right at one size": in_value(size, lambda found: [str(sizes[found[0]]), str(small[found[0]])]),
        "extent of one size": in_head(size, lambda found: [str(sizes[found[0]]), str(small[found[0]]), *sizes]),
        "dormant guard": guarded(
            [f"{name} < {n}" for name, n in far + large]
            + [f"{name} / {n} == 0" for name, n in far]
            + [f"{a} < 9 * {b}" for a in axes for b in sizes]
        ),
        "dormant select": scaled(
            [f"select({name} {test}, 1, 2)" for name, n in far + large for test in (f"< {n // 10} * 10", f"!= {n}")]
            + [f"(1 + floor({name} / {n}))" for name, n in far]
            + [f"sigmoid({n} - {name})" for name, n in far]
        ),
        "dormant subscript": in_value(axis, lambda found: [f"({found[0]} % {n})" for i, n in far if i == found[0]]),
    }


def mutants(text: str, small: Sizes, seed: int, each_kind: int) -> Iterator[tuple[str, str]]:
    """Up to `each_kind` programs of each kind, with their kinds. `small` is a setting that validation will use."""
    program = _core.parse_program(text, "right")
    printed, sizes = program.text(), signature_of(program).sizes
    by_kind: dict[str, set[str]] = {}
    for found in re.finditer(r"(for\b[^:\n]*): (.*)", printed):
        for kind, statements in statement_mutants(found[1], found[2], sizes, small).items():
            programs = {printed[: found.start()] + each + printed[found.end() :] for each in statements}
            by_kind.setdefault(kind, set()).update(programs - {printed})
    for kind, programs in by_kind.items():
        for each in random.Random(seed).sample(sorted(programs), min(each_kind, len(programs))):
            yield kind, each


def execute(program: _core.Program, given: dict[int, Values]) -> list[Values]:
    outputs, states = program.execute(given)
    return [*outputs, *states.values()]


def in_doubles(program: _core.Program) -> _core.Program:
    return program.with_types({row.tensor: "f64" for row in program.outline().tensors if "f" in row.dtype})


class Judge:
    """Knows what the right program gives."""

    def __init__(self, text: str) -> None:
        right, draws = in_doubles(_core.parse_program(text, "right")), np.random.default_rng(99)
        full = signature_of(right).sizes
        settings = [each for _, each in zip(range(4), small_settings(full, seed=99), strict=False)]
        settings += [settings[0] | {name: min(value, LONGEST)} for name, value in full.items()]
        self.cases = []
        for sizes, scale in [*((each, 1.0) for each in settings), (settings[0], 10.0), (settings[0], 0.01)]:
            sized = right.resize(sizes)
            try:
                given = {
                    row.tensor: draws.normal(0, scale, row.shape or 1)
                    if "f" in row.dtype
                    else draws.integers(0, min(sizes.values()), row.shape or 1).astype(float)
                    for row in sized.outline().tensors
                    if row.role in ("input", "weight", "state")
                }
                self.cases.append((sizes, given, execute(sized, given)))
            except (InputError, ValueError):
                continue

    def differs(self, mutant: _core.Program) -> bool:
        for sizes, given, wanted in self.cases:
            try:
                got = execute(in_doubles(mutant).resize(sizes), given)
            except InputError:
                return True
            if not all(np.allclose(a, b, 1e-9, 1e-12, equal_nan=True) for a, b in zip(got, wanted, strict=True)):
                return True
        return False


class Narrowed:
    """A reference in a 16-bit type: the right program, rounding at every store, on a source's inputs."""

    def __init__(self, text: str, source: Reference, dtype: str) -> None:
        self.text, self.source = re.sub(r"\bf(32|64)\[", f"{dtype}[", text), source
        operands = [replace(each, dtype=dtype) if "f" in each.dtype else each for each in source.signature.operands]
        self.signature = replace(source.signature, operands=tuple(operands))
        self.description = f"the right program in {dtype}"
        self._samples: dict[tuple[int, int], list[Sample]] = {}

    def _sample(self, sample: Sample) -> Sample:
        sized = _core.parse_program(self.text, "right").resize(dict(sample.sizes))
        rows = {row.name: row for row in sized.outline().tensors}
        given = {}
        for name, values in sample.given.items():
            typed = f"{rows[name].dtype}[{values.size}]"
            stored = execute(_core.parse_program(f"input x: {typed} return x", ""), {0: values.astype(float).ravel()})
            given[name] = stored[0].reshape(values.shape)
        outputs, states = sized.execute({rows[name].tensor: each.ravel() for name, each in given.items()})
        results = dict(zip((name for name, row in rows.items() if row.role == "output"), outputs, strict=True))
        results |= {name: states[row.tensor] for name, row in rows.items() if row.tensor in states}
        return Sample(sample.sizes, given, {name: each.reshape(rows[name].shape) for name, each in results.items()})

    def samples(self, seed: int, beyond: int = 0) -> list[Sample]:
        if (seed, beyond) not in self._samples:
            self._samples[seed, beyond] = [self._sample(each) for each in self.source.samples(seed, beyond)]
        return self._samples[seed, beyond]


def outcomes(text: str, reference: Reference, seed: int, each_kind: int) -> Iterator[tuple[str, str, str]]:
    """For each mutant its kind, what became of it, and its text."""
    judge = Judge(text)
    for kind, mutant in mutants(text, reference.samples(seed)[0].sizes, seed, each_kind):
        try:
            program = _core.parse_program(mutant, "mutant")
            program.verify()
        except InputError:
            yield kind, "refused by the parser or verifier", mutant
            continue
        if not judge.differs(program):
            yield kind, "computes the same", mutant
            continue
        verdict = check_program(mutant, reference, seed)
        yield kind, "ACCEPTED" if verdict.passed else f"rejected: {verdict.kind}", mutant


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--types", nargs="+", default=["own", "f16", "bf16"])
    parser.add_argument("--only", default="", help="A pattern for the sources' names.")
    parser.add_argument("--each-kind", type=int, default=1)
    parser.add_argument("--seed", type=int, default=0)
    options, folder = parser.parse_args(), Path(__file__).parent / "sources"
    counts: Counter[tuple[str, str]] = Counter()
    for row in tomllib.loads((folder / "manifest.toml").read_text(encoding="utf-8"))["source"]:
        stem = row["source"].partition(".")[0]
        if not re.search(options.only, stem):
            continue
        right = (folder.parent / "translations" / f"{stem}.loop").read_text(encoding="utf-8")
        other = str(folder / row["reference"]) if "reference" in row else None
        source = open_source(str(folder / row["source"]), other, row.get("sizes", {})).reference
        for dtype in options.types:
            narrowed = None if dtype == "own" else Narrowed(right, source, dtype)
            text, reference = (narrowed.text, narrowed) if narrowed else (right, source)
            verdict = check_program(text, reference, options.seed)
            counts[dtype, f"right programs {'passed' if verdict.passed else 'REJECTED'}"] += 1
            print(stem, dtype, verdict.kind, verdict.fault, flush=True)
            for kind, outcome, mutant in outcomes(text, reference, options.seed, options.each_kind):
                counts[dtype, outcome] += 1
                if outcome == "ACCEPTED":
                    print(f"ACCEPTED, {kind}:\n{mutant}", flush=True)
    for (dtype, outcome), count in sorted(counts.items()):
        print(f"{dtype:5} {outcome:36} {count:5}")


if __name__ == "__main__":
    main()
