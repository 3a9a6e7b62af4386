#!/usr/bin/env bash
# Installs what is missing, builds, and runs all tests. Arguments go to cmake.
set -euo pipefail
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

install_packages "${BUILD_PACKAGES[@]}" dataset-fashion-mnist libcriterion-dev \
  python3-pytest python3-pytest-xdist python3-zmq python3-msgpack python3-numpy python3-onnx \
  python3-xxhash python3-pandas python3-sklearn \
  libonnx-testdata graphviz iproute2 nftables openssl time zstd locales
scripts/install-arrow.sh
build build -DPARAMUX_TESTS=ON "$@"
run_tests build
