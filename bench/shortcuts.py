"""The problems of KernelBench's level 2 (github.com/ScalingIntelligence/KernelBench) with an algebraic shortcut.

python bench/shortcuts.py CHECKOUT
"""

import argparse
import time
from collections import Counter
from pathlib import Path

from solbound.advice import advise
from solbound.batches import find_targets

KINDS = ("contraction_order", "moved_sum", "folded_weights")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("--hw", default="h100-sxm")
    options = parser.parse_args()
    problems = find_targets([options.checkout / "KernelBench" / "level2"])
    counts: Counter[str] = Counter()
    start = time.process_time()
    print("| Problem | Kind | `unfused` falls by | `cache_aware` falls by | Change |\n|---|---|--:|--:|---|")
    for problem in problems:
        advice = advise(problem, hw=options.hw, least=0).to_dict()
        found = [each for each in advice["opportunities"] if each["kind"] in KINDS]
        unfused, limit = (advice["bounds"][bound]["seconds"] for bound in ("unfused", "cache_aware"))
        for each in found:
            saved = each["before_seconds"] - each["after_seconds"] if each["bound"] == "unfused" else 0
            factors = unfused / (unfused - saved), limit / (limit - each["cache_aware_saved_seconds"])
            cells = [Path(problem).stem, each["kind"], *(f"{factor:,.2f}x" for factor in factors), each["change"]]
            print(f"| {' | '.join(cells)} |", flush=True)
        counts.update({each["kind"] for each in found} | ({"any"} if found else set()))
    print(f"\nOf {len(problems)} problems: {dict(counts)}, in {time.process_time() - start:.0f} s of CPU")


if __name__ == "__main__":
    main()
