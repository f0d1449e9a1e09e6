import gzip
import json
import random
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from pytest import approx

import solbound
from solbound import InputError
from solbound.runs.traces import open_trace, stated
from solbound.runs.traces.finding import is_trace_file
from solbound.runs.traces.onnx_runtime import profile

onnx = pytest.importorskip("onnx")
runtime = pytest.importorskip("onnxruntime")
make = onnx.helper.make_node

# Quicker than any processor that the tests run on.
DEVICE = """
    memory.bandwidth = "1 TB/s"
    on_chip.l2 = "1 GiB"
    peak.vector.fp32 = "20 TFLOP/s"
    peak.vector.int8 = "200 TOP/s"
"""
CONVOLUTIONS = (
    [2, 3, 64, 64],
    [
        make("Conv", ["x", "w1", "b1"], ["a"], "stem", strides=[2, 2], pads=[3] * 4),
        make("Relu", ["a"], ["b"]),
        make("MaxPool", ["b"], ["c"], kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4),
        make("Conv", ["c", "w2"], ["d"], group=24, pads=[1] * 4),
        make("Conv", ["d", "w3"], ["e"]),
        make("Add", ["e", "c"], ["f"]),
        make("Conv", ["f", "w4"], ["g"], strides=[2, 2]),
        make("Relu", ["g"], ["h"]),
        make("Conv", ["h", "w5"], ["i"]),
        make("Relu", ["i"], ["j"]),
        make("GlobalAveragePool", ["j"], ["k"]),
        make("Flatten", ["k"], ["l"]),
        make("Gemm", ["l", "w6", "b6"], ["m"], transB=1),
        make("Relu", ["m"], ["y"]),
    ],
    {"w1": (24, 3, 7, 7), "b1": (24,), "w2": (24, 1, 3, 3), "w3": (24, 24, 1, 1), "w4": (32, 24, 2, 2)}
    | {"w5": (20, 32, 3, 3), "w6": (50, 20), "b6": (50,)},
)
PRODUCTS = (
    [2, 24, 64],
    [
        make("LayerNormalization", ["x", "gain"], ["a"]),
        make("MatMul", ["a", "w1"], ["q"]),
        make("MatMul", ["a", "w2"], ["k"]),
        make("Transpose", ["k"], ["t"], perm=[0, 2, 1]),
        make("MatMul", ["q", "t"], ["s"]),
        make("Softmax", ["s"], ["p"]),
        make("MatMul", ["p", "a"], ["o"]),
        make("Concat", ["o", "x"], ["c"], axis=2),
        make("MatMul", ["c", "w3"], ["m"]),
        make("Tanh", ["m"], ["n"]),
        make("ReduceMean", ["n"], ["y"], axes=[1]),
    ],
    {"gain": (64,), "w1": (64, 32), "w2": (64, 32), "w3": (128, 40)},
)

DILATED = (
    [1, 32, 14, 14],
    [
        make("Conv", ["x", "w1"], ["a"], "near", pads=[1] * 4),
        make("Conv", ["a", "w2"], ["b"], "far", dilations=[12, 12], pads=[12] * 4),
        make("Conv", ["b", "w3"], ["c"], "narrow", dilations=[3, 1], pads=[3, 1, 3, 1], strides=[2, 2]),
        make("Conv", ["c", "w5"], ["d"], "causal", dilations=[4, 1], pads=[8, 2, 0, 0]),
        make("Conv", ["d", "w6"], ["e"], "unpadded", dilations=[2, 2]),
        make("ConvTranspose", ["e", "w4"], ["y"], dilations=[2, 2], strides=[2, 2], pads=[2] * 4),
    ],
    {"w1": (64, 32, 3, 3), "w2": (64, 64, 3, 3), "w3": (20, 64, 3, 3), "w4": (12, 8, 3, 3)}
    | {"w5": (20, 20, 3, 3), "w6": (12, 20, 3, 3)},
)


