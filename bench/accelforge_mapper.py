"""Runs AccelForge's mapper on a workload, with one buffer above main memory. For accelforge_comparison.py.

python bench/accelforge_mapper.py WORKLOAD.yaml [--ragged]

Needs accelforge and not solbound. Prints the mapper's time and its front of buffer bytes against traffic, as JSON.
"""

import argparse
import contextlib
import importlib
import json
import sys
import tempfile
import time
from pathlib import Path

BUFFER_BITS = 2**40
# Only main memory costs energy, one unit a bit, so the least energy is the least traffic.
ARCHITECTURE = f"""
arch:
  nodes:
  - !Memory
    name: MainMemory
    component_class: Dummy
    size: inf
    actions: [{{name: read, energy: 1}}, {{name: write, energy: 1}}]
    tensors: {{keep: ~Intermediates, may_keep: All}}
  - !Memory
    name: Buffer
    component_class: Dummy
    size: {BUFFER_BITS}
    tensors: {{keep: All}}
  - !Compute
    name: MAC
    component_class: Dummy
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload")
    parser.add_argument("--ragged", action="store_true", help="also try tiles that do not divide their loops")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(sys.stderr):
        accelforge = importlib.import_module("accelforge")
        accelforge.set_n_parallel_jobs(1)
        architecture = Path(folder) / "architecture.yaml"
        architecture.write_text(ARCHITECTURE)
        spec = accelforge.Spec.from_yaml(str(architecture), arguments.workload)
        spec.mapper.metrics = accelforge.Metrics.ENERGY | accelforge.Metrics.RESOURCE_USAGE
        spec.mapper.explore_imperfect_temporal_loops = arguments.ragged
        # The method of `spec` would go on to model and draw each mapping, which is not the search's time.
        search = importlib.import_module("accelforge.mapper.FFM.main").map_workload_to_arch
        start = time.process_time()
        mappings = search(spec, print_progress=False, eval_in_detail=False)
        seconds = time.process_time() - start
        usage, energy = mappings.resource_usage(list_if_one_mapping=True), mappings.data["Total<SEP>energy"]
    front = [(share * BUFFER_BITS / 8, bits / 8) for share, bits in zip(usage["Buffer"], energy, strict=True)]
    print(json.dumps({"seconds": seconds, "front": sorted((float(size), float(moved)) for size, moved in front)}))


if __name__ == "__main__":
    main()
