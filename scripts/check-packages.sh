#!/usr/bin/env bash
# Builds the last commit as a .deb, as a wheel and from a git URL, deletes the sources and the build
# folders, and uses each installation. The .deb and the wheel each go into a new minimal system, so
# that a missing dependency shows. It needs root, and takes several minutes.
set -euo pipefail
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

((EUID == 0)) || { echo "Run this as root: it makes a chroot." >&2 && exit 2; }
install_packages "${BUILD_PACKAGES[@]}" git python3-venv mmdebstrap
unset PYTHONPATH PARAMUX_LIBRARY
scratch=$(mktemp -d)
chmod 755 "$scratch"
trap 'rm -rf --one-file-system "$scratch"' EXIT
git clone --quiet . "$scratch/source"
cd "$scratch"
source/examples/make-clicks.sh 20000 1 >clicks.csv

source/scripts/package.sh
mv source/build/package/paramux_*.deb .
for way in wheel git; do /usr/bin/python3 -m venv "$way"; done
wheel/bin/pip wheel --quiet --no-deps ./source
git/bin/pip install --quiet "git+file://$scratch/source"
PYTHONPATH=source/build/arrow /usr/bin/python3 -c 'from pyarrow import csv, parquet
parquet.write_table(csv.read_csv("clicks.csv"), "clicks.parquet")'
rm -rf source
wheel/bin/pip install --quiet ./paramux-*.whl

cat >job.sh <<'JOB'
job='train --data clicks.csv --label clicked --eval-split 0.2 --overwrite --out run'
paramux-launch --workers 2 --servers 1 -- $job
paramux-worker $job
paramux-worker predict --from run --data clicks.csv >predictions
test "$(wc -l <predictions)" = 20000
paramux-worker predict --from run --data clicks.parquet | cmp - predictions
JOB

for way in wheel git; do
  echo "== installed by pip: $way"
  PATH=$scratch/$way/bin:/usr/bin:/bin sh -e job.sh
  "$way/bin/python" - <<'PYTHON'
import numpy, paramux
predicted = paramux.Predictor("run").predict(open("clicks.csv"))
assert numpy.allclose(predicted, numpy.loadtxt("predictions"))
from pyarrow import parquet
for given in (parquet.read_table("clicks.parquet"), open("clicks.parquet", "rb").read()):
    assert numpy.allclose(predicted, paramux.Predictor("run").predict(given))
table = paramux.Client().table(1, optimizer="sgd", init=0)
assert table.push_pull([7], [[2]], [7], lr=1) == -2
PYTHON
done

echo "== the wheel, on a system with nothing but Python"
cat >notebook.py <<'PYTHON'
import ctypes.util, pandas, paramux, sklearn.model_selection
from paramux.sklearn import Classifier
assert not any(map(ctypes.util.find_library, ["mpi", "zmq", "dnnl", "yajl"]))
frame = pandas.read_csv("clicks.csv")
model = paramux.train(frame, label="clicked", eval_split=0.2)
assert model.metrics["auc"] > 0.85 and len(model.predict(frame)) == 20000
labels = frame.pop("clicked")
assert min(sklearn.model_selection.cross_val_score(Classifier(), frame, labels, cv=2)) > 0.75
PYTHON
wheel/bin/pip download --quiet --dest wheels ./paramux-*.whl pandas scikit-learn
release=$(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release)
# shellcheck disable=SC2016 # mmdebstrap gives each hook the new root as $1
mmdebstrap --variant=apt --include=python3-venv --format=null "$release" - \
  --customize-hook='cp -r wheels clicks.* notebook.py "$1/tmp"' \
  --customize-hook='chroot "$1" sh -ec "cd /tmp; /usr/bin/python3 -m venv venv
    venv/bin/pip install --quiet --no-index wheels/*; venv/bin/python notebook.py
    venv/bin/paramux-worker predict --from runs/1 --data clicks.parquet >/dev/null"'

echo "== installed from the .deb"
cat >library.sh <<'LIBRARY'
apt-get install -y -qq --no-install-recommends gcc libc6-dev pkg-config cmake make man-db >/dev/null
example=/usr/share/doc/paramux/examples/factorise.c
cc $example $(pkg-config --cflags --libs paramux) -o factorise
./factorise
printf '%s\n' 'cmake_minimum_required(VERSION 3.18)' 'project(user C)' \
  'find_package(paramux 0.1 REQUIRED)' "add_executable(user $example)" \
  'target_link_libraries(user paramux::paramux)' >CMakeLists.txt
cmake -B build >/dev/null && cmake --build build && build/user >/dev/null
man paramux-worker | grep -q -e --batch-size
man paramux-server | grep -q -e --listen
bash -c '. /usr/share/bash-completion/completions/paramux-worker && complete -p paramux-worker'
test -f /usr/lib/systemd/system/paramux-server.service
test -f /usr/lib/systemd/system/paramux-serve@.service
LIBRARY
# shellcheck disable=SC2016 # mmdebstrap gives each hook the new root as $1
mmdebstrap --variant=apt --format=null "$release" - \
  --customize-hook='cp paramux_*.deb clicks.* job.sh library.sh "$1/tmp"' \
  --customize-hook='chroot "$1" sh -ec "cd /tmp
    apt-get install -y -qq --no-install-recommends ./paramux_*.deb >/dev/null
    sh -e job.sh; sh -e library.sh"'
echo "== all installations work"
