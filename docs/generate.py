"""Rewrites the parts of the manual that come from the code: three references, and the output that examples show.

python docs/generate.py

A reference is written after the line MARK of its page. In a `console` block, a command that is followed by any text
is run, and its output replaces that text. If the text ends with `...`, only as many paragraphs as it has are kept.
"""

import dataclasses
import inspect
import re
import shlex
import subprocess
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import typer

import solbound
from solbound.cli.commands import make_app
from solbound.schemas import all_schemas

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
MARK = "<!-- The rest of this page is written by docs/generate.py. -->\n"
CONSOLE = re.compile(r"^```console\n(.*?)^```", re.DOTALL | re.MULTILINE)
EXAMPLE = re.compile(r"^\$ solbound (.*)\n((?:(?!\$ |```).*\n)*)", re.MULTILINE)

Schema = dict[str, Any]


def table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = ["| " + " | ".join(cell.replace("|", r"\|") for cell in row) + " |" for row in (headings, *rows)]
    return "\n".join([lines[0], "|---" * len(headings) + "|", *lines[1:]])


def listed(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def with_links(text: str) -> str:
    return re.sub(r"docs/([\w-]+\.md)", r"[\1](\1)", text)


def _commands(group: Any, prefix: str = "", purpose: str = "") -> Iterator[tuple[str, str, Any]]:
    """Each command with its full name and the heading that the help lists it under."""
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from _commands(command, f"{prefix}{name} ", command.rich_help_panel)
        else:
            yield prefix + name, purpose or command.rich_help_panel, command


def _parameters(command: Any) -> Iterator[tuple[str, str, str]]:
    """The group, the form and the meaning of each, as the help has them."""
    for each in command.params:
        if record := each.get_help_record(typer.Context(command)):
            form = each.name.upper() if each.param_type_name == "argument" else record[0]
            yield each.rich_help_panel or "General", form, " ".join(record[1].split())


def commands() -> Iterator[str]:
    found = list(_commands(typer.main.get_command(make_app())))
    uses = Counter(each for *_, command in found for each in _parameters(command))
    shared = [each for each, count in uses.items() if count > 3]
    purposes = list(dict.fromkeys(purpose for _, purpose, _ in found))
    found.sort(key=lambda each: purposes.index(each[1]))
    rows = (
        (purpose, f"[`{name}`](#{name.replace(' ', '-')})", command.get_short_help_str(limit=200))
        for name, purpose, command in found
    )
    yield table(("For", "Command", "Gives"), rows)
    for name, _, command in found:
        yield f"## {name}"
        yield with_links(command.help)
        yield f"```sh\n{command.epilog}\n```"
        parameters = list(_parameters(command))
        if own := [(f"`{each[1]}`", each[2]) for each in parameters if each not in shared]:
            yield table(("Argument or option", "Meaning"), own)
        if others := [each[1].split()[0] for each in parameters if each in shared]:
            yield f"It takes these [shared options](#shared-options): {listed(others)}."
    yield "## Shared options"
    for group in dict.fromkeys(each[0] for each in shared):
        yield table((group, "Meaning"), ((f"`{each[1]}`", each[2]) for each in shared if each[0] == group))


def _signature(name: str, function: Any) -> str:
    given = inspect.signature(function).parameters.values()
    plain = [each.replace(annotation=each.empty) for each in given if each.name != "self"]
    return f"`{name}{inspect.Signature(plain)}`"


def _docstring(thing: Any) -> str:
    """Its sections, such as `Args:`, become lists."""
    text = inspect.cleandoc(thing.__doc__ or "")
    if text.startswith(f"{getattr(thing, '__name__', '')}("):
        return ""  # What a dataclass has if it was given none.
    text = re.sub(r"\n {8,}", " ", text)
    text = re.sub(r"^ {4}([\w, ]+):", lambda found: f"- {listed(found[1].split(', '))}:", text, flags=re.MULTILINE)
    return with_links(re.sub(r"^(\w+:)$", r"\1\n", text, flags=re.MULTILINE))


def _class(kind: type) -> Iterator[str]:
    bases = [f"[`{base.__name__}`](#{base.__name__.lower()})" for base in kind.__bases__ if _is_public(base)]
    yield " ".join([_docstring(kind), *(f"It is a {base}." for base in bases)]).strip()
    is_record = dataclasses.is_dataclass(kind) or issubclass(kind, tuple)
    if is_record and (fields := [name for name in inspect.get_annotations(kind) if not name.startswith("_")]):
        yield f"Its fields are {listed(fields)}."
    members = []
    for name, member in vars(kind).items():
        if not name.startswith("_") and (inspect.isfunction(member) or isinstance(member, property | cached_property)):
            head = _signature(name, member) if inspect.isfunction(member) else f"`{name}`"
            text = re.sub(r"\n(?=.)", "\n  ", _docstring(member))
            members.append(f"- {head}: {text}" if text else f"- {head}")
    yield "\n".join(members)


def _is_public(thing: Any) -> bool:
    return thing.__name__ in solbound.__all__ and getattr(solbound, thing.__name__) is thing


def python() -> Iterator[str]:
    public = {name: getattr(solbound, name) for name in sorted(solbound.__all__)}
    # Classes come first, so that a class keeps its anchor where a function has the same name.
    yield "## Classes"
    for name, thing in public.items():
        if inspect.isclass(thing):
            yield f"### {name}"
            yield from _class(thing)
    yield "## Functions"
    for name, thing in public.items():
        if inspect.isfunction(thing):
            yield from (f"### {name}", _signature(f"solbound.{name}", thing), _docstring(thing))


def _forms(schema: Schema) -> list[Schema]:
    return [form for each in schema["anyOf"] for form in _forms(each)] if "anyOf" in schema else [schema]


def _type(schema: Schema) -> str:
    if "anyOf" in schema:
        return " or ".join(dict.fromkeys(map(_type, _forms(schema))))
    if "$ref" in schema:
        name = schema["$ref"].rpartition("/")[2]
        return f"[{name}](#record-{name.lower()})"
    if values := schema.get("enum") or ([schema["const"]] if "const" in schema else []):
        return listed("null" if each is None else each for each in values)
    names = {
        "array": f"list of {_type(schema['items'])}" if "items" in schema else "list",
        "object": f"{_type(named)} by name" if (named := schema.get("additionalProperties")) else "object",
    }
    kinds: list[str] = schema["type"] if isinstance(schema["type"], list) else [schema["type"]]
    return " or ".join(names.get(each, each) for each in kinds) + (f" ({schema['unit']})" if "unit" in schema else "")


def _fields(schema: Schema, path: str = "", leave_out: Iterable[str] = ()) -> Iterator[tuple[str, str, str]]:
    """A row for each field, and for those inside it that belong to no shared record."""
    for form in _forms(schema):
        if "items" in form:
            yield from _fields(form["items"], f"{path}[]")
        for name, field in form.get("properties", {}).items():
            if name not in leave_out:
                inner = f"{path}.{name}".lstrip(".")
                absent = "" if name in form.get("required", ()) else "; may be absent"
                yield f"`{inner}`", _type(field) + absent, with_links(field["description"])
                yield from _fields(field, inner)


def results() -> Iterator[str]:
    schemas = all_schemas()
    # A kind that repeats the fields of others comes after them.
    kinds = sorted(schemas, key=lambda kind: (kind.startswith("batch"), kind in ("headroom", "scores")))
    headings = ("Field", "Type", "Meaning")
    records: dict[str, Schema] = {}
    seen: list[tuple[str, str, Schema]] = []

    def described(kind: str, record: Schema) -> Iterator[str]:
        fields = record.get("properties", {})
        earlier = {name: where for where, name, field in reversed(seen) if fields.get(name) == field}
        for where in sorted(set(earlier.values()), key=kinds.index):
            place = "above" if where == kind else f"in [`{where}`](#{where})"
            yield f"As {place}: {listed(name for name in fields if earlier.get(name) == where)}."
        seen.extend((kind, name, field) for name, field in fields.items())
        if rows := list(_fields(record, leave_out=earlier)):
            yield table(headings, rows)

    for kind in kinds:
        schema = schemas[kind]
        definitions = dict(schema.get("$defs", {}))
        yield f"### {kind}"
        forms = _forms(schema)
        yield schema["description"].rstrip(".") + (f". It has {len(forms)} forms." if len(forms) > 1 else ".")
        for number, form in enumerate(forms, 1):
            record = definitions.pop(form["$ref"].rpartition("/")[2]) if "$ref" in form else form
            if len(forms) > 1:
                yield f"**Form {number}.** {form.get('description', '')}".strip()
            same = [each for each in kinds if each != kind and schemas[each].get("properties") == record["properties"]]
            yield from [f"As in [`{same[0]}`](#{same[0]})."] if same else described(kind, record)
        for name, record in definitions.items():
            if records.setdefault(name, record) != record:
                raise ValueError(f"two schemas have different records named {name}")
    yield "## Shared records"
    for name, record in sorted(records.items()):
        yield from (f"### Record {name}", table(headings, _fields(record)))


REFERENCES = {"commands.md": commands, "python.md": python, "results.md": results}


def with_reference(name: str, text: str) -> str:
    return text[: text.index(MARK)] + "\n\n".join([MARK.rstrip(), *filter(None, REFERENCES[name]())]) + "\n"


def excerpt(printed: str, shown: str) -> str:
    """As much of what a command printed as a page shows."""
    text = "\n".join(line.rstrip() for line in printed.strip("\n").splitlines())
    if shown.endswith("\n...\n"):
        return "\n\n".join(text.split("\n\n")[: shown.count("\n\n") + 1]) + "\n...\n"
    return text + "\n"


def _run_again(example: re.Match[str]) -> str:
    command, shown = example.groups()
    if not shown:
        return example[0]
    words = [sys.executable, "-m", "solbound", *shlex.split(command)]
    printed = subprocess.run(words, cwd=ROOT, stdout=subprocess.PIPE, encoding="utf-8", check=True).stdout
    return f"$ solbound {command}\n{excerpt(printed, shown)}"


def main() -> None:
    for page in PAGES:
        text = CONSOLE.sub(lambda block: EXAMPLE.sub(_run_again, block[0]), page.read_text(encoding="utf-8"))
        page.write_text(with_reference(page.name, text) if page.name in REFERENCES else text, encoding="utf-8")


if __name__ == "__main__":
    main()
