# shellcheck shell=bash
# Set-up shared by the scripts, which source this file. It moves to the project's root.

cd "$(dirname "${BASH_SOURCE[0]}")/.." || exit 1

# shellcheck disable=SC2034 # the scripts use it
BUILD_PACKAGES=(build-essential cmake pkg-config libczmq-dev libzmq3-dev libmsgpack-dev libyaml-dev
  libyajl-dev libxxhash-dev zlib1g-dev libzstd-dev libzip-dev libprotobuf-c-dev protobuf-c-compiler
  libssl-dev libonnx-dev libdnnl-dev libopenmpi-dev openmpi-bin libmicrohttpd-dev libgnutls28-dev)

# Installs those of the named Debian or Ubuntu packages that are missing, as root or through sudo.
install_packages() {
  if ! command -v apt-get >/dev/null; then
    echo "This is not Debian or Ubuntu; going on as if these were installed: $*" >&2
    return
  fi
  local package missing=() as_root=(env DEBIAN_FRONTEND=noninteractive)
  for package in "$@"; do
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] ||
      missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  if ((EUID != 0)); then
    if ! command -v sudo >/dev/null; then
      echo "Run this as root, or have these installed first: ${missing[*]}" >&2
      return 1
    fi
    as_root=(sudo "${as_root[@]}")
  fi
  echo "Installing ${missing[*]}" >&2
  "${as_root[@]}" apt-get update -qq
  "${as_root[@]}" apt-get install -y -qq --no-install-recommends "${missing[@]}"
}

# build FOLDER [CMAKE_ARGUMENT...]
build() {
  local folder=$1
  shift
  cmake -B "$folder" --log-level=WARNING -DCMAKE_RULE_MESSAGES=OFF -DCMAKE_TARGET_MESSAGES=OFF "$@"
  cmake --build "$folder" --parallel "$(nproc)"
}

# Runs the unit and end-to-end tests of a build. run_tests FOLDER [PYTEST_ARGUMENT...]
run_tests() {
  local folder=$1
  shift
  timeout -k 10 600 "$folder/bin/paramux-unit-tests"
  # The distribution's Python, which has the packages that were installed for it.
  PARAMUX_BIN=$PWD/$folder/bin PYTHONPATH=$PWD/build/arrow timeout -k 10 1200 \
    /usr/bin/python3 -B -m pytest tests/e2e --numprocesses 3 "$@" # many tests mostly wait
}
