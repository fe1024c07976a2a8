#!/usr/bin/env bash
# Measures on one GPU until no campaign has work for it. `sbatch --array=1-16 agent.sbatch` takes up to 16 GPUs.
# The agent reads its KERNELFLEET_* variables from the submitting shell, and arguments after the script's name.
#SBATCH --job-name=kernelfleet
#SBATCH --output=kernelfleet-%j.log
#SBATCH --open-mode=append
#SBATCH --nodes=1
#SBATCH --gres=gpu:1
#SBATCH --cpus-per-task=4
#SBATCH --mem=8G
#SBATCH --time=01:00:00
#SBATCH --nice=1000
#SBATCH --requeue
# SIGTERM drains the agent. B: sends it to this script's process, which the agent takes over.
#SBATCH --signal=B:TERM@90
set -euo pipefail

: "${KERNELFLEET_COORDINATOR:?set it to the URL of the coordinator before sbatch}"

# A spool belongs to a GPU and not to a job, so the next job there delivers what a killed one left.
# With several clusters on one home folder, or to use a node's own disk, set KERNELFLEET_SPOOL_ROOT.
spool_root=${KERNELFLEET_SPOOL_ROOT:-${XDG_STATE_HOME:-$HOME/.local/state}/kernelfleet}
export KERNELFLEET_SPOOL=$spool_root/$SLURMD_NODENAME-gpu${SLURM_JOB_GPUS:?the job has no GPU}
export KERNELFLEET_NODE=$SLURMD_NODENAME
export KERNELFLEET_BACKEND=${KERNELFLEET_BACKEND:-cuda}

# A --label would hide the variable, so that is passed on too.
labels=partition=$SLURM_JOB_PARTITION${KERNELFLEET_LABEL:+,$KERNELFLEET_LABEL}
exec kernelfleet-agent --until-done --label "$labels" "$@"
