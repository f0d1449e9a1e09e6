"""The commands and examples in the manual run as written."""

import re
import shlex
from pathlib import Path

import pytest
import typer

import solbound
from solbound.cli.commands import app

ROOT = Path(__file__).parents[2]
MANUAL = "\n".join(page.read_text() for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))])


def blocks(language):
    found = re.findall(rf"^```{language}\n(.*?)^```", MANUAL, re.DOTALL | re.MULTILINE)
    assert found
    return found


@pytest.fixture(autouse=True)
def in_the_checkout(monkeypatch):
    monkeypatch.chdir(ROOT)


@pytest.mark.parametrize(
    ("command", "shown"),
    [
        each
        for block in blocks("console")
        for each in re.findall(r"^\$ solbound (.*)\n((?:(?!\$).*\n)*)", block, re.MULTILINE)
    ],
)
def test_commands(run, command, shown):
    done = run(*shlex.split(command))
    assert done.returncode == 0
    printed, words = done.stdout.split(), shown.split()
    if words[-1:] == ["..."]:
        printed[len(words) - 1 :] = ["..."]
    assert printed == words if shown else printed


@pytest.mark.parametrize(
    "line", [line for block in blocks("sh") for line in re.findall(r"^solbound (?!--)([^|>#\n]*)", block, re.MULTILINE)]
)
def test_commands_on_the_readers_own_files_parse(line):
    command, words = typer.main.get_command(app), shlex.split(line)
    while hasattr(command, "commands"):
        command = command.commands[words.pop(0)]
    assert not command.make_context(command.name, words).args


@pytest.mark.parametrize("code", blocks("python"))
def test_python(code, capsys):
    exec(code, {})
    assert "\nassert " in code or "takes at least" in capsys.readouterr().out


@pytest.mark.parametrize("text", blocks("loop"))
def test_loop_ir(write, text):
    assert solbound.analyze(write("page.loop", text), hw="h100-sxm").fused.macs > 0


@pytest.mark.parametrize("text", blocks("toml"))
def test_device_files(write, text):
    assert solbound.load_device(write("page.toml", text)).name == "page"


def test_the_report_page_names_every_field():
    report = solbound.analyze("examples/attention.loop", hw="h100-sxm").to_dict()
    sections = [
        report,
        *(value for value in report.values() if isinstance(value, dict)),
        report["bounds"]["fused"],
        report["kernels"][0],
        report["traffic"]["schedule"][0],
    ]
    page = (ROOT / "docs" / "report.md").read_text()
    assert [key for section in sections for key in section if f"`{key}`" not in page] == []
