"""How much kernel time in public Kineto traces is tied to operators with a bound, and whether any call beats its floor.

Operation counts are held against the TraceLens reports in the folder's reference_reports.

python bench/trace_operators.py TRACES_FOLDER [--details]
"""

import argparse
import ast
import csv
import re
import time
from collections import Counter
from pathlib import Path
from typing import Any

from solbound.runs.traces.report import trace

Row = dict[str, Any]
# These files name no device in the catalogue. Each gets the nearest one, by the start of the file's name.
NEAREST = {"a100": "a100-80gb", "multirank": "a100-80gb", "v100": "v100", "mi250": "mi250x"}
CONTRACTIONS = ("GEMM", "SDPA_fwd", "CONV_fwd")


def shapes_in(operands: str) -> list[list[int]]:
    return [ast.literal_eval(shape) for shape in re.findall(r"\[[\d, ]+\]", operands)]


def same_call(reference: Row, operators: list[Row]) -> Row | None:
    call = reference["name"], [shape for shape in ast.literal_eval(reference["Input Dims_first"]) if shape]
    return next((row for row in operators if (row["name"], shapes_in(row["operands"])) == call), None)


def compare_vector_work(reference: Row, operators: list[Row]) -> str:
    if (row := same_call(reference, operators)) is None:
        return f"{reference['name']}: counted in the call around or inside it, or without a bound"
    ratio = row["vector_ops"] / row["calls"] / round(float(reference["GFLOPS_first"]) * 1e9)
    return "vector work equal" if ratio == 1 else f"{reference['name']}: {ratio:.3f} times the reference's count"


def compare(reference: Row, operators: list[Row]) -> str:
    """How one contraction's count in a reference report relates to ours."""
    if (row := same_call(reference, operators)) is None:
        return "not found"
    theirs = round(float(reference["GFLOPS_first"]) * 1e9)
    ours, nominal = (round(2 * row[field] / row["calls"]) for field in ("macs", "nominal_macs"))
    if theirs == ours:
        return "equal"
    if reference.get("param: bias") == "True" and theirs == ours + int(reference["param: M"]) * int(
        reference["param: N"]
    ):
        return "equal but for the bias, which is vector work here"
    if reference.get("param: causal") == "True":
        keys = int(reference["param: N_KV"])
        if 2 * theirs == nominal and ours * keys == theirs * (keys + 1):
            return "equal but for half of the causal diagonal, which the reference leaves out"
    return f"{reference['name']}({row['operands']}): {theirs} there, {ours} here"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--details", action="store_true", help="list the operators that have no bound")
    options = parser.parse_args()
    agreement: Counter[str] = Counter()
    notes = []
    print("| Trace | Tied to a bound | Calls below their floor | Seconds |\n|---|--:|--:|--:|")
    for path in sorted(options.folder.glob("kineto_*/*.json.gz")):
        name = path.name.removesuffix(".json.gz")
        start = time.process_time()
        report = trace(path, step="all").to_dict()
        if report["hardware"] is None and (nearest := NEAREST.get(name.split("_")[0])):
            start = time.process_time()
            report = trace(path, nearest, step="all").to_dict()
        seconds = time.process_time() - start
        launched, bounded = (report["window"][f"{each}_kernel_seconds"] for each in ("launched", "bounded"))
        if report["hardware"] is None or not launched:
            notes.append(f"{name}: no known device, or no kernel with a launch")
            continue
        below = [each for each in report["gap"]["violations"] if each["kind"] == "call"]
        print(f"| {name} | {bounded / launched:.1%} | {sum(each['count'] for each in below)} | {seconds:.1f} |")
        notes += [
            f"{name}: {each['name']}({each['operands']}) at "
            f"{each['measured_seconds'] / each['floor_seconds']:.2f} of its floor"
            for each in below
        ]
        unbounded: Counter[str] = Counter()
        for row in report["operators"]:
            if row["no_bound"] and options.details:
                unbounded[f"{row['name']}: {row['no_bound']}"] += row["measured_seconds"]
        notes += [f"{name}: {spent / launched:.1%} in {what}" for what, spent in unbounded.most_common(5)]
        for table in (*CONTRACTIONS, "BinaryElementwise", "UnaryElementwise", "Normalization", "Reduce_fwd"):
            relation = compare if table in CONTRACTIONS else compare_vector_work
            for reference in (options.folder / "reference_reports" / name).glob(f"{table}.csv"):
                with reference.open(encoding="utf-8", newline="") as file:
                    agreement.update(relation(row, report["operators"]) for row in csv.DictReader(file))
    print("", *notes, "", *(f"{count} {kind}" for kind, count in agreement.most_common()), sep="\n")


if __name__ == "__main__":
    main()
