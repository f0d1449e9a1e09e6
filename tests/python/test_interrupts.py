"""Ctrl-C and time limits. The work here would go on for hours, so a missed signal fails by the timeout."""

import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest

import solbound
from solbound.validation.sources import open_reference, python_file

ATTENTION = Path(__file__).parents[2] / "examples" / "attention.loop"
PATIENCE = 120

SESSION = """
import sys, numpy as np, solbound
from solbound import _core
from solbound.support.machine import processors

workload = solbound.load(sys.argv[1])
before = workload.sweep("l4", {"S": [64]})
program = "output y: f32[1] for i < 1, reduce j < 2000000000, reduce k < 2000000000: y[i] += sin(j) * k"
for work in (
    lambda: _core.parse_program(program, "").execute({}),
    lambda: workload.sweep("l4", {"S": np.arange(1, 2000)[:, None], "D": np.arange(1, 200)}, threads=2),
    lambda: _core.measure_arithmetic(_core.arithmetic_kernels()[0], processors()[:2], 600),
):
    try:
        print("started", flush=True)
        work()
    except Exception as error:
        print(repr(error))
    except KeyboardInterrupt:
        print("interrupted", flush=True)
print(workload.sweep("l4", {"S": [64]}) == before)
"""


@contextmanager
def python(*arguments):
    """A shell starts its background jobs with SIGINT ignored, and children inherit that."""
    with subprocess.Popen(
        [sys.executable, *map(str, arguments)],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: (signal.signal(signal.SIGINT, signal.SIG_DFL), signal.alarm(PATIENCE)),
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def interrupt_when_busy(process):
    watched = psutil.Process(process.pid)
    start = watched.cpu_times().user
    while process.poll() is None and watched.cpu_times().user < start + 0.2:
        time.sleep(0.02)
    process.send_signal(signal.SIGINT)


def test_the_core_is_interrupted_and_works_afterwards():
    with python("-c", SESSION, ATTENTION) as process:
        for _ in range(3):
            assert process.stdout.readline() == "started\n"
            interrupt_when_busy(process)
            assert process.stdout.readline() == "interrupted\n"
        assert (process.stdout.read(), process.stderr.read()) == ("True\n", "")


@pytest.mark.parametrize(
    "body",
    [
        "while True: pass",
        "try:\n    while True: pass\nexcept BaseException:\n    raise RuntimeError('my own')",
        "while True:\n    try:\n        while True: pass\n    except BaseException: pass",
        "import hashlib; hashlib.pbkdf2_hmac('sha1', b'', b'', 2**31 - 1)",
    ],
    ids=["plain", "turned into an error", "ignored", "in native code"],
)
def test_a_command_ends_with_130_and_writes_nothing(tmp_path, body):
    source, result = tmp_path / "source.py", tmp_path / "result.loop"
    source.write_text(f"print('started', flush=True)\n{body}\n")
    with python("-B", "-m", "solbound", "translate", source, "-o", result) as process:
        assert process.stderr.readline() == "started\n"
        interrupt_when_busy(process)
        assert (*process.communicate(), process.returncode) == ("", "", 130)
    assert list(tmp_path.iterdir()) == [source]


def test_a_model_cannot_swallow_it_and_pytorch_is_left_as_it_was():
    import torch

    def attend(x):
        return torch.nn.functional.scaled_dot_product_attention(x, x, x)

    def careless(x):
        with suppress(BaseException):
            signal.raise_signal(signal.SIGINT)
        return attend(x)

    x = torch.randn(1, 2, 4, 8)
    values = attend(x)
    usual = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            solbound.analyze(careless, (x,), hw="l4")
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    finally:
        signal.signal(signal.SIGINT, usual)
    assert torch.equal(attend(x), values)
    assert solbound.analyze(attend, (x,), hw="l4").to_dict()["work"]["macs"] == 2 * 2 * 4 * 4 * 8


def test_a_python_source_that_never_ends_is_stopped(write, monkeypatch):
    monkeypatch.setattr(python_file, "SECONDS", 0.2)
    text = "import numpy as np\ndef spin(x):\n    while True: pass\ndef case(n=8):\n    return spin, (np.ones(n),)\n"
    with pytest.raises(solbound.InputError, match=r"did not end within 0\.2 s"):
        open_reference(write("spin.py", text) + ":case", {})
    assert signal.getitimer(signal.ITIMER_REAL) == (0, 0)
