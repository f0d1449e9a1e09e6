import subprocess
import sys
import textwrap

import pytest


@pytest.fixture
def write(tmp_path):
    """Writes a file into the test's folder and returns its path."""

    def write_file(name, text):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text).lstrip("\n"), encoding="utf-8")
        return str(path)

    return write_file


@pytest.fixture
def run(capfd, monkeypatch):
    """Runs the command line in this process, which spares each test the import of PyTorch."""
    from solbound.cli import main

    def run_command(*arguments):
        monkeypatch.setattr(sys, "argv", ["solbound", *map(str, arguments)])
        with pytest.raises(SystemExit) as stopped:
            main()
        return subprocess.CompletedProcess(arguments, stopped.value.code or 0, *capfd.readouterr())

    return run_command
