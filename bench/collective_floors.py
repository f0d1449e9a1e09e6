"""Published timings of collectives against the least time that the schemes charge for them.

python bench/collective_floors.py FOLDER

FOLDER has one_node.csv.gz, and across_nodes.csv.gz, whose networks are taken to be the devices' usual ones. The exit
status is 1 if a timing is below its floor.
"""

import argparse
import sys
from collections import defaultdict
from functools import cache
from pathlib import Path

import torch
from kernel_floors import DEVICES
from system_scores import read_rows

import solbound

NAMES = DEVICES | {"b300_sxm": "b300", "rtx_pro_6000_server": "rtx-pro-6000", "a100_dgx": "a100-80gb"}
NAMES |= {"h100_dgx": "h100-sxm", "h100_pairwise_nvlink": "h100-sxm"}
SCHEMES = {"all_reduce": "data", "all_gather": "fsdp", "reduce_scatter": "fsdp", "send_recv": "pipeline"}
"""One that has each collective. An all-to-all is charged only for the tokens that must travel."""


@cache
def step() -> solbound.Workload:
    layers = torch.nn.Sequential(*(torch.nn.Linear(512, 512, bias=False) for _ in range(4)))
    return solbound.load(layers, (torch.empty(1024, 512),), train="sgd")


@cache
def charged(op: str, members: int, in_node: int) -> tuple[float, float]:
    """For each byte of the tensor, what an analysis has a device send: in all, and to other nodes."""
    is_send = op == "send_recv"
    layout = {"devices": 2, "node": 1 + (in_node == members)} if is_send else {"devices": members, "node": in_node}
    report = step().analyze("h100-sxm", parallel=SCHEMES[op], **layout).to_dict()  # type: ignore[arg-type]
    row = next(each for each in report["parallel"]["collectives"] if each["kind"] in (op.replace("_", "-"), "send"))
    # Only one of the two stages sends, and the report has their mean.
    whole = row["bytes"] / (1 + is_send)
    return row["bytes_per_device"] / whole, row["network_bytes_per_device"] / whole


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    figures: dict[str, dict[str, float]] = {}
    ratios = defaultdict(list)
    for name, column in (("one_node", "latency_us"), ("across_nodes", "min_us")):
        for row in read_rows(folder / f"{name}.csv.gz"):
            written = row.get("device") or row["system"]
            if row["op"] not in SCHEMES:
                continue
            if written not in figures:
                stated = solbound.load_device(NAMES.get(written, written)).to_dict()["figures"]
                figures[written] = {key: each["value"] for key, each in stated.items()}
            own, members = figures[written], int(row["gpus"])
            shares = charged(row["op"], members, min(int(row.get("gpus_per_node") or members), members))
            sent, leaving = (int(row["bytes"]) * each for each in shares)
            crossing = leaving and leaving / own["node.network"]
            floor = max(sent / own["interconnect.bandwidth"], crossing, own.get("interconnect.latency", 0))
            ratios[name, row["op"]].append(float(row[column]) * 1e-6 / floor)
    print("| Table | Collective | Rows | Below the floor | Nearest |\n|---|---|--:|--:|--:|")
    for (name, op), each in sorted(ratios.items()):
        print(f"| {name} | {op} | {len(each):,} | {sum(ratio < 1 for ratio in each)} | {min(each):.2f} |")
    return int(any(min(each) < 1 for each in ratios.values()))


if __name__ == "__main__":
    sys.exit(main())
