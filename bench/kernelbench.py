"""solbound on levels 1 to 4 of KernelBench (github.com/ScalingIntelligence/KernelBench).

python bench/kernelbench.py CHECKOUT coverage|timings|validate|speed|level4
"""

import argparse
import json
import math
import resource
import runpy
import statistics
import sys
import time
from collections import Counter
from collections.abc import Callable
from itertools import product
from pathlib import Path

from startup import cpu_seconds

import solbound
from solbound.batches import find_targets, run_isolated

# The folders of the checkout's results/timing, by device.
TIMINGS = {"h100-sxm": "H100_Modal", "h100-pcie": "H100_PCIe_LambdaLabs"}
RUNS = {"eager": "baseline_time_torch.json", "compiled": "baseline_time_torch_compile_inductor_default.json"}
BOUNDS = ("hard_floor", "fused", "cache_aware")


def problems(checkout: Path) -> list[str]:
    return find_targets(checkout / "KernelBench" / f"level{level}" for level in (1, 2, 3))


def coverage(checkout: Path) -> bool:
    clean = 0
    for outcome in solbound.batch(problems(checkout), "h100-sxm"):
        if isinstance(outcome, solbound.Failure) or outcome.to_dict()["coverage"]["opaque"]:
            print(outcome, getattr(outcome, "warnings", ""))
        else:
            clean += 1
    print(f"{clean} of {len(problems(checkout))} analysed with no opaque operator")
    return clean == len(problems(checkout))


def timings(checkout: Path) -> bool:
    workloads = {Path(problem): solbound.load(problem) for problem in problems(checkout)}
    margins: dict[str, list[tuple[float, str]]] = {bound: [] for bound in BOUNDS}
    for device, folder in TIMINGS.items():
        reports = {path: workload.analyze(device) for path, workload in workloads.items()}
        for (run, file), bound in product(RUNS.items(), BOUNDS):
            measured = json.loads((checkout / "results" / "timing" / folder / file).read_text())
            ratios = {
                path: measured[path.parent.name][path.name]["mean"] / 1e3 / seconds
                for path, report in reports.items()
                if (seconds := getattr(report, bound).seconds) > 0
            }
            margins[bound] += [(ratio, f"{path.name} on {device}, {run}") for path, ratio in ratios.items()]
            means = [
                statistics.geometric_mean(
                    ratio for path, ratio in ratios.items() if path.parent.name == f"level{level}"
                )
                for level in (1, 2, 3)
            ]
            print(f"{device} {run}: measured over {bound}, by level:", *(f"{mean:.1f}" for mean in means))
    for bound, ratios_of_bound in margins.items():
        below = [margin for margin in ratios_of_bound if margin[0] < 1]
        print(
            f"{len(below)} of {len(ratios_of_bound)} timings are below {bound} where it is not zero", *below, sep="\n"
        )
        print("the closest: {:.2f} times the bound, {}".format(*min(ratios_of_bound)))
    return min(margins["hard_floor"])[0] >= 1


def level4(checkout: Path) -> bool:
    """These fetch their models' configurations from the Hugging Face Hub. No weights are loaded."""
    targets = find_targets([checkout / "KernelBench" / "level4"])
    clean = 0
    for target, outcome in zip(targets, solbound.batch(targets, "h100-sxm"), strict=True):
        if isinstance(outcome, solbound.Failure):
            print(f"{Path(target).name}: {outcome.error}", flush=True)
        elif isinstance(outcome, solbound.Report):
            clean += not outcome.to_dict()["coverage"]["opaque"]
            print(f"{Path(target).name}: {outcome.fused.seconds * 1e3:.3f} ms", *outcome.warnings, flush=True)
    print(f"{clean} of {len(targets)} analysed with no opaque operator")
    return clean == len(targets)


def validate(checkout: Path) -> bool:
    passed: Counter[str] = Counter()
    for outcome in run_isolated(solbound.validate, problems(checkout), None, 1200):
        if isinstance(outcome, solbound.Failure):
            print(outcome, flush=True)
        elif outcome.passed:
            passed[outcome.mode] += 1
        else:
            print(outcome.source, outcome.mode, [check for check in outcome.checks if not check.passed][:3], flush=True)
    print(f"{passed.total()} of {len(problems(checkout))} pass:", dict(passed))
    return passed.total() == len(problems(checkout))


def count_flops(checkout: Path) -> bool:
    """The baseline: PyTorch's own counter, without weights, in one process."""
    import torch
    from torch._subclasses.fake_tensor import FakeTensorMode
    from torch.utils.flop_counter import FlopCounterMode

    failed = 0
    for problem in problems(checkout):
        try:
            names = runpy.run_path(problem)
            with FakeTensorMode(allow_non_fake_inputs=True), torch.no_grad():
                model, inputs = names["Model"](*names["get_init_inputs"]()), names["get_inputs"]()
                with FlopCounterMode(display=False):
                    model(*inputs)
        except Exception:
            failed += 1
    print(f"FlopCounterMode failed on {failed}", file=sys.stderr)
    return True


def speed(checkout: Path) -> bool:
    """CPU time is that of all processes, from start to exit."""

    def timed(*arguments: str) -> tuple[float, float]:
        start = time.perf_counter()
        return cpu_seconds(list(arguments)), time.perf_counter() - start

    batch = ["-m", "solbound", "batch", *problems(checkout), "--hw", "h100-sxm", "--json", "--workers"]
    ours = {workers: timed(*batch, str(workers)) for workers in (1, 2)}
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024
    their_cpu, their_wall = timed(__file__, str(checkout), "count_flops")
    print(f"FlopCounterMode under FakeTensorMode: {their_cpu:.1f} s of CPU, {their_wall:.1f} s by the clock")
    for workers, (cpu, wall) in ours.items():
        print(
            f"solbound batch, {workers} at once: {cpu:.1f} s of CPU, {cpu / their_cpu:.2f} of the baseline's; "
            f"{wall:.1f} s by the clock, {wall / their_wall:.2f} of the baseline's"
        )
    print(f"the largest solbound process: {math.ceil(peak / 1e6)} MB")
    return True


def main() -> None:
    tasks: dict[str, Callable[[Path], bool]] = {
        task.__name__: task for task in (coverage, level4, timings, validate, speed, count_flops)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("task", choices=tasks)
    options = parser.parse_args()
    sys.exit(0 if tasks[options.task](options.checkout) else 1)


if __name__ == "__main__":
    main()
