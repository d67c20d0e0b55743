#!/bin/bash
# One trainer on each node. The arguments go to the program:
#
#   sbatch --nodes=8 deploy/slurm.sbatch -c job.conf data.shard=splits
#
# job.output must be on a file system that all nodes share. When Slurm preempts or requeues the job,
# its SIGTERM saves a checkpoint, and the next run resumes from it.
#SBATCH --job-name=pipeline
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=32
#SBATCH --requeue
#SBATCH --open-mode=append

# Slurm ends the job as soon as this script ends, so the script must outlive the last checkpoint.
trap : TERM

# Since Slurm 22.05, srun does not inherit --cpus-per-task.
srun --mpi=pmix --cpus-per-task="$SLURM_CPUS_PER_TASK" --kill-on-bad-exit pipeline "$@"
