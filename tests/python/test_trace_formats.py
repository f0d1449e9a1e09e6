import os
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from pytest import approx

from power_sections import power_section
from solbound import InputError
from solbound._core import DeviceKind, HostKind
from solbound.runs.power_logs import read_power_log
from solbound.runs.traces import nsight, nsight_compute, xplane
from xplanes import write_xplane

PUBLIC = Path(os.environ.get("SOLBOUND_TRACES", Path(__file__).parents[3] / "shared" / "traces"))
needs_public = pytest.mark.skipif(not PUBLIC.is_dir(), reason="the public traces are not here")


def described(trace, events):
    names = trace.names
    return [(event.kind, names[event.name]) for event in events]


GPU_PLANES = {
    "/device:GPU:3": (
        {"core_count": 80, "compute_cap_major": 7},
        {
            "Stream #7(Compute)": [("gemm", 9000, 2500, {"correlation_id": 5}), ("Memset", 12000, 1000, {})],
            "Stream #8(MemcpyH2D)": [("MemcpyH2D", 1000, 1000, {"memcpy_details": "size:112 dest:4 async:0"})],
            "XLA Ops": [("dot.1", 9000, 2500, {})],
            "Steps": [("0", 0, 13000, {})],
        },
    ),
    "/host:CPU": ({}, {"main": [("cuLaunchKernel", 0, 4000, {"correlation_id": 5, "hlo_op": "dot.1"})]}),
}


def test_xplane_of_a_gpu(tmp_path):
    trace = xplane.read(write_xplane(tmp_path / "a.xplane.pb", GPU_PLANES))
    assert [event.kind for event in trace.device] == [DeviceKind.COPY_IN, DeviceKind.KERNEL, DeviceKind.FILL]
    assert (trace.kernel_ns(), trace.busy_ns(), trace.device[0].bytes) == (2.5, 4.5, 112)
    launch = trace.host[trace.device[1].launch]
    assert described(trace, [trace.host[launch.parent]]) == [(HostKind.OPERATOR, "dot.1")]
    assert (trace.devices[0].cores, trace.devices[0].major) == (80, 7)
    assert ([step.name for step in trace.steps], trace.events) == (["step 0"], 6)


def test_a_step_spans_all_devices(tmp_path):
    late = {"/device:GPU:4": ({}, {"Steps": [("0", 90_000, 10_000, {})]})}
    trace = xplane.read(write_xplane(tmp_path / "a.pb", GPU_PLANES | late))
    assert [step.end_ns - step.start_ns for step in trace.steps] == [100]
    assert "different times" in trace.warnings[0]


def test_xplane_of_a_tpu(tmp_path):
    operators = [
        ("while.1", 0, 9000, {"hlo_category": "while"}),
        ("fusion.2", 0, 4000, {"hlo_category": "loop fusion", "flops": 64, "bytes_accessed": 512}),
        ("psum", 5000, 3000, {"hlo_category": "all-reduce"}),
    ]
    lines = {"XLA Ops": operators, "Async XLA Ops": operators, "XLA Modules": [("jit_f", 0, 9000, {})]}
    trace = xplane.read(write_xplane(tmp_path / "a.pb", {"/device:TPU:0": ({"device_type_string": "TPU v4"}, lines)}))
    assert described(trace, trace.device) == [(DeviceKind.KERNEL, "fusion.2"), (DeviceKind.COLLECTIVE, "psum")]
    assert (trace.device[0].flops, trace.device[0].bytes, trace.devices[0].name) == (64, 512, "TPU v4")


def test_a_tpu_that_waits_for_host_memory(tmp_path):
    wait = ("%copy-done = f32[8]{0:S(5)} copy-done(...)", 0, 9, {"hlo_category": "copy-done", "bytes_accessed": 32})
    trace = xplane.read(write_xplane(tmp_path / "a.pb", {"/device:TPU:0": ({}, {"XLA Ops": [wait]})}))
    assert (trace.device[0].kind, trace.device[0].bytes, trace.warnings) == (DeviceKind.COPY_OUT, 0, [])


def test_xplane_that_jax_records(tmp_path):
    import jax

    function, operand = jax.jit(lambda x: x @ x), jax.numpy.ones((64, 64))
    function(operand).block_until_ready()
    with jax.profiler.trace(tmp_path):
        for step in range(3):
            with jax.profiler.StepTraceAnnotation("train", step_num=step):
                function(operand).block_until_ready()
    (path,) = tmp_path.rglob("*.xplane.pb")
    trace = xplane.read(path)
    lines = [line for plane in jax.profiler.ProfileData.from_file(str(path)).planes for line in plane.lines]
    expected = [event.duration_ns for line in lines for event in line.events if "hlo_op" in dict(event.stats)]
    found = [event.end_ns - event.start_ns for event in trace.host if event.kind == HostKind.OPERATOR]
    assert len(found) >= 3
    # An operator that hands its work to other threads lasts until they end.
    assert all(own >= stated - 1 for own, stated in zip(sorted(found), sorted(expected), strict=True))
    # A busy machine can make the earlier steps so long that the last one passes for the profiler's own stub.
    assert [step.name for step in trace.steps] in (["train 0", "train 1", "train 2"], ["train 0", "train 1"])


