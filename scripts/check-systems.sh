#!/usr/bin/env bash
# Follows the README as a new user would, in a fresh Debian 12 and a fresh Debian 13, with the files
# of this checkout. It needs root.
# Usage: check-systems.sh [--reuse] [--slurm] [RELEASE...] [-- COMMAND...]
#
# The systems and their downloads are kept in $PARAMUX_SYSTEMS, by default build/systems. Each check
# starts from a copy of the untouched system; with --reuse it goes on in the last copy. In the
# place of the checks, --slurm runs the Slurm soak there, and a COMMAND runs itself.
# $PARAMUX_MIRROR overrides the mirror that apt uses here; pip gets $PIP_INDEX_URL and $PIP_CERT.
set -euo pipefail
systems=${PARAMUX_SYSTEMS:+$(realpath -m "$PARAMUX_SYSTEMS")}
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"
systems=${systems:-$PWD/build/systems}

reuse=0 slurm=0 releases=()
while (($#)) && [[ $1 != -- ]]; do
  case $1 in
  --reuse) reuse=1 ;;
  --slurm) slurm=1 ;;
  *[!a-z]* | '') echo "usage: check-systems.sh [--reuse] [--slurm] [RELEASE...] [-- COMMAND...]" >&2 && exit 2 ;;
  *) releases+=("$1") ;;
  esac
  shift
done
((${#releases[@]})) || releases=(bookworm trixie)

# shellcheck disable=SC2016 # expanded in the new system
checks='
  stage() { echo "== $* (at $SECONDS s)" && "$@"; }
  stage scripts/quickstart.sh
  stage scripts/test.sh -DPARAMUX_WERROR=ON
  cmake --install build >/dev/null && ldconfig
  cd "$(mktemp -d)" && /paramux/examples/make-clicks.sh 20000 1 >clicks.csv
  job=(train --data clicks.csv --label clicked)
  stage paramux-launch --workers 2 --servers 2 -- "${job[@]}" --out dedicated
  stage paramux-launch --workers 2 --servers 2 -- "${job[@]}" --out replicated --replicas 2
  stage paramux-launch --workers 2 -- "${job[@]}" --out embedded
  [[ $(grep -ho "model_digest[^,]*" {dedicated,replicated,embedded}/summary.json | uniq -c) == *" 3 "* ]]'
# shellcheck disable=SC2016
((slurm)) && checks='
  source scripts/common.sh
  install_packages "${BUILD_PACKAGES[@]}" python3-pytest iproute2 slurmctld slurmd slurm-client munge \
    libpmix-dev mpich
  build build
  scripts/soak.sh slurm'
command=("${@:2}")
((${#command[@]})) || command=(bash -euo pipefail -c "$checks")

((EUID == 0)) || { echo "Run this as root: it installs whole systems." >&2 && exit 2; }
install_packages debootstrap debian-archive-keyring rsync

# make_system RELEASE FOLDER
make_system() {
  local mirror=${PARAMUX_MIRROR:-}
  # shellcheck disable=SC2016 # apt's own syntax
  [[ $mirror ]] || mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p)
  rm -rf --one-file-system "$2.partial"
  unshare --mount debootstrap --variant=minbase "$1" "$2.partial" ${mirror:+"$mirror"} >"$2.log" ||
    { tail "$2.log" >&2 && return 1; }
  mv "$2.partial" "$2"
}

# enter FOLDER DOWNLOADS COMMAND... runs a command in a system. Its mounts and its processes are in
# namespaces that end with it. The root is moved, since the tests' own hosts would leave a chroot.
enter() {
  # shellcheck disable=SC2016 # expanded in the namespaces
  unshare --mount --pid --fork --kill-child bash -ec '
    mount --bind "$1" "$1" && cd "$1"
    mount --bind "$2" var/cache/apt/archives
    mount --rbind /dev dev && mount --rbind /sys sys && mount -t proc none proc
    mount -t tmpfs none tmp
    pivot_root . mnt && hash -r && umount --lazy /mnt && cd /paramux
    env -i ${PIP_CERT:+PIP_CERT=/etc/pip-cert} ${PIP_INDEX_URL:+"PIP_INDEX_URL=$PIP_INDEX_URL"} \
      HOME=/root PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin "${@:3}"
    exit # without this line the command would become process 1, which has to reap orphans' - "$@"
}

for release in "${releases[@]}"; do
  echo "== $release (at $SECONDS s)"
  root=$systems/$release
  mkdir -p "$root.downloads/partial"
  [[ -d $root.untouched ]] || make_system "$release" "$root.untouched"
  if ((!reuse)) || [[ ! -d $root ]]; then
    rm -rf --one-file-system "$root"
    cp -a "$root.untouched" "$root"
    printf '#!/bin/sh\nexit 101\n' >"$root/usr/sbin/policy-rc.d" # no package starts its service
    chmod +x "$root/usr/sbin/policy-rc.d"
    echo force-unsafe-io >"$root/etc/dpkg/dpkg.cfg.d/unsafe-io"
  fi
  cp /etc/hosts /etc/resolv.conf "$root/etc"
  [[ ! ${PIP_CERT:-} ]] || cp "$PIP_CERT" "$root/etc/pip-cert"
  # By content and without times, so that a reused build sees exactly what has changed.
  rsync --recursive --links --perms --checksum --delete --exclude .git --exclude-from .gitignore \
    ./ "$root/paramux"
  enter "$root" "$root.downloads" "${command[@]}"
done
echo "== passed on ${releases[*]} in $SECONDS s"
