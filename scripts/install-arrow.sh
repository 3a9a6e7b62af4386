#!/usr/bin/env bash
# Unpacks the pyarrow wheel into build/arrow. A build that finds it there reads Parquet, Arrow and
# ORC files with its C++ libraries, and needs no Python to run.
set -euo pipefail
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

wanted=$(grep -om 1 'pyarrow==[0-9.]*' pyproject.toml)
[[ ! -d build/arrow/${wanted/==/-}.dist-info ]] || exit 0
install_packages python3-pip ca-certificates
rm -rf build/arrow build/arrow.partial
PIP_ROOT_USER_ACTION=ignore /usr/bin/python3 -m pip install --quiet --no-deps --no-compile \
  --only-binary :all: --target build/arrow.partial "$wanted"
mv build/arrow.partial build/arrow
