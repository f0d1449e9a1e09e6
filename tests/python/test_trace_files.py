import csv
import gzip
import json
import os
import random
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import pytest

from solbound import _core
from solbound.errors import InputError
from solbound.runs.traces import open_trace, recognise_device

PUBLIC = Path(os.environ.get("SOLBOUND_TRACES", Path(__file__).parents[3] / "shared" / "traces"))
Event = dict[str, Any]
Opener = Callable[[Any], _core.Trace]


def event(category: str, name: str, start: float, duration: float, **args: Any) -> Event:
    return {"ph": "X", "cat": category, "name": name, "pid": 1, "tid": 1, "ts": start, "dur": duration, "args": args}


SHAPES = {
    "Input type": ["float", "Scalar", "TensorList"],
    "Input Dims": [[2, 3], [], [[4], [5]]],
    "Input Strides": [[3, 1], [], [[1], [1]]],
    "Concrete Inputs": ["", "1", ""],
}
EVENTS = [
    event("kernel", "early", 0, 4, correlation=1),
    event("user_annotation", "ProfilerStep#1", 1, 20),
    event("python_function", "nn.Module: Linear_0", 2, 15),
    event("cpu_op", 'op "é😀"', 3, 10, **SHAPES),
    event("cuda_runtime", "cudaGraphLaunch", 4, 2, correlation=7),
    event("python_function", "len", 18, 1),
    event("kernel", "gemm", 10, 30, correlation=7),
    event("kernel", "ncclKernel", 35, 10, correlation=9),
    event("gpu_memcpy", "Memcpy HtoD (Pinned -> Device)", 50, 5, bytes=64),
]
TEXT = json.dumps({"traceEvents": EVENTS}, indent=1)


@pytest.fixture
def opened(tmp_path: Path) -> Opener:
    def open_content(content: Any) -> _core.Trace:
        (tmp_path / "file").write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
        return open_trace(tmp_path / "file")

    return open_content


def totals(trace: _core.Trace) -> tuple[int, float, float]:
    return trace.kernel_count(), trace.kernel_ns(), trace.busy_ns()


def test_events_are_nested_and_linked(opened: Opener) -> None:
    trace = opened(EVENTS[::-1])
    names = ["ProfilerStep#1", "Linear_0", 'op "é😀"', "cudaGraphLaunch"]
    assert [(trace.names[each.name], each.parent) for each in trace.host] == list(zip(names, range(-1, 3), strict=True))
    assert [(e.kind.name, e.launch, e.is_from_graph, e.is_launched_before_capture) for e in trace.device] == [
        ("KERNEL", -1, False, True),
        ("KERNEL", 3, True, False),
        ("COLLECTIVE", -1, False, False),
        ("COPY_IN", -1, False, False),
    ]
    assert [(each.shapes, each.strides, each.value) for each in trace.argument_lists[0]] == [
        ([[2, 3]], [[3, 1]], ""),
        ([], [], "1"),
        ([[4], [5]], [[1], [1]], ""),
    ]
    assert [(step.start_ns, step.end_ns) for step in trace.steps] == [(1000, 40000)]


@pytest.mark.parametrize(
    "content",
    [
        TEXT.encode(),
        gzip.compress(TEXT.encode()),
        ("\n" + TEXT).replace("\n", "\r\n").encode("utf-8-sig"),
        TEXT.encode().replace(b"gemm", b"ge\xff\x01\nmm").replace(b"64", b"NaN"),
    ],
    ids=["plain", "gzip", "windows", "raw bytes"],
)
def test_saved_forms_read_alike(opened: Opener, content: bytes) -> None:
    trace = opened(content)
    assert (totals(trace), trace.warnings) == ((3, 44000, 44000), [])
    assert 'op "é😀"' in trace.names


def test_chunks_may_end_anywhere(opened: Opener) -> None:
    letters = iter(TEXT)
    trace = _core.read_json_trace(lambda: next(letters, "").encode())
    assert (totals(trace), trace.names) == ((3, 44000, 44000), opened(EVENTS).names)
    assert trace.argument_lists[0][2].shapes == [[4], [5]]


