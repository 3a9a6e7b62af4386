#!/usr/bin/env bash
# Checks the format of all code and runs the linters, tests included.
# Usage: lint.sh [NODES], for how far the analyser follows each function. Its own default, 225000,
# takes about four times as long as this one.
set -euo pipefail
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

install_packages "${BUILD_PACKAGES[@]}" libcriterion-dev clang-format clang-tidy shellcheck \
  python3-venv
scripts/install-arrow.sh
cmake -B build --log-level=WARNING -DPARAMUX_TESTS=ON
if [[ ! -x build/lint/bin/mypy ]]; then
  /usr/bin/python3 -m venv build/lint
  build/lint/bin/pip install --quiet --no-compile ruff==0.12.12 mypy==1.18.2 numpy==2.2.6
fi

folders=(actors comm server worker tests examples)
find "${folders[@]}" \( -name '*.[ch]' -o -name '*.cc' -o -name '*.cu' \) -print0 |
  xargs -0 clang-format --dry-run -Werror
shellcheck .ci/run scripts/*.sh scripts/*.sbatch examples/*.sh
build/lint/bin/ruff check --quiet .
build/lint/bin/ruff format --quiet --diff .
build/lint/bin/mypy --no-error-summary
# clang's own warnings come out of this too.
find "${folders[@]}" \( -name '*.c' -o -name '*.cc' \) -print0 |
  xargs -0 -n 4 -P "$(nproc)" clang-tidy -p build --quiet --extra-arg=-Xclang \
    --extra-arg=-analyzer-config --extra-arg=-Xclang "--extra-arg=max-nodes=${1:-25000}" \
    2> >(grep -v 'warnings generated' >&2)

scripts/check-layers.sh
