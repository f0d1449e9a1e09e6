"""The readers that are written in Python, on files that are too large or damaged. tests/fuzz has those in C++."""

import gzip
import random
import sqlite3
from contextlib import closing, suppress

import pytest

from solbound import InputError
from solbound.runs.traces import open_trace
from solbound.runs.traces.xplane_messages import space_class
from test_trace_formats import DETAILS, GPU_PLANES, KERNEL, RAW, STRINGS, write_export, write_xplane

EVENT = b'[{"ph": "X", "cat": "kernel", "name": "gemm", "ts": 0, "dur": 1}'
LARGEST = 2**63 - 1


def export(path, **tables):
    return write_export(path, **{"StringIds": STRINGS, "kernel": (KERNEL, (0, 9, 0, 0, 0, 7, 1))} | tables)


def test_gzip_may_not_unpack_without_end(tmp_path):
    path = tmp_path / "trace.json.gz"
    blanks = gzip.compress(b" " * 2**22)
    path.write_bytes(gzip.compress(EVENT) + blanks * 3 + gzip.compress(b"]"))
    assert open_trace(path).kernel_count() == 1
    path.write_bytes(gzip.compress(EVENT) + blanks * 1000)
    with pytest.raises(InputError, match="more than 400 times its size"):
        open_trace(path)


@pytest.mark.parametrize(("head", "limit"), [(b"\n\x05\x12\x03", "2 GiB"), (b'"ID","Kernel Name"', "256 MiB")])
def test_files_that_are_read_whole_have_a_largest_size(tmp_path, head, limit):
    with (tmp_path / "large").open("wb") as file:
        file.write(head)
        file.truncate(2**31 + 1)
    with pytest.raises(InputError, match=f"larger than {limit}"):
        open_trace(tmp_path / "large")


def test_xplane_names_and_numbers_may_be_anything(tmp_path):
    path = write_xplane(tmp_path / "a.pb", GPU_PLANES | {f"/device:GPU:{'9' * 30}": ({}, {})})
    space = space_class().FromString(path.read_bytes())
    space.planes[0].stats[0].ClearField("signed")
    space.planes[0].stats[0].real = float("nan")
    path.write_bytes(space.SerializeToString().replace(b"gemm", b"ge\xffm").replace(b"Compute", b"\xffompute"))
    trace = open_trace(path)
    assert (trace.names[trace.device[1].name], trace.devices[0].cores) == ("ge\ufffdm", 0)


def test_a_database_value_has_a_largest_size(tmp_path):
    with pytest.raises(InputError, match="longer than the limit of 16 MiB"):
        open_trace(export(tmp_path / "a.sqlite", StringIds=("id value", (1, "x" * (2**24 + 1)))))


def test_computed_tables_are_not_read(tmp_path):
    path = export(tmp_path / "a.sqlite")
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("CREATE VIRTUAL TABLE NVTX_EVENTS USING fts5(start, end, text)")
        connection.execute("INSERT INTO NVTX_EVENTS VALUES (0, 5, 'forward')")
        connection.commit()
    assert open_trace(path).host == []


@pytest.mark.parametrize("sizes", ["[" * 5000 + "]" * 5000, "[1, 2]", "[[[[1]]]]", f"[[{2**64}]]"], ids=len)
def test_odd_sizes_in_a_range_are_no_shapes(tmp_path, sizes):
    ranges = ("start end text", (0, 5, f"aten::mm, sizes = {sizes}"))
    (arguments,) = open_trace(export(tmp_path / "a.sqlite", NVTX_EVENTS=ranges)).argument_lists
    assert not any(each.shapes for each in arguments)


def test_a_database_may_hold_any_whole_numbers(tmp_path):
    calls = ("start end globalTid correlationId", (0, 1, 0, -LARGEST), (0, 1, 0, LARGEST))
    gpus = ("id name smCount", (None, "H200", LARGEST))
    assert open_trace(export(tmp_path / "a.sqlite", runtime=calls, TARGET_INFO_GPU=gpus)).kernel_ns() == 9


def test_a_table_of_kernels_may_be_utf_16(tmp_path):
    (tmp_path / "kernels.csv").write_text(DETAILS, encoding="utf-16", newline="\r\n")
    assert open_trace(tmp_path / "kernels.csv").kernel_ns() == 2_060_444


@pytest.mark.parametrize("kind", ["xplane", "sqlite", "details", "raw"])
def test_damaged_files_give_a_timeline_or_an_input_error(tmp_path, kind):
    path = tmp_path / "file"
    writers = {
        "xplane": lambda: write_xplane(path, GPU_PLANES),
        "sqlite": lambda: export(path, NVTX_EVENTS=("start end text", (0, 5, "aten::mm, sizes = [[2, 3]]"))),
        "details": lambda: path.write_text(DETAILS),
        "raw": lambda: path.write_text(RAW),
    }
    writers[kind]()
    whole, chance, read = path.read_bytes(), random.Random(0), 0
    used = [at for at, byte in enumerate(whole) if byte]
    for _ in range(300):
        damaged = bytearray(whole)
        for at in chance.sample(used, 2):
            damaged[at] = chance.choice([chance.randrange(256), whole[chance.choice(used)]])
        path.write_bytes(damaged)
        with suppress(InputError):
            read += open_trace(path).events > 0
    assert 0 < read < 300
