"""Loop IR's grammar in GBNF, narrowed to one signature.

Axes and temporaries have fixed names, which costs no generality and lets a context-free grammar know what is in
scope. So a model that follows it cannot use an axis that it did not declare, give an operand the wrong number of
subscripts, write an input, or stop before it writes a result.
"""

from collections.abc import Iterable, Iterator
from itertools import chain, count, islice

from solbound.translation.reference import Operand, Signature

_UNARY = (
    "abs sqrt rsqrt exp exp2 expm1 log log2 log10 log1p tanh sigmoid erf erfc erfinv sin cos tan asin acos atan sinh "
    "cosh asinh acosh atanh sign signbit floor ceil round trunc lgamma digamma not"
)
_BINARY = "min max pow fmod atan2 copysign bitand bitor bitxor"
_AXES = 8
_TEMPS = 24


def _words(words: Iterable[str]) -> str:
    return "(" + " | ".join(f'"{word}"' for word in words) + ")"


def _element(name: str, rank: int, subscript: str) -> str:
    return f'"{name}[" ' + ' ", " '.join([subscript] * rank) + ' "]"' if rank else f'"{name}" "[]"?'


def _written_name(operand: Operand) -> str:
    return f"{operand.name}_new" if operand.role == "state" else operand.name


class _Grammar:
    def __init__(self, signature: Signature) -> None:
        self.operands = signature.operands
        self.results = [each for each in self.operands if each.role in ("output", "state")]
        self.sizes = list(signature.sizes)
        taken = {*self.sizes, *(each.name for each in self.operands)}

        def free(names: Iterable[str], wanted: int) -> list[str]:
            return list(islice((name for name in names if name not in taken), wanted))

        self.axes = free(chain("ijklmnpq", (f"i{at}" for at in count())), _AXES)
        self.step = free(chain("t", (f"s{at}" for at in count())), 1)[0]
        self.temps = free((f"t{at}" for at in count(1)), _TEMPS)

    def rules(self) -> Iterator[tuple[str, str]]:
        yield "root", '"```loop\\n" (declaration | temp-p | result-p | loop | call)* (result-p | loop | call) "```"'
        yield "declaration", '"temp " temp ": " type "[" (index-p0 (", " index-p0)*)? "]\\n"'
        yield "type", _words(["f32", "i32", "i64"])
        yield "temp", _words(self.temps)
        yield "loop", f'"loop {self.step} < " index-p0 " {{\\n" ("  " (temp-l | result-l))+ "}}\\n"'
        builtins = _words(["argsort", "fft", "cholesky", "solve"])
        yield "call", f'"call " {builtins} "(" tensor (", " tensor)? ") -> (" tensor ")\\n"'
        yield "tensor", f"temp | {_words(each.name for each in self.operands)}"
        yield "whole", "[0-9] [0-9]? [0-9]? [0-9]?"
        yield "number", '[0-9]{1,10} ("." [0-9]{1,17})? ("e" "-"? [0-9]{1,2})?'
        yield "unary", _words(f"{name}(" for name in _UNARY.split())
        yield "binary", _words(f"{name}(" for name in _BINARY.split())
        yield "infix", _words(f" {each} " for each in ["+", "-", "*", "/", "%", "==", "!=", "and", "or"]) + " | order"
        yield "order", _words(f" {each} " for each in ["<", "<=", ">", ">="])
        yield "combine", _words(f" {each}= " for each in ["+", "*", "max", "min"])
        # A scope is p outside a loop or l inside one, and the number of axes.
        for where in "pl":
            for axes in range(_AXES + 1):
                yield from self._expressions(where, axes)
            for target in ("temp", "result"):
                yield from self._statements(target, where)

    def _expressions(self, where: str, axes: int) -> Iterator[tuple[str, str]]:
        scope = f"{where}{axes}"
        index, value, term, sub = (f"{rule}-{scope}" for rule in ("index", "value", "term", "sub"))
        names = [*self.axes[:axes], *([self.step] if where == "l" else []), *self.sizes]
        name = f"{_words(names)} | " if names else ""
        yield index, f'part-{scope} ((" + " | " - " | " * " | " / " | " % ") part-{scope})*'
        yield f"part-{scope}", f'{name}whole | "(" {index} ")"'
        temp = f'temp "[" ({sub} (", " {sub})*)? "]"'
        whole = [each for each in self.operands if each.dtype[0] in "iu" and each.role != "output"]
        yield sub, " | ".join([index, temp, *(_element(each.name, len(each.shape), sub) for each in whole)])
        guard = f'{index} ((order | " == ") {index})+'
        yield f"guards-{scope}", f'(" where " {guard} (" and " {guard})*)? ": "'
        # A lone result has no reader but a later step of a loop.
        results = self.results if where == "l" or len(self.results) > 1 else []
        read = [(each.name, each) for each in self.operands if each.role != "output"]
        read += [(_written_name(each), each) for each in results]
        forms = [
            *(_element(name, len(each.shape), sub) for name, each in read),
            temp,
            f'{name}number | "inf" | "index(" {index} ")"',
            f'("(" | unary) {value} ")"',
            f'binary {value} ", " {value} ")"',
            f'"select(" {value} ", " {value} ", " {value} ")"',
        ]
        yield value, f'"-"? {term} (infix "-"? {term})*'
        yield term, " | ".join(forms)
        yield f"to-temp-{scope}", temp
        yield f"to-result-{scope}", " | ".join(_element(_written_name(r), len(r.shape), sub) for r in self.results)

    def _statements(self, target: str, where: str) -> Iterator[tuple[str, str]]:
        """Parallel axes come first. Only a statement with another kind of axis combines."""
        rule = f"{target}-{where}"

        def body(axes: int, sign: str) -> str:
            return f'guards-{where}{axes} to-{rule}{axes} {sign} value-{where}{axes} "\\n"'

        def axis(at: int, kind: str, then: str) -> str:
            return f'"{", " if at else " "}{kind}{self.axes[at]} < " index-{where}0 {rule}-{then}{at + 1}'

        yield rule, f'"for" {rule}-plain0'
        for at in range(_AXES + 1):
            plain, combined = [body(at, '" = "')], [body(at, "combine")]
            if at < _AXES:
                plain += [axis(at, "", "plain"), axis(at, "reduce ", "combined"), axis(at, "scan ", "combined")]
                combined += [axis(at, "reduce ", "combined")]
            yield f"{rule}-plain{at}", " | ".join(plain)
            if at:
                yield f"{rule}-combined{at}", " | ".join(combined)


def grammar(signature: Signature) -> str:
    """Of a reply: a fenced block with what follows the declarations."""
    return "".join(f"{name} ::= {body}\n" for name, body in _Grammar(signature).rules())