@pytest.fixture
def device(write):
    return write("quick.toml", DEVICE)


def example(shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def save_model(path, shape, nodes, weights):
    graph = onnx.helper.make_graph(
        nodes,
        "model",
        [onnx.helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, shape)],
        [onnx.helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, None)],
        [onnx.numpy_helper.from_array(example(each) + k, name) for k, (name, each) in enumerate(weights.items())],
    )
    onnx.save(onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 17)], ir_version=9), path)
    return path


def record(path, shape, level="ORT_ENABLE_ALL", packs=True):
    options = runtime.SessionOptions()
    options.enable_profiling, options.profile_file_prefix, options.intra_op_num_threads = True, str(path), 1
    options.graph_optimization_level = getattr(runtime.GraphOptimizationLevel, level)
    options.add_session_config_entry("session.disable_prepacking", str(int(not packs)))
    session = runtime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    for _ in range(4):
        session.run(None, {"x": example(shape)})
    return Path(session.end_profiling())


def assert_matches_model(recorded, model, device, capture=None):
    report = solbound.trace(recorded, device, capture=capture).to_dict()
    assert report["window"]["macs"] == solbound.analyze(model, hw=device).to_dict()["work"]["macs"]
    assert capture is None or report["window"]["best_case_kernel_seconds"] == 0
    assert report["gap"]["violations"] == []
    assert [each["no_bound"] for each in report["operators"] if each["no_bound"]] == []
    assert (report["trace"]["format"], len(report["trace"]["steps"])) == ("ONNX Runtime", 4)


@pytest.mark.parametrize("level", ["ORT_DISABLE_ALL", "ORT_ENABLE_EXTENDED", "ORT_ENABLE_ALL"])
@pytest.mark.parametrize("model", [CONVOLUTIONS, PRODUCTS], ids=["convolutions", "products"])
def test_a_recorded_profile_has_the_macs_of_its_model(tmp_path, device, model, level):
    path = save_model(tmp_path / "model.onnx", *model)
    recorded = record(path, model[0], level)
    assert is_trace_file(recorded)
    assert_matches_model(recorded, path, device)
    assert_matches_model(recorded, path, device, capture=path)


@pytest.mark.parametrize("level", ["ORT_DISABLE_ALL", "ORT_ENABLE_ALL"])
def test_dilation_comes_from_the_model_or_is_taken_at_its_best_case(tmp_path, write, level):
    device = write("slow.toml", DEVICE.replace("20 TFLOP/s", "2 TFLOP/s"))
    path = save_model(tmp_path / "model.onnx", *DILATED)
    recorded = record(path, DILATED[0], level, packs=False)
    assert_matches_model(recorded, path, device, capture=path)
    known, unknown = (solbound.trace(recorded, device, capture=each).to_dict() for each in (path, None))
    assert unknown["window"]["best_case_kernel_seconds"] > 0
    assert "--capture" in str(unknown["warnings"])
    bounds = [{row["module"]: row["bound_seconds"] for row in each["operators"]} for each in (known, unknown)]
    assert all(0 < bounds[1][name] <= time for name, time in bounds[0].items())
    assert solbound.headroom(path, hw=device, trace=recorded).to_dict()["window"]["macs"] == known["window"]["macs"]


def test_a_model_that_is_not_the_profile_s_is_refused(tmp_path, device, write):
    recorded = record(save_model(tmp_path / "model.onnx", *DILATED), DILATED[0])
    other = save_model(tmp_path / "other.onnx", *PRODUCTS)
    with pytest.raises(InputError, match="is not its model"):
        solbound.trace(recorded, device, capture=other)
    with pytest.raises(InputError, match="goes with a profile of ONNX Runtime"):
        solbound.trace(write("kineto.json", '{"traceEvents": []}'), device, capture=other)


