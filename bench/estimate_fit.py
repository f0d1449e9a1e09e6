"""Fits the terms of the estimates to kernel and collective timings, and scores them on devices that are left out.

python bench/estimate_fit.py FOLDER [--write]

FOLDER is as for kernel_floors.py and kernel_floors_cudnn.py, with aiconfigurator's collectives as one_node.csv.gz.
`--write` replaces the table `estimate` at the end of each file of the catalog. No timing of a whole model is read.
"""

import argparse
import json
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from estimate_tables import CATALOG, Rows, Terms, Times, collective_rows, errors, kernel_rows, with_terms
from scipy.optimize import least_squares  # type: ignore[import-untyped]

from solbound import _core
from solbound.hardware import borrowed_terms, written_term

FITTED_ROWS, SCORED_ROWS = 800, 3000
COVERED = 0.8
AICONFIGURATOR = (
    "https://github.com/ai-dynamo/aiconfigurator/tree/095f58a/aic-core/src/aiconfigurator_core/systems/data"
)
DEEPBENCH = "https://github.com/baidu-research/DeepBench/tree/da81ba7/results/train"
CAPABILITIES = "https://docs.nvidia.com/cuda/cuda-programming-guide/05-appendices/compute-capabilities.html"
CUDNN = "https://github.com/NVIDIA/cudnn-frontend/tree/3929da2/benchmark/norms/results"
QUOTED_LAUNCH = 3.8e-6
"""The least that is quoted for an eager launch, on a B200: arXiv 2512.22219."""

# Where each search starts.
START: Terms = {
    "kernel_time": 3e-6,
    "launch_time": 5e-6,
    "bandwidth_share": 0.85,
    "reduction_share": 0.7,
    "product_share": 0.8,
    "vector_share": 0.8,
    "narrow_share": 0.9,
    "tile_intensity": 60,
    "attention_share": 0.8,
    "attention_time": 1e-5,
    "attention_tile_time": 4e-6,
    "convolution_share": 0.8,
    "depthwise_share": 0.125,
    "layout_passes": 2,
    "spread": 1.2,
    "other_spread": 1.5,
    "link_share": 0.7,
    "collective_time": 1e-5,
    "fused_collective_time": 5e-6,
    "expert_time": 2e-6,
    "expert_share": 0.8,
    "unpack_share": 0.6,
}
OF_PRODUCTS = ("kernel_time", "bandwidth_share", "product_share", "tile_intensity")
OF_ATTENTION = ("attention_share", "attention_time", "attention_tile_time")
OF_CONVOLUTIONS = ("convolution_share", "vector_share", "layout_passes")
OF_LINKS = ("link_share", "collective_time", "fused_collective_time")
MAIN_TABLES = ("GEMM", "prefill", "decode")
NEAREST = {"a100-80gb": "h100-sxm", "h100-sxm": "a100-80gb", "l40s": "a100-80gb"}
"""The devices with all the main tables, each with the nearest of the others."""
RELATIVES = {
    "a100-80gb": "a100-40gb a100-pcie-80gb v100 v100-32gb t4 jetson-agx-orin jetson-orin-nano jetson-orin-nx",
    "h100-sxm": "h100-pcie h20 h200 gh200 b200 gb200 jetson-thor",
    "b200": "b300",
    "gb200": "gb300",
    "l40s": "l4 a10g rtx-3090 rtx-a6000 rtx-4090 rtx-5090 rtx-pro-6000 dgx-spark",
}
FOREIGN_LENDER, FOREIGN_SPREAD = "a100-80gb", 2
"""No table shows how another vendor's software compares, so these ranges are a guess."""

Tables = dict[tuple[str, str], Rows]


def figures(device: str) -> dict[str, float]:
    return {key: each["value"] for key, each in with_terms(device, {}).to_dict()["figures"].items()}


def lent(terms: Terms, lender: str, device: str) -> Terms:
    stated = figures(lender) | {f"estimate.{name}": value for name, value in terms.items()}
    return borrowed_terms(stated, figures(device).get("clock.rated"))


