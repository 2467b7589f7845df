#!/bin/bash
# Prints the seconds that Slurm takes to run an array to its end: slurm_tasks.sh TASKS SLOTS COMMAND...
set -euo pipefail
if [ -z "${INSIDE:-}" ]; then
  export NODES=1 CPUS=$2
  export EXTRA=SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=1
  exec "$(dirname "$0")/with-slurm" --no-accounting "$0" "$@"
fi
tasks=$1
shift 2
start=$EPOCHREALTIME
sbatch --quiet --array="1-$tasks" --wrap "$(printf '%q ' "$@")"
while [ -n "$(squeue --noheader)" ]; do sleep 0.1; done
awk "BEGIN { print $EPOCHREALTIME - $start }"
