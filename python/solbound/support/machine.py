"""What the operating system says of this machine, and where its calibration is kept."""

import os
import platform
import subprocess
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path


def _system_text(path: Path) -> str:
    """Empty where the system has no such file."""
    try:
        return path.read_text(encoding="utf-8", errors="replace").strip()
    except OSError:
        return ""


def _fields(text: str) -> list[tuple[str, str]]:
    return [(key.strip(), value.strip()) for key, _, value in (line.partition(":") for line in text.splitlines())]


def calibration_path() -> Path:
    base = Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local" / "share")
    return Path(os.environ.get("SOLBOUND_DATA") or base / "solbound") / "local.toml"


def processors() -> list[int]:
    """Those that this process may run on."""
    if hasattr(os, "sched_getaffinity"):
        return sorted(os.sched_getaffinity(0))
    return list(range(os.cpu_count() or 1))


@cache
def processor_name(root: Path = Path("/")) -> str:
    """With the model's numbers, since virtual machines give many models one name."""
    if sys.platform == "darwin":
        asked = subprocess.run(["/usr/sbin/sysctl", "-n", "machdep.cpu.brand_string"], capture_output=True, text=True)
        return asked.stdout.strip() or platform.machine()
    fields = _fields(_system_text(root / "proc/cpuinfo"))
    name = dict(fields).get("model name") or platform.machine()
    numbers = dict.fromkeys(f"{key} {value}" for key, value in fields if key in ("cpu family", "model", "CPU part"))
    return f"{name} ({', '.join(numbers)})" if numbers else name


def cache_sizes(usable: list[int], root: Path = Path("/")) -> dict[str, int]:
    """By level, the bytes of all data caches that these processors reach. A fourth level counts with the third."""
    caches = {}
    for processor in usable:
        for index in root.glob(f"sys/devices/system/cpu/cpu{processor}/cache/index*"):
            level, kind, size, sharers = (
                _system_text(index / name) for name in ("level", "type", "size", "shared_cpu_list")
            )
            if kind != "Instruction" and level.isdigit() and size.removesuffix("K").isdigit():
                caches[int(level), sharers or processor] = int(size.removesuffix("K")) * 1024
    sizes: dict[str, int] = {}
    for (number, _), each in sorted(caches.items(), key=lambda item: item[0][0]):
        sizes[f"l{min(number, 3)}"] = sizes.get(f"l{min(number, 3)}", 0) + each
    return {level: size for level, size in sizes.items() if size > 0}


def _cgroup_values(name: str, root: Path) -> list[list[str]]:
    """The words of a file in this process's control group and in each one above it, in either version's layout."""
    values = []
    for line in _system_text(root / "proc/self/cgroup").splitlines():
        _, controllers, group = line.split(":", 2)
        inner = Path(group.lstrip("/"))
        values += [_system_text(root / "sys/fs/cgroup" / controllers / each / name) for each in (inner, *inner.parents)]
    return [value.split() for value in values if value]


def processor_quota(root: Path = Path("/")) -> float | None:
    """How many processors' time a container allows on average."""
    older = zip(_cgroup_values("cpu.cfs_quota_us", root), _cgroup_values("cpu.cfs_period_us", root), strict=False)
    limits = _cgroup_values("cpu.max", root) + [quota + period for quota, period in older]
    return min((int(quota) / int(period) for quota, period in limits if quota.isdigit()), default=None)


def memory_bytes() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def spare_memory_bytes(root: Path = Path("/")) -> int:
    """What is available, or a container's limit if that is less."""
    limits = _cgroup_values("memory.max", root) + _cgroup_values("memory.limit_in_bytes", root)
    sizes = [memory_bytes(), *(int(limit[0]) for limit in limits if limit[0].isdigit())]
    with suppress(KeyError):
        sizes.append(int(dict(_fields(_system_text(root / "proc/meminfo")))["MemAvailable"].split()[0]) * 1024)
    return min(sizes)