@pytest.mark.parametrize("is_static", [False, True])
@pytest.mark.parametrize("model", [CONVOLUTIONS, PRODUCTS], ids=["convolutions", "products"])
def test_a_quantised_profile_has_the_macs_of_its_model(tmp_path, device, model, is_static):
    quantization = pytest.importorskip("onnxruntime.quantization")
    plain, path = save_model(tmp_path / "plain.onnx", *model), tmp_path / "quantised.onnx"

    class Examples(quantization.CalibrationDataReader):
        left = iter([{"x": example(model[0])}])

        def get_next(self):
            return next(self.left, None)

    if is_static:
        quantization.quantize_static(plain, path, Examples(), activation_type=quantization.QuantType.QUInt8)
    else:
        quantization.quantize_dynamic(plain, path, weight_type=quantization.QuantType.QUInt8)
    assert_matches_model(record(path, model[0], packs=model is PRODUCTS), plain, device)


def node(op, inputs, outputs, start=10, name="layer", provider="CPU"):
    def typed(tensors):
        return [{"float": each} if isinstance(each, list) else each for each in tensors]

    arguments = {"op_name": op, "input_type_shape": typed(inputs), "output_type_shape": typed(outputs)}
    arguments["provider"] = f"{provider}ExecutionProvider"
    return {"cat": "Node", "tid": 1, "dur": 900, "ts": start, "name": f"{name}_kernel_time", "args": arguments}


RUN = {"cat": "Session", "tid": 1, "dur": 5000, "ts": 5, "ph": "X", "name": "model_run", "args": {}}
PRODUCT = node("MatMul", [[8, 64]], [[8, 32]])
SCALE, BYTE = {"float": []}, {"uint8": []}


def explained(write, device, *events):
    return solbound.trace(write("profile.json", json.dumps([*events, RUN])), device).to_dict()


@pytest.mark.parametrize(
    ("op", "inputs", "output", "macs"),
    [
        ("Gemm", [[64, 8], [64, 32], [32]], [8, 32], 8 * 64 * 32),
        ("MatMul", [[8, 64]], [8], 8 * 64),
        ("FusedMatMul", [[64, 8]], [8, 32], 8 * 64 * 32),
        ("FusedMatMul", [[5, 2, 8], [2, 7, 8]], [2, 5, 7], 2 * 5 * 7 * 8),
        ("MatMulNBits", [[1, 3, 64], [32, 2]], [1, 3, 32], 3 * 64 * 32),
        ("MatMulNBits", [[3, 96], {"uint8": [32, 3, 32]}, [32, 3]], [3, 32], 3 * 96 * 32),
        ("MatMulIntegerToFloat", [{"uint8": [8, 64]}, SCALE, SCALE, BYTE], [8, 32], 8 * 64 * 32),
        ("Conv", [[1, 3, 32, 32], [8, 3, 16, 16]], [1, 8, 2, 2], 8 * 3 * 32 * 32),
        ("Conv", [[1, 4, 32], [8, 4, 3]], [1, 8, 28], 8 * 4 * 3 * 28),
        ("NhwcConv", [[1, 8, 8, 4], [6, 1, 1, 4]], [1, 4, 4, 6], 16 * 4 * 6),
        ("ConvTranspose", [[1, 4, 8, 8], [4, 6, 2, 2]], [1, 6, 16, 16], 64 * 4 * 6 * 4),
        ("MultiHeadAttention", [[1, 8, 16]] * 3, [1, 8, 16], 2 * 36 * 16),
        ("MultiHeadAttention", [[1, 8, 16]] * 3 + [{"int32": [1, 8]}], [1, 8, 16], None),
        ("Attention", [[1, 8, 16], [48]], [1, 8, 16], 8 * 16 * 48 + 2 * 36 * 16),
        ("QAttention", [{"uint8": [1, 8, 16]}, [48], SCALE, SCALE], [1, 8, 16], 8 * 16 * 48 + 2 * 36 * 16),
        ("SkipLayerNormalization", [[2, 16], [2, 16], [16]], [2, 16], 0),
        ("RMSNormalization", [[2, 16], [16]], [2, 16], 0),
        ("PRelu", [[2, 16], [16]], [2, 16], 0),
        ("Gelu", [[2, 16]], [2, 16], 0),
        ("Clip", [[2, 16], [], []], [2, 16], 0),
        ("TopK", [[2, 16], {"int64": [1]}], [2, 3], 0),
        ("ArgMax", [[2, 16]], {"int64": [2]}, 0),
        ("Resize", [[1, 2, 4, 4], [4]], [1, 2, 8, 8], 0),
        ("Gather", [[100, 16], {"int64": [3]}], [3, 16], 0),
        ("AveragePool", [[1, 2, 7, 7]], [1, 2, 4, 4], 0),
        ("Cast", [[2, 16]], {"float16": [2, 16]}, 0),
    ],
)
def test_what_is_not_recorded_follows_from_the_shapes(write, device, op, inputs, output, macs):
    (row,) = explained(write, device, node(op, inputs, [output]))["operators"]
    assert (row["no_bound"], row["module"]) == (None, "layer")
    assert row["bound_seconds"] > 0
    assert macs is None or row["macs"] == macs


