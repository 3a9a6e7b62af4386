#!/usr/bin/env bash
# Checks that includes point one way. docs/design.md says what each folder holds.
set -euo pipefail
cd "$(dirname "$0")/.."

# A folder includes only itself and those before it.
order='actors/base actors/runtime actors/set actors/kinds actors/schedule
  comm/wire comm/net comm/group comm/client server/optim server/store server/service server
  worker/spec worker/graph worker/ops worker/device
  worker/data/columns worker/data/reader worker/data/arrow worker/data/formats
  worker/data/features worker/data/feed
  worker/models/built_in worker/models/onnx worker/models worker/engine worker/eval
  worker/checkpoint worker/export worker/report worker/train worker/tune
  worker/infer worker/serve worker/api worker/cli'

# Lines of "FILE INCLUDED", without .c and .h, so that a module is one name.
includes=$(grep -rE --include='*.[ch]' '^#include "(actors|comm|server|worker)/' \
  actors comm server worker | sed -E 's/\.[ch]:#include "/ /; s/\.h".*//')

status=0
awk -v order="${order//$'\n'/ }" '
  function folder(path) { sub("/[^/]*$", "", path); return path }
  BEGIN { for (i = split(order, folders); i; i--) place[folders[i]] = i }
  !(folder($1) in place) { print folder($1) " has no place in the order of folders"; bad = 1 }
  place[folder($2)] > place[folder($1)] { print $1 " includes " $2 ", which comes later"; bad = 1 }
  END { exit bad }' <<<"$includes" >&2 || status=1
# Nor do modules include each other in a circle; tsort names those that do.
tsort <<<"$includes" >/dev/null || status=1
exit "$status"
