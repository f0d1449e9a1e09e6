"""Exported files are parsed back, and their iterations and elements are counted one by one."""

import itertools
import math
import re
import stat
from collections import defaultdict
from pathlib import Path

import pytest
import torch
import yaml
from torch import nn
from torch.nn import functional

import solbound

EXAMPLES = Path(__file__).parents[2] / "examples"
PRODUCT = """
    input x: bf16[4, 6]  weight w: bf16[6, 5]  output y: f32[4, 5]
    for i < 4, j < 5, reduce k < 6: y[i, j] += x[i, k] * w[k, j]
"""


def evaluate(expression, point):
    """What the exporter writes of ISL's syntax is Python's too."""
    return eval(expression, {"floor": math.floor}, point)


def iterations(einsum):
    conditions = einsum["iteration_space_shape"]
    limits = dict(found.groups() for each in conditions if (found := re.fullmatch(r"0 <= (\w+) < (\d+)", each)))
    holds = compile(" and ".join(conditions), "conditions", "eval")
    box = itertools.product(*(range(int(extent)) for extent in limits.values()))
    return [point for values in box if evaluate(holds, point := dict(zip(limits, values, strict=True)))]


class Cascade:
    """An AccelForge workload, checked against the rules of the format."""

    def __init__(self, workload):
        self.text = workload.export("accelforge")
        self.einsums = yaml.safe_load(self.text)["workload"]["einsums"]
        self.points, self.written, self.read, self.bits = [], {}, defaultdict(set), {}
        ranks, ranges = {}, {}
        for einsum in self.einsums:
            points = iterations(einsum)
            self.points.append(len(points))
            accesses = einsum["tensor_accesses"]
            assert len({each["name"] for each in accesses}) == len(accesses) > 1
            used = {name for each in accesses for name in re.findall(r"[a-z]\w+", str([*each["projection"].values()]))}
            assert used == set(points[0])
            for axis in used:
                span = max(point[axis] for point in points) - min(point[axis] for point in points)
                assert ranges.setdefault(axis, span) == span
            for access in accesses:
                name, projection = access["name"], access["projection"]
                assert ranks.setdefault(name, list(projection)) == list(projection)
                assert not re.search("[/%]", "".join(projection.values()))
                element = compile(",".join(projection.values()) + ",", "projection", "eval")
                elements = {evaluate(element, point) for point in points}
                self.bits[name] = access["bits_per_value"]
                if access.get("output"):
                    assert name not in self.written
                    assert name not in self.read
                    self.written[name] = elements
                else:
                    self.read[name] |= elements

    def bytes_of(self, tensors, others):
        return sum(len(elements) * self.bits[name] // 8 for name, elements in tensors.items() if name not in others)

    def macs(self):
        contractions = re.findall(r"MACs\n(?:  #.*\n)*  - name: (\w+)", self.text)
        return sum(n for einsum, n in zip(self.einsums, self.points, strict=True) if einsum["name"] in contractions)


def problems(workload):
    return [document["problem"] for document in yaml.safe_load_all(workload.export("timeloop"))]


def space_sizes(problem):
    shape, extents = problem["shape"], problem["instance"]
    assert list(extents) == shape["dimensions"]
    values = {each["name"]: each["default"] for each in shape.get("coefficients", [])}
    points = [dict(zip(extents, each, strict=True)) for each in itertools.product(*map(range, extents.values()))]

    def element(projection, point):
        return tuple(sum(point[axis] * (values[by[0]] if by else 1) for axis, *by in rank) for rank in projection)

    return [len({element(space["projection"], point) for point in points}) for space in shape["data_spaces"]]


class GroupedAttention(nn.Module):
    def __init__(self):
        super().__init__()
        self.q, self.kv, self.out = nn.Linear(8, 8), nn.Linear(8, 8), nn.Linear(8, 8)

    def forward(self, x):
        q = self.q(x).view(2, 3, 4, 2).transpose(1, 2)
        k, v = self.kv(x).view(2, 3, 2, 2, 2).permute(2, 0, 3, 1, 4)
        mixed = functional.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)
        return self.out(mixed.transpose(1, 2).reshape(2, 3, 8))


EXACT = {
    "layers": lambda: (nn.Sequential(nn.Linear(6, 4), nn.ReLU(), nn.LayerNorm(4), nn.Linear(4, 3)), (2, 5, 6)),
    "grouped causal attention": lambda: (GroupedAttention(), (2, 3, 8)),
    "padded, strided, grouped": lambda: (nn.Conv2d(4, 6, 3, stride=2, padding=1, groups=2), (1, 4, 5, 5)),
    "transposed": lambda: (nn.ConvTranspose1d(2, 3, 3, stride=2, padding=1), (2, 2, 5)),
    "flattened": lambda: (nn.Sequential(nn.Conv1d(2, 3, 2), nn.Flatten(), nn.Linear(12, 2)), (2, 2, 5)),
    "upsampled": lambda: (nn.Sequential(nn.Linear(3, 3), nn.Upsample(scale_factor=2), nn.Tanh()), (1, 2, 3)),
    "last row": lambda: (lambda x, layer=nn.Linear(4, 3): layer(x)[-1].relu(), (5, 4)),  # noqa: B008
    "scalar": lambda: (lambda x: (x * x.sum()).mean(), (5, 4)),
}


