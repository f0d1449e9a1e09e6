"""The status line, on a pseudo-terminal. Each command waits for the test, so nothing rests on how long it takes."""

import contextlib
import json
import os
import re
import select
import signal
import subprocess
import sys
import termios
import textwrap
from pathlib import Path

import pytest

import solbound
from solbound.runs.measure import timing
from solbound.support import progress

LOOP = Path(__file__).parents[2] / "examples" / "attention.loop"
ANALYZE = ["analyze", LOOP, "--hw", "h100-sxm"]
ERASE = "\r\x1b[K"
PATIENCE_SECONDS = 120
# `wait()` holds the GIL, as the core does, until the test says go.
PROGRAM = """
import ctypes, os, subprocess, sys
from functools import partial
import solbound
from solbound.batches import job
from solbound.cli import main, status
from solbound.support import progress

def wait():
    ctypes.PyDLL(None).read(0, ctypes.create_string_buffer(1), 1)

def after_work(usual, *args, **options):
{work}
    return usual(*args, **options)

solbound.analyze, job.load = partial(after_work, solbound.analyze), partial(after_work, job.load)
status.DELAY_SECONDS = {delay}
main()
"""


class Terminal:
    def __init__(self, work, arguments, delay, term, stdout):
        self.end, theirs = os.openpty()
        termios.tcsetwinsize(theirs, (24, 60))
        program = PROGRAM.format(work=textwrap.indent(textwrap.dedent(work), "    "), delay=delay)
        self.process = subprocess.Popen(
            [sys.executable, "-c", program, *map(str, arguments)],
            stdin=subprocess.PIPE,
            stdout=stdout or theirs,
            stderr=theirs,
            env=os.environ | {"TERM": term, "PYTHONIOENCODING": "utf-8"},
            start_new_session=True,
        )
        os.close(theirs)
        self.received = b""

    @property
    def text(self):
        return self.received.decode(errors="replace")

    @property
    def lines(self):
        """What is left on the screen."""
        shown = re.sub(r"\x1b\[[\d;]*m", "", self.text).replace("\r\n", "\n")
        return [line.rpartition(ERASE)[2] for line in shown.split("\n")]

    def _read(self):
        assert select.select([self.end], [], [], PATIENCE_SECONDS)[0], self.text
        try:
            more = os.read(self.end, 1 << 16)
        except OSError:
            return False
        self.received += more
        return bool(more)

    def expect(self, text):
        while text not in self.text:
            assert self._read(), self.text

    def go(self):
        os.write(self.process.stdin.fileno(), b".")

    def finish(self):
        while self._read():
            pass
        return self.process.wait()


@pytest.fixture
def terminal():
    with contextlib.ExitStack() as stack:

        def start(work="", arguments=ANALYZE, delay=0, term="xterm", stdout=None):
            made = Terminal(work, arguments, delay, term, stdout)
            stack.callback(os.close, made.end)
            stack.enter_context(made.process)
            stack.callback(made.process.kill)
            return made

        yield start


WAITING = """
with progress.stage("sweeping") as sweep, progress.stage("capturing model.py"):
    sweep.advance(3, 10)
    wait()
"""


def test_the_line_moves_while_the_gil_is_held_and_leaves_nothing_behind(terminal):
    plain = terminal(term="xterm", delay=1e9)
    assert plain.finish() == 0
    assert ERASE not in plain.text
    shown = terminal(WAITING)
    shown.expect("s] sweeping, 3 of 10: capturing model.py")
    while len(set(re.findall(r"\[(\d+) s\] sweeping", shown.text))) < 2:
        shown.expect(shown.text + ERASE)
    shown.go()
    assert shown.finish() == 0
    assert shown.lines == plain.lines


def test_a_dumb_terminal_and_a_pipe_get_nothing(terminal):
    work = "with progress.stage('timing', timed=True): pass"
    drawn, dumb = terminal(work), terminal(work, term="dumb")
    assert (drawn.finish(), dumb.finish()) == (0, 0)
    assert "timing" in drawn.text
    assert "timing" not in dumb.text
    program = PROGRAM.format(work=f"    {work}", delay=0)
    piped = subprocess.run([sys.executable, "-c", program, *ANALYZE], capture_output=True, check=True)
    assert piped.stderr == b""