def test_cut_off_xplane_keeps_its_whole_planes(tmp_path):
    path = write_xplane(tmp_path / "a.pb", GPU_PLANES)
    path.write_bytes(path.read_bytes()[:-9])
    trace = xplane.read(path)
    assert trace.kernel_ns() == 2.5
    assert "cut off" in trace.warnings[0]


def write_export(path, **tables):
    with closing(sqlite3.connect(path)) as connection, connection:
        for name, (columns, *rows) in tables.items():
            table = f"CUPTI_ACTIVITY_KIND_{name.upper()}" if name.islower() else name
            quoted = [f'"{column}"' for column in columns.split()]
            connection.execute(f"CREATE TABLE {table} ({', '.join(quoted)})")
            connection.executemany(f"INSERT INTO {table} VALUES ({', '.join('?' * len(quoted))})", rows)
    return path


FIRST, SECOND = 100 << 24, 200 << 24
STRINGS = ("id value", (1, "gemm"), (2, "cudaLaunchKernel_v7000"), (3, "forward"), (4, "cudaGraphLaunch_v10000"))
KERNEL = "start end deviceId streamId globalPid correlationId demangledName"


def test_nsight_systems(tmp_path):
    path = write_export(
        tmp_path / "what? #1.sqlite",
        StringIds=STRINGS,
        NVTX_EVENTS=(
            "start end globalTid text textId",
            (0, 90, FIRST + 1, None, 3),
            (5, 30, FIRST + 1, "aten::mm, seq = 0, op_id = 7, sizes = [[8, 16], [16, 4], []], input_op_ids = []", None),
            (6, None, FIRST + 1, "a mark", None),
        ),
        runtime=("start end globalTid correlationId nameId", (10, 20, FIRST + 1, 7, 2), (40, 50, FIRST + 1, 8, 4)),
        kernel=(KERNEL, (100, 150, 0, 7, FIRST, 7, 1)),
        memcpy=("start end deviceId streamId bytes copyKind", (140, 160, 0, 8, 4096, 2)),
        memset=("start end deviceId streamId bytes", (170, 175, 0, 7, 4)),
        graph_trace=("start end deviceId streamId globalPid correlationId", (200, 300, 0, 7, FIRST, 8)),
        TARGET_INFO_GPU=("id name smCount", (0, "Tesla T4", 40), (1, "NVIDIA L4", 58)),
        TARGET_INFO_CUDA_DEVICE=("gpuId cudaId pid", (0, 0, 100)),
    )
    before = path.read_bytes()
    trace = nsight.read(path)
    assert path.read_bytes() == before
    assert described(trace, trace.host)[:3] == [
        (HostKind.ANNOTATION, "forward"),
        (HostKind.OPERATOR, "aten::mm"),
        (HostKind.RUNTIME, "cudaLaunchKernel"),
    ]
    assert [each.shapes for each in trace.argument_lists[trace.host[1].arguments]] == [[[8, 16]], [[16, 4]], []]
    kernel, copy, fill, graph = trace.device
    assert (kernel.launch, copy.kind, copy.bytes, fill.kind) == (2, DeviceKind.COPY_OUT, 4096, DeviceKind.FILL)
    assert (graph.is_from_graph, graph.launch, trace.kernel_ns(), trace.busy_ns()) == (True, 3, 150, 165)
    assert "--cuda-graph-trace=node" in trace.warnings[0]
    assert [device.name for device in trace.devices] == ["Tesla T4"]


def test_processes_number_their_launches_and_gpus_for_themselves(tmp_path):
    path = write_export(
        tmp_path / "two.sqlite",
        StringIds=STRINGS,
        runtime=("start end globalTid correlationId nameId", (0, 5, FIRST + 1, 7, 2), (1, 6, SECOND + 1, 7, 2)),
        kernel=(KERNEL, (8, 9, 0, 7, SECOND, 6, 1), (10, 20, 0, 7, FIRST, 7, 1), (11, 21, 0, 7, SECOND, 7, 1)),
        TARGET_INFO_CUDA_DEVICE=("gpuId cudaId pid", (0, 0, 100), (1, 0, 200)),
    )
    found = [(event.device, event.launch, event.is_launched_before_capture) for event in nsight.read(path).device]
    assert found == [(1, -1, True), (0, 0, False), (1, 1, False)]


