#!/usr/bin/env bash
# Installs what is missing, builds, and trains two models with two workers each.
set -euo pipefail
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

install_packages "${BUILD_PACKAGES[@]}" dataset-fashion-mnist
scripts/install-arrow.sh || echo "Going on without Parquet." >&2
build build

# Open MPI would pin each of two ranks to one core, and refuses root and small machines.
mpirun=(mpirun -n 2 --bind-to none --oversubscribe)
((EUID != 0)) || mpirun+=(--allow-run-as-root)

show() {
  printf '\n$ %s\n' "$*" >&2
  "$@"
}

mkdir -p runs
out=$(mktemp -d runs/quickstart-XXXX)
images=/usr/share/datasets/fashion-mnist
show "${mpirun[@]}" build/bin/paramux-worker train --model mlp --out "$out/fashion" \
  --data "$images/train-images-idx3-ubyte.gz" --eval "$images/t10k-images-idx3-ubyte.gz"

examples/make-clicks.sh 200000 1 >"$out/train.csv"
examples/make-clicks.sh 20000 2 >"$out/test.csv"
show "${mpirun[@]}" build/bin/paramux-worker train --model deepfm --out "$out/clicks" \
  --data "$out/train.csv" --eval "$out/test.csv" --label clicked
show build/bin/paramux-worker predict --from "$out/clicks" --data "$out/test.csv" \
  >"$out/predictions.txt"
show head -n 3 "$out/predictions.txt"
