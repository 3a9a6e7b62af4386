#!/usr/bin/env bash
# Checks --device cuda on a GPU host, which needs only CUDA, and Python with torch and numpy.
# Usage: gpu-check.sh bundle OUT.tar.gz    builds and packs what that host needs; this needs nvcc
#        gpu-check.sh [OPTION...]          runs the checks, in the unpacked bundle; see --help
#
# $PARAMUX_BIN names a build with tests to pack or check as it is, and $PYTHON the interpreter.
set -euo pipefail

if [[ ${1:-} != bundle ]]; then
  exec "${PYTHON:-python3}" -B "$(dirname "$0")/../tests/gpu/check.py" "$@"
fi
(($# == 2)) || { echo "usage: gpu-check.sh bundle OUT.tar.gz" >&2 && exit 2; }
out=$(realpath "$2")
built=${PARAMUX_BIN:+$(realpath "$PARAMUX_BIN/..")}
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

LIMIT_BYTES=60000000
# The host's own: glibc has to match its loader, and CUDA its driver.
GLIBC='ld-linux.*|lib(c|m|mvec|dl|rt|pthread|resolv|util|anl)\.so.*'
CUDA='lib(cuda|cudart|cublas|cublasLt|nv[A-Za-z-]*)\.so.*'

fail() { echo "gpu-check.sh: $*" >&2 && exit 1; }

if [[ ! $built ]]; then
  install_packages "${BUILD_PACKAGES[@]}" libcriterion-dev git
  build build -DPARAMUX_TESTS=ON
  built=$PWD/build
fi
[[ -f $built/lib/paramux/libparamux-cuda.so ]] ||
  fail "the build has no CUDA module. Put nvcc on the PATH, and build in an empty folder."

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
root=$scratch/paramux-gpu-check
mkdir -p "$root"/build/{bin,lib/paramux}

git ls-files -z scripts/gpu-check.sh python/paramux tests/{gpu,bench} tests/e2e/{harness,hosts}.py \
  tests/optional/pairs.py | xargs -0 cp --parents -t "$root"
git describe --always --dirty --abbrev=12 --exclude '*' >"$root/COMMIT"

binaries=(bin/paramux-{worker,unit-tests} lib/libparamux.so.1 lib/paramux/libparamux-{cuda,test}.so)
for binary in "${binaries[@]}"; do
  cp "$built/$binary" "$root/build/$binary"
  # The libraries go beside the modules, where the run paths already lead.
  ldd "$built/$binary" | while read -r name arrow path _; do
    [[ $arrow == '=>' && ! ${name##*/} =~ ^($GLIBC|$CUDA)$ ]] || continue
    [[ -f $path ]] || fail "$binary needs $name, which is not installed"
    cp "$path" "$root/build/lib/paramux/$name"
  done
done

tar -C "$scratch" --owner=0 --group=0 -czf "$scratch/bundle" "${root##*/}"
size_bytes=$(stat -c %s "$scratch/bundle")
((size_bytes < LIMIT_BYTES)) || fail "the bundle has $size_bytes bytes; the limit is $LIMIT_BYTES"
mv "$scratch/bundle" "$out"
echo "$out: $((size_bytes / 1000000)) MB, built with $(getconf GNU_LIBC_VERSION). On the GPU host:"
echo "  tar xf ${out##*/} && ${root##*/}/scripts/gpu-check.sh"
