#!/bin/bash
#SBATCH --nodes=8 --ntasks-per-node=1 --gpus-per-node=8 --cpus-per-task=128 --time=2:00:00 --requeue
# This has not run on a real cluster. Any node may get rank 0, so run_dir belongs on a shared file system.
# From Slurm 22.05, srun does not inherit --cpus-per-task, and would give each node one core.
head=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -1)
srun --cpus-per-task="$SLURM_CPUS_PER_TASK" \
    torchrun --nnodes="$SLURM_NNODES" --nproc_per_node=8 --max_restarts=3 \
    --rdzv_backend=c10d --rdzv_id="$SLURM_JOB_ID" --rdzv_endpoint="$head:29500" \
    train.py multi_gpu=True run_dir="runs/$SLURM_JOB_ID" resume=true
