"""Loop IR's grammar in GBNF, narrowed to one signature.

Axes and temporaries have fixed names, which lets a context-free grammar know what is in scope. So a model that
follows it cannot use an axis that it did not declare, forget a `reduce`, give an operand the wrong number of
subscripts or write an input.
"""

from collections.abc import Iterable, Iterator
from itertools import chain, count, islice

from solbound.validation.reference import Operand, Signature

_UNARY = (
    "abs sqrt rsqrt exp exp2 expm1 log log2 log10 log1p tanh sigmoid erf erfc erfinv sin cos tan asin acos atan sinh "
    "cosh asinh acosh atanh sign signbit floor ceil round trunc lgamma digamma not relu silu square"
)
_BINARY = "min max fmin fmax pow fmod atan2 copysign bitand bitor bitxor"
_AXES = 8
_TEMPS = 24


def _words(words: Iterable[str]) -> str:
    return "(" + " | ".join(f'"{word}"' for word in words) + ")"


def _element(name: str, rank: int, subscript: str) -> str:
    return f'"{name}[" ' + ' ", " '.join([subscript] * rank) + ' "]"' if rank else f'"{name}" "[]"?'


def _written_name(operand: Operand) -> str:
    return f"{operand.name}_new" if operand.role == "state" else operand.name


def _body(scope: str, target: str | None, sign: str) -> str:
    return f'guards-{scope} {target or f"target-{scope}"} {sign} value-{scope} "\\n"'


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
        yield "root", '"```loop\\n" (definition | step)* step "```"'
        yield "opening", '"temp " temp ": " type "["'
        yield "declaration", 'opening (index-p0 (", " index-p0)*)? "]\\n"'
        yield "type", _words(["f32", "i32", "i64"])
        yield "temp", _words(self.temps)
        yield "loop", f'"loop {self.step} < " index-p0 " {{\\n" ("  " any-l)+ "}}\\n"'
        builtins = _words(["argsort", "fft", "cholesky", "solve"])
        yield "call", f'"call " {builtins} "(" tensor (", " tensor)? ") -> (" tensor ")\\n"'
        yield "tensor", f"temp | {_words(each.name for each in self.operands)}"
        yield "whole", "[0-9] [0-9]? [0-9]? [0-9]?"
        yield "number", '[0-9]{1,10} ("." [0-9]{1,17})? ("e" "-"? [0-9]{1,2})?'
        yield "unary", _words(f"{name}(" for name in _UNARY.split())
        yield "binary", _words(f"{name}(" for name in _BINARY.split())
        yield "infix", _words(f" {each} " for each in ["+", "-", "*", "/", "%", "==", "!=", "and", "or"]) + " | order"
        yield "order", _words(f" {each} " for each in ["<", "<=", ">", ">="])
        yield "assign", '" = "'
        yield "combine", _words(f" {each}= " for each in ["+", "*", "max", "min"])
        # A scope is p outside a loop or l inside one, and the number of axes.
        for where in "pl":
            for axes in range(_AXES + 1):
                yield from self._expressions(where, axes)
        yield from self._statements()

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
            f'("select(" | "fma(") {value} ", " {value} ", " {value} ")"',
        ]
        yield value, f'"-"? {term} (infix "-"? {term})*'
        yield term, " | ".join(forms)
        targets = [_element(_written_name(each), len(each.shape), sub) for each in self.results]
        yield f"target-{scope}", " | ".join([temp, *targets])

    def _axis(self, at: int, kind: str, extent: str) -> str:
        return f'"{", " if at else " "}{kind}{self.axes[at]} < " {extent}'

    def _reductions(self, rule: str, where: str, first: int, target: str | None) -> Iterator[tuple[str, str]]:
        """The rest of a statement, from each further axis on."""
        for at in range(first, _AXES):
            more = f" | {rule}-reduce{at + 1}" if at + 1 < _AXES else ""
            body = _body(f"{where}{at + 1}", target, "combine")
            yield f"{rule}-reduce{at}", f"{self._axis(at, 'reduce ', f'index-{where}0')} ({body}{more})"

    def _filling(self, rule: str, name: str, extents: list[str]) -> Iterator[tuple[str, str]]:
        """A statement whose parallel axes are those of its target, in order. Guards leave parts out."""
        rank = len(extents)
        target = f'{name} "[{", ".join(self.axes[:rank])}]"'

        def head(scanned: int | None) -> str:
            return " ".join(self._axis(at, "scan " * (at == scanned), each) for at, each in enumerate(extents))

        forms = [f"{head(None)} ({_body(f'p{rank}', target, 'assign')} | {rule}-reduce{rank})"]
        forms += [f"{head(at)} {_body(f'p{rank}', target, 'combine')}" for at in range(rank)]
        yield rule, f'"for" ({" | ".join(forms)})'
        yield from self._reductions(rule, "p", rank, target)

    def _any_statement(self, where: str) -> Iterator[tuple[str, str]]:
        """Parallel axes come first. Only the other kinds combine."""
        rule = f"any-{where}"
        yield rule, f'"for" {rule}-parallel0'
        for at in range(_AXES + 1):
            forms = [_body(f"{where}{at}", None, "assign")]
            if at < _AXES:
                forms += [f"{self._axis(at, '', f'index-{where}0')} {rule}-parallel{at + 1}", f"{rule}-reduce{at}"]
            yield f"{rule}-parallel{at}", " | ".join(forms)
        yield from self._reductions(rule, where, 0, None)

    def _statements(self) -> Iterator[tuple[str, str]]:
        definitions, steps = [], [f'"for" {_body("p0", None, "assign")}', "loop", "call"]
        for rank in range(_AXES):
            shape = ' ", " '.join(["index-p0"] * rank)
            definitions.append(f'{shape} "]\\n" temp{rank}')
            yield from self._filling(f"temp{rank}", "temp", ["index-p0"] * rank)
        # Only a scatter, or a tensor of many axes, needs a statement of another form outside a loop.
        if any(each.dtype[0] in "iu" or len(each.shape) >= _AXES for each in self.operands):
            steps.append("any-p")
            yield from self._any_statement("p")
        yield from self._any_statement("l")
        results = {f"result{at}": each for at, each in enumerate(self.results) if len(each.shape) < _AXES}
        for rule, result in results.items():
            yield from self._filling(rule, f'"{_written_name(result)}"', [f'"{each}"' for each in result.shape])
        yield "definition", f"opening ({' | '.join(definitions)})"
        yield "step", " | ".join([*results, f"declaration* ({' | '.join(steps)})"])


def grammar(signature: Signature) -> str:
    """Of a reply: a fenced block with what follows the declarations."""
    return "".join(f"{name} ::= {body}\n" for name, body in _Grammar(signature).rules())
