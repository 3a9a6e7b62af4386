#!/usr/bin/env bash
# A Slurm job that saves shortly before its time limit, and goes on in the next slot. It takes
# paramux-launch's arguments, and the job must have an --out:
#
#   sbatch --nodes 4 --time 4:00:00 job.sbatch --servers 2 -- train job.yaml --out run
#
# The warning must leave time for a loop and a checkpoint; sbatch's own --signal overrides it.
# It takes whole nodes, since Slurm's default is one core on each. To share them, give sbatch
# --exclusive=oversubscribe --cpus-per-task N.
#SBATCH --exclusive
#SBATCH --signal=B:USR1@300
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --job-name=paramux
set -uo pipefail

out_of_time=0 cancelled=0 launcher=''
hurry='warning: Slurm is ending the job; unless "stopped at step" follows, its KillWait was too short'
hurry+=' to save, and the steps since the last checkpoint are lost'
trap 'out_of_time=1; kill -USR1 "$launcher"' USR1
# scancel's SIGTERM may reach this script alone, or the launcher too, which a second one would end.
trap 'cancelled=1; kill -USR1 "$launcher"; echo "$hurry" >&2' TERM

"${PARAMUX_LAUNCH:-paramux-launch}" "$@" --resume &
launcher=$!
# A signal ends a wait early; the last one gives the launcher's own status.
while kill -0 "$launcher" 2>/dev/null; do wait "$launcher"; done
wait "$launcher"
status=$?

if ((status == 75 && out_of_time && !cancelled)); then
  echo "out of time: requeueing job $SLURM_JOB_ID" >&2
  exec scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
