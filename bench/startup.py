"""The CPU time of whole commands, from start to exit, over that of `python -c "import torch"`.

python bench/startup.py [ROUNDS]

The commands take turns, so that a busy machine slows them alike. The first round, which fills caches, is left out.
"""

import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

EXAMPLES = Path(__file__).parents[1] / "examples"
BASELINE = "import torch"
COMMANDS = {
    BASELINE: ["-c", "import torch"],
    "ResNet-18": ["-m", "solbound", "analyze", str(EXAMPLES / "resnet18.py"), "--hw=h100-sxm"],
    "a .loop file": ["-m", "solbound", "analyze", str(EXAMPLES / "attention.loop"), "--hw=h100-sxm"],
}
LLAMA = ["-m", "solbound", "analyze", str(EXAMPLES / "configs" / "llama-3-70b.json"), "--hw=b300"]


def commands(number: int) -> dict[str, list[str]]:
    """Each round has sizes that no earlier one had."""
    sizes = [f"--batch={1 + 3 * number}", f"--prompt={500 + 701 * number}", f"--generate={128 + number}"]
    return COMMANDS | {
        "a known 70B configuration": [*LLAMA, *sizes],
        "the same, --no-cache": [*LLAMA, *sizes, "--no-cache"],
    }


def cpu_seconds(arguments: list[str]) -> float:
    """Of Python with these arguments, and of all the processes that it has waited for."""
    process = subprocess.Popen([sys.executable, *arguments], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, used = os.wait4(process.pid, 0)
    if status != 0:
        sys.exit(f"python {' '.join(arguments)} failed")
    return used.ru_utime + used.ru_stime


def main() -> None:
    count = int(sys.argv[1]) if len(sys.argv) > 1 else 7
    with tempfile.TemporaryDirectory() as os.environ["SOLBOUND_CACHE"]:
        first, *rounds = (
            {name: cpu_seconds(arguments) for name, arguments in commands(number).items()}
            for number in range(count + 1)
        )
    print(f"the 70B configuration with an empty cache: {first['a known 70B configuration']:.2f} s of CPU")
    for name in first:
        seconds = statistics.median(each[name] for each in rounds)
        ratios = [each[name] / each[BASELINE] for each in rounds]
        spread = f"{min(ratios):.2f} to {max(ratios):.2f}"
        print(f"{name}: {seconds:.2f} s of CPU, {statistics.median(ratios):.2f} of the baseline ({spread})")


if __name__ == "__main__":
    main()