def fitted(start: Terms, names: Sequence[str], residuals: Callable[[Terms], Times]) -> Terms:
    """Least squares on logarithms, with less weight on outliers."""

    def at(logs: Times) -> Terms:
        return dict(zip(names, np.exp(logs).tolist(), strict=True))

    low = [0 if name in ("tile_intensity", "layout_passes") else -np.inf for name in names]
    high = [0 if name.endswith("_share") else np.inf for name in names]
    first = np.clip(np.log([start[name] for name in names]), np.add(low, 0.02), np.subtract(high, 0.02))

    def slopes(logs: Times) -> Times:
        """Terms are written to four digits, so the usual steps would change nothing."""
        here, steps = residuals(at(logs)), np.diag(np.where(logs + 0.01 < high, 0.01, -0.01))
        return np.stack([(residuals(at(logs + step)) - here) / step.sum() for step in steps], axis=1)

    found = least_squares(
        lambda logs: residuals(at(logs)), first, slopes, (low, high), loss="soft_l1", f_scale=0.1, max_nfev=60
    )
    return at(found.x)


def log_errors(rows: Rows, terms: Terms) -> Times:
    """A timing that beats cache_aware was of a warm chip."""
    return np.log(rows.estimated(terms)[:, 0] / rows.seconds)[rows.seconds > rows.cache_aware]


def fit_tables(tables: Sequence[Rows], known: dict[str, Terms], names: Sequence[str]) -> Terms:
    """`known` has the other terms, by device."""
    return fitted(
        known[tables[0].device],
        names,
        lambda tried: np.concatenate([log_errors(each, known[each.device] | tried) for each in tables]),
    )


def spread_of(tables: Sequence[Rows], known: dict[str, Terms]) -> float:
    ratios = np.concatenate([np.log(each.estimated(known[each.device])[:, 0] / each.seconds) for each in tables])
    return float(np.exp(np.quantile(np.abs(ratios), COVERED)))


def fit_links(rows: list[dict[str, Any]], device: str) -> Terms:
    own = [row for row in rows if row["device"] == device and not row["implementation"].endswith("_eager")][::5]
    bandwidth = figures(device)["interconnect.bandwidth"]

    def residuals(tried: Terms) -> Times:
        hardware = with_terms(device, START | tried)._core
        times = [
            _core.exchange_seconds(hardware, row["members"], row["sent"], bandwidth, row["implementation"] != "NCCL")
            for row in own
        ]
        return np.log(np.divide(times, [row["seconds"] for row in own]))

    return fitted(START, OF_LINKS, residuals)


def launch_time(rows: list[dict[str, Any]]) -> float:
    """Between a bare launch, and an engine's small all-reduce that is launched from Python."""
    eager = [row["seconds"] for row in rows if row["implementation"].endswith("_eager") and row["sent"] < 2**16]
    return float(np.sqrt(QUOTED_LAUNCH * np.median(eager)))


class Catalog:
    """The terms of each device, and where its own come from."""

    def __init__(self) -> None:
        self.terms: dict[str, Terms] = {}
        self.entries: dict[str, dict[str, Any]] = {}

    def set(self, device: str, terms: Terms, source: str, note: str, evidence: str = "fitted") -> None:
        self.terms[device] = self.terms.get(device, START) | terms
        for name, value in terms.items():
            entry = {"value": written_term(name, value), "evidence": evidence, "source": source, "note": note}
            self.entries.setdefault(device, {})[name] = {key: each for key, each in entry.items() if each}

    def borrow(self, device: str, lender: str, reached: float) -> None:
        """`reached` is the usual share of a product, over that of the best one measured."""
        self.terms[device], self.entries[device] = lent(self.terms[lender], lender, device), {"like": lender}
        if best := best_share(device):
            own = self.terms[device]
            scale = min(reached * best, 1) / own["product_share"]
            note = (
                f"Scaled so that products reach {reached:.2f} of its best measured one, as on the devices with tables."
            )
            self.set(
                device,
                {name: min(own[name] * scale, 1) for name in ("product_share", "narrow_share")},
                "",
                note,
                "derived",
            )

    def write(self) -> None:
        for device, entries in self.entries.items():
            path = CATALOG / f"{device}.toml"
            lines = [
                f"{name} = " + re.sub(r'"(\w+)":', r"\1 =", json.dumps(entry)).replace("{", "{ ").replace("}", " }")
                for name, entry in entries.items()
            ]
            rest = path.read_text().partition("\n[estimate]\n")[0]
            path.write_text(rest + "\n[estimate]\n" + "\n".join(lines) + "\n")