@pytest.mark.parametrize(
    ("op", "inputs", "output", "reason"),
    [
        ("QLinearConv", [{"uint8": [1, 8, 8, 4]}, SCALE, BYTE], {"uint8": [1, 8, 8, 4]}, "disable_prepacking"),
        ("Dropout", [[8], [], {"bool": []}], [8], "training mode"),
        ("Einsum", [[8, 8], [8, 8]], [8, 8], "does not record"),
        ("Add", [[8, 8], [3]], [8, 8], "does not fit"),
        ("Relu", [], [8], "does not fit"),
        ("Relu", [{"string": [8]}], [8], "'string'"),
    ],
)
def test_a_node_without_a_bound_says_why(write, device, op, inputs, output, reason):
    report = explained(write, device, node(op, inputs, [output]))
    assert reason in report["operators"][0]["no_bound"]
    assert report["gap"]["bound_seconds"] == 0


@pytest.mark.parametrize(
    ("op", "inputs", "output", "macs", "size"),
    [
        ("Attention", [[1, 1, 64], [1, 99, 16], [1, 99, 8]], [1, 1, 32], 99 * 96, 4 * (96 + 99 * 24)),
        ("Attention", [[1, 1, 64], [1, 99, 16], [1, 99, 16]], [1, 1, 64], 99 * 128, 4 * (128 + 99 * 16)),
        ("FusedMatMul", [[2, 99], [2, 99]], [2, 2], 4 * 99, 4 * (198 + 4)),
        ("Gemm", [[2, 99], [2, 99]], [2, 2], 4 * 99, 4 * (198 + 4)),
        ("Gemm", [[99, 2], [99, 2]], [2, 2], 4 * 99, 4 * (198 + 4)),
        ("QGemm", [{"uint8": [2, 99]}, SCALE, BYTE, {"uint8": [2, 99]}], [2, 2], 4 * 99, 198 + 16),
        ("MatMulInteger", [{"uint8": [8, 8]}] * 2, {"int32": [8, 8]}, 512, 5 * 64),
    ],
)
def test_operands_have_their_recorded_sizes_and_equal_ones_are_read_once(write, device, op, inputs, output, macs, size):
    (row,) = explained(write, device, node(op, inputs, [output]))["operators"]
    assert (row["macs"], row["bytes"]) == (macs, size)


@pytest.mark.parametrize("op", ["Dropout", "Reshape", "Cast"])
def test_a_kernel_of_a_node_that_needs_none_has_no_bound(write, device, op):
    kernel = {"cat": "Kernel", "ts": 100, "dur": 20, "name": "k", "args": {"parent_name": "layer_kernel_time"}}
    (row,) = explained(write, device, node(op, [[8, 64]], [[8, 64]], provider="CUDA"), kernel)["operators"]
    assert "launched one" in row["no_bound"]