def test_an_interrupt_passes_through() -> None:
    def interrupted() -> bytes:
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        _core.read_json_trace(interrupted)


def test_times_since_1970_keep_their_nanoseconds(opened: Opener) -> None:
    kernel = '{"ph": "X", "cat": "kernel", "ts": 1700000000000000.00%d, "dur": 0.001}'
    trace = opened(f"[{kernel % 1}, {kernel % 4}]".encode())
    assert [(each.start_ns, each.end_ns) for each in trace.device] == [(0, 1), (3, 4)]


def test_impossible_times_are_left_out(opened: Opener) -> None:
    trace = opened(EVENTS + [event("kernel", "bad", 5, duration) for duration in (-1, float("nan"), 1e300)])
    assert totals(trace) == (3, 44000, 44000)
    assert trace.warnings[0].startswith("3 of the events")


@pytest.mark.parametrize("pack", [bytes, lambda text: gzip.compress(text, 0)])
def test_a_cut_off_file_gives_its_whole_events(opened: Opener, pack: Callable[[bytes], bytes]) -> None:
    content = pack(TEXT.encode())
    trace = opened(content[: content.index(b"ncclKernel")])
    assert totals(trace) == (2, 34000, 34000)
    assert "cut off" in trace.warnings[0]


def test_a_file_without_shapes_says_how_to_record_them(opened: Opener) -> None:
    assert "record_shapes=True" in opened([event("cpu_op", "aten::mm", 0, 1)]).warnings[0]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        ({"traceEvents": []}, "has no events"),
        ({"name": "model"}, "not a trace"),
        ({"schema": 1, "bounds": {}}, "report of solbound's"),
        ([event("v8", "paint", 0, 1)], "none of the trace's 1 events"),
        (b"\x7fELF\0\0", "not a trace"),
        (TEXT.encode("utf-16"), "save it as UTF-8"),
        (b"NVIDIA Tegra Profiler Report 2025", "nsys export"),
        (b'{"traceEvents": [{"ph', "cut off after 21 bytes"),
        (b"[" * 1000, "nested more than 256 deep"),
        (b'[{"name": "' + b"x" * (17 << 20), "longer than 16 MiB"),
        (gzip.compress(TEXT.encode())[:-8] + bytes(8), "gzip data is damaged"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_files_are_refused_with_the_cause(opened: Opener, content: Any, message: str) -> None:
    with pytest.raises(InputError, match=message):
        opened(content)


def test_damaged_files_give_a_sound_timeline_or_an_input_error() -> None:
    chance = random.Random(0)
    for _ in range(3000):
        content = bytearray(json.dumps(EVENTS).encode())
        for _ in range(3):
            content[chance.randrange(len(content))] = chance.choice(b'{}[]",:\\-.e09\xff')
        with suppress(InputError):
            trace = _core.read_json_trace([b"", bytes(content)].pop)
            assert trace.names
            assert all(each.parent < position for position, each in enumerate(trace.host))


def steps_of(trace: _core.Trace) -> list[tuple[float, float, bool]]:
    return [(step.start_ns / 1000, step.end_ns / 1000, step.is_warm_up) for step in trace.steps]


def test_repeats_of_an_annotation_are_steps_with_the_pauses_between(opened: Opener) -> None:
    spans = [(0, 50), (55, 10), (70, 10), (85, 10)]
    trace = opened([event(category, "forward", *span) for span in spans for category in ("user_annotation", "cpu_op")])
    assert steps_of(trace) == [(0, 50, True), (50, 65, False), (65, 80, False), (80, 95, False)]


@pytest.mark.parametrize(("kernels", "steps"), [("abcabcabc", 3), ("bcabcabcabc", 4), ("eababab", 0), ("abababh", 0)])
def test_repeats_of_the_kernels_are_steps_but_layers_are_not(opened: Opener, kernels: str, steps: int) -> None:
    assert len(opened([event("kernel", name, at, 1) for at, name in enumerate(kernels)]).steps) == steps


def test_xla_json(opened: Opener) -> None:
    def named(kind: str, name: str, pid: int, tid: int = 0) -> Event:
        return {"ph": "M", "name": f"{kind}_name", "pid": pid, "tid": tid, "args": {"name": name}}

    trace = opened(
        [
            named("process", "/host:CPU", 1),
            named("process", "/device:GPU:0", 2),
            named("thread", "Stream #7(Compute)", 2, 1),
            named("thread", "XLA Modules", 2, 2),
            event("", "train", 0, 5, step_num="3"),
            event("", "cuLaunchKernel", 1, 1, correlation_id="4"),
            event("", "fusion", 3, 6, correlation_id="4") | {"pid": 2},
            event("", "jit_f", 3, 6) | {"pid": 2, "tid": 2},
        ]
    )
    assert (trace.format, totals(trace), steps_of(trace)) == ("xla-json", (1, 6000, 6000), [(0, 9, False)])


def test_rocprofv3(opened: Opener) -> None:
    def record(start: int, **fields: Any) -> Event:
        return {"start_timestamp": start, "end_timestamp": start + 10, "correlation_id": {"internal": 1}, **fields}

    gpu = {"handle": 5}
    process = {
        "buffer_records": {
            "hip_api": [record(0, kind=0, operation=0)],
            "kernel_dispatch": [record(20, dispatch_info={"agent_id": gpu, "kernel_id": 3})],
            "memory_copy": [record(25, kind=0, operation=1, src_agent_id=gpu, dst_agent_id={"handle": 1})],
        },
        "agents": [{"id": gpu, "type": 2, "product_name": "AMD Instinct MI300X", "cu_count": 304}],
        "strings": {"buffer_records": [{"operations": ["hipLaunchKernel", "MEMORY_COPY_DEVICE_TO_HOST"]}]},
        "kernel_symbols": [{"kernel_id": 3, "formatted_kernel_name": "gemm"}],
    }
    trace = opened({"rocprofiler-sdk-tool": [process]})
    assert (totals(trace), recognise_device(trace).name) == ((1, 10, 15), "mi300x")
    kernel, copy = trace.device
    assert (trace.names[kernel.name], kernel.launch, copy.kind.name) == ("gemm", 0, "COPY_OUT")


def on_device(name: str, cores: int, major: int, minor: int, memory: float) -> _core.Trace:
    builder = _core.TraceBuilder("test")
    builder.describe_device(0, name, cores, major, minor, memory)
    builder.add_device(_core.DeviceKind.KERNEL, "gemm", 0, 0, 0, 1)
    return builder.finish()


def test_devices_are_recognised() -> None:
    assert recognise_device(on_device("NVIDIA H100 80GB HBM3", 132, 9, 0, 85e9)).name == "h100-sxm"
    assert recognise_device(on_device("Tesla T4", 40, 7, 5, 15.8e9)).name == "t4"
    assert recognise_device(on_device("", 304, 9, 4, 206e9)).name == "mi300x"


@pytest.mark.parametrize(
    ("facts", "message"),
    [
        (("", 0, 0, 0, 0), "does not say which device"),
        (("", 304, 9, 4, 137.4e9), "128 GiB"),
        (("AMD Instinct MI250X", 110, 9, 0, 68.7e9), "differ from the catalog's mi250x"),
        (("NVIDIA A100-PG509-200", 108, 8, 0, 42.3e9), "a100-40gb: the same cores"),
    ],
)
def test_devices_are_never_guessed(facts: tuple[str, int, int, int, float], message: str) -> None:
    with pytest.raises(InputError, match=message):
        recognise_device(on_device(*facts))


@pytest.mark.skipif(not PUBLIC.is_dir(), reason="needs the public traces")
def test_public_traces_have_their_reference_figures() -> None:
    rows = list(csv.DictReader((PUBLIC / "expected.csv").read_text().splitlines()))
    expected = {row["file"]: (int(row["kernels"]), float(row["kernel_us"]), float(row["busy_us"])) for row in rows}
    expected["rocprof/rocprofv3_results.json.gz"] = (43915, 4441741.378, 4233112.334)
    for file, figures in expected.items():
        count, kernel_ns, busy_ns = totals(open_trace(PUBLIC / file))
        assert (count, kernel_ns / 1000, busy_ns / 1000) == figures, file