def best_share(device: str) -> float | None:
    stated = figures(device)
    dtype = next((each for each in ("bf16", "fp16") if f"measured.{each}" in stated), None)
    peak = stated.get(f"peak.matrix.{dtype}")
    return stated[f"measured.{dtype}"] / peak if peak else None


def fit_main(catalog: Catalog, tables: Tables) -> None:
    for device in NEAREST:
        main = [tables[label, device] for label in MAIN_TABLES]
        note = "To vLLM's bf16 GEMMs and attention."
        catalog.set(device, fit_tables(main, {device: START}, OF_PRODUCTS + OF_ATTENTION), AICONFIGURATOR, note)
        catalog.set(device, {"spread": spread_of(main, catalog.terms)}, AICONFIGURATOR, note)
    for device in NEAREST:
        has_fp8 = device if ("GEMM, fp8", device) in tables else "h100-sxm"
        terms = fit_tables([tables["GEMM, fp8", has_fp8]], catalog.terms, ["narrow_share"])
        catalog.set(device, terms, AICONFIGURATOR, f"To the quickest of vLLM's fp8 GEMMs for each shape, on {has_fp8}.")


def fit_shared(catalog: Catalog, tables: Tables, collectives: list[dict[str, Any]], reached: float) -> None:
    """The terms that only one or two devices have tables for, and all take."""
    for device, lender in (("v100", "a100-80gb"), ("t4", "a100-80gb"), ("h200", "h100-sxm")):
        catalog.borrow(device, lender, reached)
    convolutions = [rows for (label, _), rows in tables.items() if label.startswith("convolution")]
    # The T4 is held far below its rated clock by its power limit, so its shares are no guide to others.
    terms = fit_tables([each for each in convolutions if each.device == "v100"], catalog.terms, OF_CONVOLUTIONS)
    terms["other_spread"] = spread_of(convolutions, {name: each | terms for name, each in catalog.terms.items()})
    streaming = fit_tables([tables["norm", "h200"]], catalog.terms, ["bandwidth_share"])
    eager = fit_tables(
        [tables["norm, eager", "h200"]], {"h200": catalog.terms["h200"] | streaming}, ["reduction_share"]
    )
    for device in NEAREST:
        catalog.set(device, terms, DEEPBENCH, "To cuDNN's convolutions on v100; the spread is that of t4 too.")
        catalog.set(device, eager, CUDNN, "To PyTorch's norms on h200, against those of cuDNN and torch.compile.")
        note = "Two loads for each product, at 32 loads a cycle for 128 multiply-adders."
        catalog.set(device, {"depthwise_share": START["depthwise_share"]}, CAPABILITIES, note, "derived")
        note = "The geometric mean of 3.8 us (arXiv 2512.22219) and of engines' small eager all-reduces."
        catalog.set(device, {"launch_time": launch_time(collectives)}, AICONFIGURATOR, note)
        linked = "rtx-pro-6000" if device == "l40s" else device
        catalog.set(device, fit_links(collectives, linked), AICONFIGURATOR, f"To the collectives of {linked}.")


def fit_experts(catalog: Catalog, tables: Tables, device: str) -> None:
    own = {label: rows for (label, each), rows in tables.items() if each == device and label.startswith("experts")}
    if own:
        names = ["expert_time", "expert_share", *["unpack_share"] * ("experts, int4_wo" in own)]
        terms = fit_tables(list(own.values()), catalog.terms, names)
        catalog.set(device, terms, AICONFIGURATOR, "To vLLM's layers of experts.")


