#!/usr/bin/env bash
# Runs paramux and its peers in turn on the same cores, and prints the figures as Markdown.
# Usage: bench.sh [OPTION...] [WORK...]; --help lists both, and docs/performance.md has the method.
#        bench.sh quality [OPTION...] [SET...] compares the models instead; see docs/results.md.
#        bench.sh recommenders [OPTION...] [JOB...] does so for din, two-tower, mmoe and rank.
#        bench.sh serving [OPTION...] times predictions, in process and over HTTP.
#
# The peers, the data and the figures go into $PARAMUX_BENCH, by default build/bench. The first run
# downloads several GB. $PARAMUX_BIN names a build with tests to use as it is.
set -euo pipefail
caller=$PWD
scratch=${PARAMUX_BENCH:+$(realpath -m "$PARAMUX_BENCH")}
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"
scratch=${scratch:-$PWD/build/bench}

# Builds the release that the works on links are set against, as tests/bench/sides.py names it.
build_release() {
  local commit=f786cb6
  local folder=$scratch/release-$commit
  [[ ! -x $folder/build/bin/paramux-worker || ! -x $folder/build/bin/paramux-server ]] || return 0
  mkdir -p "$folder/source"
  { git cat-file -e "$commit" && git archive "$commit" | tar -x -C "$folder/source" &&
    build "$folder/build" -S "$folder/source"; } ||
    echo "Cannot build release $commit from the git history, so the works on links are skipped."
}

# install_peers FOLDER REQUIREMENTS
install_peers() {
  cmp -s "$2" "$scratch/$1/requirements.txt" && return
  /usr/bin/python3 -m venv "$scratch/$1"
  "$scratch/$1/bin/pip" install --quiet --only-binary :all: -r "$2"
  cp "$2" "$scratch/$1/requirements.txt"
}

{
  install_packages "${BUILD_PACKAGES[@]}" libcriterion-dev python3-venv python3-dev \
    dataset-fashion-mnist iproute2 redis-tools wrk
  [[ ${PARAMUX_BIN:-} ]] || { scripts/install-arrow.sh && build build -DPARAMUX_TESTS=ON; }
} >&2

if [[ ${1:-} == serving ]]; then
  install_peers serving tests/bench/requirements-serving.txt >&2
  PARAMUX_BENCH=$scratch exec env --chdir "$caller" "$scratch/serving/bin/python" -B \
    "$PWD/tests/bench/serving.py" "${@:2}"
fi

{
  [[ ${1:-} == quality ]] || build_release
  install_peers peers tests/bench/requirements.txt
} >&2

# Debian's redis-server package would also start a service. Its program is a link to this one,
# which goes by the name that it is called by.
ln -sf "$(command -v redis-server || command -v redis-check-rdb)" "$scratch/peers/bin/redis-server"

compare=$PWD/tests/bench/compare.py
[[ ${1:-} != quality ]] || { compare=$PWD/tests/bench/quality.py && shift; }
[[ ${1:-} != recommenders ]] || { compare=$PWD/tests/bench/quality_recommenders.py && shift; }
cd "$caller"
PATH=$scratch/peers/bin:$PATH PARAMUX_BENCH=$scratch exec python -B "$compare" "$@"
