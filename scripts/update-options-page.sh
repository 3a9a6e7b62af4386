#!/usr/bin/env bash
# Rewrites docs/options.md and docs/operators.md from the tables of the programs in build/bin.
set -euo pipefail
cd "$(dirname "$0")/.."

{
  cat <<'TEXT'
# Options

Written by `scripts/update-options-page.sh`; `--help` prints the same.

A job file is YAML with the flags' names (`batch_size: 512`), as in `examples/clicks.yaml`. Flags
override it, and its relative paths start at the working folder.

| Exit status | Meaning |
| --- | --- |
| 0 | Done. |
| 1 | A failure worth a retry: a lost peer, a full disk. |
| 2 | A retry would fail the same way: bad options or data, a wrong key, a diverged model. |
| 75 | Stopped on request, after a checkpoint. |

Results go to stdout; progress and errors go to stderr.
TEXT
  build/bin/paramux-worker --reference
  build/bin/paramux-server --reference
} >docs/options.md
build/bin/paramux-worker --operators >docs/operators.md