def fit_catalog(tables: Tables, collectives: list[dict[str, Any]]) -> Catalog:
    catalog = Catalog()
    fit_main(catalog, tables)
    reached = float(np.mean([catalog.terms[each]["product_share"] / (best_share(each) or 1) for each in NEAREST]))
    fit_shared(catalog, tables, collectives, reached)
    for device in ("a100-80gb", "h100-sxm"):
        fit_experts(catalog, tables, device)
    for device, names in (("a100-80gb", ["unpack_share"]), ("l40s", ["expert_time", "expert_share", "unpack_share"])):
        terms = {name: catalog.terms["h100-sxm"][name] for name in names}
        catalog.set(device, terms, AICONFIGURATOR, "To vLLM's layers of experts on h100-sxm.")
    for lender, devices in RELATIVES.items():
        for device in devices.split():
            if device == "v100-32gb":
                continue
            catalog.borrow(device, lender, reached)
            if ("latent decode", device) in tables:
                latent = [tables[label, device] for label in ("latent prefill", "latent decode")]
                terms = fit_tables(latent, catalog.terms, ["attention_share", "bandwidth_share"])
                catalog.set(device, terms, AICONFIGURATOR, "To TensorRT-LLM's latent attention.")
            fit_experts(catalog, tables, device)
            if ("convolution, fp32", device) in tables:
                terms = fit_tables([tables["convolution, fp32", device]], catalog.terms, ["vector_share"])
                catalog.set(device, terms, DEEPBENCH, "To cuDNN's convolutions.")
            if any(row["device"] == device for row in collectives):
                catalog.set(device, fit_links(collectives, device), AICONFIGURATOR, "To its collectives.")
    related = {*NEAREST, *" ".join(RELATIVES.values()).split()}
    for device in sorted({each.stem for each in CATALOG.glob("*.toml")} - related):
        catalog.borrow(device, FOREIGN_LENDER, reached)
        spreads = dict.fromkeys(("spread", "other_spread"), float(FOREIGN_SPREAD))
        catalog.set(device, spreads, "", "No table covers this vendor's software.", "unsourced")
    return catalog


def score(catalog: Catalog, tables: Tables) -> None:
    """A device that is left out takes the terms of its nearest relative, and nothing from its own tables."""
    print("| Device | Kernel | Rows | Left out: median | 90% | In range | Rows | Fitted: median | 90% | In range |")
    print("|---|---|" + "--:|" * 8)
    totals: dict[str, list[tuple[Times, Times, Times]]] = {"bf16": [], "fp8": []}
    for (label, device), rows in tables.items():
        if device in NEAREST and label.partition(",")[0] in MAIN_TABLES:
            left_out = rows.estimated(lent(catalog.terms[NEAREST[device]], NEAREST[device], device))
            own = rows.estimated(catalog.terms[device])
            totals["fp8" if "fp8" in label else "bf16"].append((left_out, own, rows.seconds))
            print(f"| {device} | {label} | {errors(left_out, rows.seconds)} | {errors(own, rows.seconds)} |")
    for label, parts in (totals | {"All": totals["bf16"] + totals["fp8"]}).items():
        left_out, own, seconds = map(np.concatenate, zip(*parts, strict=True))
        print(f"| All | {label} | {errors(left_out, seconds)} | {errors(own, seconds)} |")
    for (label, device), rows in tables.items():
        if label.partition(",")[0] not in MAIN_TABLES:
            print(f"| {device} | {label} | | | | | {errors(rows.estimated(catalog.terms[device]), rows.seconds)} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--write", action="store_true")
    options = parser.parse_args()
    catalog = fit_catalog(kernel_rows(options.folder, FITTED_ROWS), collective_rows(options.folder))
    if options.write:
        catalog.write()
    score(catalog, kernel_rows(options.folder, SCORED_ROWS))


if __name__ == "__main__":
    main()