def test_a_padded_convolution_is_bounded_by_one_tap_and_the_rest_is_unattributed(write):
    device = write("slow.toml", DEVICE.replace("20 TFLOP/s", "200 GFLOP/s"))
    report = explained(write, device, node("Conv", [[1, 64, 256], [64, 64, 3]], [[1, 64, 256]]))
    assert report["gap"]["bound_seconds"] == approx(256 * 64 * 64 / 100e9)
    assert report["gap"]["causes"]["unattributed"] >= 510 * 64 * 64 / 100e9 * 0.999


@pytest.mark.parametrize(("bits", "share"), [(None, 0.5), (4, 1), (2, 0.5), (8, 2)])
def test_packed_weights_have_the_model_s_bits_or_else_two(tmp_path, write, device, bits, share):
    nodes = [make("MatMulNBits", ["x", "w"], ["y"], "layer", domain="com.microsoft", bits=bits)]
    model = bits and save_model(tmp_path / "model.onnx", [1, 4096], nodes, {})
    recorded = write("profile.json", json.dumps([node("MatMulNBits", [[1, 4096]], [[1, 4096]]), RUN]))
    assert solbound.trace(recorded, device, capture=model).bound_seconds == approx(share * 4096**2 / 2e12, rel=0.02)


def test_padded_channels_are_taken_out_where_a_change_of_layout_shows_them(write, device):
    events = [
        node("ReorderInput", [[1, 20, 8, 8]], [[1, 32, 8, 8]]),
        node("Conv", [[1, 32, 8, 8], [16, 32, 1, 1]], [[1, 16, 8, 8]], 1000, "a_nchwc"),
        node("Relu", [[1, 16, 8, 8]], [[1, 16, 8, 8]], 2000),
        node("ReorderOutput", [[1, 16, 8, 8]], [[1, 10, 8, 8]], 3000),
    ]
    assert explained(write, device, *events)["window"]["macs"] == 64 * 20 * 10


@pytest.mark.parametrize(
    ("channels", "filter_shape", "least_macs"),
    [(32, [48, 32, 1, 1], 17 * 33), (24, [8, 24, 1, 1], 17), (3, [32, 3, 3, 3], 3 * 17), (32, [32, 1, 3, 3], 17)],
)
def test_blocked_channels_are_bounded_by_the_fewest_that_fill_them(write, channels, filter_shape, least_macs):
    device = write("slow.toml", DEVICE.replace("20 TFLOP/s", "2 GFLOP/s"))
    shapes = [[1, channels, 8, 8], filter_shape], [[1, filter_shape[0], 8, 8]]
    report = explained(write, device, node("Conv", *shapes, name="a_nchwc") | {"dur": 2000})
    assert report["gap"]["bound_seconds"] == approx(64 * least_macs / 1e9)


def test_the_model_gives_a_blocked_convolution_its_real_channels(tmp_path, write):
    device = write("slow.toml", DEVICE.replace("20 TFLOP/s", "2 GFLOP/s"))
    nodes = [make("Conv", ["x", "w"], ["y"], "a")]
    model = save_model(tmp_path / "model.onnx", [1, 20, 8, 8], nodes, {"w": (40, 20, 1, 1)})
    event = node("Conv", [[1, 32, 8, 8], [48, 32, 1, 1]], [[1, 48, 8, 8]], name="a_nchwc") | {"dur": 2000}
    recorded = write("profile.json", json.dumps([event, RUN]))
    assert solbound.trace(recorded, device, capture=model).bound_seconds == approx(64 * 20 * 40 / 1e9)


def test_the_nodes_of_a_loop_keep_their_bounds(write, device):
    loop = node("Loop", [[8, 64]], [[8, 32]], 8, "loop") | {"dur": 3000}
    assert explained(write, device, PRODUCT, PRODUCT | {"ts": 1000}, loop)["window"]["macs"] == 2 * 8 * 64 * 32


