#!/usr/bin/env bash
# Runs the tests under sanitizers. Usage: sanitize.sh address|thread [CMAKE_ARGUMENT...]
# It needs the packages that test.sh installs.
set -euo pipefail
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

case ${1:-} in
address) checks=address,undefined tests='not optimised_only' ;;
thread) checks=thread tests=threaded ;;
*)
  echo "usage: sanitize.sh address|thread [CMAKE_ARGUMENT...]" >&2
  exit 2
  ;;
esac

# Without these, Criterion passes a test that leaks or races.
export ASAN_OPTIONS=abort_on_error=1 UBSAN_OPTIONS=print_stacktrace=1:abort_on_error=1
export TSAN_OPTIONS=halt_on_error=1:ignore_noninstrumented_modules=1

build "build-$1" -DPARAMUX_TESTS=ON -DPARAMUX_SANITIZE=$checks "${@:2}"
run_tests "build-$1" -m "$tests"
