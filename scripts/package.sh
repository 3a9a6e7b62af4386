#!/usr/bin/env bash
# Builds a .deb in build/package. Arguments go to cmake.
set -euo pipefail
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

install_packages "${BUILD_PACKAGES[@]}" dpkg-dev file
umask 022
scripts/install-arrow.sh
build build/package -DCMAKE_INSTALL_PREFIX=/usr -DPARAMUX_CUDA=OFF "$@"
cd build/package
rm -f paramux_*.deb
cpack