@pytest.mark.parametrize("name", EXACT)
def test_accelforge_has_the_work_and_the_bytes_of_the_fused_bound(name):
    model, shape = EXACT[name]()
    workload = solbound.load(model, (torch.empty(shape),))
    cascade, fused = Cascade(workload), workload.analyze("h100-sxm").fused
    assert "Approximate" not in cascade.text
    assert cascade.macs() == fused.macs
    assert cascade.bytes_of(cascade.read, cascade.written) == fused.read_bytes
    assert cascade.bytes_of(cascade.written, cascade.read) == fused.written_bytes
    assert all(
        cascade.read[tensor] == elements for tensor, elements in cascade.written.items() if tensor in cascade.read
    )


def test_a_reshape_becomes_ranks_that_a_mapper_can_fuse_along():
    cascade = Cascade(solbound.load(GroupedAttention(), (torch.empty(2, 3, 8),)))
    subscripts = [each for e in cascade.einsums for a in e["tensor_accesses"] for each in a["projection"].values()]
    assert not [each for each in subscripts if "*" in each]


def test_a_division_that_leaves_a_rest_and_a_strided_guard_are_exact(write):
    text = """
        input x: f32[4]  input z: f32[10]  output y: f32[10]
        for i < 10 where i % 4 >= 1: y[i] = x[i / 3] + z[i]
    """
    cascade = Cascade(solbound.load(write("a.loop", text)))
    assert cascade.written == {"T_y": {(i,) for i in range(10) if i % 4}}
    assert len(cascade.read["T_x"]) == 4


APPROXIMATED = {
    "written in parts": (lambda x: torch.cat([x.exp(), x.sin()], 1).tanh(), 24),
    "more than one way": (lambda x: x @ x.T, 9),
    "scan": (lambda x: x.cumsum(0), 12),
    "without reading data": (lambda x: x + torch.rand(3, 4), 12),
    "results are also read": (lambda x: ((y := x.exp()), y.sin()), 12),
}


@pytest.mark.parametrize("note", APPROXIMATED)
def test_what_accelforge_cannot_say_is_noted(note):
    function, elements = APPROXIMATED[note]
    cascade = Cascade(solbound.load(function, (torch.empty(3, 4),)))
    assert note in cascade.text
    assert len([*cascade.written.values()][-1]) == elements


def test_an_input_with_several_readers_is_fetched_by_one_copy():
    cascade = Cascade(solbound.load(lambda x: x[:2].exp() + x[1:3].sin(), (torch.empty(5, 4),)))
    readers = [e for e in cascade.einsums if "T_x" in [access["name"] for access in e["tensor_accesses"]]]
    assert [each["is_copy_operation"] for each in readers] == [True]
    assert len(cascade.read["T_x"]) == 12


def test_gathered_rows_are_an_input():
    cascade = Cascade(solbound.load(nn.Embedding(100, 4), (torch.empty(2, 3, dtype=torch.int64),)))
    assert "stands for what is gathered" in cascade.text
    assert sorted(map(len, cascade.read.values())) == [6, 24]


def test_an_appended_cache_and_a_sum_in_two_statements_keep_their_sources(write):
    text = """
        input k, b: f32[4]  state cache: f32[3, 4]  update grown of cache  output y: f32[4]
        for d < 4: grown[2, d] = k[d]
        for d < 4: y[d] += b[d]
        for d < 4, reduce j < 3: y[d] += grown[j, d]
    """
    cascade = Cascade(solbound.load(write("a.loop", text)))
    assert [[access["name"] for access in einsum["tensor_accesses"]] for einsum in cascade.einsums] == [
        ["T_grown", "T_cache", "T_k"],
        ["T_y_partial", "T_b"],
        ["T_y", "T_grown", "T_y_partial"],
    ]


REFUSED = {
    "scatters into y": "kernel bad { for i < 6: y[ids[i]] += x[i] }",
    "built-in opaque": 'kernel bad { call opaque "f"(x) -> (y) }',
    "recurrence": "for: y[0] = x[0]  loop t < 5 { kernel bad { for: y[t + 1] = tanh(y[t]) } }",
    "intermediate t": "temp t: f32[6]  for i < 6: t[i] = exp(x[i])  kernel bad { for i < 6: y[i] = t[ids[i]] }",
    "division": "kernel bad { for i < 6: y[i] = x[(i + 1) % 6] }",
    "only a part": "kernel bad { for i < 3: y[i] += x[i]  for i < 6: y[i] += ids[i] }",
}


