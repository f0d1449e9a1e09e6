"""The CPU time that a page of 100,000 kernels takes to write, open, sort and filter, beside one of 100.

python bench/page_speed.py

No two kernels have a module or a figure in common, which is the worst case. It needs chromium on PATH.
"""

import random
import shutil
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from playwright.sync_api import Browser, sync_playwright

import solbound
from solbound.views.blocks import Fields
from solbound.views.writers.html import as_page

SIZES, RUNS = (100, 100_000), 3
EXAMPLE = Path(__file__).parent.parent / "examples" / "attention.loop"


def report_of(count: int) -> Fields:
    report, chance = solbound.analyze(EXAMPLE, hw="h100-sxm").to_dict(), random.Random(0)
    model = report["kernels"][0]
    report["kernels"] = []
    blocks: dict[str, Fields] = {}
    for k in range(count):
        macs, traffic = (round(10 ** chance.uniform(4, 10)) for _ in range(2))
        seconds = max(2 * macs / 989e12, traffic / 3.35e12) * chance.uniform(1, 10)
        figures = {"macs": macs, "bytes": traffic, "seconds": seconds, "flops_per_byte": 2 * macs / traffic}
        bound, block = model["unfused"] | figures, f"block{k // 50}"
        names = {"name": f"op{k % 40}", "module": f"{block}.part{k}", "source": f"model.py:{k % 900}"}
        report["kernels"].append(model | names | {"unfused": bound})
        blocks.setdefault(block, model | {"name": block, "unfused": bound | {"seconds": 0}})
        blocks[block]["unfused"]["seconds"] += seconds
    report["modules"] = [*blocks.values(), *(each | {"name": each["module"]} for each in report["kernels"])]
    report["bounds"]["unfused"]["seconds"] = sum(each["unfused"]["seconds"] for each in blocks.values())
    return report


def measure(browser: Browser, report: Fields, file: Path) -> dict[str, float]:
    start = time.process_time()
    file.write_text(as_page("analyze", report), encoding="utf-8")
    found = {"megabytes": file.stat().st_size / 1e6, "seconds to write": time.process_time() - start}
    with browser.new_page() as tab:
        tab.set_default_timeout(300_000)
        session = tab.context.new_cdp_session(tab)
        session.send("Performance.enable")

        def busy() -> float:
            metrics = session.send("Performance.getMetrics")["metrics"]
            return next(float(each["value"]) for each in metrics if each["name"] == "ThreadTime")

        def open_it() -> None:
            tab.goto(file.as_uri())
            tab.locator("[aria-busy]").last.wait_for(state="detached")

        steps: dict[str, Callable[[], None]] = {
            "open": open_it,
            "sort": lambda: tab.locator("th", has_text="FLOP/B").dispatch_event("click"),
            "filter": lambda: tab.locator("input").fill("part7"),
        }
        for name, step in steps.items():
            start = busy()
            step()
            tab.evaluate("new Promise(drawn => requestAnimationFrame(() => setTimeout(drawn)))")
            found[f"seconds to {name}"] = busy() - start
    return found


def main() -> None:
    reports = [report_of(count) for count in SIZES]
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"), args=["--disable-gpu", "--kiosk"])
        runs = [[measure(browser, each, Path(folder) / "report.html") for each in reports] for _ in range(RUNS)]
    print(f"{'kernels':20}{SIZES[0]:>9,}{SIZES[1]:>9,}{'ratio':>9}")
    for name in runs[0][0]:
        small, large = (statistics.median(run[k][name] for run in runs) for k in range(2))
        print(f"{name:20}{small:9.3f}{large:9.3f}{large / small:9.1f}")


if __name__ == "__main__":
    main()