@pytest.mark.parametrize(
    "printing",
    [
        "print('said')",
        "print('said', file=sys.stderr)",
        "ctypes.PyDLL(None).write(2, b'said\\n', 5)",
        "subprocess.run(['echo', 'said'])",
    ],
)
def test_what_the_users_code_prints_stays_whole(terminal, printing):
    shown = terminal(f"with progress.stage('first'): wait(); {printing}\nwith progress.stage('second'): wait()")
    for stage in ("first", "second"):
        shown.expect(stage)
        shown.go()
    assert shown.finish() == 0
    assert shown.lines[0] == "said"


def test_an_unfinished_line_is_left_alone_and_code_still_finds_a_terminal(terminal):
    shown = terminal("""
        print(sys.stdout.isatty(), os.get_terminal_size(2).columns, end="", flush=True)
        with progress.stage("timing", timed=True): pass
        print(" and on")
    """)
    assert shown.finish() == 0
    assert "True 60 and on\r\n" in shown.text


def test_the_line_returns_after_a_bar_that_erases_itself(terminal):
    shown = terminal("os.write(2, b'\\r50%\\r   \\r')\nwith progress.stage('second'): wait()")
    shown.expect("second")


def test_a_name_is_only_text_and_fits_the_line(terminal):
    shown = terminal("with progress.stage('a\\x1b[2J\\n\\udcff' + '\\u6a21' * 9000): wait()")
    shown.expect("...")
    assert r"a\x1b[2J\n\udcff" in shown.lines[-1]
    assert len(shown.lines[-1]) + shown.lines[-1].count("\u6a21") < 60


@pytest.mark.parametrize(
    ("ending", "status", "left"),
    [
        ("raise solbound.InputError('no')", 2, ["error: no", ""]),
        ("os.write(2, b'last words\\n'); os._exit(9)", 9, ["last words", ""]),
    ],
)
def test_the_line_is_erased_however_a_command_ends(terminal, ending, status, left):
    shown = terminal(f"{WAITING}    {ending}")
    shown.expect("capturing")
    shown.go()
    assert shown.finish() == status
    assert shown.lines == left


def test_the_line_is_erased_before_a_pipe_gets_the_result(terminal):
    """Its reader may print to the same terminal. The page is too long for the pipe, so the command is still there."""
    shown = terminal(WAITING, [*ANALYZE, "--html", "-"], stdout=subprocess.PIPE)
    shown.expect("capturing")
    shown.go()
    assert shown.process.stdout.read(1)
    while shown.lines != [""]:
        shown.expect(shown.text + ERASE)
    assert shown.process.poll() is None


def test_ctrl_c_erases_the_line(terminal):
    shown = terminal(WAITING)
    shown.expect("capturing")
    os.killpg(shown.process.pid, signal.SIGINT)
    assert shown.finish() == 130
    assert shown.lines == [""]


def test_a_batch_counts_its_workloads_and_its_workers_draw_nothing(terminal, write):
    write("models/a.loop", LOOP.read_text())
    folder = Path(write("models/b.loop", LOOP.read_text())).parent
    work = f"""
        with progress.stage("unheard", timed=True):
            while args[0].endswith("b.loop") and not os.path.exists("{folder}/go"): os.sched_yield()
    """
    shown = terminal(work, ["batch", folder, "--hw", "h100-sxm", "--json"], stdout=subprocess.PIPE)
    shown.expect("analysing the batch, 1 of 2")
    (folder / "go").touch()
    assert shown.finish() == 0
    assert "unheard" not in shown.text
    assert [json.loads(line)["schema"] for line in shown.process.stdout] == [1, 1]
    assert shown.lines == ["done: 2 analysed, 0 failed", ""]


class Recorder:
    def __init__(self):
        self.calls = []

    def show(self, text):
        self.calls.append(("show", text))

    def hold(self, text):
        self.calls.append(("hold", text))


@pytest.fixture
def display():
    with progress.shown_on(made := Recorder()):
        yield made


def test_the_display_rests_during_timed_calls(display):
    states = []
    samples = timing.time_calls(lambda: states.append(display.calls[-1][0]), 7)
    assert states[-len(samples) :] == ["hold"] * 7
    assert display.calls[-1] == ("show", "")


def test_reading_a_trace_gives_the_share_that_is_read(display, write):
    event = json.dumps({"ph": "X", "cat": "cpu_op", "name": "aten::mm", "pid": 1, "tid": 1, "ts": 0, "dur": 1})
    solbound.trace(write("run.json", f"[{' ' * (3 << 20)}{event}]"), "h100-sxm")
    texts = [text for _, text in display.calls]
    assert {"reading run.json, 66%", "reading run.json, 100%", "bounding the operators"} <= set(texts)