@pytest.mark.parametrize("reason", REFUSED)
def test_a_refusal_names_the_kernel_and_the_graph_can_still_be_drawn(write, reason):
    workload = solbound.load(write("a.loop", "input x: f32[6]  input ids: i32[6]  output y: f32[6] " + REFUSED[reason]))
    with pytest.raises(solbound.InputError, match=f"kernel 'bad' .*{reason}.*dot format"):
        workload.export("accelforge")
    assert 'label="bad' in workload.export("dot")


def test_timeloop_has_a_problem_for_each_contraction():
    model = nn.Sequential(nn.Conv2d(4, 6, 3, stride=2, groups=2), nn.ReLU(), nn.Flatten(), nn.Linear(24, 5))
    workload = solbound.load(model, (torch.empty(2, 4, 5, 5),))
    convolution, linear = problems(workload)
    assert (
        sum(math.prod(each["instance"].values()) for each in problems(workload)) == workload.analyze("b200").fused.macs
    )
    assert space_sizes(convolution) == [2 * 6 * 2 * 2, 2 * 4 * 5 * 5, 6 * 2 * 3 * 3]
    assert space_sizes(linear) == [2 * 5, 2 * 24, 24 * 5]
    assert [space.get("read_write", False) for space in linear["shape"]["data_spaces"]] == [True, False, False]
    assert "Approximate" not in workload.export("timeloop")


def test_timeloop_says_that_a_triangle_became_a_box():
    workload = solbound.load(EXAMPLES / "attention.loop", sizes={"H": 1, "S": 4, "D": 2})
    assert [math.prod(each["instance"].values()) for each in problems(workload)] == [32, 32]
    assert workload.export("timeloop").count("20 MACs\n# Approximate: the problem is a box of 32 points") == 2


def test_timeloop_refuses_a_workload_without_contractions():
    with pytest.raises(solbound.InputError, match="need none"):
        solbound.load(torch.relu, (torch.empty(3),)).export("timeloop")


def test_dot_has_each_einsum_between_its_tensors(write):
    text = solbound.load(write("a.loop", PRODUCT)).export("dot")
    assert re.findall(r'(\w+) -> (\w+)(?: \[label=" (\d+) B)?', text) == [
        ("t0", "e0", "48"),
        ("t1", "e0", "60"),
        ("e0", "t2", ""),
    ]
    assert r"y[i, j] += x[i, k] * w[k, j]\n120 MACs in bf16" in text


def test_names_stay_text(write):
    heading = r'kernel "a\"b\\N &lt; é {{ 1 }}\nc: d" in "{% e %}" {'
    text = PRODUCT.replace("for i", heading + " for i").replace("x", "a.b").replace("w:", "a_b:").replace("w[", "a_b[")
    workload = solbound.load(write("a.loop", text + "}"))
    assert list(Cascade(workload).read) == ["T_a_b", "T_a_b_2"]
    assert len(problems(workload)) == 1
    # AccelForge reads its files, comments included, as Jinja templates.
    assert not re.search("{[{%#]", workload.export("accelforge"))
    assert r'label="a\"b\\N &amp;lt; é {{ 1 }} c: d in {% e %}\n' in workload.export("dot")


def test_the_command_prints_or_writes_a_whole_file(run, write, tmp_path):
    target, kept = write("a.loop", PRODUCT), Path(write("out/graph.dot", "old"))
    kept.chmod(0o640)
    refused = run(
        "export",
        write("b.loop", "input x: f32[]  output y: f32[]  for: y[] = -x[]"),
        "--format",
        "timeloop",
        "-o",
        kept,
    )
    assert (refused.returncode, kept.read_text()) == (2, "old")
    assert "need none" in refused.stderr
    (link := tmp_path / "link").symlink_to(kept)
    assert run("export", target, "--format", "dot", "-o", link).stdout == ""
    assert kept.read_text() == run("export", target, "--format", "dot").stdout == solbound.load(target).export("dot")
    assert (list(kept.parent.iterdir()), stat.S_IMODE(kept.stat().st_mode)) == ([kept], 0o640)
    for path in (tmp_path / "missing" / "a.dot", tmp_path):
        failed = run("export", target, "--format", "dot", "-o", path)
        assert (failed.returncode, failed.stderr.startswith(f"error: cannot write {path}")) == (2, True)
    with pytest.raises(solbound.InputError, match="accelforge, timeloop or dot"):
        solbound.load(target).export("svg")
