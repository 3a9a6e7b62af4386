#!/usr/bin/env bash
# Installs what is missing, builds, and runs all tests. Arguments go to cmake.
set -euo pipefail
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

install_packages "${BUILD_PACKAGES[@]}" dataset-fashion-mnist libcriterion-dev \
  python3-pytest python3-pytest-xdist python3-zmq python3-msgpack python3-numpy python3-onnx \
  python3-xxhash python3-pandas python3-sklearn python3-prometheus-client \
  libonnx-testdata graphviz iproute2 nftables openssl time zstd locales
scripts/install-arrow.sh
# Before Debian 13 promtool is in the package prometheus, and installing that starts a daemon.
if ! command -v promtool >/dev/null && [[ ! -x build/promtool/usr/bin/promtool ]]; then
  mkdir -p build/promtool
  (cd build/promtool && { apt-get download -qq promtool || apt-get download -qq prometheus; } &&
    dpkg-deb --extract ./*.deb . && rm ./*.deb) 2>/dev/null ||
    echo "Cannot fetch promtool, so the tests that use it are skipped." >&2
fi
build build -DPARAMUX_TESTS=ON "$@"
run_tests build