def test_host_times_of_a_gpu_are_not_kernel_times(write, device):
    report = explained(write, device, node("MatMul", [[8, 64], [64, 32]], [[8, 32]], provider="CUDA"))
    assert "host's times" in report["operators"][0]["no_bound"]
    assert report["gap"]["bound_seconds"] == 0


def test_kernels_belong_to_the_node_before_them(write, device):
    arguments = {"parent_name": "layer_kernel_time", "stream": "7"}
    kernels = [
        {"cat": "Kernel", "tid": -1, "ts": start, "dur": 20, "name": name, "args": arguments}
        for start, name in [(100, "gemm"), (130, "split_k_reduce")]
    ]
    report = explained(write, device, node("MatMul", [[8, 64], [64, 32]], [[8, 32]], provider="CUDA"), *kernels)
    (row,) = report["operators"]
    assert (row["calls"], row["macs"], row["measured_seconds"]) == (1, 8 * 64 * 32, approx(40e-6))


@pytest.mark.parametrize(
    "saved",
    [
        lambda events: json.dumps(events, indent=2, sort_keys=True).replace("\n", "\r\n").encode("utf-8-sig"),
        lambda events: json.dumps(events).replace("64]", "64.0]").encode(),
        lambda events: gzip.compress(json.dumps(events).encode()),
        lambda events: json.dumps({"traceEvents": events}).encode(),
        lambda events: json.dumps(events).encode().replace(b"layer", b"l\xff\\ud800\t"),
        lambda events: json.dumps([*events, PRODUCT]).encode()[:-30],
        lambda events: json.dumps([{"cat": "Session", "name": "x" * 3_000_000}, *events]).encode(),
    ],
)
def test_a_profile_as_it_may_be_saved(tmp_path, device, saved):
    (tmp_path / "saved").write_bytes(saved([PRODUCT, RUN]))
    report = solbound.trace(tmp_path / "saved", device)
    assert (report.to_dict()["window"]["macs"], report.measured_seconds) == (8 * 64 * 32, approx(5e-3))


def test_runs_that_overlap_come_with_a_warning(write):
    trace = open_trace(write("profile.json", json.dumps([PRODUCT, RUN, RUN | {"ts": 100, "tid": 2}])))
    assert "at once" in trace.warnings[-1]


def test_a_profile_with_no_nodes_is_refused(write):
    with pytest.raises(InputError, match="after the session has run"):
        open_trace(write("profile.json", json.dumps([RUN])))


def test_a_profile_has_limits(write, device, monkeypatch):
    monkeypatch.setattr(stated, "MOST_DISTINCT_LAYERS", 1)
    report = explained(write, device, PRODUCT, node("Relu", [[8]], [[8]], 1000))
    assert "different layers" in str([each["no_bound"] for each in report["operators"]])
    monkeypatch.setattr(profile, "MOST_EVENTS", 1)
    with pytest.raises(InputError, match="limit of 1 records"):
        explained(write, device, PRODUCT)


def test_odd_records_give_a_report_or_an_input_error(write, device):
    chance = random.Random(0)
    ops = ["Conv", "ConvTranspose", "QLinearConv", "MaxPool", "Gemm", "FusedMatMul", "MatMulNBits", "Attention"]
    ops += ["MultiHeadAttention", "Concat", "Split", "ReorderInput", "ReorderOutput", "ReduceSum", "Softmax", "TopK"]

    def tensors():
        shapes = [chance.choices([0, 1, 2, 4, 4, 2**39], k=chance.choice([0, 1, 2, 3, 4, 4])) for _ in range(3)]
        return shapes[: chance.randrange(1, 4)]

    for _ in range(40):
        events = [node(chance.choice(ops), tensors(), tensors(), 1000 * k, "a_nchwc") for k in range(5)]
        events[0][chance.choice(list(events[0]))] = chance.choice([None, [], "x", -1, 1e300, {"op_name": 3}])
        with suppress(InputError):
            explained(write, device, *events)
