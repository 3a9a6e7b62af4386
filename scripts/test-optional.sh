#!/usr/bin/env bash
# Runs the tests that need PyTorch and other packages from PyPI, on the package as pip installs it.
# The first run downloads several GB. Usage: test-optional.sh [PYTEST_ARGUMENT...]
# With "clients" before those, it runs the tests of serve with tritonclient and kserve instead.
set -euo pipefail
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

install_packages "${BUILD_PACKAGES[@]}" python3-venv iproute2
venv=$PWD/build/optional requirements=requirements.txt tests=--ignore=test_serving_clients.py
if [[ ${1:-} == clients ]]; then # kserve would hold pandas back for the other tests
  venv=$venv-clients requirements=requirements-clients.txt tests=test_serving_clients.py
  shift
fi
[[ -x $venv/bin/pip ]] || /usr/bin/python3 -m venv "$venv"
"$venv/bin/pip" install --quiet -r "tests/optional/$requirements" scikit-build-core auditwheel patchelf
PATH=$venv/bin:$PATH "$venv/bin/pip" install --quiet --no-build-isolation --no-deps --force-reinstall \
  --config-settings=build-dir=build/wheel .

[[ $requirements != requirements.txt ]] || "$venv/bin/mypy" --cache-dir build/optional/mypy
cd tests/optional
PARAMUX_BIN=$venv/bin timeout -k 10 3600 "$venv/bin/python" -B -m pytest "$tests" "$@"
