#!/usr/bin/env bash
# The tests that are too long or too large for CI. It needs a build by test.sh.
# Usage: soak.sh chaos|cycles|large|slurm|streams|serving [PYTEST_ARGUMENT...]
set -euo pipefail
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

pytest=(/usr/bin/python3 -B -m pytest "${@:2}")
case ${1:-} in
chaos)
  PARAMUX_CHAOS_ROUNDS=${PARAMUX_CHAOS_ROUNDS:-200} \
    "${pytest[@]}" tests/e2e/test_chaos.py --numprocesses 4 -rPf |
    awk '/^killed / { kills[$2 " " $5 " a checkpoint"]++; next }
      !/^(_+ test_|-+ Captured|\[gw)/ { print }
      END { for (kind in kills) print kills[kind], "kills:", kind }'
  ;;
cycles) "${pytest[@]}" tests/e2e/soak_cycles.py --numprocesses 3 ;;
large | slurm) "${pytest[@]}" "tests/e2e/soak_$1.py" ;;
streams | serving) "${pytest[@]}" "tests/e2e/soak_$1.py" --capture no ;;
*)
  echo "usage: soak.sh chaos|cycles|large|slurm|streams|serving [PYTEST_ARGUMENT...]" >&2
  exit 2
  ;;
esac
