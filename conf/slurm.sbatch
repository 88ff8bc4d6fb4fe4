#!/bin/sh
# Trains on the nodes of a Slurm allocation, across time limits and pre-emptions:
#   sbatch conf/slurm.sbatch conf/lenet.conf [more flags of dtrain launch]
# `dtrain` must be on the PATH, in a venv that all nodes see, and the workspace on a shared disk.
#SBATCH --job-name=dtrain
#SBATCH --nodes=2
#SBATCH --exclusive
#SBATCH --time=4:00:00
#SBATCH --requeue
#SBATCH --no-kill
#SBATCH --open-mode=append
# Two minutes before the time limit, Slurm sends this script SIGUSR1.
#SBATCH --signal=B:USR1@120

# A job that Slurm has requeued resumes by itself.
dtrain launch "$@" --set cluster.scheduler=kSlurm &
launcher=$!
trap 'out_of_time=yes; kill -TERM $launcher' USR1
trap 'kill -TERM $launcher' TERM

# A signal ends the wait early, while the launcher still writes its checkpoint.
until wait $launcher; status=$?; ! kill -0 $launcher 2>/dev/null; do :; done
if [ "${out_of_time:-}" ] && [ $status -eq 130 ]; then
    scontrol requeue "$SLURM_JOB_ID"
fi
exit $status
