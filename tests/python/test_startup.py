"""What a command leaves unloaded, and that it still works when a model loads it. Each test needs a new process."""

import subprocess
import sys
import textwrap

import pytest

PRELUDE = """
import sys
import torch
import solbound

def macs(function, *args, **settings):
    return solbound.analyze(function, args, "h100-sxm", **settings).fused.macs

x, w = torch.ones(3, 4), torch.ones(4, 5)
"""


def in_new_process(code):
    done = subprocess.run([sys.executable, "-c", PRELUDE + textwrap.dedent(code)], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_a_capture_leaves_the_compiler_unloaded_and_usable():
    in_new_process("""
        model = torch.nn.Sequential(torch.nn.Linear(4, 5), torch.nn.LayerNorm(5), torch.nn.GELU())
        assert macs(model, x) == 60
        assert macs(model, x, train="adamw") >= 120
        assert not [name for name in sys.modules if name.startswith("torch._dynamo")]
        assert "_dynamo" not in vars(torch) and "getattr" not in vars(torch._compile)
        assert torch.compile(torch.relu, backend="eager")(x).equal(x)
    """)


@pytest.mark.parametrize(
    "use",
    ["pass", "torch._dynamo.config.cache_size_limit = 7", "from torch._dynamo.utils import counters"],
)
def test_a_compiler_that_a_model_loads_is_idle_in_the_capture_and_whole_afterwards(use):
    in_new_process(f"""
        compiled = []

        def backend(graph, inputs):
            compiled.append(graph)
            return graph

        def model(x):
            {use}
            return torch.compile(lambda x: x @ w, backend=backend)(x)

        assert macs(model, x) == 60 and not compiled
        assert model(x).equal(x @ w) and compiled
        assert torch._dynamo.config is sys.modules["torch._dynamo.config"]
        assert torch._dynamo.device_interface.CudaInterface.synchronize is torch.cuda.synchronize
    """)


def test_a_triton_kernel_is_refused_though_the_call_itself_imports_triton(write, tmp_path):
    pytest.importorskip("triton")
    write("late_kernel.py", "import triton\n\n@triton.jit\ndef idle(pointer):\n    pass\n")
    in_new_process(f"""
        sys.path.insert(0, {str(tmp_path)!r})

        def model(x):
            from late_kernel import idle

            idle[(1,)](x)

        try:
            macs(model, x)
        except solbound.InputError as error:
            sys.exit(0 if "Triton kernel idle" in str(error) else str(error))
        sys.exit("it was captured")
    """)


def test_a_batch_loads_the_compiler_for_all_once_a_workload_has(write):
    model = "import sys, torch\n{}\ndef model():\n    return torch.relu, (torch.ones(1),)\n"
    steps = ['assert "torch._dynamo" not in sys.modules', "import torch._dynamo", 'sys.modules["torch._dynamo"]']
    targets = [write(f"{number}.py", model.format(step)) + ":model" for number, step in enumerate(steps)]
    in_new_process(f"""
        outcomes = list(solbound.batch({targets}, "h100-sxm", workers=1))
        assert [each for each in outcomes if isinstance(each, solbound.Failure)] == []
    """)


def test_memory_keeps_its_content_on_huge_pages():
    in_new_process("""
        from solbound.batches.huge_pages import use_huge_pages

        held = torch.arange(1 << 22)
        use_huge_pages()
        assert held.equal(torch.arange(1 << 22)) and macs(torch.mm, x, w) == 60
    """)
