#!/bin/sh
# run.sh [SECONDS [TARGET...]]: builds the fuzzers and runs each for that long, from the corpus of earlier runs.
# It stops at the first finding, whose input it leaves in build/fuzz; `build/fuzz/fuzz_TARGET FILE` runs that again.
set -eu
cd "$(dirname "$0")/../.."
seconds=${1:-600}
[ $# -gt 1 ] && shift || set -- parser op_graph trace

CXX=${FUZZ_CXX:-clang++} cmake -S tests/fuzz -B build/fuzz -G Ninja -DPython_EXECUTABLE="$(command -v python)" > /dev/null
cmake --build build/fuzz
[ -d build/fuzz/corpus ] || python tests/fuzz/capture_seeds.py build/fuzz/corpus
for target; do
  "build/fuzz/fuzz_$target" "build/fuzz/corpus/$target" "tests/fuzz/seeds/$target" -max_total_time="$seconds" \
    -max_len=8192 -timeout=60 -entropic_scale_per_exec_time=1 -rss_limit_mb=2048 -malloc_limit_mb=256 \
    -print_final_stats=1 -artifact_prefix=build/fuzz/
done
