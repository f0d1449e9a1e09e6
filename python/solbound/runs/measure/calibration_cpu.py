"""A processor's roofs, from the core's kernels."""

from collections import defaultdict
from importlib.util import find_spec
from statistics import fmean

from solbound import _core
from solbound.runs.measure import calibration_libraries as libraries
from solbound.runs.measure.calibration_roofs import Findings
from solbound.support import machine, progress
from solbound.support.formats import binary

# Each kernel runs in several passes, so that a disturbance does not cover all of its trials.
_PASSES = 3
# The machine counts as busy if all threads kept their processors in less than this share of the trials.
_QUIET = 0.25
_CACHES_IN_MEMORY_SET = 8
_LEAST_MEMORY_SET = 512 * 2**20
# 32 vectors of 64 bytes, and AMX's eight tiles.
_REGISTER_BYTES = 10 * 2**10

Runs = dict[tuple[str, str], list[_core.MeasuredRate]]
"""By the figure's key and the kernel's name."""


@progress.stage("timing arithmetic", timed=True)
def _run_arithmetic(runs: Runs, processors: list[int], seconds: float) -> None:
    kernels = _core.arithmetic_kernels()
    for kernel in kernels:
        rate = _core.measure_arithmetic(kernel, processors, seconds / len(kernels))
        for unit in ["matrix"] * (kernel.adds == 0) + ["vector"] * (not kernel.is_matrix_only):
            runs[f"peak.{unit}.{kernel.format}", f"{kernel.name} in {kernel.format}"].append(rate)


@progress.stage("timing memory", timed=True)
def _run_memory(runs: Runs, key: str, size: int, processors: list[int], seconds: float) -> None:
    kernels = [each for each in _core.memory_kernels() if key == "memory.bandwidth" or not each.bypasses_caches]
    rates = _core.measure_memory(kernels, processors, size, seconds / len(kernels))
    for kernel, rate in zip(kernels, rates, strict=True):
        runs[key, f"{kernel.name}, over {binary(size)}"].append(rate)


def _state_capacities(found: Findings, caches: dict[str, int], threads: int) -> None:
    found.state("memory.capacity", f"{machine.memory_bytes() >> 20} MiB", "device")
    if "l3" not in caches:
        found.warnings.append(
            "the system lists no third cache level, so a last level may be hidden. No on-chip capacity is stated and "
            "the hard floor counts no traffic; give the capacity with --on-chip"
        )
        return
    for level, size in caches.items():
        found.state(f"on_chip.{level}", f"{size >> 10} KiB", "device")
    found.state("on_chip.registers", f"{threads * _REGISTER_BYTES >> 10} KiB", "derived", "At most.")


def _cross_check(found: Findings, seconds: float) -> None:
    """Libraries reach units that the kernels do not."""
    units = _core.unmeasured_units()
    libraries.offer_numpy_products(found, seconds)
    if units and find_spec("torch"):
        libraries.offer_torch_products(found, "cpu", seconds)
    found.raise_narrow_types(*(name for unit in units for name in unit.formats))
    for unit in units:
        found.warnings.append(f"no kernel uses this processor's {unit.name}, so some peaks may be too low")
        for name in unit.formats:
            for kind in ("matrix", "vector"):
                found.doubt(f"peak.{kind}.{name}", f"No kernel uses the {unit.name}.")


def measure_processor(seconds: float) -> Findings:
    processors = machine.processors()
    caches = machine.cache_sizes(processors)
    wanted = max(_CACHES_IN_MEMORY_SET * sum(caches.values()), _LEAST_MEMORY_SET)
    memory_set = min(wanted, machine.spare_memory_bytes() // 2)
    passes = _PASSES if seconds >= 1 else 1
    runs: Runs = defaultdict(list)
    with progress.stage("calibrating") as stage:
        for number in range(passes):
            stage.advance(number + 1, passes)
            _run_arithmetic(runs, processors, 0.3 * seconds / passes)
            for level, size in caches.items():
                _run_memory(runs, f"cache_bandwidth.{level}", size // 2, processors, 0.05 * seconds / passes)
            _run_memory(runs, "memory.bandwidth", memory_set, processors, 0.35 * seconds / passes)

    found = Findings(f"{machine.processor_name()}, {len(processors)} thread{'s' * (len(processors) > 1)}")
    undisturbed = fmean(rate.undisturbed for rates in runs.values() for rate in rates)
    for (key, source), rates in runs.items():
        # Without enough trials in which all threads ran, the best of them could be that of only some threads.
        is_sure = undisturbed >= _QUIET and any(rate.undisturbed > 0 for rate in rates)
        found.offer(key, max(rate.together if is_sure else rate.apart for rate in rates), source)
    _cross_check(found, 0.1 * seconds)
    _state_capacities(found, caches, len(processors))

    if undisturbed < _QUIET:
        found.warnings.append(
            f"the machine is busy: only {undisturbed:.0%} of the trials ran undisturbed. The roofs are the sums of "
            "each thread's best trial, and are marked weak; calibrate again when it is quiet"
        )
        for key in list(found.roofs):
            found.doubt(key, "Measured on a busy machine.")
    if (quota := machine.processor_quota()) and quota < len(processors):
        found.warnings.append(
            f"a quota allows the time of {quota:g} processors, but a short run can use all {len(processors)}, so the "
            "roofs are those of all. For tighter bounds, confine this and your runs to fewer with taskset"
        )
    if memory_set < wanted:
        found.warnings.append("there is little memory to spare, so caches may have raised the memory bandwidth")
    return found
