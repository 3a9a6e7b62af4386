#!/usr/bin/env bash
# Fuzzes the readers of data, models, job files, messages, checkpoints and requests with libFuzzer.
# Usage: fuzz.sh [SECONDS]. Without them it is a short, seeded run. It needs test.sh's packages.
set -euo pipefail
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

install_packages clang libclang-rt-dev
cmake -B build-fuzz --log-level=WARNING -DCMAKE_RULE_MESSAGES=OFF -DCMAKE_TARGET_MESSAGES=OFF \
  -DCMAKE_C_COMPILER=clang -DPARAMUX_TESTS=ON \
  -DPARAMUX_SANITIZE=address,undefined,fuzzer-no-link
cmake --build build-fuzz --parallel "$(nproc)" --target paramux-fuzz

cd build-fuzz
limit=(-max_total_time="${1:-}")
[[ -n ${1:-} ]] || { limit=(-seed=1 -runs=5000) && rm -rf corpus; }
/usr/bin/python3 -B ../tests/fuzz/seeds.py corpus
for target in data onnx npz job wire checkpoint request; do
  if ! PARAMUX_FUZZ=$target bin/paramux-fuzz "${limit[@]}" -timeout=20 -max_len=16384 \
    "corpus/$target" 2>"$target.log"; then
    tail -n 60 "$target.log" >&2
    echo "The input that broke the $target target is in $PWD." >&2
    exit 1
  fi
  echo "$target: $(tail -n 1 "$target.log")"
done