def test_bad_databases_name_the_cause(tmp_path):
    with pytest.raises(InputError, match="not one from `nsys export"):
        nsight.read(write_export(tmp_path / "other.db", People=("name",)))
    with pytest.raises(InputError, match="wrong type"):
        nsight.read(write_export(tmp_path / "odd.db", StringIds=STRINGS, kernel=("start end", ("soon", 3))))
    path = write_export(tmp_path / "a.sqlite", StringIds=STRINGS)
    with pytest.raises(InputError, match="no CUDA work"):
        nsight.read(path)
    path.write_bytes(path.read_bytes()[:4096])
    with pytest.raises(InputError, match="cut off"):
        nsight.read(path)


DETAILS = """\
==PROF== Connected to process 6153
"ID","Kernel Name","Stream","Device","CC","Metric Name","Metric Unit","Metric Value","Rule Name"
"0","copy(a, b)","7","0","7.5","Memory Throughput","%","61.84",
"0","copy(a, b)","7","0","7.5","Duration","ns","2,058,944",
"0","copy(a, b)","7","0","7.5","Memory Throughput","Gbyte/s","196.46",
"1","sum","7","0","7.5","Duration","usecond","1.50"
"1","sum","7","0","7.5","# SMs","SM","40"
"""
RAW = """\
"ID","Kernel Name","Device","CC","gpu__time_duration.sum","launch__sm_count","dram__bytes.sum.per_second"
"","","","","us","SM","Gbyte/s"
"0","copy(a, b)","0","7.5","2058.944","40","196.46"
"1","sum","0","7.5","1.50","40","1"
"""
GERMAN = DETAILS.replace("2,058,944", "2.058.944").replace("1.50", "1,50").replace("196.46", "196,46")


@pytest.mark.parametrize("text", [DETAILS, RAW, GERMAN, DETAILS + '"2","su'], ids=["details", "raw", "german", "cut"])
def test_nsight_compute(write, text):
    trace = nsight_compute.read(Path(write("ncu.csv", text)))
    assert [name for _, name in described(trace, trace.device)] == ["copy(a, b)", "sum"]
    assert trace.kernel_ns() == trace.busy_ns() == approx(2_060_444)
    assert (trace.devices[0].cores, trace.devices[0].major, trace.devices[0].minor) == (40, 7, 5)
    assert "196.5 GB/s" in trace.warnings[1]


@pytest.mark.parametrize(
    ("reader", "text", "cause"),
    [
        (xplane, "", "is empty"),
        (xplane, "some words", "no xplane file"),
        (nsight_compute, "a,b\n1,2\n", "no header"),
        (nsight_compute, DETAILS.replace("Duration", "Other"), "no kernel with a Duration"),
    ],
)
def test_bad_files_name_the_cause(write, reader, text, cause):
    with pytest.raises(InputError, match=cause):
        reader.read(Path(write("file", text)))


@needs_public
@pytest.mark.parametrize(
    ("reader", "name", "device", "kernels", "kernel_us", "busy_us"),
    [
        # 35 of its 60 events are copies that ROCm makes with a kernel.
        (xplane, "xla/mi300x_jax_conv.xplane.pb", 0, 25, 3436.644, 3995.965),
        # 600 of its 1504 events wait for copies to and from the host.
        (xplane, "xla/tpu_inference.xplane.pb", 0, 904, 2736561.054, 78784927.636),
        (xplane, "xla/nvidia_tf_train.xplane.pb", 1, 665, 14825.385, 14983.622),
        (nsight, "nsight/nsys_2gpu_1s.sqlite", 0, 1721, 22385.163, 962890.247),
        (nsight, "nsight/nsys_2gpu_1s.sqlite", 1, 1721, 22444.359, 962810.705),
        (nsight, "nsight/nsys_power_iteration.sqlite", 0, 3689, 1131742.684, 1132064.724),
        (nsight_compute, "nsight/ncu_copy_blocked.csv", 0, 1, 21058.944, 21058.944),
    ],
)
def test_public_traces(reader, name, device, kernels, kernel_us, busy_us):
    trace = reader.read(PUBLIC / name)
    found = trace.kernel_count(device), trace.kernel_ns(device) / 1000, trace.busy_ns(device) / 1000
    assert found == approx((kernels, kernel_us, busy_us), abs=1e-3)


@needs_public
@pytest.mark.parametrize(
    ("name", "figures"),
    [
        ("orin_nano_tegrastats.log", (661, 5.971, 12.128, 21.663)),
        ("orin_nano_tegrastats_parsed.csv", (661, 5.971, 12.128, 21.663)),
        ("nvidia_smi_noheader.csv", (1923, 10.84, 16.52, 67.59)),
    ],
)
def test_public_power_logs(name, figures):
    level = power_section(read_power_log(PUBLIC / "power" / name))["devices"][0]["log"]
    found = [level[key] for key in ("samples", "least_watts", "mean_watts", "peak_watts")]
    assert found == approx(figures, abs=5e-3)
